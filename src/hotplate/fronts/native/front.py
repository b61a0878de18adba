"""Turns an HTTP request into a call, and its end into a response."""

from collections.abc import Awaitable

from aiohttp import web

from hotplate.engine.call import Call
from hotplate.engine.core import Engine
from hotplate.fronts.native.routes import PREFIX, Routes
from hotplate.model.errors import CallError, Reason
from hotplate.model.function import Function, WebServer
from hotplate.model.invocation import Invocation
from hotplate.model.limits import Limits
from hotplate.model.units import parse_duration
from hotplate.web.bodies import Buffers, arrived_body, stream_body
from hotplate.web.problems import problem
from hotplate.web.proxying import Tunnel, forwarded_headers, wants_websocket
from hotplate.web.replies import function_headers, own_headers, stream_reply
from hotplate.web.responses import header_pairs, respond

_TIMEOUT_HEADER = "Hotplate-Timeout"
_LONGEST_PATIENCE = 365 * 86400.0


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
        headers, length = function_headers(reply.headers)
        headers = own_headers(call.record) + headers
        if reply.stream:
            return await stream_reply(
                request, call, reply, headers + length, tunnel, self._limits.stall_timeout
            )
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
    response.headers.extend(header_pairs(own_headers(call.record)))
    if error.reason in (Reason.TOO_LARGE, Reason.STALLED):
        response.force_close()
    return response
