"""Timeouts that do not blame a peer for a pause of this process.

After SIGSTOP or a laptop's sleep, timers are overdue while the answers that they wait for lie
unread. So one that fires late waits as long again, though at most its own length.
"""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable

_LEAST_GRACE = 0.01
"""Lets the loop read what is ready, which it does only after it has run its timers."""


class Deadline:
    __slots__ = ("_seconds", "_due", "_callback", "_timer")

    def __init__(self, seconds: float, callback: Callable[[], object]) -> None:
        self._seconds = seconds
        self._due = time.monotonic() + seconds
        self._callback = callback
        self._timer = asyncio.get_running_loop().call_later(seconds, self._passed)

    def cancel(self) -> None:
        self._timer.cancel()

    def _passed(self) -> None:
        grace = max(min(time.monotonic() - self._due, self._seconds), _LEAST_GRACE)
        self._timer = asyncio.get_running_loop().call_later(grace, self._callback)


def call_later(seconds: float, callback: Callable[[], object]) -> Deadline:
    return Deadline(seconds, callback)


@contextlib.asynccontextmanager
async def timeout(seconds: float) -> AsyncIterator[None]:
    """Raises `TimeoutError`, like `asyncio.timeout`."""
    async with asyncio.timeout(None) as scope:
        deadline = Deadline(seconds, lambda: scope.reschedule(0))
        try:
            yield
        finally:
            deadline.cancel()
