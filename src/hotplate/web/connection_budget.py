"""Shares the callers' connections among functions, so that one long queue cannot take them all."""

from hotplate import descriptors
from hotplate.model.budget import Budget
from hotplate.model.errors import CallError, Reason


class ConnectionBudget(Budget):
    """A call claims 1 for as long as its caller is connected."""

    def __init__(self) -> None:
        super().__init__(descriptors.shared(), "connections", allowance=1)

    def refusal(self, owner: str) -> CallError:
        message = (
            f"{owner} has its share of the {self.capacity} connections that the server's "
            "limit on open files allows; see `hotplate doctor`"
        )
        return CallError(Reason.QUEUE_FULL, message, retry_after=1.0)
