"""Naming the database, and what a server makes of it at its start."""

import asyncio
import contextlib

import pytest
from yarl import URL

from hotplate.model.errors import SetupError
from hotplate.store.postgres import schema
from hotplate.store.postgres.address import Address
from hotplate.store.postgres.connection import Connection
from tests.support.postgres import new_database, query
from tests.support.server import hotplate
from tests.support.services import needs


@pytest.mark.parametrize(
    "text",
    [
        "postgresql://me:p%40ss@db:5433/shop",
        " postgres://me:p%40ss@db:5433/shop?sslmode=require\r\n",
        "\ufeffpostgresql://me:p%40ss@db:5433/shop",
        '"postgresql://me:p%40ss@db:5433/shop"',
        "postgresql+psycopg://me:p%40ss@db:5433/shop",
        "host=db port=5433 dbname=shop user=me password='p@ss'",
    ],
)
def test_the_usual_spellings_name_the_same_database(text):
    address = Address.parse(text)
    assert (str(address), address.parameters["password"]) == ("db:5433/shop", "p@ss")
    assert "p@ss" not in repr(address)


@pytest.mark.parametrize(
    "text",
    [
        "mysql://me:hunter2@db/shop",
        "db/hunter2",
        "postgresql://me:hunter2/shop",
        "postgresql://me@db/shop&password=hunter2",
        "postgresql://me:a@hunter2@db/shop",
        "postgresql://me:hunter2/a@db/shop",
        "postgresql://me:hunter2%@db/shop",
        "postgresql://me:hunter2@db/shop?colour=red",
    ],
)
def test_a_url_that_cannot_be_read_is_refused_without_its_password(text):
    with pytest.raises(SetupError, match="write it like postgresql://") as raised:
        Address.parse(text)
    assert "hunter2" not in str(raised.value)


def migrate(url):
    with contextlib.closing(Connection(Address.parse(url))) as sql:
        schema.migrate(sql)


@needs("postgres")
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda url: url.with_password("hunter2"), "password authentication failed"),
        (lambda url: url.with_path("absent"), '"absent" does not exist'),
        (lambda url: url.with_host("127.0.0.1").with_port(1), "Connection refused"),
    ],
)
def test_a_server_that_cannot_connect_says_why_and_ends(database, tmp_path, change, cause):
    url = change(URL(database))
    flags = "--state-dir", tmp_path, "--port", "0", "--admin-port", "0"
    done = hotplate("serve", "--database", url, *flags)
    assert (done.returncode, cause in done.err, url.password in done.err) == (1, True, False)
    assert "Traceback" not in done.err


@needs("postgres")
async def test_servers_that_start_together_make_the_schema_once_beside_other_tables(database):
    query(database, "CREATE TABLE public.jobs AS SELECT 'theirs' AS owner")
    await asyncio.gather(*(asyncio.to_thread(migrate, database) for _ in range(4)))
    assert query(database, "SELECT * FROM schema_version") == [(len(schema.MIGRATIONS),)]
    assert query(database, "SELECT * FROM public.jobs") == [("theirs",)]


@needs("postgres")
def test_a_migration_is_whole_or_not_at_all_and_a_newer_schema_is_refused(database, monkeypatch):
    migrate(database)
    with monkeypatch.context() as newer:
        step = "ALTER TABLE settings ADD COLUMN more text"
        newer.setattr(schema, "MIGRATIONS", (*(own := schema.MIGRATIONS), f"{step}; SELECT 1 / 0"))
        with pytest.raises(SetupError, match="division by zero"):
            migrate(database)
        newer.setattr(schema, "MIGRATIONS", (*own, step))
        migrate(database)
    with pytest.raises(SetupError, match="written by a newer hotplate"):
        migrate(database)


@needs("postgres")
def test_a_search_path_in_the_url_is_where_the_tables_go(database):
    query(database, "CREATE SCHEMA staging")
    migrate(f"{database}?options=-csearch_path%3Dstaging")
    found = query(database, "SELECT schemaname FROM pg_tables WHERE tablename = 'jobs'")
    assert found == [("staging",)]


@needs("postgres")
def test_a_database_that_cannot_hold_all_text_is_refused():
    options = "ENCODING LATIN1 LOCALE 'C' TEMPLATE template0"
    with new_database(options) as url, pytest.raises(SetupError, match="make one with UTF8"):
        migrate(url)
