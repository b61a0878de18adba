"""Prometheus metrics. Calls add to plain numbers, which are dressed up only when scraped."""

from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from prometheus_client import ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from hotplate.aio.supervision import current_health
from hotplate.engine.observer import Observer
from hotplate.engine.status import Statuses
from hotplate.model.record import Record, SandboxEvent
from hotplate.store.records import RecordStore
from hotplate.telemetry.activity import NOT_CALLS, Activity
from hotplate.telemetry.exposition import pieces
from hotplate.telemetry.histograms import Histogram, histogram_family

T = TypeVar("T")

_AT_A_TIME = 8
"""Functions in one family. A scrape can give way to calls only between families."""
_MOST_WITHOUT_A_FUNCTION = 100
"""Builds and pulls, and environments that are unused, whose series are kept."""


@dataclass(slots=True)
class _Calls:
    counts: defaultdict[tuple[str, str], int] = field(default_factory=lambda: defaultdict(int))
    """By outcome and start."""
    durations: Histogram = field(default_factory=Histogram)
    queued: Histogram = field(default_factory=Histogram)


@dataclass(slots=True)
class _Environment:
    events: Counter[str] = field(default_factory=Counter)
    sandboxes: set[str] = field(default_factory=set)
    functions: set[str] = field(default_factory=set)
    had_functions: bool = False


class Metrics(Observer):
    """An observer of the engine. A function's series go when it does."""

    def __init__(self) -> None:
        self.collectors: list[Callable[[], Iterable[Metric]]] = []
        """For those that a front has of its own. Each family that they yield should be small."""
        self.activity = Activity()
        self._calls: defaultdict[str, _Calls] = defaultdict(_Calls)
        self._starts: defaultdict[str, Histogram] = defaultdict(Histogram)
        self._environments: defaultdict[str, _Environment] = defaultdict(_Environment)
        self._environments_of: defaultdict[str, set[str]] = defaultdict(set)
        self._builds: OrderedDict[str, None] = OrderedDict()
        self._unused: OrderedDict[str, None] = OrderedDict()
        self._process = ProcessCollector(registry=None)

    def call_ended(self, record: Record) -> None:
        self.activity.count(record)
        calls = self._calls[record.function]
        calls.counts[record.outcome, record.start] += 1
        calls.durations.observe(record.queued + record.starting + record.running)
        calls.queued.observe(record.queued)
        if record.starting:
            self._starts[record.start].observe(record.starting)
        if record.function.startswith(NOT_CALLS) and (old := _note(self._builds, record.function)):
            self._calls.pop(old, None)

    def sandbox_changed(self, event: SandboxEvent) -> None:
        environment = self._environments[event.environment]
        environment.events[event.state] += 1
        self._unused.pop(event.environment, None)
        if event.function:
            environment.functions.add(event.function)
            environment.had_functions = True
            self._environments_of[event.function].add(event.environment)
        if event.state == "gone":
            environment.sandboxes.discard(event.sandbox)
            self._forget_if_unused(event.environment)
        else:
            environment.sandboxes.add(event.sandbox)

    def function_removed(self, name: str) -> None:
        self._calls.pop(name, None)
        self.activity.forget(name)
        for environment in self._environments_of.pop(name, ()):
            self._environments[environment].functions.discard(name)
            self._forget_if_unused(environment)

    def collect(self, status: Statuses, store: RecordStore) -> list[Metric]:
        """All at once, but for the process's own, which `render` adds."""
        return list(self._of_hotplate(status, store))

    def families(self, status: Statuses, store: RecordStore) -> Iterator[Metric]:
        """Each takes little time to make, and calls may go on between them."""
        yield from self._process.collect()
        yield from self._of_hotplate(status, store)

    def _forget_if_unused(self, name: str) -> None:
        environment = self._environments[name]
        if environment.sandboxes or environment.functions:
            return
        # One that has had no function may be a pool that keeps failing, which is worth seeing.
        if gone := name if environment.had_functions else _note(self._unused, name):
            del self._environments[gone]

    def _of_hotplate(self, status: Statuses, store: RecordStore) -> Iterator[Metric]:
        yield from self._of_calls()
        yield from _of_state(status)
        yield from _of_the_server(store)
        for collect in self.collectors:
            yield from collect()

    def _of_calls(self) -> Iterator[Metric]:
        calls = list(self._calls.items())
        for some in _batches(calls):
            labels = ["function", "outcome", "start"]
            counter = CounterMetricFamily("hotplate_calls", "Calls that ended", labels=labels)
            for name, each in some:
                for values, count in each.counts.items():
                    counter.add_metric([name, *values], count)
            yield counter
        for environments in _batches(list(self._environments.items())):
            labels = ["environment", "state"]
            events = CounterMetricFamily("hotplate_sandbox_events", "States entered", labels=labels)
            for name, environment in environments:
                for state, count in environment.events.items():
                    events.add_metric([name, state], count)
            yield events
        for some in _batches(calls):
            text = "From a call's arrival to its end"
            durations = (([name], each.durations) for name, each in some)
            yield histogram_family("hotplate_call_seconds", text, ["function"], durations)
        for some in _batches(calls):
            text = "Waiting for a free slot"
            queued = (([name], each.queued) for name, each in some)
            yield histogram_family("hotplate_queue_seconds", text, ["function"], queued)
        text = "Waiting for a sandbox to start and load"
        starts = (([start], each) for start, each in self._starts.items())
        yield histogram_family("hotplate_start_seconds", text, ["start"], starts)


