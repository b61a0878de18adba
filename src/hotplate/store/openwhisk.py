"""OpenWhisk's documents: records that wait for CouchDB and, with no CouchDB, all of them."""

import heapq
import time
from collections.abc import Sequence
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

from hotplate.store.sqlite import Sql, Store, number, up_to_size, used_size
from hotplate.store.trimming import Retention

_PAGE = "ORDER BY start DESC, seq DESC LIMIT ? OFFSET ?"
_AFTER_TRIMMING = 0.9
"""The share of the size limit that trimming leaves. It reads every row, so it is done seldom."""


class ActivationRow(NamedTuple):
    id: str
    name: str
    """The action's name, with its package."""
    start: int
    body: bytes


class WhiskStore(Store):
    migrations = (
        """
        CREATE TABLE spool (seq INTEGER PRIMARY KEY, body BLOB);
        CREATE TABLE actions (name TEXT PRIMARY KEY, updated INTEGER, body BLOB);
        CREATE TABLE activations (
            seq INTEGER PRIMARY KEY, id TEXT UNIQUE, name TEXT, start INTEGER, body BLOB
        );
        CREATE INDEX activations_by_start ON activations (start);
        CREATE INDEX activations_by_name ON activations (name, start);
        """,
    )

    def __init__(self, path: Path, retention: Retention) -> None:
        super().__init__(path)
        self._retention = retention

    async def spool(self, bodies: Sequence[bytes]) -> None:
        query = "INSERT INTO spool (body) VALUES (?)"
        await self._transact(lambda sql: sql.executemany(query, zip(bodies)))

    async def spool_size(self) -> int:
        return await self._transact(lambda sql: _bytes_in(sql, "spool"))

    async def spooled(self, limit: int, max_size: int) -> list[tuple[int, bytes]]:
        """The oldest spooled records with their numbers, and at least one if there is any."""

        def read(sql: Sql) -> list[tuple[int, bytes]]:
            rows = sql.execute("SELECT seq, body FROM spool ORDER BY seq LIMIT ?", [limit])
            return list(up_to_size(rows, max_size, lambda row: len(row[1])))

        return await self._transact(read)

    async def unspool(self, seqs: Sequence[int]) -> None:
        query = "DELETE FROM spool WHERE seq = ?"
        await self._transact(lambda sql: sql.executemany(query, zip(seqs)))

    async def action(self, name: str) -> bytes | None:
        rows = await self._rows("SELECT body FROM actions WHERE name = ?", name)
        return rows[0][0] if rows else None

    async def put_action(self, name: str, updated: int, body: bytes) -> None:
        await self._rows("REPLACE INTO actions VALUES (?, ?, ?)", name, updated, body)

    async def delete_action(self, name: str) -> None:
        await self._rows("DELETE FROM actions WHERE name = ?", name)

    async def action_names(self) -> list[str]:
        """The names of all actions, oldest first."""
        return [name for (name,) in await self._rows("SELECT name FROM actions ORDER BY updated")]

    async def add_activations(self, activations: Sequence[ActivationRow]) -> None:
        def add(sql: Sql) -> None:
            sql.executemany("REPLACE INTO activations VALUES (NULL, ?, ?, ?, ?)", activations)
            keep, trim = self._retention, "DELETE FROM activations WHERE"
            sql.execute(f"{trim} start < ?", [(time.time() - keep.age) * 1000])
            sql.execute(f"{trim} seq <= (SELECT max(seq) FROM activations) - ?", [keep.records])
            if (size := used_size(sql)) > keep.size:
                size -= _bytes_in(sql, "actions") + _bytes_in(sql, "spool")  # not ours to remove
            if size > keep.size:
                _trim(sql, size - int(keep.size * _AFTER_TRIMMING))

        await self._transact(add)

    async def activation(self, activation_id: str) -> bytes | None:
        rows = await self._rows("SELECT body FROM activations WHERE id = ?", activation_id)
        return rows[0][0] if rows else None

    async def count_activations(self, name: str | None, period: tuple[int, int]) -> int:
        where, values = _matching(name, period)
        return await self._transact(lambda sql: number(sql, f"SELECT count(*) {where}", *values))

    async def activation_size(self, activation_id: str) -> int:
        rows = await self._rows("SELECT length(body) FROM activations WHERE id = ?", activation_id)
        return rows[0][0] if rows else 0

    async def activation_sizes(
        self, name: str | None, period: tuple[int, int], page: tuple[int, int]
    ) -> list[tuple[str, int]]:
        """The id and size of each activation, newest first. `page` is a limit and an offset."""
        where, values = _matching(name, period)
        return await self._rows(f"SELECT id, length(body) {where} {_PAGE}", *values, *page)


def _matching(name: str | None, period: tuple[int, int]) -> tuple[str, Sequence[object]]:
    where = "FROM activations WHERE start BETWEEN ? AND ?"
    return (f"{where} AND name = ?", [*period, name]) if name else (where, period)


def _trim(sql: Sql, excess: int) -> None:
    """Drops the oldest activations of the actions that take the most room, but not the newest."""
    older = "FROM activations WHERE seq < (SELECT max(seq) FROM activations)"
    sizes = sql.execute(f"SELECT -sum(length(body)), name {older} GROUP BY name").fetchall()
    heapq.heapify(sizes)
    while excess > 0 and sizes:
        negative, name = heapq.heappop(sizes)
        oldest = f"SELECT seq, length(body) {older} AND name = ? ORDER BY start"
        wanted = min(excess, -negative // 8)
        victims = dict(up_to_size(sql.execute(oldest, [name]), wanted, itemgetter(1)))
        sql.executemany("DELETE FROM activations WHERE seq = ?", zip(victims))
        freed = sum(victims.values())
        excess -= freed
        if freed and negative + freed:
            heapq.heappush(sizes, (negative + freed, name))


def _bytes_in(sql: Sql, table: str) -> int:
    return number(sql, f"SELECT total(length(body)) FROM {table}")
