"""Histograms that cost little to add to, and are dressed up for Prometheus only when scraped."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from itertools import accumulate

from prometheus_client.core import HistogramMetricFamily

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

    def add(self, other: "Histogram") -> None:
        self.counts = list(map(sum, zip(self.counts, other.counts, strict=True)))
        self.total += other.total


def histogram_family(
    name: str, text: str, labels: list[str], histograms: Iterable[tuple[Sequence[str], Histogram]]
) -> HistogramMetricFamily:
    family = HistogramMetricFamily(name, text, labels=labels)
    for values, each in histograms:
        bounds = [*map(str, each.bounds), "+Inf"]
        family.add_metric(
            values, list(zip(bounds, accumulate(each.counts), strict=True)), each.total
        )
    return family
