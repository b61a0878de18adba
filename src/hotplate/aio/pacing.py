"""Keeps one peer, or one long piece of work, from filling the event loop."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable
from typing import TypeVar

T = TypeVar("T")

_STEP = 0.0005
"""Seconds of work after which others get a turn."""
_LONGEST_WAIT = 0.1


class Pacer:
    """Counts the reads from one peer, and says when to leave it unread for a moment.

    A read costs about the same however small it is. While a peer is left unread, the kernel
    gathers its small writes into one, and blocks it once its buffer is full.
    """

    __slots__ = ("_rate", "_burst", "_allowance", "_counted_at")

    def __init__(self, rate: float = 250, burst: float = 250) -> None:
        """`burst` reads are free, and after them `rate` in a second."""
        self._rate = rate
        self._burst = self._allowance = burst
        self._counted_at = time.monotonic()

    def count(self, reads: float = 1) -> float:
        """Returns the seconds to wait before the next read, which is usually 0."""
        now = time.monotonic()
        earned = (now - self._counted_at) * self._rate
        allowance = min(self._allowance + earned, self._burst) - reads
        self._allowance = max(allowance, -_LONGEST_WAIT * self._rate)
        self._counted_at = now
        return max(-self._allowance / self._rate, 0.0)

    def allow(self, reads: float) -> None:
        """For reads that something was asked for, such as a call's reply."""
        self._allowance += reads

    async def wait(self, reads: float = 1) -> None:
        """Like `count`, for a reader that is a coroutine."""
        if delay := self.count(reads):
            await asyncio.sleep(delay)

    def pause(self, transport: asyncio.ReadTransport, reads: float = 1) -> None:
        """Like `count`, for a transport that nobody else has paused."""
        if (delay := self.count(reads)) and not transport.is_closing():
            transport.pause_reading()
            asyncio.get_running_loop().call_later(delay, _resume, transport)


def _resume(transport: asyncio.ReadTransport) -> None:
    if not transport.is_closing():
        transport.resume_reading()


async def in_steps(items: Iterable[T]) -> AsyncIterator[T]:
    """Gives others a turn now and then, so `items` must not be changed by them."""
    began = time.monotonic()
    for item in items:
        yield item
        if time.monotonic() - began > _STEP:
            await asyncio.sleep(0)
            began = time.monotonic()
