"""Fission's metrics, by its names. Like ours, they are plain numbers until they are scraped."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from hotplate.engine.core import Engine
from hotplate.engine.observer import Observer
from hotplate.fronts.fission.failures import ErrorClass
from hotplate.fronts.fission.resources.schema import Key, Trigger, function_key
from hotplate.model.record import Record, SandboxEvent
from hotplate.telemetry.histograms import Histogram, families, histogram_families

Labels = tuple[str, ...]

_FUNCTION = ["function_name", "function_namespace"]
_CALL = [*_FUNCTION, "function_version", "path", "method", "code"]
_REQUEST = ["path", "method", "code"]
_FAILURE = ["component", "reason"]
_EVENTS = {
    "fission_function_cold_starts": "Sandboxes loaded",
    "fission_function_cold_start_errors": "Failed loads",
    "fission_executor_specializations_rejected": "At the cap",
}
"""The counters that are kept for each function."""
_LATENCY = "Until the reply begins"
_LIFETIMES = (1, 10, 30, 60, 300, 900, 3600, 4 * 3600, 86400)
_METHODS = {"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"}

_Latencies = dict[tuple[str, int], Histogram]
"""Histograms by method and status."""


@dataclass(slots=True)
class _Path:
    total: _Latencies = field(default_factory=lambda: defaultdict(Histogram))
    by_function: dict[Key, _Latencies] = field(default_factory=dict)


@dataclass(slots=True)
class _Function:
    paths: set[str] = field(default_factory=set)
    counts: Counter[str] = field(default_factory=Counter)
    lifetimes: Histogram | None = None


class FissionMetrics(Observer):
    """Counts requests and sandboxes. A series is dropped with its function, or with its path."""

    def __init__(
        self, existing: Container[Key], routes: Callable[[], list[str]], engines: Sequence[Engine]
    ) -> None:
        """`existing` holds the functions as they stand, and `routes` gives each route's pattern."""
        self._existing, self._routes, self._engines = existing, routes, engines
        self._patterns: set[str] = set()
        self._paths: defaultdict[str, _Path] = defaultdict(_Path)
        self._functions: defaultdict[Key, _Function] = defaultdict(_Function)
        self._failures: Counter[Labels] = Counter()
        self._serving: dict[str, list[float]] = {}
        """When each sandbox became ready, and when it was last used."""

    def routed(
        self, key: Key, path: str, method: str, status: int, error: ErrorClass | None, took: float
    ) -> None:
        """Counts a request to a function."""
        if error:
            self._failures[error.component, error.reason] += 1
        if key not in self._existing:  # a request can end after its function has gone
            return
        series, outcome = self._paths[path], (method if method in _METHODS else "OTHER", status)
        if (own := series.by_function.get(key)) is None:
            own = series.by_function[key] = defaultdict(Histogram)
            self._functions[key].paths.add(path)
        own[outcome].observe(took)
        series.total[outcome].observe(took)

    def answered(self, path: str, method: str, status: int, seconds: float) -> None:
        """Counts a request to the executor's API."""
        self._paths[path].total[method, status].observe(seconds)

    def rejected(self, key: Key) -> None:
        if key in self._existing:
            self._functions[key].counts["fission_executor_specializations_rejected"] += 1

    def used(self, sandbox: str) -> None:
        if times := self._serving.get(sandbox):
            times[1] = time.monotonic()

    def call_ended(self, record: Record) -> None:
        self.used(record.sandbox)

    def sandbox_changed(self, event: SandboxEvent) -> None:
        key, is_known = function_key(event.function), event.sandbox in self._serving
        if event.state == "ready" and not is_known:
            self._functions[key].counts["fission_function_cold_starts"] += 1
            self._serving[event.sandbox] = [time.monotonic()] * 2
        elif event.state == "gone" and is_known:
            ready, last_used = self._serving.pop(event.sandbox)
            function = self._functions[key]
            function.lifetimes = function.lifetimes or Histogram(_LIFETIMES)
            function.lifetimes.observe(last_used - ready)
        elif event.failure and key.name and not is_known:
            self._functions[key].counts["fission_function_cold_start_errors"] += 1

    def function_removed(self, name: str) -> None:
        self._forget(function_key(name))

    def changed(self, keys: set[Key]) -> None:
        """Forgets unrouted paths, and deleted functions, of which an engine may not have known."""
        for key in keys:
            if key not in self._existing:
                self._forget(key)
        if any(key.kind == Trigger.kind for key in keys):
            before, self._patterns = self._patterns, set(self._routes())
            for path in before - self._patterns:
                for key in self._paths.pop(path, _Path()).by_function:
                    self._functions[key].paths.discard(path)

    def collect(self) -> Iterator[Metric]:
        errors = (each for each in self._calls() if int(each[0][-1]) >= 400)
        requests = _counts(self._requests())
        for name, text, names, counts in (
            ("fission_function_calls", "Calls", _CALL, _counts(self._calls())),
            ("fission_function_errors", "Calls with a status from 400", _CALL, _counts(errors)),
            ("fission_invocation_failures", "No reply", _FAILURE, list(self._failures.items())),
            *((name, text, _FUNCTION, self._count(name)) for name, text in _EVENTS.items()),
            ("fission_router_tap_flush_errors", "None: this router needs no taps", [], [((), 0)]),
            ("http_requests", "To functions and to the executor", _REQUEST, requests),
        ):
            yield from families(CounterMetricFamily, name, text, names, counts)
        for name, text, names, histograms in (
            ("fission_function_overhead_seconds", _LATENCY, _CALL, self._calls()),
            ("fission_function_running_seconds", "Until last use", _FUNCTION, self._lifetimes()),
            ("http_requests_duration_seconds", _LATENCY, _REQUEST, self._requests()),
        ):
            yield from histogram_families(name, text, names, histograms)
        routes, in_flight = len(self._routes()), sum(each.status.leases for each in self._engines)
        yield GaugeMetricFamily("fission_router_routes", "Triggers with a route", routes)
        yield GaugeMetricFamily("http_requests_in_flight", "Running or queued", in_flight)

    def _forget(self, key: Key) -> None:
        for path in self._functions.pop(key, _Function()).paths:
            del self._paths[path].by_function[key]
            if not self._paths[path].by_function:
                del self._paths[path]

    # Each of these walks over copies, since calls go on between the steps of a scrape.

    def _calls(self) -> Iterator[tuple[Labels, Histogram]]:
        for path, series in self._paths.copy().items():
            for key, latencies in list(series.by_function.items()):
                for (method, status), histogram in list(latencies.items()):
                    function = key.unversioned.name, key.namespace, key.tag
                    yield (*function, path, method, str(status)), histogram

    def _requests(self) -> Iterator[tuple[Labels, Histogram]]:
        for path, series in self._paths.copy().items():
            for (method, status), histogram in list(series.total.items()):
                yield (path, method, str(status)), histogram

    def _count(self, what: str) -> Iterator[tuple[Labels, int]]:
        for key, function in self._functions.copy().items():
            if count := function.counts.get(what):
                yield (key.name, key.namespace), count

    def _lifetimes(self) -> Iterator[tuple[Labels, Histogram]]:
        for key, function in self._functions.copy().items():
            if function.lifetimes:
                yield (key.name, key.namespace), function.lifetimes


def _counts(histograms: Iterable[tuple[Labels, Histogram]]) -> Iterator[tuple[Labels, int]]:
    return ((labels, sum(each.counts)) for labels, each in histograms)
