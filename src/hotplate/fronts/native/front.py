"""Turns an HTTP request into a call, and its end into a response."""

import asyncio

from aiohttp import web

from hotplate.engine.call import Call
from hotplate.engine.core import Engine
from hotplate.fronts.native.routes import PREFIX, Routes
from hotplate.model.errors import CallError, Reason
from hotplate.model.invocation import BodyStream, Invocation, Reply
from hotplate.model.limits import Limits
from hotplate.model.units import format_duration, parse_duration
from hotplate.web.bodies import read_body
from hotplate.web.problems import problem

_TIMEOUT_HEADER = "Hotplate-Timeout"
_LONGEST_PATIENCE = 365 * 86400.0
# How a reply is framed, and what hotplate says about it, are not for the function to set.
_RESERVED_HEADERS = {
    *("connection", "content-length", "keep-alive", "proxy-connection", "te", "trailer"),
    *("transfer-encoding", "upgrade"),
    *("hotplate-id", "hotplate-sandbox", "hotplate-start", "hotplate-error"),
}


class NativeFront:
    def __init__(self, engine: Engine, limits: Limits) -> None:
        self._engine = engine
        self._limits = limits
        self.routes = Routes()

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        target = self.routes.match(request.rel_url.raw_path)
        if target is None:
            message = f"nothing is served here; functions are at {PREFIX}NAME"
            return problem(CallError(Reason.NOT_FOUND, message))
        return await self.call(request, *target)

    async def call(self, request: web.BaseRequest, name: str, path: str) -> web.StreamResponse:
        if self._engine.function(name) is None:
            return problem(CallError(Reason.NOT_FOUND, f"there is no function named {name!r}"))
        headers = request.headers
        query = request.rel_url.raw_query_string
        invocation = Invocation(name, b"", request.method, path, query, list(headers.items()))
        try:
            if _TIMEOUT_HEADER in headers:
                invocation.patience = _patience(headers[_TIMEOUT_HEADER])
            invocation.body = await read_body(request, self._limits)
        except CallError as error:
            response = _failure(self._engine.refuse(invocation, error), error)
            response.force_close()
            return response
        call = self._engine.submit(invocation)
        try:
            reply = await call.result()
        except CallError as error:
            return _failure(call, error)
        if reply.stream:
            return await self._stream(request, call, reply, reply.stream)
        return web.Response(body=reply.body, status=reply.status, headers=_headers(call, reply))

    async def _stream(
        self, request: web.BaseRequest, call: Call, reply: Reply, stream: BodyStream
    ) -> web.StreamResponse:
        response = web.StreamResponse(status=reply.status, headers=_headers(call, reply))
        try:
            await response.prepare(request)
            if request.method != "HEAD" and reply.status not in (204, 304):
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


def _patience(text: str) -> float:
    try:
        return min(parse_duration(text), _LONGEST_PATIENCE)
    except ValueError as error:
        raise CallError(Reason.BAD_REQUEST, f"{_TIMEOUT_HEADER}: {error}") from None


def _failure(call: Call, error: CallError) -> web.Response:
    response = problem(error, call.id)
    response.headers.extend(_headers(call, None))
    return response


def _headers(call: Call, reply: Reply | None) -> list[tuple[str, str]]:
    record = call.record
    timing = (
        f"queue;dur={record.queued * 1000:.2f}, start;dur={record.starting * 1000:.2f}, "
        f"run;dur={record.running * 1000:.2f}"
    )
    headers = [("Hotplate-Id", call.id), ("Server-Timing", timing)]
    if record.sandbox:
        headers += ("Hotplate-Sandbox", record.sandbox), ("Hotplate-Start", record.start)
    for header in reply.headers if reply else ():
        if header[0].lower() not in _RESERVED_HEADERS:
            headers.append(header)
    return headers
