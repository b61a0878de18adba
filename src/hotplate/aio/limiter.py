"""Limits how much of some work runs at once, in all and for each owner."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from weakref import WeakValueDictionary


class KeyedLimiter:
    def __init__(self, *, each: int, total: int) -> None:
        self.wanted = 0
        """How many have a turn or wait for one."""
        self._each = each
        self._all = asyncio.Semaphore(total)
        self._owners: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()

    @contextlib.asynccontextmanager
    async def take(self, owner: str) -> AsyncIterator[None]:
        own = self._owners.setdefault(owner, asyncio.Semaphore(self._each))
        self.wanted += 1
        try:
            async with own, self._all:
                yield
        finally:
            self.wanted -= 1
