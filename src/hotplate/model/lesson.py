"""What has been learned about one function, in a form that outlives the server."""

from typing import Annotated

from msgspec import Meta, Struct

LONGEST_GAP = 8 * 86400.0
"""The longest gap between calls that is learned, so that a weekly job is still predicted."""
MOST_UNDEFINED = 10_000
"""The most functions that are remembered although they are not defined at present."""

Amount = Annotated[float, Meta(ge=0, le=1e12)]


class LevelSnapshot(Struct, frozen=True, gc=False):
    """The fields of one demand level, as `scheduler/keepalive/demand.py` keeps them."""

    idle: Amount
    gaps: list[Amount]
    frequency: Amount
    overflows: Amount
    exposure: Amount
    sudden: Amount


class KeepAliveSnapshot(Struct, frozen=True):
    function: str
    time: Amount
    """When the snapshot was taken, in seconds since the epoch."""
    start_cost: Amount
    habits: list[tuple[str | None, list[LevelSnapshot]]]
    """The demand levels of each sharing key."""


# The names that these were released under. Those of `hotplate.model` are never deprecated.
Lesson = KeepAliveSnapshot
LevelLesson = LevelSnapshot
