"""The SQL of `records.db`. Everything here blocks, and runs on the record store's thread."""

import contextlib
import itertools
import sqlite3
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, Protocol

from msgspec.structs import astuple

from hotplate.model.record import LOWEST_ERROR_STATUS, OK, Output, Record
from hotplate.model.units import KIB
from hotplate.store.sqlite import connect, number, up_to_size
from hotplate.store.trimming import ROW_SIZE, SIZES, Retention, Trimmer, total_size

MIGRATIONS = (
    """
    CREATE TABLE calls (
        seq INTEGER PRIMARY KEY, id TEXT, time REAL, function TEXT, revision TEXT,
        outcome TEXT, fault TEXT, cause TEXT, detail TEXT, status INTEGER, sandbox TEXT,
        start TEXT, queued REAL, starting REAL, running REAL, log_size INTEGER
    );
    CREATE INDEX calls_by_id ON calls (id);
    CREATE INDEX calls_by_function ON calls (function);
    CREATE INDEX failed_calls ON calls (seq) WHERE outcome != 'ok';
    CREATE TABLE logs (
        seq INTEGER PRIMARY KEY AUTOINCREMENT, time REAL, function TEXT, sandbox TEXT,
        call TEXT, stream TEXT, text TEXT
    );
    CREATE INDEX logs_by_call ON logs (call);
    CREATE INDEX logs_by_function ON logs (function);
    """,
    """
    ALTER TABLE calls ADD COLUMN trace TEXT DEFAULT '';
    CREATE INDEX errors ON calls (seq) WHERE outcome != 'ok' OR status >= 500;
    CREATE INDEX errors_by_function ON calls (function) WHERE outcome != 'ok' OR status >= 500;
    """,
)

_MOST_ROWS_PER_STATEMENT = 256
_PAUSE = 1e-5
"""Seconds between statements. A call's process may be waiting for this thread's core."""
PAGE_SIZE = 128 * KIB
LAST_SEQ = 2**63 - 1

Which = Literal["all", "failed", "errors"]
"""`errors` are the calls that failed or answered with a server error."""
_IS_ERROR = f"(outcome != '{OK}' OR status >= {LOWEST_ERROR_STATUS})"
CONDITIONS: dict[Which, str] = {"all": "1 = 1", "failed": f"outcome != '{OK}'", "errors": _IS_ERROR}

_FIELDS = {"calls": Record.__struct_fields__, "logs": Output.__struct_fields__}
COLUMNS = {table: ", ".join(fields) for table, fields in _FIELDS.items()}


class RecordDatabase(Protocol):
    """What a record store needs of SQLite or PostgreSQL. `Database` describes the methods."""

    def close(self) -> None: ...

    def write(self, records: Sequence[Record], outputs: Sequence[Output], now: float) -> None: ...

    def page_of_calls(
        self, function: str | None, which: Which, before: int | None, limit: int
    ) -> tuple[list[Record], int | None]: ...

    def call(self, call_id: str) -> Record | None: ...

    def span_of_logs(
        self, function: str | None, call: str | None, after: int | None, limit: int, size: int = 0
    ) -> tuple[int, int]: ...

    def page_of_logs(
        self, function: str | None, call: str | None, after: int, through: int
    ) -> tuple[list[Output], int]: ...


