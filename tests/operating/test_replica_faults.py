"""Replicas that differ from each other, and a database that is there but of no use."""

import contextlib
import time

import psycopg
import pytest
from yarl import URL

from hotplate.store.failures import DatabaseError
from hotplate.store.postgres.address import Address
from hotplate.store.postgres.connection import Connection
from tests.operating.test_background import ended, later
from tests.operating.test_deploys import SECRET, USES_SECRET, saying, send
from tests.operating.test_replicas import TICKING, fired, replicas
from tests.support.postgres import new_database, query
from tests.support.server import Server, hotplate
from tests.support.services import needs
from tests.support.waiting import eventually

pytestmark = needs("postgres")

KEYED = {"HOTPLATE_SECRET_KEYS": "0123456789abcdef"}


def test_a_server_without_the_key_fails_no_call_stores_no_plain_text_and_has_no_veto(
    database, tmp_path
):
    with replicas(tmp_path) as start:
        good = start(database, "--require-functions", env=KEYED)
        good.ask("PUT", "secrets/db", b"value")
        assert "deployed" in send(good, {"f.py": SECRET, "hotplate.yaml": USES_SECRET})
        eventually(lambda: '"f"' in str(query(database, "SELECT value FROM settings")))
        held = start(database, "--require-functions")
        eventually(lambda: "f cannot run" in held.admin("/readyz").text)
        assert "deployed" in send(good, {"f.py": f"{SECRET} # 2", "hotplate.yaml": USES_SECRET})
        keyless = start(database)
        accepted = [later(keyless, "f", b"") for _ in range(10)]
        assert {ended(good, each)["status"] for each in accepted} == {"succeeded"}
        assert keyless.ask("PUT", "secrets/db", b"plain").error == (409, "conflict")


def test_a_schedule_that_is_put_back_makes_up_for_nothing(database, tmp_path):
    with replicas(tmp_path) as start:
        first, _ = start(database), start(database)
        send(first, TICKING)
        eventually(lambda: fired(first))
        send(first, TICKING | {"hotplate.yaml": "functions: {tick: {}}"})
        off = time.time()
        eventually(lambda: time.time() > off + 2.5)
        on = time.time()
        assert first.ask("POST", "rollback").status == 200
        times = eventually(lambda: (found := fired(first))[-1] > on and found)
    assert not [each for each in times if off < each < on]


def test_a_restored_database_has_its_own_releases(database, tmp_path):
    files = {"f.py": saying("x"), "hotplate.yaml": "functions: {f: {release: echo migrating}}"}
    backup, state = tmp_path / "backup", ("--state-dir", tmp_path / "state")

    def releases(server):
        assert "deployed" in send(server, files)
        return sum("migrating" in each["text"] for each in server.api("logs")["logs"])

    with Server(tmp_path, {"unused": ""}, "--database", database, path=None) as server:
        assert server.cli("backup", backup).returncode == 0
        assert releases(server) == 1
    stopped = hotplate("backup", backup, *state)
    assert (stopped.returncode, "give --database too" in stopped.err) == (1, True)
    with new_database() as restored:
        assert hotplate("restore", backup, "--database", restored).returncode == 0
        with Server(tmp_path, {}, "--database", restored, path=None) as server:
            assert releases(server) == 1


def test_a_connection_to_a_read_only_server_is_not_kept(database):
    alter = f"ALTER DATABASE {URL(database).name} {{}} default_transaction_read_only"
    with (
        psycopg.connect(database, autocommit=True) as admin,
        contextlib.closing(Connection(Address.parse(database))) as sql,
    ):

        def writes():
            with contextlib.suppress(DatabaseError), sql:
                return sql.execute("CREATE TABLE public.t ()")

        admin.execute(f"{alter.format('SET')} = on")
        with pytest.raises(DatabaseError, match="it is read-only"), sql:
            sql.execute("CREATE TABLE public.t ()")
        admin.execute(alter.format("RESET"))
        eventually(writes)


def test_postgresql_itself_ends_a_long_wait_for_a_lock(database):
    query(database, "CREATE TABLE public.t ()")
    with (
        psycopg.connect(database) as holder,
        contextlib.closing(Connection(Address.parse(database), idle_timeout=1)) as sql,
    ):
        holder.execute("LOCK t")
        with pytest.raises(DatabaseError, match="lock timeout"), sql:
            sql.execute("SELECT FROM public.t")
