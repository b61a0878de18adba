"""The SQL. Everything here blocks, and runs on the store's one thread."""

import itertools
import sqlite3
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from msgspec.structs import astuple

from hotplate.model.record import LOWEST_ERROR_STATUS, OK, Output, Record
from hotplate.model.units import MIB
from hotplate.store.sqlite import connect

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

_MOST_ROWS_PER_STATEMENT = 512
_TRIM_SHARE = 10


@dataclass(frozen=True, slots=True)
class Retention:
    records: int = 500_000
    age: float = 14 * 86400
    size: int = 512 * MIB


class _Table:
    def __init__(self, name: str, kind: type[Record] | type[Output]) -> None:
        self.name = name
        self.fields = kind.__struct_fields__
        self.columns = ", ".join(self.fields)


_CALLS, _LOGS = _Table("calls", Record), _Table("logs", Output)


class Database:
    def __init__(self, path: Path, retention: Retention) -> None:
        self._retention = retention
        self._sql = connect(path, MIGRATIONS)

    def close(self) -> None:
        self._sql.close()

    def write(self, records: Sequence[Record], outputs: Sequence[Output], now: float) -> None:
        with self._sql:
            self._insert(_CALLS, records)
            self._insert(_LOGS, outputs)
            self._trim(now)

    def calls(self, function: str | None, failed: bool, limit: int) -> list[Record]:
        """The latest, newest first."""
        where, values = _where(function=function)
        where += f" AND outcome != '{OK}'" if failed else ""
        return self._latest(f"WHERE {where}", values, limit)

    def errors(self, function: str | None, limit: int) -> list[Record]:
        """Those that failed or answered with a server error, without reading any others."""
        where, values = _where(function=function)
        where += f" AND (outcome != '{OK}' OR status >= {LOWEST_ERROR_STATUS})"
        index = "errors" if function is None else "errors_by_function"
        return self._latest(f"INDEXED BY {index} WHERE {where}", values, limit)

    def call(self, call_id: str) -> Record | None:
        query = f"SELECT {_CALLS.columns} FROM calls WHERE id = ?"
        row = self._sql.execute(query, [call_id]).fetchone()
        return Record(*row) if row else None

    def logs(
        self, function: str | None, call: str | None, after: int | None, limit: int
    ) -> tuple[list[Output], int]:
        """Oldest first: those past `after`, or else the latest. Also gives the next `after`."""
        where, values = _where(function=function, call=call)
        order = "DESC" if after is None else "ASC"
        query = (
            f"SELECT seq, {_LOGS.columns} FROM logs WHERE {where} AND seq > ? ORDER BY seq {order}"
        )
        rows = sorted(self._sql.execute(f"{query} LIMIT ?", [*values, after or 0, limit]))
        if not rows:
            return [], self._number("SELECT max(seq) FROM logs") if after is None else after
        return [Output(*row[1:]) for row in rows], rows[-1][0]

    def _latest(self, which: str, values: list[str], limit: int) -> list[Record]:
        query = f"SELECT {_CALLS.columns} FROM calls {which} ORDER BY seq DESC LIMIT ?"
        return [Record(*row) for row in self._sql.execute(query, [*values, limit])]

    def _insert(self, table: _Table, items: Sequence[Any]) -> None:
        """Many rows a statement: after each one, this thread takes the GIL from the event loop."""
        allowed = self._sql.getlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER) // len(table.fields)
        row = f"({', '.join('?' * len(table.fields))})"
        start = 0
        while left := min(len(items) - start, allowed, _MOST_ROWS_PER_STATEMENT):
            # Powers of two, so that few statements are ever compiled.
            count = 1 << left.bit_length() - 1
            rows = map(astuple, items[start : start + count])
            self._sql.execute(
                f"INSERT INTO {table.name} ({table.columns}) VALUES {','.join([row] * count)}",
                list(itertools.chain.from_iterable(rows)),
            )
            start += count

    def _trim(self, now: float) -> None:
        keep = self._retention
        self._delete_through("calls", self._number("SELECT max(seq) FROM calls") - keep.records)
        for table in ("calls", "logs"):
            # Rows are in order of time, so this reads only those that it is about to delete.
            newest = f"SELECT max(seq) + 1 FROM {table}"
            first_kept = f"SELECT seq FROM {table} WHERE time >= ? ORDER BY seq LIMIT 1"
            query = f"SELECT coalesce(({first_kept}), ({newest}))"
            self._delete_through(table, self._number(query, now - keep.age) - 1)
        while self._size() > keep.size and self._trim_largest():
            pass

    def _trim_largest(self) -> bool:
        """Drops the oldest tenth of the logs, or of the records if they are what takes the room."""
        text = self._number("SELECT sum(length(text) + 150) FROM logs")
        table = "logs" if 2 * text > self._size() else "calls"
        first, last = (self._number(f"SELECT {end}(seq) FROM {table}") for end in ("min", "max"))
        return self._delete_through(table, first + (last - first) // _TRIM_SHARE)

    def _delete_through(self, table: str, seq: int) -> bool:
        return self._sql.execute(f"DELETE FROM {table} WHERE seq <= ?", [seq]).rowcount > 0

    def _size(self) -> int:
        pages = self._number("PRAGMA page_count") - self._number("PRAGMA freelist_count")
        return pages * self._number("PRAGMA page_size")

    def _number(self, query: str, *values: object) -> int:
        return int(self._sql.execute(query, values).fetchone()[0] or 0)


def _where(**columns: str | None) -> tuple[str, list[str]]:
    given = {name: value for name, value in columns.items() if value is not None}
    return " AND ".join(["1", *(f"{name} = ?" for name in given)]), list(given.values())
