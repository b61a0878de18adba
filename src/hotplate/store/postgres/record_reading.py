"""Reads records and logs from PostgreSQL, as `Database` does from SQLite. Everything blocks."""

import contextlib
from collections.abc import Iterator
from typing import Any

from hotplate.model.record import Output, Record
from hotplate.store.database import COLUMNS, CONDITIONS, LAST_SEQ, PAGE_SIZE, Which, matching
from hotplate.store.postgres.connection import Connection
from hotplate.store.postgres.record_tables import BY_INDEX, ROW_SIZE, SIZES
from hotplate.store.postgres.record_writing import stored_name
from hotplate.store.sqlite import number

_PAGE_ROWS = PAGE_SIZE // ROW_SIZE


class SharedRecordReader:
    """Its methods raise `DatabaseError`."""

    def __init__(self, sql: Connection) -> None:
        self._sql = sql

    def close(self) -> None:
        self._sql.close()

    def page_of_calls(
        self, function: str | None, which: Which, before: int | None, limit: int
    ) -> tuple[list[Record], int | None]:
        where, values = matching(function=function and stored_name(function))
        where += f" AND {CONDITIONS[which]} AND seq < ?"
        with self._reading() as sql:
            rows = page(sql, "calls", where, [*values, before or LAST_SEQ], "seq DESC", limit)
        return [Record(*row[1:]) for row in rows], rows[-1][0] if rows else before

    def call(self, call_id: str) -> Record | None:
        query = f"SELECT {COLUMNS['calls']} FROM calls WHERE id = ? LIMIT 1"
        with self._reading() as sql:
            row = sql.execute(query, [call_id]).fetchone()
        return Record(*row) if row else None

    def span_of_logs(
        self, function: str | None, call: str | None, after: int | None, limit: int, size: int = 0
    ) -> tuple[int, int]:
        where, values = matching(function=function and stored_name(function), call=call)
        order = "seq DESC" if after is None else "seq"
        rows = (
            f"SELECT seq, {_size_before('logs', order) if size else 0} AS before FROM logs"
            f" WHERE {where} AND seq > ? ORDER BY {order} LIMIT ?"
        )
        ends = f"SELECT min(seq), max(seq) FROM ({rows}) AS found WHERE before < ?"
        with self._reading() as sql:
            # Read first, or an entry that came between the two statements would be skipped.
            end = number(sql, "SELECT max(seq) FROM logs") if after is None else after
            arguments = [*values, after or 0, LAST_SEQ if limit < 0 else limit, size or 1]
            [(first, last)] = sql.execute(ends, arguments)
        return (end, end) if first is None else (first - 1, last)

    def page_of_logs(
        self, function: str | None, call: str | None, after: int, through: int
    ) -> tuple[list[Output], int]:
        where, values = matching(function=function and stored_name(function), call=call)
        where += " AND seq > ? AND seq <= ?"
        with self._reading() as sql:
            rows = page(sql, "logs", where, [*values, after, through], "seq")
        return [Output(*row[1:]) for row in rows], rows[-1][0] if rows else through

    @contextlib.contextmanager
    def _reading(self) -> Iterator[Connection]:
        with self._sql as sql:
            sql.execute(BY_INDEX)
            yield sql


def page(
    sql: Connection, table: str, where: str, values: list[Any], order: str, limit: int = _PAGE_ROWS
) -> list[Any]:
    """The first rows, up to and with the one that fills a page. Each begins with its `seq`."""
    rows = (
        f"SELECT *, {_size_before(table, order)} AS before FROM {table} WHERE {where}"
        f" ORDER BY {order} LIMIT {min(limit, _PAGE_ROWS)}"
    )
    query = f"SELECT seq, {COLUMNS[table]} FROM ({rows}) AS found WHERE before < {PAGE_SIZE}"
    return sql.execute(f"{query} ORDER BY {order}", values).fetchall()


def _size_before(table: str, order: str) -> str:
    return f"sum({SIZES[table]}) OVER (ORDER BY {order} ROWS UNBOUNDED PRECEDING) - {SIZES[table]}"
