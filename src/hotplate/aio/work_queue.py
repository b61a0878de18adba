"""A keyed work queue, in the manner of client-go's."""

import asyncio
import sys
from collections.abc import Awaitable, Callable, Hashable
from functools import partial
from typing import Generic, TypeVar

from hotplate.aio.tasks import Tasks, within
from hotplate.model.backoff import Backoff

K = TypeVar("K", bound=Hashable)

_USUAL_BACKOFF = Backoff(0.5, 30.0)


class Requeue(Exception):
    """Raised by a queue's work when a failure is expected to pass."""


class WorkQueue(Generic[K]):
    """Runs `work(key)` for each key that is added, and never twice at once for one key.

    A key that is added while it waits is run once. One that is added while it runs is run again.
    After `Requeue` a key backs off, holding up no other. Any other exception is a fault of ours:
    the key is tried again too, and the health check hears of it.
    """

    def __init__(
        self,
        name: str,
        work: Callable[[K], Awaitable[object]],
        *,
        workers: int = sys.maxsize,
        backoff: Backoff = _USUAL_BACKOFF,
    ) -> None:
        self._name, self._work, self._backoff = name, work, backoff
        self._workers = asyncio.Semaphore(workers)
        self._keys: dict[K, tuple[asyncio.Event, asyncio.Task[None]]] = {}
        self._tasks = Tasks()

    def __contains__(self, key: K) -> bool:
        """Whether the key waits, runs or backs off."""
        return key in self._keys

    def add(self, key: K) -> None:
        """Also ends the key's back-off."""
        if key not in self._keys:
            added = asyncio.Event()
            self._keys[key] = added, self._tasks.keep(partial(self._run, key, added), self._name)
        self._keys[key][0].set()

    def cancel(self, key: K) -> None:
        """Forgets the key, and cancels its work if that has begun."""
        if key in self._keys:
            self._keys.pop(key)[1].cancel()

    async def join(self) -> None:
        await self._tasks.join()

    async def close(self) -> None:
        await self._tasks.close()

    async def _run(self, key: K, added: asyncio.Event) -> None:
        failures = 0
        while True:
            try:
                async with self._workers:
                    added.clear()
                    await self._work(key)
            except Requeue:
                failures += 1
                await within(self._backoff.delay(failures), added.wait())
                continue
            if not added.is_set():
                break
            failures = 0
        if key in self._keys and self._keys[key][0] is added:
            del self._keys[key]
