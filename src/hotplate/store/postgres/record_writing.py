"""Writes records and logs to PostgreSQL. Everything here blocks."""

import secrets
from collections.abc import Sequence
from operator import attrgetter
from typing import TypeVar

import msgspec
from msgspec.structs import astuple
from psycopg.sql import quote

from hotplate.model.record import Output, Record
from hotplate.store.database import COLUMNS
from hotplate.store.postgres.connection import Connection
from hotplate.store.sqlite import number

Row = TypeVar("Row", Record, Output)

_TYPES = {"status": "int4", "log_size": "int8"}
_CALL_TYPES = [
    _TYPES.get(field.name, "float8" if field.type is float else "text")
    for field in msgspec.structs.fields(Record)
]
_LONGEST_NAME = 600
"""Characters. An index entry holds at most 2,704 bytes."""

_function_of = attrgetter("function")


class BatchInserter:
    """Inserts batches, each of them once, even if the answer to its commit is lost."""

    def __init__(self, sql: Connection) -> None:
        self._sql = sql
        self._id = secrets.token_hex(8)
        self._batch = 1
        self._is_in_doubt = False

    def insert(self, records: Sequence[Record], outputs: Sequence[Output]) -> None:
        """After a `DatabaseError`, the next batch has to be the same one."""
        is_in_doubt, self._is_in_doubt = self._is_in_doubt, True
        with self._sql as sql:
            latest = "SELECT batch FROM record_writers WHERE id = ?"
            if not is_in_doubt or number(sql, latest, self._id) < self._batch:
                copy_records(sql, records)
                # One message takes the locks and commits, so a server that stalls never holds them.
                steps = [self._marking(), inserting_logs(outputs), "COMMIT AND CHAIN"]
                sql.execute("; ".join(steps))
        self._batch, self._is_in_doubt = self._batch + 1, False

    def _marking(self) -> str:
        return (
            f"INSERT INTO record_writers AS was VALUES ('{self._id}', {self._batch}, 0, now())"
            " ON CONFLICT (id) DO UPDATE SET batch = excluded.batch, previous = was.batch,"
            " time = now()"
        )


def copy_records(sql: Connection, records: Sequence[Record]) -> None:
    if not records:
        return
    statement = f"COPY calls ({COLUMNS['calls']}) FROM STDIN (FORMAT binary)".encode()
    rows = map(astuple, _storable(records))
    with sql.cursor() as cursor, cursor.copy(statement) as copy:
        copy.set_types(_CALL_TYPES)
        for row in rows:
            copy.write_row(row)


def inserting_logs(outputs: Sequence[Output]) -> str:
    """SQL that adds entries to the logs.

    Its lock lasts until the commit, so entries become visible in the order of their `seq`. A reader
    who has seen one has therefore missed no earlier one.
    """
    if not outputs:
        return ""
    rows = quote(msgspec.json.encode(_storable(outputs)).decode())
    return (
        "SELECT pg_advisory_xact_lock('logs'::regclass::oid::bigint);"
        f" INSERT INTO logs ({COLUMNS['logs']})"
        f" SELECT {COLUMNS['logs']} FROM json_populate_recordset(NULL::logs, {rows})"
    )


def stored_name(name: str) -> str:
    """What the column `function` holds for a name."""
    return _storable_text(name)[:_LONGEST_NAME]


def _storable(rows: Sequence[Row]) -> Sequence[Row]:
    """The rows, with what PostgreSQL refuses replaced. Few batches need a loop in Python."""
    if _is_storable(rows):
        return rows
    return [row if _is_storable([row]) else _repaired(row) for row in rows]


def _is_storable(rows: Sequence[Row]) -> bool:
    try:
        has_nul = b"\\u0000" in msgspec.json.encode(rows)
    except UnicodeEncodeError:
        return False
    return not has_nul and max(map(len, map(_function_of, rows))) <= _LONGEST_NAME


def _repaired(row: Row) -> Row:
    values = (_storable_text(each) if isinstance(each, str) else each for each in astuple(row))
    repaired = type(row)(*values)  # type: ignore[arg-type]
    return msgspec.structs.replace(repaired, function=stored_name(row.function))


def _storable_text(text: str) -> str:
    return text.replace("\0", "\ufffd").encode(errors="replace").decode()
