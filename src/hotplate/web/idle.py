"""When a connection that has no request is closed, for both HTTP servers."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from hotplate.aio.deadlines import Deadline

DRAIN_GRACE = 2.0
"""Seconds for which a draining server keeps an idle connection.

Closing one can cross with a request on its way. Within this time a busy caller sends its next
request, and learns from the reply's `Connection: close` to go elsewhere.
"""


@dataclass(frozen=True, slots=True)
class Timeouts:
    stall: float
    """For a connection's first request to begin, and for a request's head once it has begun."""
    keep_alive: float
    """Between a reply and the next request."""


class IdleTimer:
    """One timer, which is moved only when it fires. A head that trickles in does not put it off."""

    __slots__ = ("is_busy", "heard_at", "_timeouts", "_expired", "_since", "_limit", "_timer")

    def __init__(self, timeouts: Timeouts, expired: Callable[[], object]) -> None:
        self.is_busy = False
        """Whether a request is being answered."""
        self.heard_at = 0.0
        """When the first bytes since the last reply came, if any have."""
        self._timeouts, self._expired = timeouts, expired
        self._since, self._limit = time.monotonic(), timeouts.stall
        self._timer = Deadline(min(timeouts.stall, timeouts.keep_alive), self._check)

    def answered(self) -> None:
        self.is_busy, self.heard_at = False, 0.0
        self._since, self._limit = time.monotonic(), self._timeouts.keep_alive

    def drain(self) -> None:
        """From now on, the connection may be idle for `DRAIN_GRACE`."""
        self._timeouts = Timeouts(self._timeouts.stall, DRAIN_GRACE)
        self._since, self._limit = time.monotonic(), DRAIN_GRACE
        self.cancel()
        self._timer = Deadline(DRAIN_GRACE, self._check)

    def cancel(self) -> None:
        self._timer.cancel()

    def _check(self) -> None:
        timeouts = self._timeouts
        wait = min(timeouts.stall, timeouts.keep_alive)
        if not self.is_busy:
            due = self.heard_at + timeouts.stall if self.heard_at else self._since + self._limit
            wait = min(wait, due - time.monotonic())
        if wait > 0:
            self._timer = Deadline(wait, self._check)
        else:
            self._expired()
