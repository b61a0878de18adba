"""When a sandbox is worth holding, judged by how long it went unneeded before.

Each past gap is an estimate of the next: partly that it repeats, as a timer's does, and partly only
that the next is of the same order. One more estimate, spread over every order, stands for all that
has not been seen. Together they give the chance of a call in each stretch of idle time, given that
none has come yet. A sandbox is held through the stretches where that chance pays for its memory.
"""

import itertools
import math
from collections.abc import Iterable, Iterator

from hotplate.model.lesson import LONGEST_GAP

MIN_KEEP_ALIVE = 60.0
"""Seconds of idling that cost less than a stop and a start. Shorter gaps are not recorded."""
MOST_SAMPLES = 48

JITTER = 60.0
"""Seconds by which a gap may differ from an earlier one and still repeat it."""
SPREAD = 3.0
"""The factor by which a gap may differ and still be of the same order."""

Window = tuple[float, float]
"""When to hold a sandbox: from and until, in seconds of idle time."""

_Estimate = tuple[float, float, float]
"""A weight, spread evenly from one length of gap to another."""

_OCTAVES = math.ceil(math.log2(LONGEST_GAP / MIN_KEEP_ALIVE))
_UNSEEN = [
    (1 / _OCTAVES, MIN_KEEP_ALIVE * 2**n, MIN_KEEP_ALIVE * 2 ** (n + 1)) for n in range(_OCTAVES)
]


class Interarrival:
    __slots__ = ("recent", "_windows", "_planned_for", "_unplanned")

    def __init__(self, recent: Iterable[float] = ()) -> None:
        self.recent = [gap for gap in recent if MIN_KEEP_ALIVE < gap <= LONGEST_GAP][-MOST_SAMPLES:]
        self._windows: list[Window] = []
        self._planned_for: float | None = None
        self._unplanned = 0

    def add(self, gap: float) -> None:
        if not MIN_KEEP_ALIVE < gap <= LONGEST_GAP:
            return
        self.recent.append(gap)
        del self.recent[:-MOST_SAMPLES]
        self._unplanned += 1
        # A gap that was predicted changes little, and planning costs as much as ten calls.
        predicted = any(start <= gap < end for start, end in self._windows)
        if not predicted or 4 * self._unplanned > len(self.recent):
            self._planned_for = None

    def window(self, idle: float, break_even: float) -> Window | None:
        """The keep-alive window that `idle` is in, or else the next one."""
        if idle < MIN_KEEP_ALIVE / 2:
            return 0.0, MIN_KEEP_ALIVE
        if break_even != self._planned_for:
            self._windows = plan(self.recent, break_even)
            self._planned_for, self._unplanned = break_even, 0
        return next((each for each in self._windows if idle < each[1]), None)


def plan(gaps: list[float], break_even: float) -> list[Window]:
    changes: list[tuple[float, float]] = []
    for weight, shortest, longest in _estimates(gaps):
        density = weight / (longest - shortest)
        changes += (shortest, density), (longest, -density)
    changes.sort()
    windows = [(0.0, MIN_KEEP_ALIVE)]
    left, density = len(gaps) + 1.0, 0.0
    for (start, change), (end, _) in itertools.pairwise(changes):
        density += change
        ending = density * (end - start)
        if density * break_even > left - ending / 2 and end > MIN_KEEP_ALIVE:
            if start - windows[-1][1] < MIN_KEEP_ALIVE:
                start = windows.pop()[0]
            windows.append((start, end))
        left -= ending
    return windows


def _estimates(gaps: list[float]) -> Iterator[_Estimate]:
    yield from _UNSEEN
    regularity = _regularity(gaps)
    for gap in gaps:
        yield regularity, gap - JITTER, gap + JITTER
        yield (1 - regularity) / 2, gap / SPREAD, gap
        yield (1 - regularity) / 2, gap, gap * SPREAD


def _regularity(gaps: list[float]) -> float:
    """The share of gaps that repeat another. With few to go by, about half."""
    ordered = [-math.inf, *sorted(gaps), math.inf]
    neighbours = zip(ordered, ordered[1:], ordered[2:], strict=False)
    repeats = sum(min(gap - below, above - gap) < JITTER for below, gap, above in neighbours)
    return (repeats + 1) / (len(gaps) + 2)
