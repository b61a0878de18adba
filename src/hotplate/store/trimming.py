"""Keeps `records.db` and its write-ahead log within the retention. Everything here blocks.

When room is short, the oldest rows of whichever function holds the most go first. So one that
floods its logs pushes out its own, and no other's.
"""

import contextlib
import math
import sqlite3
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from hotplate.model.record import Output, Record
from hotplate.model.units import KIB, MIB
from hotplate.store.sqlite import number, used_size

ROW_SIZE = 150
"""About what a row and its index entries take on the disk, besides its text."""
SIZES = {
    "calls": f"length(CAST(cause AS BLOB)) + length(CAST(detail AS BLOB)) + {ROW_SIZE}",
    "logs": f"length(CAST(text AS BLOB)) + {ROW_SIZE}",
}
"""SQL for the size of a row, by table."""

_SMALLEST_STEP, _LARGEST_STEP = 16 * KIB, 4 * MIB
_SHRINK_AT_MOST_EVERY = 60.0


@dataclass(frozen=True, slots=True)
class Retention:
    records: int = 500_000
    age: float = 14 * 86400
    size: int = 512 * MIB

    @property
    def step(self) -> int:
        """The most bytes for one transaction. The write-ahead log holds about two such."""
        return min(max(self.size // 16, _SMALLEST_STEP), _LARGEST_STEP)


def stored_size(item: Record | Output) -> int:
    """The size of a record or a log entry, the same as `SIZES` gives for its row."""
    text = item.text if isinstance(item, Output) else item.cause + item.detail
    return ROW_SIZE + (len(text) if text.isascii() else len(text.encode()))


def total_size(records: Sequence[Record], outputs: Sequence[Output]) -> int:
    """The sum of `stored_size`, which most records, having no text, need not be asked for."""
    with_text = [each for each in records if each.cause or each.detail]
    plain = len(records) - len(with_text)
    return plain * ROW_SIZE + sum(map(stored_size, with_text)) + sum(map(stored_size, outputs))


class Trimmer:
    """Deletes old rows, each lot in its own transaction so that the write-ahead log stays small."""

    def __init__(self, sql: sqlite3.Connection, retention: Retention) -> None:
        self._sql = sql
        self._number = partial(number, sql)
        self._keep = retention
        self._held: Counter[tuple[str, str]] | None = None
        """Bytes by table and function. They are first counted when room is short."""
        self._largest_write = retention.step
        self._shrunk_at = -math.inf
        self._page_size = self._number("PRAGMA page_size")
        sql.execute(f"PRAGMA wal_autocheckpoint = {max(retention.step // self._page_size, 1)}")
        sql.execute(f"PRAGMA journal_size_limit = {retention.step}")
        sql.execute("PRAGMA secure_delete = FAST")  # or each freed page is written to the log

    def make_room(self, incoming: int) -> None:
        """Frees room for `incoming` bytes before a write, since the file would not shrink."""
        keep = self._keep
        # The largest so far, or a mix of sizes would have the file grow and shrink by turns.
        self._largest_write = max(self._largest_write, incoming)
        room = max(keep.size - 3 * keep.step - self._largest_write, keep.size // 2)
        while (excess := used_size(self._sql) + incoming - room) > 0 and self._trim_largest(excess):
            pass
        if self._number("PRAGMA page_count") * self._page_size > max(room, incoming) + keep.step:
            self._shrink()

    def count(self, table: str, items: Sequence[Record] | Sequence[Output]) -> None:
        """Adds rows that have been written to their functions' totals."""
        if self._held is not None:
            for item in items:
                self._held[table, item.function] += stored_size(item)

    def expire(self, now: float) -> None:
        keep = self._keep
        for table in SIZES:
            # Rows are in order of time, so this reads only those that it is about to delete.
            newest = f"SELECT max(seq) + 1 FROM {table}"
            first_kept = f"SELECT seq FROM {table} WHERE time >= ? ORDER BY seq LIMIT 1"
            last = self._number(f"SELECT coalesce(({first_kept}), ({newest}))", now - keep.age) - 1
            if table == "calls":
                last = max(last, self._number("SELECT max(seq) FROM calls") - keep.records)
            while 0 < self._number(f"SELECT min(seq) FROM {table}") <= last:
                self._delete_first(table, last)

    def _delete_first(self, table: str, last: int) -> None:
        """Deletes up to a step of the rows through `last`. A busy server does so at each write."""
        step, first = self._keep.step, self._number(f"SELECT min(seq) FROM {table}")
        last = min(last, first + step // ROW_SIZE // 2)
        size = f"SELECT total({SIZES[table]}) FROM {table} WHERE seq <= ?"
        if self._held is None and self._number(size, last) <= step:
            with self._sql:
                self._sql.execute(f"DELETE FROM {table} WHERE seq <= ?", [last])
        else:
            self._delete_oldest(table, "seq <= ?", last, step)

    def _trim_largest(self, excess: int) -> bool:
        if self._held is None:
            self._held = Counter(
                {(table, name): size for table in SIZES for name, size in self._sizes(table, "1")}
            )
        if not self._held:
            return False
        (table, function), held = self._held.most_common(1)[0]
        size = min(max(excess, self._keep.step // 4), self._keep.step, held // 4)
        if not self._delete_oldest(table, "function = ?", function, size):
            del self._held[table, function]
        return True

    def _delete_oldest(self, table: str, which: str, value: object, size: int) -> bool:
        """Deletes about `size` bytes of the oldest rows that match. Says whether any matched."""
        oldest = f"FROM {table} WHERE {which} ORDER BY seq LIMIT -1"
        rows = f"SELECT seq, {SIZES[table]} AS size {oldest}"
        running = f"SELECT seq, sum(size) OVER (ROWS UNBOUNDED PRECEDING) AS total FROM ({rows})"
        last = self._number(f"SELECT seq FROM ({running}) WHERE total >= ? LIMIT 1", value, size)
        which += f" AND seq <= {last}" if last else ""
        sizes = self._sizes(table, which, value)
        if sizes:
            with self._sql:
                self._sql.execute(f"DELETE FROM {table} WHERE {which}", [value])
        if self._held is not None:
            for function, freed in sizes:
                self._held[table, function] -= freed
                if self._held[table, function] <= 0:
                    del self._held[table, function]
        return bool(sizes)

    def _shrink(self) -> None:
        """Vacuums a file that grew under a larger limit. It needs free space for what is kept."""
        if time.monotonic() >= self._shrunk_at + _SHRINK_AT_MOST_EVERY:
            self._shrunk_at = time.monotonic()
            with contextlib.suppress(sqlite3.OperationalError):
                self._sql.execute("VACUUM")
            self._sql.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def _sizes(self, table: str, which: str, *values: object) -> list[tuple[str, int]]:
        # The limit keeps the subquery apart, so that SQLite sorts the sizes and not the texts.
        rows = f"SELECT function, {SIZES[table]} AS size FROM {table} WHERE {which} LIMIT -1"
        query = f"SELECT function, total(size) FROM ({rows}) GROUP BY function"
        return [(function, int(size)) for function, size in self._sql.execute(query, values)]
