"""Makes a trace of a server's own records, which say exactly when each call came."""

import functools
import heapq
import random
import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence

from hotplate.model.invocation import StartKind
from hotplate.model.record import Record
from hotplate.simulation.trace import START_COSTS, Call, Trace, TracedFunction

_OVERLAP = 0.001
"""The seconds by which two calls' records may overlap, although one ran after the other."""


def from_records(records: Iterable[Record]) -> Trace:
    by_function: defaultdict[str, list[Record]] = defaultdict(list)
    for record in records:
        by_function[record.function].append(record)
    if not by_function:
        return Trace([], 0.0)
    began = min(each.time for own in by_function.values() for each in own)
    ended = max(_granted_at(each) + each.running for own in by_function.values() for each in own)
    return Trace([_function(own, began) for own in by_function.values()], ended - began)


def _function(records: Sequence[Record], began: float) -> TracedFunction:
    calls = sorted((each.time - began, each.running) for each in records)
    starts = [each.starting for each in records if each.start != StartKind.WARM]
    return TracedFunction(
        records[0].function,
        len(calls),
        functools.partial(_recorded_calls, calls),
        start_cost=statistics.median_high(starts or [START_COSTS["process"]]),
        concurrency=_peak_concurrency(records),
    )


def _recorded_calls(calls: Sequence[Call], _: random.Random) -> Sequence[Call]:
    return calls


def _granted_at(record: Record) -> float:
    return record.time + record.queued + record.starting


def _peak_concurrency(records: Sequence[Record]) -> int:
    peak, ends_by_sandbox = 1, defaultdict[str, list[float]](list)
    for record in sorted(records, key=_granted_at):
        ends = ends_by_sandbox[record.sandbox]
        while ends and ends[0] <= _granted_at(record) + _OVERLAP:
            heapq.heappop(ends)
        heapq.heappush(ends, _granted_at(record) + record.running)
        peak = max(peak, len(ends))
    return peak
