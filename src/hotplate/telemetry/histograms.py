"""Counts and histograms that cost little to add to, and become Prometheus's only when scraped."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, islice
from typing import TypeVar

from prometheus_client import core

T = TypeVar("T")
Series = Iterable[tuple[Sequence[str], T]]
"""The values of a metric's labels, each with what was measured for them."""

_SERIES_IN_A_FAMILY = 8
_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)


class Histogram:
    __slots__ = ("bounds", "counts", "total")

    def __init__(self, bounds: Sequence[float] = _SECONDS) -> None:
        self.bounds = bounds
        self.counts = [0] * (len(bounds) + 1)
        self.total = 0.0

    def observe(self, seconds: float) -> None:
        self.counts[bisect_left(self.bounds, seconds)] += 1
        self.total += seconds

    def observe_all(self, ascending: Sequence[float]) -> None:
        for bucket, count in bucket_counts(self.bounds, ascending):
            self.counts[bucket] += count
        self.total += sum(ascending)

    def add(self, other: "Histogram") -> None:
        self.counts = list(map(sum, zip(self.counts, other.counts, strict=True)))
        self.total += other.total


def bucket_counts(bounds: Sequence[float], ascending: Sequence[float]) -> Iterator[tuple[int, int]]:
    """Each bucket that has any of the values, and how many. Its cost is by bucket, not by value."""
    start, size = 0, len(ascending)
    while start < size:
        bucket = bisect_left(bounds, ascending[start])
        end = bisect_right(ascending, bounds[bucket], start + 1) if bucket < len(bounds) else size
        yield bucket, end - start
        start = end


def families(
    kind: type[core.CounterMetricFamily | core.GaugeMetricFamily],
    name: str,
    text: str,
    labels: list[str],
    series: Series[float],
) -> Iterator[core.Metric]:
    """One counter or gauge as several small families, between which a scrape can yield to calls.

    `series` is read bit by bit, so it must not iterate over something that calls change.
    """
    for batch in _batches(series):
        family = kind(name, text, labels=labels)
        for values, value in batch:
            family.add_metric(values, value)
        yield family


def histogram_families(
    name: str, text: str, labels: list[str], series: Series[Histogram]
) -> Iterator[core.Metric]:
    """Like `families`, for a histogram."""
    return (histogram_family(name, text, labels, batch) for batch in _batches(series))


def histogram_family(
    name: str, text: str, labels: list[str], histograms: Series[Histogram]
) -> core.HistogramMetricFamily:
    family = core.HistogramMetricFamily(name, text, labels=labels)
    for values, each in histograms:
        bounds = [*map(str, each.bounds), "+Inf"]
        buckets = list(zip(bounds, accumulate(each.counts), strict=True))
        family.add_metric(values, buckets, each.total)
    return family


def _batches(items: Iterable[T]) -> Iterator[list[T]]:
    """Yields at least one batch, so that a metric with no series is still described."""
    rest = iter(items)
    yield list(islice(rest, _SERIES_IN_A_FAMILY))
    while batch := list(islice(rest, _SERIES_IN_A_FAMILY)):
        yield batch
