"""Turns an HTTP request into a call, and its end into a response."""

import asyncio
import functools
import re
from collections.abc import Awaitable, Callable

from aiohttp import web

from hotplate.engine.call import Call
from hotplate.engine.core import Engine
from hotplate.fronts.native.routes import PREFIX, Routes
from hotplate.model.errors import CallError, Reason
from hotplate.model.function import Function, WebServer
from hotplate.model.invocation import BodyStream, Headers, Invocation, Reply
from hotplate.model.limits import Limits
from hotplate.model.units import format_duration, parse_duration
from hotplate.web.bodies import Buffers, arrived_body, stream_body
from hotplate.web.problems import problem
from hotplate.web.proxying import Tunnel, forwarded_headers, wants_websocket
from hotplate.web.responses import WRITTEN, header_lines, header_pairs, respond

_TIMEOUT_HEADER = "Hotplate-Timeout"
_STEP = 64 * 1024
_LONGEST_PATIENCE = 365 * 86400.0
# How a reply is framed, and what hotplate says about it, are not for the function to set.
_RESERVED_HEADERS = {
    *("connection", "content-length", "keep-alive", "proxy-connection", "te", "trailer"),
    *("date", "transfer-encoding", "upgrade"),
    *("hotplate-id", "hotplate-sandbox", "hotplate-start", "hotplate-error"),
}


class NativeFront:
    def __init__(self, engine: Engine, limits: Limits) -> None:
        self._engine = engine
        self._limits = limits
        self._buffers = Buffers(limits)
        self.routes = Routes()

    def handle(self, request: web.BaseRequest) -> Awaitable[web.StreamResponse]:
        target = self.routes.match(request.rel_url.raw_path)
        return self.call(request, *target) if target else _nothing_here()

    async def call(self, request: web.BaseRequest, name: str, path: str) -> web.StreamResponse:
        function = self._engine.function(name)
        if function is None:
            return problem(CallError(Reason.NOT_FOUND, f"there is no function named {name!r}"))
        query = request.rel_url.raw_query_string
        invocation = Invocation(name, b"", request.method, path, query, request.raw_headers)
        tunnel = buffered = None
        try:
            if patience := request.headers.get(_TIMEOUT_HEADER):
                invocation.patience = _patience(patience)
            if function.is_web:
                tunnel = self._as_a_proxy(request, invocation, function)
            if invocation.incoming is None:
                body = arrived_body(request, self._limits)
                if body is None:
                    body = buffered = await self._buffers.read(request)
                invocation.body = body
        except CallError as error:
            return _failure(self._engine.refuse(invocation, error), error)
        call = self._engine.submit(invocation)
        try:
            reply = await call.result()
        except CallError as error:
            return _failure(call, error)
        finally:
            if buffered:
                self._buffers.release(buffered)
        headers, length = _function_headers(reply.headers)
        headers = _own_headers(call) + headers
        if reply.stream:
            return await self._stream(request, call, reply, headers + length, tunnel)
        if request.method == "HEAD" and not reply.body:
            headers += length
        return respond(request, reply.status, headers, reply.body)

    def _as_a_proxy(
        self, request: web.BaseRequest, invocation: Invocation, function: Function
    ) -> Tunnel | None:
        wants_upgrade = wants_websocket(request)
        invocation.headers = forwarded_headers(request, invocation.path, upgrade=wants_upgrade)
        if wants_upgrade:
            invocation.upgrade, invocation.incoming = True, (tunnel := Tunnel(request)).incoming
            return tunnel
        if isinstance(function.entry, WebServer) and not request.content.is_eof():
            invocation.incoming = stream_body(request, self._limits)
        return None

    async def _stream(
        self,
        request: web.BaseRequest,
        call: Call,
        reply: Reply,
        headers: str,
        tunnel: Tunnel | None,
    ) -> web.StreamResponse:
        assert reply.stream is not None
        response: web.StreamResponse = WRITTEN
        whole, transport = False, request.transport
        try:
            if tunnel and reply.status == 101:
                tunnel.open(headers)
                await self._copy(call, reply.stream, request.writer.write)
            else:
                response = web.StreamResponse(status=reply.status, headers=header_pairs(headers))
                await response.prepare(request)
                whole = request.method == "HEAD" or reply.status in (204, 304)
                if not whole:
                    sent = await self._copy(call, reply.stream, response.write)
                    whole = sent >= (response.content_length or 0)
        except (CallError, ConnectionError):
            pass
        except TimeoutError:
            silence = format_duration(self._limits.stall_timeout)
            call.abandon(CallError(Reason.STALLED, f"the caller read nothing for {silence}"))
            if transport:
                transport.abort()
        finally:
            reply.stream.close()
        if transport and not whole:
            # The status has gone. Leaving the body unfinished is how HTTP says that it failed.
            transport.close()
        return response

    async def _copy(
        self, call: Call, stream: BodyStream, write: Callable[[bytes], Awaitable[None]]
    ) -> int:
        """In small steps, so that a slow reader is not taken for one that has stopped."""
        sent = 0
        async for chunk in stream:
            sent += len(chunk)
            for start in range(0, len(chunk), _STEP):
                async with asyncio.timeout(self._limits.stall_timeout):
                    await write(chunk[start : start + _STEP])
                call.progressed()
        return sent


async def _nothing_here() -> web.StreamResponse:
    message = f"nothing is served here; functions are at {PREFIX}NAME"
    return problem(CallError(Reason.NOT_FOUND, message))


def _patience(text: str) -> float:
    try:
        return min(parse_duration(text), _LONGEST_PATIENCE)
    except ValueError as error:
        raise CallError(Reason.BAD_REQUEST, f"{_TIMEOUT_HEADER}: {error}") from None


def _failure(call: Call, error: CallError) -> web.Response:
    response = problem(error, call.id)
    response.headers.extend(header_pairs(_own_headers(call)))
    if error.reason in (Reason.TOO_LARGE, Reason.STALLED):
        response.force_close()
    return response


def _own_headers(call: Call) -> str:
    record = call.record
    lines = (
        f"Hotplate-Id: {call.id}\r\n"
        f"Server-Timing: queue;dur={record.queued * 1000:.2f}, "
        f"start;dur={record.starting * 1000:.2f}, run;dur={record.running * 1000:.2f}\r\n"
    )
    if record.sandbox:
        return f"{lines}Hotplate-Sandbox: {record.sandbox}\r\nHotplate-Start: {record.start}\r\n"
    return lines


@functools.lru_cache(64)
def _function_headers(headers: Headers) -> tuple[str, str]:
    """Those that are passed on, and apart from them any length that it has promised."""
    lengths = [
        (name, value)
        for name, value in headers
        if name.lower() == "content-length" and re.fullmatch(r"[0-9]{1,18}", value)
    ]
    passed_on = (each for each in headers if each[0].lower() not in _RESERVED_HEADERS)
    return header_lines(passed_on), header_lines(lengths[:1])
