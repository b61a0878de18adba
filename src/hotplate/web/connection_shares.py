"""Shares the callers' connections among functions, so that one long queue cannot take them all."""

from hotplate import descriptors
from hotplate.model.errors import CallError, Reason


class ConnectionShares:
    """Counts each function's connections by the rule of `Budget`, with less work for each call."""

    def __init__(self) -> None:
        self._capacity = self._free = descriptors.shared()
        self._held: dict[str, int] = {}

    def take(self, function: str) -> CallError | None:
        """Counts a connection, and returns an error if it is one too many. Always `release` it."""
        held = self._held[function] = self._held.get(function, 0) + 1
        self._free -= 1
        if held == 1 or held <= self._free + 1:
            return None
        message = (
            f"{function} has its share of the {self._capacity} connections that the server's "
            "limit on open files allows; see `hotplate doctor`"
        )
        return CallError(Reason.QUEUE_FULL, message, retry_after=1.0)

    def release(self, function: str) -> None:
        self._free += 1
        if held := self._held.pop(function) - 1:
            self._held[function] = held
