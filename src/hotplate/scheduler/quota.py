"""A limit that sandboxes count against: the memory budget, or one function's maximum."""

import heapq
import itertools
from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Generic, TypeVar

Waiter = TypeVar("Waiter")
Holder = TypeVar("Holder")


class Priority(IntEnum):
    NO_SANDBOX = 0
    """Calls wait, and there is no sandbox at all."""
    OVERLOADED = 1
    """Calls want more sandboxes than there are."""
    PREWARM = 2
    """No call needs a sandbox yet: a minimum, a warm-up or a CPU target."""


@dataclass(eq=False, repr=False, slots=True)
class Quota(Generic[Waiter, Holder]):
    """A limit's use, its idle holders, and its waiters: by priority, then in arrival order."""

    capacity: float
    used: int = 0
    releasing: int = 0
    """The part of `used` whose sandboxes are being stopped."""
    idle: OrderedDict[Holder, None] = field(default_factory=OrderedDict)
    """Holders that could be evicted, the longest idle first."""
    reserved: OrderedDict[Holder, None] = field(default_factory=OrderedDict)
    """Idle holders that their group still wants, which are evicted last."""
    waiting: dict[Waiter, Priority] = field(default_factory=dict)
    preempted_at: float = float("-inf")
    _queues: list[OrderedDict[Waiter, None]] = field(
        default_factory=lambda: [OrderedDict() for _ in Priority]
    )
    _values: dict[Holder, tuple[float, int, Holder]] = field(default_factory=dict)
    _by_value: list[tuple[float, int, Holder]] = field(default_factory=list)
    """A heap, which also has entries that are no longer in `_values`."""
    _order: Iterator[int] = field(default_factory=itertools.count)

    def fits(self, cost: int) -> bool:
        return cost <= 0 or self.used + cost <= self.capacity

    def will_fit(self, cost: int) -> bool:
        return self.fits(cost - self.releasing)

    def join(self, waiter: Waiter, priority: Priority) -> None:
        self.leave(waiter)
        self.waiting[waiter] = priority
        self._queues[priority][waiter] = None

    def leave(self, waiter: Waiter) -> None:
        priority = self.waiting.pop(waiter, None)
        if priority is not None:
            del self._queues[priority][waiter]

    def first(self) -> Waiter | None:
        for queue in self._queues:
            if queue:
                return next(iter(queue))
        return None

    def set_value(self, holder: Holder, value: float) -> None:
        """Gives an idle holder a value, which lasts until it stops being idle."""
        if len(self._by_value) > 2 * len(self._values) + 64:
            self._by_value = list(self._values.values())
            heapq.heapify(self._by_value)
        self._values[holder] = entry = (value, next(self._order), holder)
        heapq.heappush(self._by_value, entry)

    def next_victim(self) -> Holder:
        """The holder to evict: the longest idle or, if that has a value, the least valuable."""
        if (longest := next(iter(self.idle))) not in self._values:
            return longest
        while self._values.get((least := self._by_value[0])[2]) is not least:
            heapq.heappop(self._by_value)
        return least[2]

    def reserve(self, holder: Holder) -> None:
        self.forget_idle(holder)
        self.reserved[holder] = None

    def forget_idle(self, holder: Holder) -> None:
        self.idle.pop(holder, None)
        if self._values:
            self._values.pop(holder, None)
        if self.reserved:
            self.reserved.pop(holder, None)
