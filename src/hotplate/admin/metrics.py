"""Prometheus metrics. Calls add to plain numbers, which are dressed up only when scraped."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector

from hotplate.admin.activity import Activity
from hotplate.engine.observer import Observer
from hotplate.engine.status import Statuses
from hotplate.model.record import Record, SandboxEvent
from hotplate.store.records import RecordStore
from hotplate.web.histograms import Histogram, histogram_family


class Metrics(Observer):
    """An observer of the engine."""

    def __init__(self) -> None:
        self.collectors: list[Callable[[], Iterable[Metric]]] = []
        """For those that a front has of its own."""
        self.activity = Activity()
        self._calls: defaultdict[tuple[str, ...], int] = defaultdict(int)
        self._events: Counter[tuple[str, ...]] = Counter()
        self._durations: defaultdict[str, Histogram] = defaultdict(Histogram)
        self._queued: defaultdict[str, Histogram] = defaultdict(Histogram)
        self._starts: defaultdict[str, Histogram] = defaultdict(Histogram)

    def call_ended(self, record: Record) -> None:
        self.activity.count(record)
        name = record.function
        self._calls[name, record.outcome, record.start] += 1
        self._durations[name].observe(record.queued + record.starting + record.running)
        self._queued[name].observe(record.queued)
        if record.starting:
            self._starts[record.start].observe(record.starting)

    def sandbox_changed(self, event: SandboxEvent) -> None:
        self._events[event.environment, event.state] += 1

    def collect(self, status: Statuses, store: RecordStore) -> list[Metric]:
        """A copy, which `render` can then take its time over on another thread."""
        others = (metric for collect in self.collectors for metric in collect())
        return [*self._of_calls(), *_of_state(status), *_of_store(store), *others]

    def _of_calls(self) -> Iterator[Metric]:
        for name, text, labels, counts in (
            ("calls", "Calls that ended", ["function", "outcome", "start"], self._calls),
            ("sandbox_events", "States entered", ["environment", "state"], self._events),
        ):
            counter = CounterMetricFamily(f"hotplate_{name}", text, labels=labels)
            for values, count in counts.items():
                counter.add_metric(values, count)
            yield counter
        for name, text, label, histograms in (
            ("call", "From a call's arrival to its end", "function", self._durations),
            ("queue", "Waiting for a free slot", "function", self._queued),
            ("start", "Waiting for a sandbox to start and load", "start", self._starts),
        ):
            labelled = (([value], each) for value, each in histograms.items())
            yield histogram_family(f"hotplate_{name}_seconds", text, [label], labelled)


def _of_state(status: Statuses) -> Iterator[Metric]:
    labels = ["environment", "state"]
    sandboxes = GaugeMetricFamily("hotplate_sandboxes", "Sandboxes that exist", labels=labels)
    for values, count in Counter((s.environment, s.state) for s in status.sandboxes()).items():
        sandboxes.add_metric(values, count)
    running = GaugeMetricFamily("hotplate_calls_running", "Calls in flight", labels=["function"])
    waiting = GaugeMetricFamily("hotplate_calls_waiting", "Calls queued", labels=["function"])
    for function in status.functions():
        if function.sandboxes or function.waiting:
            running.add_metric([function.name], function.running)
            waiting.add_metric([function.name], function.waiting)
    yield from (sandboxes, running, waiting)
    yield GaugeMetricFamily("hotplate_memory_used_bytes", "Declared limits", status.memory_used)
    if status.memory_budget is not None:
        yield GaugeMetricFamily("hotplate_memory_budget_bytes", "The budget", status.memory_budget)


def _of_store(store: RecordStore) -> Iterator[Metric]:
    yield CounterMetricFamily("hotplate_records_shed", "Quiet successes not stored", store.shed)
    yield CounterMetricFamily("hotplate_records_lost", "Other rows not stored", store.lost)


class _Collected(Collector):
    def __init__(self, metrics: list[Metric]) -> None:
        self._metrics = metrics

    def collect(self) -> list[Metric]:
        return self._metrics


def render(metrics: list[Metric]) -> bytes:
    registry = CollectorRegistry(auto_describe=False)
    ProcessCollector(registry=registry)
    registry.register(_Collected(metrics))
    return generate_latest(registry)
