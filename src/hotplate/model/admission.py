"""What a call counts for in a budget, in a front whose queues have no short limit in calls."""

from hotplate.model.budget import Claim
from hotplate.model.units import KIB

CALL_OVERHEAD = 24 * KIB
"""About what the objects of a waiting call take, besides its request."""


def admit(claim: Claim, size: int) -> None:
    """Sets the claim to that of a call whose request has this size. Raises `CallError`."""
    claim.release()
    claim.need(max(size, 1))
    claim.charge(CALL_OVERHEAD)


def hold_reply(claim: Claim, size: int, request_size: int) -> bool:
    """Makes the claim that of the call's reply, and says whether that fitted.

    One that is about as large as its request always fits, or a function that has filled its
    share would lose the replies of the calls that were admitted.
    """
    claim.release()
    if size > 1.25 * request_size + CALL_OVERHEAD:
        return claim.take(size)
    claim.charge(size)
    return True
