"""Bytes that are held on behalf of functions, under one limit and with a fair share for each.

An owner may take more only while as much as it holds already stays free. So one owner fills about
half of the limit, two fill a third each, and there is always room for one more. This is the
"dynamic threshold" by which a network switch shares its buffers among its ports.
"""

from typing import Self

from hotplate.model.errors import CallError, Reason
from hotplate.model.units import KIB, format_size

ALLOWANCE = 16 * KIB
"""What an owner may hold however much the others do, until the limit is passed by half."""
NEGLIGIBLE = 4 * KIB
"""A call's head or body of this size is not worth counting: the call itself takes more."""


class Budget:
    """Counts bytes by owner, for one thread only. An owner that holds nothing is forgotten."""

    def __init__(self, capacity: int, what: str) -> None:
        """`what` names the bytes in an error, as in "requests and replies"."""
        self.capacity = capacity
        self.used = 0
        self._what = what
        self._held: dict[str, int] = {}
        self._half = capacity // 2
        self._excess = 0
        """What owners hold beyond half of the limit, which takes nothing from the others."""

    def held(self, owner: str) -> int:
        return self._held.get(owner, 0)

    def take(self, owner: str, size: int, part: int = 0) -> bool:
        """Takes bytes if they fit. `part` is what the owner holds already of the same item."""
        held = self._held.get(owner, 0) + size
        if self.used + size <= self._half and held:  # as it nearly always is
            self.used += size
            self._held[owner] = held
            return True
        is_allowed = held <= min(ALLOWANCE, self.capacity) and self.used < 1.5 * self.capacity
        counted = self.used - self._excess + self._excess_of(held - size)
        if not is_allowed and held > self.capacity - counted + part:
            return False
        self.charge(owner, size)
        return True

    def charge(self, owner: str, size: int) -> None:
        """Counts bytes that are there already, and so cannot be refused."""
        self.used += size
        held = self._held.get(owner, 0) + size
        if self.used > self._half or self._excess:
            self._excess += self._excess_of(held) - self._excess_of(held - size)
        if held:
            self._held[owner] = held
        else:
            self._held.pop(owner, None)

    def release(self, owner: str, size: int) -> None:
        self.charge(owner, -size)

    def is_overdrawn(self, owner: str) -> bool:
        """Whether three quarters are in use, and this owner has an equal share of them or more."""
        is_nearly_full = 4 * self.used > 3 * self.capacity
        return is_nearly_full and self.held(owner) * len(self._held) >= self.used

    def refusal(self, owner: str) -> CallError:
        limit = f"the {format_size(self.capacity)} that {self._what} may take"
        message = f"{owner} has used its share of {limit}" if owner else f"{limit} are in use"
        return CallError(Reason.QUEUE_FULL, message, retry_after=1.0)

    def _excess_of(self, held: int) -> int:
        return held - self._half if held > self._half else 0


class Claim:
    """One item's bytes in a budget. As a context manager, it releases them at its end.

    After that end it takes and counts nothing, since nobody would release it.
    """

    __slots__ = ("_budget", "_owner", "_has_ended", "size")

    def __init__(self, budget: Budget, owner: str) -> None:
        self._budget = budget
        self._owner = owner
        self._has_ended = False
        self.size = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.end()

    def end(self) -> None:
        if self.size:
            self.charge(-self.size)
        self._has_ended = True

    def take(self, size: int) -> bool:
        """Takes that many more bytes if they fit, and says whether they did."""
        if fitted := not self._has_ended and self._budget.take(self._owner, size, self.size):
            self.size += size
        return fitted

    def need(self, size: int) -> None:
        """Like `take`, but raises `CallError`. Only an overdrawn owner is refused a size of 0."""
        fitted = self.take(size) if size else not self._budget.is_overdrawn(self._owner)
        if not fitted:
            raise self._budget.refusal(self._owner)

    def charge(self, size: int) -> None:
        if not self._has_ended:
            self._budget.charge(self._owner, size)
            self.size += size

    def release(self) -> None:
        """Gives back all the claim's bytes. Releasing twice does no harm."""
        if self.size:
            self.charge(-self.size)
