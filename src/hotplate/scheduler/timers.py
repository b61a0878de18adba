"""Deadlines on the scheduler's clock, which only moves when it is told to."""

import heapq
import itertools
import math
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")

Timer = list[Any]
"""[when, order, callback, argument], and for a deadline when it was set. A list, so that the heap
compares timers in C."""

_COMPACT_FROM = 512


class Timers:
    def __init__(self) -> None:
        self.now = 0.0
        self._heap: list[Timer] = []
        self._order = itertools.count()
        self._cancelled = 0

    def after(self, delay: float, callback: Callable[[T], None], argument: T) -> Timer:
        timer = [self.now + delay, next(self._order), callback, argument]
        heapq.heappush(self._heap, timer)
        return timer

    def deadline(self, delay: float, callback: Callable[[T], None], argument: T) -> Timer:
        """Like `after`, for a timeout, which a stall of the server postpones."""
        timer = [self.now + delay, next(self._order), callback, argument, self.now]
        heapq.heappush(self._heap, timer)
        return timer

    def postpone_deadlines(self, pause: float, grace: float) -> None:
        """Postpones each deadline by as much of the pause as it has lived through, plus `grace`."""
        for timer in self._heap:
            if len(timer) > 4:
                timer[0] += min(pause, self.now - timer[4]) + grace
        heapq.heapify(self._heap)

    def cancel(self, timer: Timer | None) -> None:
        if timer is None or timer[2] is None:
            return
        timer[2] = timer[3] = None
        self._cancelled += 1
        # Nearly every call cancels a timer long before it is due, so the heap would fill up.
        if self._cancelled > _COMPACT_FROM and 2 * self._cancelled > len(self._heap):
            self._heap = [entry for entry in self._heap if entry[2] is not None]
            heapq.heapify(self._heap)
            self._cancelled = 0

    def next_due(self) -> float:
        """No timer fires before this. It may itself belong to one that was cancelled."""
        return self._heap[0][0] if self._heap else math.inf

    def fire_next(self) -> bool:
        """Fires the earliest timer that is due, and says whether there was one."""
        while self._heap and self._heap[0][0] <= self.now:
            timer = heapq.heappop(self._heap)
            callback, argument = timer[2:4]
            if callback is None:
                self._cancelled -= 1
                continue
            timer[2] = timer[3] = None
            callback(argument)
            return True
        return False
