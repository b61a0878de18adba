"""Adds up calls in batches, which costs a fraction of adding each to every count as it ends."""

from collections import Counter
from collections.abc import Sequence
from operator import attrgetter

from hotplate.model.record import LOWEST_ERROR_STATUS, OK, Record

_outcome_and_start = attrgetter("outcome", "start")


class Summary:
    """What the metrics need to know of one or more calls of one function."""

    __slots__ = ("durations", "errors", "function", "kinds", "queued", "slowest", "started")

    def __init__(self, records: Sequence[Record]) -> None:
        self.function = records[0].function
        durations = [each.queued + each.starting + each.running for each in records]
        self.durations = sorted(durations)
        self.slowest = records[durations.index(self.durations[-1])]
        self.queued = sorted([each.queued for each in records])
        self.kinds: Counter[tuple[str, str]] = Counter(map(_outcome_and_start, records))
        """How many calls there were, by outcome and by kind of start."""
        self.errors = len(
            [each for each in records if each.outcome != OK or each.status >= LOWEST_ERROR_STATUS]
        )
        self.started = [each for each in records if each.starting]
        """The calls that waited for a sandbox to start."""
