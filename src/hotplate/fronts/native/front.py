"""Turns an HTTP request into a call, and its end into a response."""

import asyncio
import functools
from collections.abc import Awaitable

from aiohttp import web

from hotplate.engine.call import Call
from hotplate.engine.core import Engine
from hotplate.fronts.native.routes import PREFIX, Routes
from hotplate.model.errors import CallError, Reason
from hotplate.model.invocation import BodyStream, Headers, Invocation
from hotplate.model.limits import Limits
from hotplate.model.units import format_duration, parse_duration
from hotplate.web.bodies import arrived_body, read_body
from hotplate.web.problems import problem
from hotplate.web.responses import header_lines, header_pairs, respond

_TIMEOUT_HEADER = "Hotplate-Timeout"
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
        self.routes = Routes()

    def handle(self, request: web.BaseRequest) -> Awaitable[web.StreamResponse]:
        target = self.routes.match(request.rel_url.raw_path)
        return self.call(request, *target) if target else _nothing_here()

    async def call(self, request: web.BaseRequest, name: str, path: str) -> web.StreamResponse:
        if self._engine.function(name) is None:
            return problem(CallError(Reason.NOT_FOUND, f"there is no function named {name!r}"))
        query = request.rel_url.raw_query_string
        invocation = Invocation(name, b"", request.method, path, query, request.raw_headers)
        try:
            if patience := request.headers.get(_TIMEOUT_HEADER):
                invocation.patience = _patience(patience)
            body = arrived_body(request, self._limits)
            invocation.body = await read_body(request, self._limits) if body is None else body
        except CallError as error:
            response = _failure(self._engine.refuse(invocation, error), error)
            response.force_close()
            return response
        call = self._engine.submit(invocation)
        try:
            reply = await call.result()
        except CallError as error:
            return _failure(call, error)
        headers = _own_headers(call) + _function_headers(reply.headers)
        if reply.stream:
            return await self._stream(request, call, reply.status, headers, reply.stream)
        return respond(request, reply.status, headers, reply.body)

    async def _stream(
        self, request: web.BaseRequest, call: Call, status: int, headers: str, stream: BodyStream
    ) -> web.StreamResponse:
        response = web.StreamResponse(status=status, headers=header_pairs(headers))
        try:
            await response.prepare(request)
            if request.method != "HEAD" and status not in (204, 304):
                async for chunk in stream:
                    async with asyncio.timeout(self._limits.stall_timeout):
                        await response.write(chunk)
        except (CallError, TimeoutError, ConnectionError) as error:
            # The status has gone. Leaving the body unfinished is how HTTP says that it failed.
            if transport := request.transport:
                transport.close() if isinstance(error, CallError) else transport.abort()
            if isinstance(error, TimeoutError):
                silence = format_duration(self._limits.stall_timeout)
                call.abandon(CallError(Reason.STALLED, f"the caller read nothing for {silence}"))
        finally:
            stream.close()
        return response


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
def _function_headers(headers: Headers) -> str:
    return header_lines(each for each in headers if each[0].lower() not in _RESERVED_HEADERS)
