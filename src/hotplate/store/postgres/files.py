"""Files that servers share, such as uploads. A name always stands for the same content."""

import asyncio
import contextlib
import itertools
from collections.abc import Callable, Collection
from pathlib import Path
from typing import TypeVar

from hotplate.aio.tasks import finish_in_thread
from hotplate.model.units import MIB
from hotplate.store.postgres.address import Address
from hotplate.store.postgres.connection import Connection

T = TypeVar("T")

_PART = 4 * MIB
_AT_ONCE = 2
_LONGEST_DISK_WAIT = 60
_LONGEST_TRANSFER = 600.0


class SharedFiles:
    """Its methods raise `DatabaseError` and `OSError`."""

    def __init__(self, address: Address) -> None:
        self._address = address
        self._turns = asyncio.Semaphore(_AT_ONCE)

    async def put(self, name: str, source: Path) -> None:
        await self.transact(lambda sql: put(sql, name, source))

    async def get(self, name: str, target: Path) -> bool:
        return await self.transact(lambda sql: get(sql, name, target))

    async def touch(self, names: Collection[str]) -> set[str]:
        """Notes that these files are in use, and returns those that are there."""
        query = "UPDATE files SET used = now() WHERE name = ANY(?) RETURNING name"
        rows = await self.transact(lambda sql: sql.execute(query, [list(names)]).fetchall())
        return {name for (name,) in rows}

    async def expire(self, prefix: str, unused_for: float) -> None:
        query = "DELETE FROM files WHERE starts_with(name, ?) AND used < now() - ? * interval '1s'"
        await self.transact(
            lambda sql: sql.execute(query, [prefix, unused_for], timeout=_LONGEST_TRANSFER)
        )

    async def transact(self, work: Callable[[Connection], T]) -> T:
        """A transaction on a connection of its own, since a transfer may take long."""

        def whole() -> T:
            with contextlib.closing(Connection(self._address, _LONGEST_DISK_WAIT)) as sql, sql:
                return work(sql)

        async with self._turns:
            return await finish_in_thread(whole)


def put(sql: Connection, name: str, source: Path) -> bool:
    """Stores a file, unless one has that name, and says whether it has."""
    query = "INSERT INTO files VALUES (?, now()) ON CONFLICT DO NOTHING"
    if not sql.execute(query, [name], timeout=_LONGEST_TRANSFER).rowcount:
        return False
    with source.open("rb") as file:
        for number, data in enumerate(iter(lambda: file.read(_PART), b"")):
            sql.execute("INSERT INTO file_parts VALUES (?, ?, ?)", [name, number, data])
    return True


def get(sql: Connection, name: str, target: Path) -> bool:
    """Writes a file to `target`, or says that there is none. A failure may leave a part of it."""
    query = "SELECT count(*) FROM file_parts WHERE name = ?"
    # The lock keeps it from being deleted while it is read.
    if not sql.execute("SELECT 1 FROM files WHERE name = ? FOR KEY SHARE", [name]).fetchone():
        return False
    [(count,)] = sql.execute(query, [name])
    query = "SELECT data FROM file_parts WHERE name = ? AND number = ?"
    with target.open("wb") as file:
        for number in range(count):
            file.writelines(itertools.chain(*sql.execute(query, [name, number])))
    return True
