"""The release history of servers that share a database: a row of `settings` for each."""

import logging
import time
from collections.abc import Collection

import msgspec

from hotplate.model.function import Function
from hotplate.model.release_history import History, Record, Served
from hotplate.store.failures import DatabaseError
from hotplate.store.postgres.replicas import Replicas
from hotplate.store.sqlite import Sql

log = logging.getLogger(__name__)

_REWRITE_AFTER = 30.0
"""The others remove a server's row while its lease has lapsed, as after a stall."""
_IS_ALIVE = "name IN (SELECT 'served by ' || id FROM servers WHERE lease > now())"
_IS_RECORD = "starts_with(name, 'served by ')"


class _Entry(msgspec.Struct):
    time: float
    is_ready: bool
    functions: dict[str, Served]


class SharedHistory:
    def __init__(self, replicas: Replicas) -> None:
        self._replicas = replicas
        self._read = History(warm=None)
        self._written: _Entry | None = None

    async def read(self, names: Collection[str], /) -> History:
        query = f"SELECT value, {_IS_ALIVE} FROM settings WHERE {_IS_RECORD}"
        try:
            rows = await self._replicas.transact(lambda sql: sql.execute(query).fetchall())
            entries = [(msgspec.json.decode(text, type=_Entry), alive) for text, alive in rows]
        except (DatabaseError, msgspec.DecodeError) as error:
            log.debug("the release history was not read: %s", error)
            return self._read
        ready = [each for each, is_alive in entries if is_alive and each.is_ready]
        last = sorted((each for each, _ in entries), key=lambda each: each.time)[-1:]
        if records := [each.functions for each in ready or last]:
            warm = {n: max(each[n].warm if n in each else 0 for each in records) for n in names}
            # After an outage of the database, leases lapse though their servers are serving.
            is_only = not ready and (self._replicas.is_steady or not _may_be_ready(entries))
            self._read = History(records, warm, bool(ready), is_only)
        return self._read

    async def write(self, record: Record) -> None:
        last, now = self._written, time.time()
        if not last or last.functions != record or abs(now - last.time) > _REWRITE_AFTER:
            await self._store(_Entry(now, True, dict(record)))

    async def leave(self) -> None:
        if self._written:
            await self._store(_Entry(time.time(), False, self._written.functions))

    def running(self, function: Function) -> int:
        return 0

    async def _store(self, entry: _Entry) -> None:
        row = [f"served by {self._replicas.id}", msgspec.json.encode(entry).decode()]
        is_steady = self._replicas.is_steady

        def store(sql: Sql) -> None:
            if is_steady:
                sql.execute(f"DELETE FROM settings WHERE {_IS_RECORD} AND NOT {_IS_ALIVE}")
            sql.execute(
                "INSERT INTO settings VALUES (?, ?)"
                " ON CONFLICT (name) DO UPDATE SET value = excluded.value",
                row,
            )

        if not self._replicas.failure:  # which is logged already, and would make this wait
            try:
                await self._replicas.transact(store)
                self._written = entry
            except DatabaseError as error:
                log.debug("the release history was not written: %s", error)


def _may_be_ready(entries: list[tuple[_Entry, bool]]) -> bool:
    return any(each.is_ready for each, _ in entries)
