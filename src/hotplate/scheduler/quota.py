"""A limit that sandboxes count against: the memory budget, or one function's maximum."""

from collections import OrderedDict
from enum import IntEnum
from typing import Generic, TypeVar

Claimant = TypeVar("Claimant")
Holder = TypeVar("Holder")


class Urgency(IntEnum):
    STRANDED = 0
    """Calls wait, and there is no sandbox at all."""
    CROWDED = 1
    """Calls want more sandboxes than there are."""
    AHEAD = 2
    """No call needs it yet: a minimum, a warm-up or a CPU target."""


class Quota(Generic[Claimant, Holder]):
    """Its use, who could give some back, and who is waiting: by urgency, then in turn."""

    __slots__ = (
        "capacity",
        "used",
        "returning",
        "idle",
        "reserved",
        "waiting",
        "_lines",
        "yielded_at",
    )

    def __init__(self, capacity: float) -> None:
        self.capacity = capacity
        self.used = 0
        self.returning = 0
        """The part of `used` whose sandboxes are being stopped."""
        self.idle: OrderedDict[Holder, None] = OrderedDict()
        """Longest idle first."""
        self.reserved: OrderedDict[Holder, None] = OrderedDict()
        """Idle too, but found to be wanted by their group."""
        self.waiting: dict[Claimant, Urgency] = {}
        self._lines: list[OrderedDict[Claimant, None]] = [OrderedDict() for _ in Urgency]
        self.yielded_at = float("-inf")

    def fits(self, cost: int) -> bool:
        return cost <= 0 or self.used + cost <= self.capacity

    def will_fit(self, cost: int) -> bool:
        return self.fits(cost - self.returning)

    def join(self, claimant: Claimant, urgency: Urgency) -> None:
        self.leave(claimant)
        self.waiting[claimant] = urgency
        self._lines[urgency][claimant] = None

    def leave(self, claimant: Claimant) -> None:
        urgency = self.waiting.pop(claimant, None)
        if urgency is not None:
            del self._lines[urgency][claimant]

    def first(self) -> Claimant | None:
        for line in self._lines:
            if line:
                return next(iter(line))
        return None

    def forget_idle(self, holder: Holder) -> None:
        self.idle.pop(holder, None)
        if self.reserved:
            self.reserved.pop(holder, None)
