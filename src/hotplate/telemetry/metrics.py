"""Prometheus metrics. Calls add to plain numbers, which are formatted only when scraped."""

from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from prometheus_client import ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from hotplate.aio.supervision import current_health
from hotplate.engine.observer import Observer
from hotplate.engine.status import Statuses
from hotplate.model.record import Record, SandboxEvent
from hotplate.store.records import RecordStore
from hotplate.telemetry.activity import NOT_CALLS, Activity
from hotplate.telemetry.histograms import Histogram, families, histogram_families
from hotplate.telemetry.summary import Summary

_MOST_WITHOUT_A_FUNCTION = 100
"""How many builds and pulls, and how many unused environments, keep their series."""
_COUNTED_TOGETHER = 128
_LARGEST_TEXT_HELD = 256


@dataclass(slots=True)
class _CallStats:
    counts: defaultdict[tuple[str, str], int] = field(default_factory=lambda: defaultdict(int))
    """How many calls have ended, by outcome and by kind of start."""
    durations: Histogram = field(default_factory=Histogram)
    queued: Histogram = field(default_factory=Histogram)


@dataclass(slots=True)
class _EnvironmentStats:
    events: Counter[str] = field(default_factory=Counter)
    sandboxes: set[str] = field(default_factory=set)
    functions: set[str] = field(default_factory=set)
    had_functions: bool = False


class Metrics(Observer):
    """Counts what the engines report. A function's series are dropped when it is removed."""

    def __init__(self) -> None:
        self.collectors: list[Callable[[], Iterable[Metric]]] = []
        """A front's own metrics. Each family that a collector yields should be small."""
        self.activity = Activity(catch_up=self._count_all)
        self._uncounted: defaultdict[str, list[Record]] = defaultdict(list)
        """By function, the calls that wait to be counted together: at most until the step ends."""
        self._calls: defaultdict[str, _CallStats] = defaultdict(_CallStats)
        self._starts: defaultdict[str, Histogram] = defaultdict(Histogram)
        self._environments: defaultdict[str, _EnvironmentStats] = defaultdict(_EnvironmentStats)
        self._environments_of: defaultdict[str, set[str]] = defaultdict(set)
        self._builds: OrderedDict[str, None] = OrderedDict()
        self._unused: OrderedDict[str, None] = OrderedDict()
        self._process = ProcessCollector(registry=None)

    def call_ended(self, record: Record) -> None:
        uncounted = self._uncounted[record.function]
        uncounted.append(record)
        is_large = record.fault and len(record.cause) + len(record.detail) > _LARGEST_TEXT_HELD
        if is_large or len(uncounted) >= _COUNTED_TOGETHER:
            self._count(record.function)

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
        self._count(name)
        self._calls.pop(name, None)
        self.activity.forget(name)
        for environment in self._environments_of.pop(name, ()):
            self._environments[environment].functions.discard(name)
            self._forget_if_unused(environment)

    def families(self, status: Statuses, store: RecordStore) -> Iterator[Metric]:
        """Every metric, in families that are quick to make, so that calls go on between them."""
        yield from self._process.collect()
        yield from self._of_calls()
        yield from _of_state(status)
        yield from _of_the_server(store)
        for collect in self.collectors:
            yield from collect()

    def _count(self, name: str) -> None:
        if not (records := self._uncounted.pop(name, None)):
            return
        summary, calls = Summary(records), self._calls[name]
        self.activity.add(summary)
        for kind, count in summary.kinds.items():
            calls.counts[kind] += count
        calls.durations.observe_all(summary.durations)
        calls.queued.observe_all(summary.queued)
        for record in summary.started:
            self._starts[record.start].observe(record.starting)
        if name.startswith(NOT_CALLS) and (old := _touch(self._builds, name)):
            self._calls.pop(old, None)

    def _count_all(self) -> Iterator[None]:
        return map(self._count, list(self._uncounted))

    def _counted(self, names: Iterable[str]) -> Iterator[tuple[str, _CallStats]]:
        """Brings each function up to date only as it is read, so that no step takes long."""
        for name in names:
            self._count(name)
            if calls := self._calls.get(name):
                yield name, calls

    def _forget_if_unused(self, name: str) -> None:
        environment = self._environments[name]
        if environment.sandboxes or environment.functions:
            return
        # One that has had no function may be a pool that keeps failing, which is worth seeing.
        if gone := name if environment.had_functions else _touch(self._unused, name):
            del self._environments[gone]

    def _of_calls(self) -> Iterator[Metric]:
        names = list(dict.fromkeys([*self._calls, *self._uncounted]))
        calls, environments = self._counted(names), list(self._environments.items())
        ended = (([name, *key], n) for name, each in calls for key, n in [*each.counts.items()])
        text, labels = "Calls that ended", ["function", "outcome", "start"]
        yield from families(CounterMetricFamily, "hotplate_calls", text, labels, ended)
        events = (([name, s], n) for name, each in environments for s, n in [*each.events.items()])
        text, labels = "States entered", ["environment", "state"]
        yield from families(CounterMetricFamily, "hotplate_sandbox_events", text, labels, events)
        text = "From a call's arrival to its end"
        durations = (([name], each.durations) for name, each in self._counted(names))
        yield from histogram_families("hotplate_call_seconds", text, ["function"], durations)
        text = "Waiting for a free slot"
        queued = (([name], each.queued) for name, each in self._counted(names))
        yield from histogram_families("hotplate_queue_seconds", text, ["function"], queued)
        text = "Waiting for a sandbox to start and load"
        starts = [([start], each) for start, each in self._starts.items()]
        yield from histogram_families("hotplate_start_seconds", text, ["start"], starts)


def _touch(recent: OrderedDict[str, None], name: str) -> str | None:
    """Makes a name the most recent, and returns the name that this has evicted, if any."""
    recent[name] = None
    recent.move_to_end(name)
    return recent.popitem(last=False)[0] if len(recent) > _MOST_WITHOUT_A_FUNCTION else None


def _of_state(status: Statuses) -> Iterator[Metric]:
    states = list(status.states().items())
    text, labels = "Sandboxes that exist", ["environment", "state"]
    yield from families(GaugeMetricFamily, "hotplate_sandboxes", text, labels, states)
    running, waiting = status.running(), status.waiting()
    for name, text, counts in (
        ("hotplate_calls_running", "Calls in flight", running),
        ("hotplate_calls_waiting", "Calls queued", waiting),
    ):
        series = (([function], counts.get(function, 0)) for function in list(waiting))
        yield from families(GaugeMetricFamily, name, text, ["function"], series)
    text = "1 for each function that cannot start, or whose new revision has failed"
    failing = (([name], 1) for name, has_one in status.have_problems().items() if has_one)
    yield from families(GaugeMetricFamily, "hotplate_function_problem", text, ["function"], failing)
    yield GaugeMetricFamily("hotplate_memory_used_bytes", "Declared limits", status.memory_used)
    if status.memory_budget is not None:
        yield GaugeMetricFamily("hotplate_memory_budget_bytes", "The budget", status.memory_budget)


def _of_the_server(store: RecordStore) -> Iterator[Metric]:
    yield CounterMetricFamily("hotplate_records_shed", "Quiet successes not stored", store.shed)
    yield CounterMetricFamily("hotplate_records_lost", "Other rows not stored", store.lost)
    text = "Times that a long-lived task failed and was started again"
    restarts = [([task], count) for task, count in current_health().restarts.items()]
    yield from families(CounterMetricFamily, "hotplate_task_restarts", text, ["task"], restarts)
