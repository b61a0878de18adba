"""Writes in batches, in the background, what its owner collects in memory."""

import asyncio
import contextvars
import logging
import math
from collections.abc import Awaitable, Callable

from hotplate.aio.tasks import Tasks, within
from hotplate.aio.work_queue import Requeue
from hotplate.model.backoff import Backoff

log = logging.getLogger(__name__)

_USUAL_BACKOFF = Backoff(0.25, 1.0)
_ATTEMPTS_AT_CLOSE = 3


class BatchWriter:
    """Runs `write` after each `wake`, never twice at once, so that what arrives meanwhile batches.

    The owner holds and bounds the items. `write` stores those that have arrived, and raises
    `Requeue` to be run again after a back-off. Any other exception is a fault of ours: the write
    is run again too, and the health check hears of it.
    """

    def __init__(
        self,
        name: str,
        write: Callable[[], Awaitable[object]],
        *,
        linger: Callable[[], float] = lambda: 0.0,
        backoff: Backoff = _USUAL_BACKOFF,
    ) -> None:
        """`linger` gives the seconds to wait for more items before a write."""
        self._name, self._write, self._linger, self._backoff = name, write, linger, backoff
        self._is_due = self._is_running = False
        self._attempts_left = math.inf
        """Counted down only while closing."""
        self._skip_wait = asyncio.Event()
        self._last_ended, self._next_ended = asyncio.Event(), asyncio.Event()
        self._last_ended.set()
        self._tasks = Tasks()
        self._context = contextvars.copy_context()
        """It holds the owner's health check, which a caller of `wake` may not have."""

    def wake(self) -> None:
        """Says that there is something to write. An idle writer has no task."""
        self._is_due = True
        if not self._is_running:
            self._is_running = True
            self._context.run(self._tasks.keep, self._run, self._name)

    async def flush(self) -> None:
        """Waits for one attempt at all that has arrived, cutting a linger or a back-off short.

        It does not hurry a writer that is being started again after a fault of ours.
        """
        if self._is_due:
            self._skip_wait.set()
        await (self._next_ended if self._is_due else self._last_ended).wait()

    async def close(self) -> None:
        """Writes until nothing is left, or until a few attempts have failed."""
        self._attempts_left = _ATTEMPTS_AT_CLOSE
        self._skip_wait.set()
        await self._tasks.join()
        await self.cancel()

    async def cancel(self) -> None:
        """Stops for good, and writes nothing more."""
        await self._tasks.close()
        self._next_ended.set()

    async def _run(self) -> None:
        failures, self._is_due = 0, True  # after a fault, its items are still unwritten
        while self._is_due and self._attempts_left:
            delay = self._backoff.delay(failures) if failures else self._linger()
            if delay and self._attempts_left == math.inf:
                await within(delay, self._skip_wait.wait())
            if await self._attempt():
                failures = 0
            else:
                failures, self._is_due = failures + 1, True
                self._attempts_left -= 1
        self._is_running = False

    async def _attempt(self) -> bool:
        self._skip_wait.clear()
        self._is_due = False
        self._last_ended, self._next_ended = self._next_ended, asyncio.Event()
        try:
            await self._write()
        except Requeue:
            return False
        except Exception:
            if self._attempts_left == math.inf:
                raise
            log.exception("the task %r failed while closing", self._name)
            return False
        finally:
            self._last_ended.set()
        return True
