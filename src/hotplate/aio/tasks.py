"""Background tasks that have a name and an owner."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar

from hotplate.aio.supervision import keep_running

log = logging.getLogger(__name__)

T = TypeVar("T")


async def finish(work: Awaitable[T]) -> T:
    """A cancellation waits for the work, so that cleaning up comes after it."""
    running = asyncio.ensure_future(work)
    try:
        return await asyncio.shield(running)
    except asyncio.CancelledError:
        await asyncio.gather(running, return_exceptions=True)
        raise


async def finish_in_thread(work: Callable[..., T], *arguments: object) -> T:
    return await finish(asyncio.get_running_loop().run_in_executor(None, work, *arguments))


async def within(seconds: float, work: Awaitable[object]) -> bool:
    """Says whether the work ended in time. If not, it is cancelled."""
    try:
        async with asyncio.timeout(seconds):
            await work
    except TimeoutError:
        return False
    return True


class Tasks:
    """Unlike in a `TaskGroup`, one that fails is reported at once and the others go on."""

    def __init__(self) -> None:
        self._running: set[asyncio.Task[Any]] = set()
        self._is_closed = False

    def __len__(self) -> int:
        return len(self._running)

    def spawn(self, work: Coroutine[Any, Any, T], name: str) -> asyncio.Task[T]:
        task = asyncio.create_task(work, name=name)
        self._running.add(task)
        task.add_done_callback(self._done)
        if self._is_closed:
            task.cancel()
        return task

    def keep(self, work: Callable[[], Awaitable[object]], name: str) -> asyncio.Task[None]:
        """Like `spawn`, for long-lived work: it is begun again whenever it fails."""
        return self.spawn(keep_running(work, name), name)

    async def join(self) -> None:
        while self._running:
            await asyncio.wait(self._running)

    async def cancel(self) -> None:
        for task in self._running:
            task.cancel()
        await self.join()

    async def close(self) -> None:
        """Cancels them, and any that are spawned later, as by a caller that is clearing up."""
        self._is_closed = True
        await self.cancel()

    def _done(self, task: asyncio.Task[Any]) -> None:
        self._running.discard(task)
        if not task.cancelled() and (error := task.exception()):
            log.error("the task %r failed", task.get_name(), exc_info=error)
