"""Spans as a collector receives them, and the trace context as a function does."""

import asyncio
import contextlib
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import grpc
import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from hotplate.clients import krm
from hotplate.model.invocation import Invocation, trace_headers
from hotplate.runtimes.krm.session import KrmSession
from hotplate.telemetry.trace_setup import exporters, start_traces
from tests.support import fission
from tests.support.porch import EMPTY, Porch, Request
from tests.support.server import Server
from tests.support.waiting import TIMEOUT, eventually

TRACE, CALLER = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
CONTEXT = {"traceparent": f"00-{TRACE}-{CALLER}-01", "tracestate": "a=1,b=2"}
FILES = {
    "echo.py": "def handler(r): return {n: r.headers.get(n) for n in ('traceparent', 'tracestate')}",
    "fails.py": "def handler(r): raise KeyError('a')",
}
ERROR = 2


class Collector:
    def __init__(self):
        self.spans, self.resource = [], {}

    def export(self, message, _=None):
        for each in ExportTraceServiceRequest.FromString(message).resource_spans:
            self.resource = attributes(each.resource)
            self.spans += [span for scope in each.scope_spans for span in scope.spans]
        return b""

    def trace(self, trace_id):
        """By name, once the call's own span has come."""

        def whole():
            spans = [each for each in self.spans if each.trace_id.hex() == trace_id]
            is_whole = any("faas.name" in attributes(each) for each in spans)
            return is_whole and {each.name: each for each in spans}

        return eventually(whole)


def attributes(holder):
    return {a.key: getattr(a.value, a.value.WhichOneof("value")) for a in holder.attributes}


@pytest.fixture
def collector():
    collector = Collector()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            assert self.path == "/v1/traces"
            collector.export(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response_only(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as http:
        threading.Thread(target=http.serve_forever, args=(0.01,)).start()
        collector.variables = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{http.server_port}",
            "OTEL_BSP_SCHEDULE_DELAY": "20",
        }
        yield collector
        http.shutdown()


@contextlib.contextmanager
def grpc_server(service, method, handler):
    methods = {method: grpc.unary_unary_rpc_method_handler(handler)}
    handlers = [grpc.method_handlers_generic_handler(service, methods)]
    server = grpc.server(ThreadPoolExecutor(1), handlers)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        yield f"127.0.0.1:{port}"
    finally:
        server.stop(None).wait()


def test_a_call_joins_its_callers_trace_and_its_function_joins_ours(tmp_path, collector):
    variables = collector.variables | {"OTEL_SERVICE_NAME": "shop"}
    with Server(tmp_path, FILES, env=variables) as server:
        response = server.call("echo", headers=CONTEXT)
        spans, record = collector.trace(TRACE), server.record(response.id)
        call = spans.pop("echo")
        passed_on = f"00-{TRACE}-{spans['run'].span_id.hex()}-01"
        assert response.json() == CONTEXT | {"traceparent": passed_on}
        assert (call.parent_span_id.hex(), call.status.code, record["trace"]) == (CALLER, 0, TRACE)
        assert attributes(call)["faas.invocation_id"] == response.id
        assert collector.resource["service.name"] == "shop"
        moment = call.start_time_unix_nano
        for name, field in (("queue", "queued"), ("start", "starting"), ("run", "running")):
            span = spans[name]
            assert (span.parent_span_id, span.start_time_unix_nano) == (call.span_id, moment)
            assert (span.end_time_unix_nano - moment) / 1e9 == pytest.approx(
                record[field], abs=1e-8
            )
            moment = span.end_time_unix_nano
        assert moment == call.end_time_unix_nano

        seen = server.call("echo", headers=CONTEXT | {"traceparent": "00-nonsense"}).json()
        spans = collector.trace(seen["traceparent"].split("-")[1])
        assert (set(spans), spans["echo"].parent_span_id) == ({"echo", "queue", "run"}, b"")
        assert seen["tracestate"] is None

        unsampled = server.call("echo", headers={"traceparent": f"00-{'1' * 32}-{CALLER}-00"})
        assert unsampled.json()["traceparent"].split("-")[1::2] == ["1" * 32, "00"]
        assert server.record(unsampled.id)["trace"] == ""

        refused = server.call("echo", headers={"Hotplate-Timeout": "soon"})
        spans = collector.trace(server.record(refused.id)["trace"])
        assert (set(spans), spans["echo"].status.code) == ({"echo", "queue"}, 0)

        failed = collector.trace(server.record(server.call("fails").id)["trace"])["fails"]
        assert (failed.status.code, failed.status.message) == (ERROR, "KeyError: 'a'")
        assert attributes(failed)["error.type"] == "handler_error"
    assert "1" * 32 not in {span.trace_id.hex() for span in collector.spans}


def test_with_traces_off_the_context_is_passed_on_unchanged(server):
    response = server.call("context", headers=CONTEXT)
    assert (response.json(), server.record(response.id)["trace"]) == (CONTEXT, "")


def test_a_missing_extra_is_named_only_if_traces_are_wanted(monkeypatch, caplog):
    monkeypatch.delitem(sys.modules, "hotplate.telemetry.traces", raising=False)
    monkeypatch.setitem(sys.modules, "opentelemetry.sdk.trace", None)
    assert start_traces({}) is start_traces({"OTEL_TRACES_EXPORTER": "console"}) is None
    [line] = caplog.messages
    assert "pip install '.[otel]'" in line


def test_fissions_router_carries_it_and_the_last_spans_are_sent_at_exit(tmp_path, collector):
    code = "from flask import request\ndef main(): return request.headers['traceparent']\n"
    specs = fission.with_triggers(
        fission.environment("env", fission.PYTHON),
        fission.package("f", code),
        fission.function("f"),
    )
    variables = collector.variables | {"OTEL_BSP_SCHEDULE_DELAY": "3600000"}
    with fission.Fission(tmp_path, specs, env=variables) as server:
        seen = server.request("/f", headers=CONTEXT).text
        assert server.api("overview?function=f")["function"]["sandboxes"] == 1
    assert seen == f"00-{TRACE}-{collector.trace(TRACE)['run'].span_id.hex()}-01"


def test_porchs_metadata_is_the_parent_and_spans_can_go_by_grpc(tmp_path):
    collector, service = Collector(), "opentelemetry.proto.collector.trace.v1.TraceService"
    with grpc_server(service, "Export", collector.export) as address:
        variables = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://{address}",
            "OTEL_EXPORTER_OTLP_PROTOCOL": "grpc",
        }
        binaries = {"same": "#!/bin/sh\ncat\n"}
        with Porch(tmp_path, "-disable-runtimes=pod", binaries=binaries, env=variables) as porch:
            request = Request(resource_list=EMPTY, image="same:v1")
            porch.client.stub(request, TIMEOUT, tuple(CONTEXT.items()))
            [record] = porch.api("overview/calls")
            assert "<title>hotplate" in porch.admin("/").text
        assert collector.trace(TRACE)[record["function"]].parent_span_id.hex() == CALLER


