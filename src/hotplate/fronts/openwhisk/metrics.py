"""The Go invoker's metrics, by its names. They are plain numbers until they are scraped."""

import contextlib
import time
from collections import Counter, defaultdict
from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from hotplate.engine.observer import Observer
from hotplate.model.record import Record, SandboxEvent
from hotplate.telemetry.histograms import Histogram, histogram_family

STATUSES = ("success", "application_error", "developer_error", "system_error")
CONTAINER_STATES = {"cold": "cold", "pool": "prewarm", "warm": "warm"}

_OPERATIONS = ("getDocument", "getDocumentAttachment", "saveDocumentBulk")
_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10)
_LONG = (0.005, 0.01, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 240, 480, 960, 1920)
_BYTES = (512, 1024, 2048, 4096, 16384, 65536, 524288, 1048576)

_COUNTERS: dict[str, dict[str, tuple[str, ...]]] = {
    "invoker_activation_start": {},
    "activations_status_counter": {"status": STATUSES},
    "invoker_containerStart_counter": {"containerState": tuple(CONTAINER_STATES.values())},
    "database_cacheHit_counter": {},
    "database_cacheMiss_counter": {},
    **{f"database_{each}_{end}": {} for each in _OPERATIONS for end in ("start", "error")},
}
_HISTOGRAMS: dict[str, tuple[tuple[float, ...], str | None]] = {
    "invoker_activationInit_finish_seconds": (_LONG, None),
    "invoker_activationRun_finish_seconds": (_LONG, None),
    "invoker_collectLogs_finish_seconds": (_SECONDS, None),
    "invoker_containerPoll_finish_seconds": ((*_LONG[:9], 20, 30), None),
    "invoker_docker_finish_seconds": (_SECONDS, "cmd"),
    **{f"database_{each}_finish_seconds": (_SECONDS, None) for each in _OPERATIONS},
    "database_batchSize_counter": ((10, 30, 100, 300, 1000, 3000, 10_000, 30_000, 100_000), None),
    "activations_resultSize_counter_bytes": (_BYTES, None),
    "activations_logsSize_counter_bytes": (_BYTES, None),
    "kafka_topic_start_seconds": (_SECONDS, "topic"),
}
_STEPS = {("starting", "generic"): "run", ("draining", "gone"): "rm"}


class WhiskMetrics(Observer):
    """The invoker's counters and histograms. Some come from observing the engine."""

    def __init__(self) -> None:
        self.lags: dict[str, int] = {}
        self._counts: Counter[tuple[str, str]] = Counter()
        self._histograms: defaultdict[str, dict[str, Histogram]] = defaultdict(dict)
        self._states: dict[str, tuple[str, float]] = {}

    def count(self, name: str, label: str = "") -> None:
        self._counts[name, label] += 1

    def observe(self, name: str, value: float, label: str = "") -> None:
        by_label = self._histograms[name]
        if label not in by_label:
            by_label[label] = Histogram(_HISTOGRAMS[name][0])
        by_label[label].observe(value)

    @contextlib.contextmanager
    def timing(self, operation: str) -> Iterator[None]:
        began = time.monotonic()
        self.count(f"database_{operation}_start")
        try:
            yield
        except Exception:
            self.count(f"database_{operation}_error")
            raise
        self.observe(f"database_{operation}_finish_seconds", time.monotonic() - began)

    def call_ended(self, record: Record) -> None:
        if record.start:
            self.count("invoker_containerStart_counter", CONTAINER_STATES[record.start])
            self.observe("invoker_containerPoll_finish_seconds", record.queued + record.starting)

    def sandbox_changed(self, event: SandboxEvent) -> None:
        now = time.monotonic()
        state, since = self._states.pop(event.sandbox, ("", now))
        if step := _STEPS.get((state, event.state)):
            self.observe("invoker_docker_finish_seconds", now - since, step)
        if event.state != "gone":
            self._states[event.sandbox] = event.state, now

    def collect(self) -> Iterator[Metric]:
        for name, labels in _COUNTERS.items():
            counter = CounterMetricFamily(f"counter_{name}", name, labels=list(labels))
            for value in next(iter(labels.values()), ("",)):
                counter.add_metric([value] if labels else [], self._counts[name, value])
            yield counter
        for name, (bounds, label) in _HISTOGRAMS.items():
            found = self._histograms[name] or ({} if label else {"": Histogram(bounds)})
            labelled = (([value] if label else [], each) for value, each in found.items())
            yield histogram_family(f"histogram_{name}", name, [label] if label else [], labelled)
        gauge = GaugeMetricFamily("gauge_kafka_topic_counter", "Unread messages", labels=["topic"])
        for topic, lag in self.lags.items():
            gauge.add_metric([topic], lag)
        yield gauge
