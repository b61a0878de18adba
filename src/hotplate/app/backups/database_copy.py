"""Copies the state in PostgreSQL to a folder and back, each in one transaction. Everything blocks.

A table of SQLite's has a table of the same name there, with all of its columns.
"""

import contextlib
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import astuple

from hotplate.app.backups import database_files
from hotplate.app.backups.contents import DATABASES
from hotplate.app.backups.unmoved import note_import, set_setting, setting
from hotplate.model.errors import SetupError
from hotplate.model.record import Output, Record
from hotplate.store.database import COLUMNS
from hotplate.store.postgres import record_copying
from hotplate.store.postgres.address import Address
from hotplate.store.postgres.connection import Connection
from hotplate.store.postgres.schema import MIGRATIONS, migrate, schema_version
from hotplate.store.sqlite import connect, number
from hotplate.store.state_folder import StateFolder

_ROW_FOR_ROW = ("deploys.db", "secrets.db", "background.db")
_STATE = {
    "versions": "deploys",
    "secrets": "secrets",
    "api_keys": "API keys",
    "jobs": "background calls",
}
"""A database that has none of these is free, though a server may have started on it."""
_LONGEST_DISK_WAIT = 600
_LONGEST_TABLE = 24 * 3600.0


def copy_from_database(url: str, copy: Path, *, with_built: bool) -> list[str]:
    """Returns warnings. Servers go on meanwhile, and wait for nothing."""
    with _connected(url) as shared, shared:
        shared.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
        if not (version := schema_version(shared)):
            raise SetupError(f"the database {shared.address} holds no state of hotplate's")
        if version < len(MIGRATIONS):
            raise SetupError(f"back {shared.address} up with the hotplate that is serving it")
        for name in _ROW_FOR_ROW:
            with _opened(copy, name) as own:
                for table, columns in _tables(name).items():
                    _download(shared, own, table, columns)
                if name == "background.db":  # a file has no claims
                    own.execute("UPDATE jobs SET status = 'queued' WHERE status = 'running'")
        with _opened(copy, "records.db") as own:
            rows = map(astuple, record_copying.all_records(shared))
            own.executemany(_insert("calls", COLUMNS["calls"]), rows)
            rows = map(astuple, record_copying.all_logs(shared))
            own.executemany(_insert("logs", COLUMNS["logs"]), rows)
        if key := setting(shared, "key"):
            (copy / "key").touch(0o600)
            (copy / "key").write_text(f"{key}\n")
        return database_files.download(shared, copy, with_built=with_built)


def copy_to_database(copy: Path, url: str) -> None:
    """Refuses a database that holds state or is being served. It migrates the copy's files."""
    with _connected(url) as shared:
        migrate(shared)
        with shared:
            _claim(shared)
            shared.execute("DELETE FROM schedules; DELETE FROM restarts")
            for name in _ROW_FOR_ROW:
                with _opened(copy, name) as own:
                    for table, columns in _tables(name).items():
                        _upload(own, shared, table, columns)
            with _opened(copy, "records.db") as own:
                rows = own.execute(f"SELECT {COLUMNS['calls']} FROM calls ORDER BY seq")
                record_copying.add_records(shared, (Record(*row) for row in rows))
                rows = own.execute(f"SELECT {COLUMNS['logs']} FROM logs ORDER BY seq")
                record_copying.add_logs(shared, (Output(*row) for row in rows))
            database_files.upload(shared, copy)
            set_setting(shared, "key", StateFolder(copy).own_key().decode())
            note_import(shared)


def _claim(shared: Connection) -> None:
    """Keeps out another import, and any server that starts, until the transaction ends."""
    shared.execute("LOCK TABLE servers IN EXCLUSIVE MODE")
    for table, what in _STATE.items():
        if number(shared, f"SELECT 1 FROM {table} LIMIT 1"):
            raise SetupError(
                f"the database {shared.address} holds {what} already, and is left as it is; "
                "give an empty one"
            )
    if names := [
        name for (name,) in shared.execute("SELECT name FROM servers WHERE lease > now()")
    ]:
        raise SetupError(
            f"a server on {names[0]} is using the database {shared.address}; stop every one first"
        )


def _download(shared: Connection, own: sqlite3.Connection, table: str, columns: str) -> None:
    described = shared.execute(f"SELECT {columns} FROM {table} LIMIT 0").description or ()
    statement = f"COPY {table} ({columns}) TO STDOUT (FORMAT binary)".encode()
    with shared.cursor(_LONGEST_TABLE) as cursor, cursor.copy(statement) as stream:
        stream.set_types([each.type_code for each in described])
        own.executemany(_insert(table, columns), stream.rows())


def _upload(own: sqlite3.Connection, shared: Connection, table: str, columns: str) -> None:
    """As text, in which SQLite's 0 and 1 also stand for booleans."""
    statement = f"COPY {table} ({columns}) FROM STDIN".encode()
    with shared.cursor(_LONGEST_TABLE) as cursor, cursor.copy(statement) as stream:
        for row in own.execute(f"SELECT {columns} FROM {table}"):
            stream.write_row(row)


def _tables(name: str) -> dict[str, str]:
    """The columns of each table of a file. By its migrations, since a file may be anybody's."""
    with contextlib.closing(sqlite3.connect(":memory:")) as sql:
        sql.executescript("".join(DATABASES[name]))
        query = (
            "SELECT tables.name, group_concat(columns.name) FROM sqlite_master AS tables,"
            " pragma_table_info(tables.name) AS columns WHERE tables.type = 'table' GROUP BY 1"
        )
        return dict(sql.execute(query))


def _insert(table: str, columns: str) -> str:
    return f"INSERT INTO {table} ({columns}) VALUES (?{', ?' * columns.count(',')})"


@contextlib.contextmanager
def _opened(copy: Path, name: str) -> Iterator[sqlite3.Connection]:
    with contextlib.closing(connect(copy / name, DATABASES[name])) as own, own:
        yield own


def _connected(url: str) -> contextlib.AbstractContextManager[Connection]:
    return contextlib.closing(Connection(Address.parse(url), _LONGEST_DISK_WAIT))
