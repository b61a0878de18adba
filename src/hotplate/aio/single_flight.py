"""Does a piece of work once, however many ask for it at the same time."""

import asyncio
from collections.abc import Callable, Coroutine, Hashable
from typing import Any, Generic, TypeVar

from hotplate.model.errors import CallError

Key = TypeVar("Key", bound=Hashable)
Value = TypeVar("Value")


class SingleFlight(Generic[Key, Value]):
    """Results stay in `done` until they are removed from it. Failures are not kept."""

    def __init__(self, most: int | None = None) -> None:
        """Past `most` results, the oldest goes."""
        self._most = most
        self.done: dict[Key, Value] = {}
        self._running: dict[Key, asyncio.Task[Value]] = {}

    async def get(self, key: Key, work: Callable[[], Coroutine[Any, Any, Value]]) -> Value:
        """The work goes on if its askers are cancelled."""
        if key in self.done:
            return self.done[key]
        if key not in self._running:
            task = self._running[key] = asyncio.create_task(work(), name=f"get {key}")
            task.add_done_callback(lambda _: self._ended(key))
        try:
            return await asyncio.shield(self._running[key])
        except CallError as error:
            raise error.copy() from None

    async def close(self) -> None:
        for task in self._running.values():
            task.cancel()
        await asyncio.gather(*self._running.values(), return_exceptions=True)

    def _ended(self, key: Key) -> None:
        task = self._running.pop(key)
        if not task.cancelled() and not task.exception():
            self.done[key] = task.result()
            if self._most is not None and len(self.done) > self._most:
                del self.done[next(iter(self.done))]
