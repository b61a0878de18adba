"""The gRPC server that the runner and the wrapper both are."""

import asyncio
import contextlib
import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from typing import Any

import grpc

from hotplate.aio import deadlines
from hotplate.aio.limiter import KeyedLimiter
from hotplate.aio.supervision import current_health
from hotplate.clients import krm
from hotplate.guest.porch.result import ERROR_TRAILER, EvaluationError

Evaluate = Callable[[krm.Request, float | None, krm.Metadata], Awaitable[bytes]]
"""Answers a request, given the seconds to the caller's deadline. Raises `EvaluationError`."""

_PERMIT_PINGS = [
    ("grpc.http2.min_ping_interval_without_data_ms", 5000),
    ("grpc.keepalive_permit_without_calls", 1),
]
_FIXED_WINDOW = ("grpc.http2.bdp_probe", 0)
"""Without this, gRPC widens its window, and takes in megabytes of each unread request."""
_MOST_UNREAD = 1024


class EvaluatorService:
    def __init__(self, evaluate: Evaluate, size_limit: int, read_timeout: float = 30.0) -> None:
        self._evaluate, self._read_timeout = evaluate, read_timeout
        # A request's size and image are known only once it is whole, so few are read at once.
        self._reads = KeyedLimiter(each=2, total=8)
        self._calls: Counter[int] = Counter()
        self._seconds: defaultdict[int, float] = defaultdict(float)
        health: dict[str, Any] = {
            "Check": grpc.unary_unary_rpc_method_handler(_check),
            "Watch": grpc.unary_stream_rpc_method_handler(_watch),
        }
        # The same on the wire as a unary method, but the handler decides when to read.
        handler: Any = grpc.stream_unary_rpc_method_handler(self._handle)
        self.server = grpc.aio.server(
            handlers=[
                grpc.method_handlers_generic_handler(krm.HEALTH, health),
                grpc.method_handlers_generic_handler(krm.SERVICE, {"EvaluateFunction": handler}),
            ],
            options=[*krm.channel_options(size_limit), *_PERMIT_PINGS, _FIXED_WINDOW],
        )

    async def serve_metrics(self, variables: Mapping[str, str]) -> asyncio.Server | None:
        """Serves metrics where OpenTelemetry's variables say. Raises `OSError`, `ValueError`."""
        if variables.get("OTEL_METRICS_EXPORTER") != "prometheus":
            return None
        host = variables.get("OTEL_EXPORTER_PROMETHEUS_HOST", "localhost")
        port = int(variables.get("OTEL_EXPORTER_PROMETHEUS_PORT", 9464))
        return await asyncio.start_server(self._answer_scrape, host, port)

    async def _handle(self, _: object, context: Any) -> bytes:
        began, code = time.monotonic(), grpc.StatusCode.CANCELLED
        try:
            metadata = context.invocation_metadata() or ()
            answer = await self._evaluate(
                await self._read(context), context.time_remaining(), metadata
            )
        except EvaluationError as error:
            # Not `abort`, whose exception would keep the request until a garbage collection.
            context.set_code(code := grpc.StatusCode[error.code])
            context.set_details(str(error))
            context.set_trailing_metadata(((ERROR_TRAILER, error.code),))
            return b""
        else:
            code = grpc.StatusCode.OK
            return answer
        finally:
            self._calls[code.value[0]] += 1
            self._seconds[code.value[0]] += time.monotonic() - began

    async def _read(self, context: Any) -> krm.Request:
        """Reads a call's request, when its turn comes. Raises `EvaluationError`."""
        if self._reads.wanted >= _MOST_UNREAD:
            busy = "too many requests wait to be read; try again"
            raise EvaluationError("RESOURCE_EXHAUSTED", busy)
        try:
            async with self._reads.take(context.peer()), deadlines.timeout(self._read_timeout):
                message = await context.read()
            if not isinstance(message, bytes):
                raise ValueError("it has no message")
            return krm.Request.decode(message)
        except TimeoutError:
            slow = f"the request did not arrive within {self._read_timeout:g} seconds"
            raise EvaluationError("DEADLINE_EXCEEDED", slow) from None
        except ValueError as error:
            raise EvaluationError("INTERNAL", f"cannot read the request: {error}") from None

    async def _answer_scrape(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        name = "rpc_server_duration_seconds"
        with (
            contextlib.closing(writer),
            contextlib.suppress(OSError, EOFError, asyncio.LimitOverrunError),
        ):
            async with asyncio.timeout(10):
                await reader.readuntil(b"\r\n\r\n")
            lines = [f"# TYPE {name} summary"]
            for code, count in self._calls.items():
                labels = f'{{rpc_service="{krm.SERVICE}",rpc_grpc_status_code="{code}"}}'
                lines.append(f"{name}_count{labels} {count}")
                lines.append(f"{name}_sum{labels} {self._seconds[code]}")
            head = "HTTP/1.0 200 OK\r\nContent-Type: text/plain; version=0.0.4\r\n\r\n"
            writer.write((head + "\n".join(lines) + "\n").encode())


async def _check(_: bytes, __: Any) -> bytes:
    return krm.NOT_SERVING if current_health().problems() else krm.SERVING


async def _watch(request: bytes, context: Any) -> AsyncIterator[bytes]:
    yield await _check(request, context)
