"""OpenTelemetry spans for calls. Only this module imports the `otel` extra."""

import asyncio
import threading
from collections.abc import Iterable
from importlib.metadata import entry_points

from opentelemetry.context import Context
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
from opentelemetry.trace import Span, SpanKind, StatusCode, set_span_in_context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from hotplate import __version__
from hotplate.engine.observer import Observer
from hotplate.model.errors import Fault
from hotplate.model.invocation import RawHeaders
from hotplate.model.record import LOWEST_ERROR_STATUS, OK, Record

_PARENT, _STATE = b"traceparent", b"tracestate"
_FLUSH_TIMEOUT = 3.0


class _Ids(RandomIdGenerator):
    """Makes span ids. One can be reserved, since a function is told its span's id in advance."""

    reserved = 0

    def generate_span_id(self) -> int:
        reserved, self.reserved = self.reserved, 0
        return reserved or super().generate_span_id()


class Traces(Observer):
    """An observer of the engine, and its `Tracer`.

    A call's stages are made from its record when it ends, so the two always agree.
    """

    def __init__(self, exporters: Iterable[str]) -> None:
        """`exporters` are entry points' names. The SDK reads its other variables itself."""
        processors = [BatchSpanProcessor(_exporter(name)) for name in exporters]
        own = Resource.create({"service.name": "hotplate", "service.version": __version__})
        self._ids = _Ids()
        self._provider = TracerProvider(
            resource=own.merge(OTELResourceDetector().detect()),
            id_generator=self._ids,
            shutdown_on_exit=False,
        )
        for processor in processors:
            self._provider.add_span_processor(processor)
        self._tracer = self._provider.get_tracer("hotplate", __version__)
        self._propagator = TraceContextTextMapPropagator()
        self._open: dict[str, tuple[Span, int]] = {}

    async def close(self) -> None:
        """Exports the spans that are left, and waits only briefly for a collector that is down."""
        flushing = threading.Thread(target=self._provider.shutdown, name="traces", daemon=True)
        flushing.start()
        await asyncio.to_thread(flushing.join, _FLUSH_TIMEOUT)

    def call_began(self, record: Record, headers: RawHeaders) -> RawHeaders:
        passed_on, carrier = [], dict[str, str]()
        for name, value in headers:
            if (lower := name.lower()) in (_PARENT, _STATE):
                key, text = lower.decode(), value.decode("latin-1")
                carrier[key] = f"{carrier[key]},{text}" if key in carrier else text
            else:
                passed_on.append((name, value))
        # The SDK would log each state that it cannot read, so it goes on as it came.
        state = carrier.pop("tracestate", "")
        parent = self._propagator.extract(carrier, Context())
        span = self._tracer.start_span(
            record.function,
            parent,
            SpanKind.SERVER,
            {"faas.name": record.function, "faas.invocation_id": record.id},
            start_time=_nanoseconds(record.time),
        )
        own, run_id = span.get_span_context(), self._ids.generate_span_id()
        if span.is_recording():
            self._open[record.id] = span, run_id
            record.trace = f"{own.trace_id:032x}"
        traceparent = b"00-%032x-%016x-%02x" % (own.trace_id, run_id, own.trace_flags)
        passed_on.append((_PARENT, traceparent))
        if state and parent:
            passed_on.append((_STATE, state.encode("latin-1")))
        return passed_on

    def call_ended(self, record: Record) -> None:
        if (found := self._open.pop(record.id, None)) is None:
            return
        call, run_id = found
        inside = set_span_in_context(call, Context())
        arrived = _nanoseconds(record.time)
        bound = arrived + _nanoseconds(record.queued)
        granted = bound + _nanoseconds(record.starting)
        ended = granted + _nanoseconds(record.running)
        self._tracer.start_span("queue", inside, start_time=arrived).end(bound)
        if record.sandbox:
            if record.start != "warm":
                self._tracer.start_span("start", inside, start_time=bound).end(granted)
            self._ids.reserved = run_id
            run = self._tracer.start_span("run", inside, SpanKind.CLIENT, start_time=granted)
            _set_status(run, record)
            run.end(ended)
        call.set_attributes(_attributes(record))
        _set_status(call, record)
        call.end(ended)


def _exporter(name: str) -> SpanExporter:
    for entry in entry_points(group="opentelemetry_traces_exporter", name=name):
        exporter: SpanExporter = entry.load()()
        return exporter
    raise ValueError(f"no exporter named {name!r} is installed")


def _attributes(record: Record) -> dict[str, str | int | bool]:
    known: dict[str, str | int] = {
        "faas.version": record.revision,
        "faas.instance": record.sandbox,
        "hotplate.start": record.start,
        "hotplate.status": record.status,
        "hotplate.outcome": record.outcome,
        "hotplate.fault": record.fault,
    }
    given = {key: value for key, value in known.items() if value}
    return {"faas.coldstart": record.start in ("cold", "pool"), **given}


def _set_status(span: Span, record: Record) -> None:
    """Marks a failed call's span. As with HTTP, a caller's mistake is not an error."""
    if record.outcome != OK and record.fault != Fault.CALLER:
        span.set_attribute("error.type", record.outcome)
        span.set_status(StatusCode.ERROR, record.cause)
    elif record.status >= LOWEST_ERROR_STATUS:
        span.set_attribute("error.type", str(record.status))
        span.set_status(StatusCode.ERROR)


def _nanoseconds(seconds: float) -> int:
    return round(seconds * 1e9)
