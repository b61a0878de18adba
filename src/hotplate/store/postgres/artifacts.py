"""Dependency sets and builds that all servers share, and the revisions that have been released."""

import contextlib
from collections.abc import AsyncIterator, Callable, Collection, Iterator
from pathlib import Path
from typing import TypeVar

from hotplate.model.errors import CallError, Reason
from hotplate.model.units import GIB
from hotplate.store.failures import DatabaseError
from hotplate.store.postgres import files
from hotplate.store.postgres.connection import Connection
from hotplate.store.postgres.shared import SharedState

T = TypeVar("T")

IN_USE_FOR = 3600.0
"""Seconds for which an archive counts as in use after a server has touched it."""
SPARE_SIZE = 4 * GIB
"""For the archives that nothing uses, which an earlier release of the served folder may need."""

_TARGETS_PINNED = 4
_RELEASES_KEPT = 1000
_LONGEST_EXPIRY = 600.0

# A name is KIND/DIGEST-TARGET. A pin keeps a digest for its last few targets, since tags move.
_EXPIRE = """
    WITH archives AS (
        SELECT name, used, split_part(split_part(name, '/', 2), '-', 1) AS digest,
            row_number() OVER (PARTITION BY split_part(name, '-', 1) ORDER BY used DESC) AS place
        FROM files WHERE starts_with(name, 'sets/') OR starts_with(name, 'builds/')
    ), spare AS (
        SELECT name, used, sum(
            (SELECT sum(length(data)) FROM file_parts WHERE name = archives.name)
        ) OVER (ORDER BY used DESC, name) AS size
        FROM archives
        WHERE used < now() - ? * interval '1s'
            AND NOT (place <= ? AND digest IN (SELECT unnest(digests) FROM pins))
    )
    DELETE FROM files WHERE (name, used) IN (SELECT name, used FROM spare WHERE size > ?)
"""
_FORGET = """
    DELETE FROM pins WHERE (function, upload) NOT IN (SELECT function, upload FROM versions);
    DELETE FROM releases WHERE number IN (
        SELECT number FROM (
            SELECT number, row_number() OVER (PARTITION BY function ORDER BY number DESC) AS place
            FROM releases
        ) AS numbered WHERE place > {}
    )
"""


class ArtifactStore:
    """A `SharedArtifacts` in PostgreSQL. Its methods raise `CallError` and `OSError`."""

    def __init__(self, shared: SharedState) -> None:
        self._files, self._replicas = shared.files, shared.replicas

    @contextlib.asynccontextmanager
    async def lock(self, name: str, on_wait: Callable[[], object]) -> AsyncIterator[None]:
        with _as_call_error():
            async with self._replicas.lock(name, on_wait):
                yield

    async def get(self, name: str, target: Path, *, by_prefix: bool) -> bool:
        def read(sql: Connection) -> bool:
            match = "starts_with(name, ?)" if by_prefix else "name = ?"
            query = f"SELECT name FROM files WHERE {match} ORDER BY used DESC LIMIT 1"
            found = sql.execute(query, [name]).fetchone()
            return found is not None and files.get(sql, found[0], target)

        return await self._transact(read)

    async def put(self, name: str, source: Path) -> bool:
        return await self._transact(lambda sql: files.put(sql, name, source))

    async def touch(self, names: Collection[str]) -> set[str]:
        with _as_call_error():
            return await self._files.touch(names)

    async def remove(self, name: str) -> None:
        await self._transact(lambda sql: sql.execute("DELETE FROM files WHERE name = ?", [name]))

    async def pin(self, pins: Collection[tuple[str, str, list[str]]], *, replace: bool) -> None:
        action = "UPDATE SET digests = excluded.digests" if replace else "NOTHING"
        query = f"INSERT INTO pins VALUES (?, ?, ?) ON CONFLICT (function, upload) DO {action}"
        # In order, so that two servers cannot deadlock.
        await self._transact(lambda sql: sql.executemany(query, sorted(pins)))

    async def expire(self) -> None:
        def work(sql: Connection) -> None:
            sql.execute(_FORGET.format(_RELEASES_KEPT))
            sql.execute(_EXPIRE, [IN_USE_FOR, _TARGETS_PINNED, SPARE_SIZE], timeout=_LONGEST_EXPIRY)

        await self._transact(work)

    async def is_released(self, function: str, revision: str) -> bool:
        query = "SELECT 1 FROM releases WHERE function = ? AND revision = ?"
        return bool(
            await self._transact(lambda sql: sql.execute(query, [function, revision]).fetchone())
        )

    async def add_releases(self, releases: Collection[tuple[str, str]]) -> None:
        query = "INSERT INTO releases (function, revision) VALUES (?, ?) ON CONFLICT DO NOTHING"
        await self._transact(lambda sql: sql.executemany(query, releases))

    async def _transact(self, work: Callable[[Connection], T]) -> T:
        with _as_call_error():
            return await self._files.transact(work)


@contextlib.contextmanager
def _as_call_error() -> Iterator[None]:
    try:
        yield
    except DatabaseError as error:
        raise CallError(Reason.NOT_STORED, error.public, str(error)) from None