async def test_a_wrapper_server_gets_it_as_metadata():
    def evaluate(_, context):
        return krm.encode(dict(context.invocation_metadata())["traceparent"].encode())

    class Exchange(SimpleNamespace):
        __hash__ = object.__hash__

    replies = asyncio.Queue()
    exchange = Exchange(
        id="1",
        invocation=Invocation("f", headers=trace_headers(CONTEXT.items())),
        log=lambda *_: None,
        reply=lambda status, headers, body: replies.put_nowait(body),
    )
    with grpc_server(krm.SERVICE, "EvaluateFunction", evaluate) as address:
        session = KrmSession(grpc.aio.insecure_channel(address), None)
        session.send(exchange)
        assert (await replies.get()).decode() == CONTEXT["traceparent"]
        await session.close(read_to_end=False)


def test_only_what_a_header_can_hold_is_taken_from_metadata():
    carrier = {"TraceParent": "ok", "tracestate": "a\nb:c", "baggage": b"", "authorization": "x"}
    assert trace_headers(carrier.items()) == [(b"traceparent", b"ok")]


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, []),
        ({"SERVICE_NAME": "a", "METRICS_EXPORTER": "prometheus", "EXPORTER_OTLP_ENDPOINT": ""}, []),
        ({"EXPORTER_OTLP_TRACES_ENDPOINT": "x"}, ["otlp_proto_http"]),
        ({"EXPORTER_OTLP_ENDPOINT": "x", "TRACES_EXPORTER": "none"}, []),
        ({"EXPORTER_OTLP_ENDPOINT": "x", "SDK_DISABLED": "TRUE"}, []),
        (
            {"TRACES_EXPORTER": "OTLP, console", "EXPORTER_OTLP_TRACES_PROTOCOL": "grpc"},
            ["otlp_proto_grpc", "console"],
        ),
    ],
)
def test_which_variables_turn_traces_on(variables, expected):
    assert exporters({f"OTEL_{name}": value for name, value in variables.items()}) == expected


def test_a_setting_that_cannot_be_followed_turns_only_traces_off(caplog):
    assert start_traces({"OTEL_TRACES_EXPORTER": "pigeon"}) is None
    assert not start_traces({"OTEL_TRACES_EXPORTER": "otlp", "OTEL_EXPORTER_OTLP_PROTOCOL": "x"})
    assert caplog.messages == [
        "traces are off: no exporter named 'pigeon' is installed",
        "traces are off: OTLP's protocol must be http/protobuf or grpc, not 'x'",
    ]
