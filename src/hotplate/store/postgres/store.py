"""Keeps a store in PostgreSQL, in place of a file."""

import asyncio
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from hotplate.aio.daemon_thread import DaemonThread
from hotplate.aio.tasks import within
from hotplate.store.failures import DatabaseError, StoreError
from hotplate.store.postgres.address import Address
from hotplate.store.postgres.connection import Connection
from hotplate.store.sqlite import Sql, Store

T = TypeVar("T")
Item = TypeVar("Item")

CLOSE_WITHIN = 1.0
"""Seconds that a stopping server waits for the database, which may hang."""


class SharedStore(Store):
    """A store with a connection of its own. Put it before a store whose SQL suits both."""

    _db: Connection

    def __init__(self, address: Address) -> None:
        super().__init__(Path("database"))
        self.name, self.address = "the database", address
        self._thread = DaemonThread(type(self).__name__)
        self._sets: dict[object, tuple[list[Any], asyncio.Future[list[Any]]]] = {}

    async def __aexit__(self, *_: object) -> None:
        await within(CLOSE_WITHIN, self._writer.flush())
        await self._writer.cancel()
        self._thread.submit(self._db.close)
        self._thread.shutdown(wait=False)

    async def _in_set(
        self, work: Callable[[Sql, list[Item]], list[T]], item: Item, *, is_apart: bool = False
    ) -> T:
        """Like `_group_commit`, but `work` gets all the items of one commit, and answers each.

        A statement costs a round trip, so one for many items is several times quicker.
        """
        key = object() if is_apart else work
        if key not in self._sets:
            new: list[Item] = []
            self._sets[key] = new, self._group_commit(lambda sql: work(sql, new))
        items, done = self._sets[key]
        items.append(item)
        index = len(items) - 1
        outcomes: list[T] = await asyncio.shield(done)
        return outcomes[index]

    async def _write(self) -> None:
        self._sets = {}
        await super()._write()

    def _open(self) -> Connection:
        return Connection(self.address)

    def _damaged(self, cause: str) -> StoreError:
        return DatabaseError(str(self.address), cause, is_away=False)