def _note(recent: OrderedDict[str, None], name: str) -> str | None:
    """Returns the name that has had to make room, if one has."""
    recent[name] = None
    recent.move_to_end(name)
    return recent.popitem(last=False)[0] if len(recent) > _MOST_WITHOUT_A_FUNCTION else None


def _batches(items: Sequence[T]) -> Iterator[Sequence[T]]:
    """At least one, so that a family with no series is still described."""
    return (items[start : start + _AT_A_TIME] for start in range(0, len(items) or 1, _AT_A_TIME))


def _of_state(status: Statuses) -> Iterator[Metric]:
    for states in _batches(list(status.states().items())):
        labels = ["environment", "state"]
        sandboxes = GaugeMetricFamily("hotplate_sandboxes", "Sandboxes that exist", labels=labels)
        for values, count in states:
            sandboxes.add_metric(values, count)
        yield sandboxes
    running, waiting = status.running(), status.waiting()
    for name, text, counts in (
        ("running", "Calls in flight", running),
        ("waiting", "Calls queued", waiting),
    ):
        for functions in _batches(list(waiting)):
            gauge = GaugeMetricFamily(f"hotplate_calls_{name}", text, labels=["function"])
            for function in functions:
                gauge.add_metric([function], counts.get(function, 0))
            yield gauge
    yield GaugeMetricFamily("hotplate_memory_used_bytes", "Declared limits", status.memory_used)
    if status.memory_budget is not None:
        yield GaugeMetricFamily("hotplate_memory_budget_bytes", "The budget", status.memory_budget)


def _of_the_server(store: RecordStore) -> Iterator[Metric]:
    yield CounterMetricFamily("hotplate_records_shed", "Quiet successes not stored", store.shed)
    yield CounterMetricFamily("hotplate_records_lost", "Other rows not stored", store.lost)
    text = "Times that a long-lived task failed and was started again"
    restarts = CounterMetricFamily("hotplate_task_restarts", text, labels=["task"])
    for task, count in current_health().restarts.items():
        restarts.add_metric([task], count)
    yield restarts


def render(metrics: list[Metric]) -> bytes:
    return "".join(pieces([*ProcessCollector(registry=None).collect(), *metrics])).encode()
