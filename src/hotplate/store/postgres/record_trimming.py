"""Keeps the records and logs of all servers within the retention. Everything here blocks.

The rules are those of `store/trimming.py`. One server trims at a time, and the others do not wait
for it: neither to write, nor for a turn.
"""

import contextlib
import logging
import math
import threading
import time

from hotplate.store.failures import DatabaseError
from hotplate.store.postgres.connection import Connection
from hotplate.store.postgres.record_tables import BY_INDEX, ROW_SIZE, SIZES
from hotplate.store.sqlite import number
from hotplate.store.trimming import Retention

log = logging.getLogger(__name__)

_LONGEST_TURN = 1.0
"""Seconds, after which a server goes back to writing its own rows."""
_SEARCH_ALL_EVERY = 2.0
"""Seconds. A slow writer may commit calls that lie before the oldest that was known."""
_LONGEST_VACUUM = 600.0
_VACUUM_SHARE = 8
"""The tables are vacuumed whenever this part of the size has been deleted."""
_CHANGES_PER_VACUUM = 2000

_TAKE_TURN = f"SELECT pg_try_advisory_xact_lock('calls'::regclass::oid::bigint); {BY_INDEX}"
_UPDATE_TOTALS = """
    WITH moved AS (DELETE FROM record_changes RETURNING *)
    INSERT INTO record_totals AS total
    SELECT kind, function, sum(count), sum(size) FROM moved GROUP BY kind, function
    ON CONFLICT (kind, function)
    DO UPDATE SET count = total.count + excluded.count, size = total.size + excluded.size
"""
_SURVEY = """
    SELECT coalesce(sum(count) FILTER (WHERE kind = 'calls'), 0)::bigint,
        coalesce(sum(size), 0)::bigint, (SELECT time FROM logs ORDER BY seq LIMIT 1)
    FROM record_totals
"""
_FIRST_CALL = "SELECT seq, time FROM calls WHERE seq >= ? ORDER BY seq LIMIT 1"
_TIDY = """
    DELETE FROM record_totals WHERE count = 0;
    DELETE FROM record_writers WHERE id IN (
        SELECT id FROM record_writers WHERE time < now() - interval '30 days' FOR UPDATE SKIP LOCKED
    )
"""


class SharedTrimmer:
    """Deletes old rows, each lot in its own transaction. Its methods raise `DatabaseError`."""

    def __init__(self, sql: Connection, retention: Retention) -> None:
        self._sql = sql
        self._keep = retention
        self._room = retention.size - 2 * (retention.size // _VACUUM_SHARE)
        """The rest is for rows that are deleted, but not yet vacuumed."""
        self._most_rows = max(retention.step // ROW_SIZE, 1)
        self._freed = self._turns = self._first = 0
        self._searched_at = -math.inf
        self._vacuum: threading.Thread | None = None

    def trim(self, now: float) -> bool:
        """Says whether it is done. It is not if time ran out, or if another server is trimming."""
        give_up = time.monotonic() + _LONGEST_TURN
        while time.monotonic() < give_up:
            with self._sql as sql:
                if not number(sql, _TAKE_TURN):
                    return False
                is_done = self._trim_some(now)
                self._vacuum_if_due()
            if is_done:
                return True
        return False

    def _trim_some(self, now: float) -> bool:
        sql, keep = self._sql, self._keep
        if self._turns == 0:
            sql.execute(_TIDY)
        self._turns += 1
        sql.execute(_UPDATE_TOTALS)
        [(count, size, first_log)] = sql.execute(_SURVEY)
        for table, first in ("calls", self._find_first_call()), ("logs", first_log):
            if first is not None and first < now - keep.age:
                self._expire(table, now - keep.age)
                return False
        if (excess := count - keep.records) > 0:
            rows = min(excess, self._most_rows)
            oldest = f"SELECT seq FROM calls WHERE seq >= {self._first} ORDER BY seq LIMIT {rows}"
            last = f"SELECT max(seq) FROM ({oldest}) AS oldest"
            sql.execute(f"DELETE FROM calls WHERE seq BETWEEN {self._first} AND ({last})")
            self._freed += rows * ROW_SIZE
            return bool(rows == excess and size <= self._room)
        return not (size > self._room and self._trim_largest(size - self._room))

    def _find_first_call(self) -> float | None:
        """The oldest call's time. Its `seq` spares later turns the deleted rows' index entries."""
        if time.monotonic() > self._searched_at + _SEARCH_ALL_EVERY:
            self._first, self._searched_at = 0, time.monotonic()
        row = self._sql.execute(_FIRST_CALL, [self._first]).fetchone()
        self._first, first = row or (0, None)
        return first

    def _expire(self, table: str, before: float) -> None:
        """Rows are in about the order of time, so this stops at the first that is to be kept."""
        rows = (
            f"SELECT seq, max(time) OVER so_far AS latest, sum({SIZES[table]}) OVER so_far AS total"
            f" FROM {table} WINDOW so_far AS (ORDER BY seq ROWS UNBOUNDED PRECEDING)"
            f" ORDER BY seq LIMIT {self._most_rows}"
        )
        query = f"SELECT max(seq), max(total) FROM ({rows}) AS oldest WHERE latest < ?"
        [(last, size)] = self._sql.execute(query, [before])
        self._sql.execute(f"DELETE FROM {table} WHERE seq <= ?", [last or 0])
        self._freed += size or 0

    def _trim_largest(self, excess: int) -> bool:
        """Deletes the oldest rows of the function that holds the most. Says whether it had any."""
        largest = "SELECT kind, function, size FROM record_totals ORDER BY size DESC LIMIT 1"
        [(table, function, held)] = self._sql.execute(largest)
        size = min(max(excess, self._keep.step // 4), self._keep.step, held // 4)
        rows = (
            f"SELECT seq, sum({SIZES[table]}) OVER (ORDER BY seq ROWS UNBOUNDED PRECEDING) AS total"
            f" FROM {table} WHERE function = ? ORDER BY seq"
        )
        last = f"SELECT seq FROM ({rows}) AS oldest WHERE total >= ? LIMIT 1"
        query = f"DELETE FROM {table} WHERE function = ? AND seq <= ({last})"
        self._freed += size
        return self._sql.execute(query, [function, function, size]).rowcount > 0

    def _vacuum_if_due(self) -> None:
        """Autovacuum comes once a minute, and a flood writes many times the size in that time."""
        is_due = self._freed > self._keep.size // _VACUUM_SHARE or self._turns > _CHANGES_PER_VACUUM
        if is_due and not (self._vacuum and self._vacuum.is_alive()):
            self._freed = self._turns = 0
            self._vacuum = threading.Thread(target=self._run_vacuum, name="vacuum", daemon=True)
            self._vacuum.start()

    def _run_vacuum(self) -> None:
        with contextlib.closing(Connection(self._sql.address)) as sql:
            try:
                with sql:
                    [(schema,)] = sql.execute("SELECT quote_ident(current_schema())")
                names = (*SIZES, "record_changes", "record_totals")
                tables = ", ".join(f"{schema}.{name}" for name in names)
                # Giving pages back would lock the writers out.
                vacuum = f"VACUUM (SKIP_LOCKED, TRUNCATE false) {tables}"
                sql.execute(vacuum, timeout=_LONGEST_VACUUM)
            except DatabaseError as error:
                if not error.is_away:
                    log.warning("cannot vacuum the records: %s", error)