class Database:
    def __init__(self, path: Path, retention: Retention) -> None:
        self._sql = connect(path, MIGRATIONS)
        self._trimmer = Trimmer(self._sql, retention)

    def close(self) -> None:
        self._sql.close()

    def write(self, records: Sequence[Record], outputs: Sequence[Output], now: float) -> None:
        """Writes all the rows or none. More than a `Retention.step` of them may pass its size."""
        self._trimmer.expire(now)
        self._trimmer.make_room(total_size(records, outputs))
        with self._sql:
            self._insert("calls", records)
            self._insert("logs", outputs)
        self._trimmer.count("calls", records)
        self._trimmer.count("logs", outputs)
        # They are written, so the caller must not try again. The next write reports the fault.
        with contextlib.suppress(sqlite3.Error, UnicodeDecodeError):
            self._trimmer.expire(now)

    def page_of_calls(
        self, function: str | None, which: Which, before: int | None, limit: int
    ) -> tuple[list[Record], int | None]:
        """A page of calls, newest first, and the `before` of the next page."""
        where, values = matching(function=function)
        where += f" AND {CONDITIONS[which]}"
        source = "calls"
        if which == "errors":
            source += " INDEXED BY errors" if function is None else " INDEXED BY errors_by_function"
        source += f" WHERE {where} AND seq < ? ORDER BY seq DESC"
        rows = self._page("calls", source, [*values, before or LAST_SEQ], limit)
        return [Record(*row[2:]) for row in rows], rows[-1][0] if rows else before

    def call(self, call_id: str) -> Record | None:
        query = f"SELECT {COLUMNS['calls']} FROM calls WHERE id = ?"
        row = self._sql.execute(query, [call_id]).fetchone()
        return Record(*row) if row else None

    def span_of_logs(
        self, function: str | None, call: str | None, after: int | None, limit: int, size: int = 0
    ) -> tuple[int, int]:
        """The `after` and `through` of the entries past `after`, or with none of the latest.

        A `size` ends the span at the entry that passes so many bytes.
        """
        where, values = matching(function=function, call=call)
        rows = (
            f"SELECT seq, {SIZES['logs'] if size else 0} AS size FROM logs WHERE {where}"
            f" AND seq > ? ORDER BY seq {'DESC' if after is None else 'ASC'} LIMIT ?"
        )
        arguments = [*values, after or 0, limit]
        if size:
            running = "SELECT count(*) OVER so_far AS count, sum(size) OVER so_far AS total"
            running += f" FROM ({rows}) WINDOW so_far AS (ROWS UNBOUNDED PRECEDING)"
            query = f"SELECT count FROM ({running}) WHERE total >= {size} LIMIT 1"
            arguments[-1] = (self._sql.execute(query, arguments).fetchone() or [limit])[0]
        ends = f"SELECT min(seq), max(seq) FROM ({rows})"
        first, last = self._sql.execute(ends, arguments).fetchone()
        if first is None:
            end = number(self._sql, "SELECT max(seq) FROM logs") if after is None else after
            return end, end
        return first - 1, last

    def page_of_logs(
        self, function: str | None, call: str | None, after: int, through: int
    ) -> tuple[list[Output], int]:
        """A page of log entries, oldest first, and the `after` of the next page."""
        where, values = matching(function=function, call=call)
        source = f"logs WHERE {where} AND seq > ? AND seq <= ? ORDER BY seq"
        rows = self._page("logs", source, [*values, after, through], -1)
        return [Output(*row[2:]) for row in rows], rows[-1][0] if rows else through

    def _page(self, table: str, source: str, values: list[Any], limit: int) -> list[Any]:
        """Reads a page of rows. Each begins with its `seq` and its size."""
        query = f"SELECT seq, {SIZES[table]}, {COLUMNS[table]} FROM {source} LIMIT ?"
        with contextlib.closing(self._sql.execute(query, [*values, limit])) as cursor:
            return list(up_to_size(cursor, PAGE_SIZE, lambda row: row[1] or ROW_SIZE))

    def _insert(self, table: str, items: Sequence[Any]) -> None:
        """Inserts many rows a statement, since each statement takes the GIL from the event loop."""
        width = len(_FIELDS[table])
        allowed = self._sql.getlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER) // width
        row = f"({', '.join('?' * width)})"
        start = 0
        while left := min(len(items) - start, allowed, _MOST_ROWS_PER_STATEMENT):
            if start:
                time.sleep(_PAUSE)
            # Powers of two, so that few statements are ever compiled.
            count = 1 << left.bit_length() - 1
            rows = map(astuple, items[start : start + count])
            self._sql.execute(
                f"INSERT INTO {table} ({COLUMNS[table]}) VALUES {','.join([row] * count)}",
                list(itertools.chain.from_iterable(rows)),
            )
            start += count


def matching(**columns: str | None) -> tuple[str, list[str]]:
    """SQL that compares each column whose value is given, and those values."""
    given = {name: value for name, value in columns.items() if value is not None}
    return " AND ".join(["1 = 1", *(f"{name} = ?" for name in given)]), list(given.values())
