"""Waits on conditions. The timeouts are long, because they only bound a test that has failed."""

import asyncio
import os
import time

SLOWDOWN = float(os.environ.get("HOTPLATE_TEST_SLOWDOWN", "1"))
"""Multiplies the tests' time limits, for an emulated machine."""
TIMEOUT = 150.0 * SLOWDOWN
OUTLASTS_ANY_WAIT = 3600.0 * SLOWDOWN
"""For a limit or a retry of the product's that would otherwise satisfy a test of the quick path."""

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.005, 0.5


def eventually(condition, timeout=TIMEOUT):
    pauses = _Pauses(timeout)
    while not (result := condition()):
        time.sleep(pauses.next())
    return result


async def soon(condition):
    pauses = _Pauses(TIMEOUT)
    while not (result := condition()):  # noqa: ASYNC110
        await asyncio.sleep(pauses.next())
    return result


class _Pauses:
    """They grow with the wait, or asking would take the CPU from what is waited for."""

    def __init__(self, timeout):
        self._began, self._timeout = time.monotonic(), timeout

    def next(self):
        waited = time.monotonic() - self._began
        assert waited < self._timeout, "the condition never held"
        return min(_SHORTEST_PAUSE + waited / 20, _LONGEST_PAUSE)
