"""Fission's metrics, by its names. Like ours, they are plain numbers until they are scraped."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from hotplate.engine.observer import Observer
from hotplate.fronts.fission.failures import Verdict
from hotplate.fronts.fission.schema import Key, function_key
from hotplate.model.record import Record, SandboxEvent
from hotplate.web.histograms import Histogram, histogram_family

Labels = tuple[str, ...]

_FUNCTION = ["function_name", "function_namespace"]
_CALL = [*_FUNCTION, "function_version", "path", "method", "code"]
_REQUEST = ["path", "method", "code"]
_LIFETIMES = (1, 10, 30, 60, 300, 900, 3600, 4 * 3600, 86400)
_METHODS = {"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"}


class FissionMetrics(Observer):
    """Also an observer of the engines."""

    def __init__(self) -> None:
        self.routes: Callable[[], int] = int
        self.in_flight: Callable[[], int] = int
        self._calls: defaultdict[tuple[Key, str, str, int], Histogram] = defaultdict(Histogram)
        self._requests: defaultdict[Labels, Histogram] = defaultdict(Histogram)
        self._failures: Counter[Labels] = Counter()
        self._starts: Counter[Labels] = Counter()
        self._start_errors: Counter[Labels] = Counter()
        self._rejections: Counter[Labels] = Counter()
        self._lifetimes: defaultdict[Labels, Histogram] = defaultdict(lambda: Histogram(_LIFETIMES))
        self._serving: dict[str, list[float]] = {}
        """When each sandbox became ready, and when it was last used."""

    def routed(
        self, key: Key, path: str, method: str, status: int, verdict: Verdict | None, taken: float
    ) -> None:
        if verdict:
            status = verdict.status
            self._failures[verdict.component, verdict.reason] += 1
        self._calls[key, path, method if method in _METHODS else "OTHER", status].observe(taken)

    def answered(self, path: str, method: str, status: int, taken: float) -> None:
        """For the executor's API."""
        self._requests[path, method, str(status)].observe(taken)

    def rejected(self, key: Key) -> None:
        self._rejections[key.name, key.namespace] += 1

    def used(self, sandbox: str) -> None:
        if times := self._serving.get(sandbox):
            times[1] = time.monotonic()

    def call_ended(self, record: Record) -> None:
        self.used(record.sandbox)

    def sandbox_changed(self, event: SandboxEvent) -> None:
        key = function_key(event.function)
        labels, is_known = (key.name, key.namespace), event.sandbox in self._serving
        if event.state == "ready" and not is_known:
            self._starts[labels] += 1
            self._serving[event.sandbox] = [time.monotonic()] * 2
        elif event.state == "gone" and is_known:
            ready, last_used = self._serving.pop(event.sandbox)
            self._lifetimes[labels].observe(last_used - ready)
        elif event.failure and key.name and not is_known:
            self._start_errors[labels] += 1

    def collect(self) -> Iterator[Metric]:
        calls: dict[Labels, Histogram] = {
            (key.name, key.namespace, "", path, method, str(status)): histogram
            for (key, path, method, status), histogram in self._calls.items()
        }
        requests: defaultdict[Labels, Histogram] = defaultdict(Histogram)
        for labels, histogram in (*calls.items(), *self._requests.items()):
            requests[labels[-3:]].add(histogram)
        errors = {labels: each for labels, each in calls.items() if int(labels[-1]) >= 400}
        for name, text, names, counts in (
            ("fission_function_calls", "Calls", _CALL, _counts(calls)),
            ("fission_function_errors", "Calls with a status from 400", _CALL, _counts(errors)),
            ("fission_invocation_failures", "No reply", ["component", "reason"], self._failures),
            ("fission_function_cold_starts", "Sandboxes loaded", _FUNCTION, self._starts),
            ("fission_function_cold_start_errors", "Failed loads", _FUNCTION, self._start_errors),
            (
                "fission_executor_specializations_rejected",
                "At the cap",
                _FUNCTION,
                self._rejections,
            ),
            ("fission_router_tap_flush_errors", "None: this router needs no taps", [], {(): 0}),
            ("http_requests", "To functions and to the executor", _REQUEST, _counts(requests)),
        ):
            counter = CounterMetricFamily(name, text, labels=names)
            for labels, count in counts.items():
                counter.add_metric(labels, count)
            yield counter
        for name, text, names, histograms in (
            ("fission_function_overhead_seconds", "Until the reply begins", _CALL, calls),
            ("fission_function_running_seconds", "Until last use", _FUNCTION, self._lifetimes),
            ("http_requests_duration_seconds", "Until the reply begins", _REQUEST, requests),
        ):
            yield histogram_family(name, text, names, histograms.items())
        yield GaugeMetricFamily("fission_router_routes", "Triggers with a route", self.routes())
        yield GaugeMetricFamily("http_requests_in_flight", "Running or queued", self.in_flight())


def _counts(histograms: Mapping[Labels, Histogram]) -> dict[Labels, int]:
    return {labels: sum(each.counts) for labels, each in histograms.items()}
