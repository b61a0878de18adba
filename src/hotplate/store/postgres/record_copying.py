"""Reads and writes all records and logs, for backups, moves and simulations.

Everything here blocks. What is given a connection runs in the caller's transaction.
"""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

from hotplate.model.errors import SetupError
from hotplate.model.record import Output, Record
from hotplate.model.units import MIB
from hotplate.store.postgres.address import Address
from hotplate.store.postgres.connection import Connection
from hotplate.store.postgres.record_reading import page
from hotplate.store.postgres.record_writing import copy_records, inserting_logs
from hotplate.store.postgres.schema import schema_version
from hotplate.store.sqlite import number, up_to_size
from hotplate.store.trimming import ROW_SIZE

_BATCH_SIZE = MIB


def all_records(sql: Connection) -> Iterator[Record]:
    """Oldest first, a page at a time, and none that is written after the first is read."""
    return (Record(*row) for row in _all_rows(sql, "calls"))


def all_logs(sql: Connection) -> Iterator[Output]:
    """Like `all_records`."""
    return (Output(*row) for row in _all_rows(sql, "logs"))


def shared_calls_that_ran(url: str) -> Iterator[Record]:
    """Like `calls_that_ran`, for the servers that share a database. Raises `SetupError`."""
    with contextlib.closing(Connection(Address.parse(url))) as sql, sql:
        # Without one snapshot, a busy installation would delete rows before they are read.
        sql.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
        if not schema_version(sql):
            raise SetupError(f"no server has used the database {sql.address}")
        yield from (each.without_detail() for each in all_records(sql) if each.start)


def add_records(sql: Connection, records: Iterable[Record]) -> None:
    """Adds any number of records, after those that are there."""
    left = iter(records)
    while batch := list(up_to_size(left, _BATCH_SIZE, lambda each: ROW_SIZE + len(each.detail))):
        copy_records(sql, batch)


def add_logs(sql: Connection, outputs: Iterable[Output]) -> None:
    """Like `add_records`. Servers' own logs wait until the transaction ends."""
    left = iter(outputs)
    while batch := list(up_to_size(left, _BATCH_SIZE, lambda each: ROW_SIZE + len(each.text))):
        sql.execute(inserting_logs(batch))


def _all_rows(sql: Connection, table: str) -> Iterator[Any]:
    after, last = 0, number(sql, f"SELECT max(seq) FROM {table}")
    while rows := page(sql, table, "seq > ? AND seq <= ?", [after, last], "seq"):
        after = rows[-1][0]
        yield from (row[1:] for row in rows)
