"""Passes a function's reply on to its caller: whole, streamed, or as a WebSocket."""

import contextlib
import functools
import re
from collections.abc import AsyncIterator
from typing import Protocol

from aiohttp import web

from hotplate.aio import deadlines
from hotplate.aio.pacing import in_steps
from hotplate.model.errors import CallError, Reason
from hotplate.model.invocation import Headers, Reply, reply_has_body
from hotplate.model.record import Record
from hotplate.model.units import format_duration
from hotplate.web.aiohttp_request import AnyRequest, as_request
from hotplate.web.bodies import discarding_body
from hotplate.web.proxying import Tunnel
from hotplate.web.request import Output, Request
from hotplate.web.responses import header_lines

_STEP = 64 * 1024
# How a reply is framed, and what hotplate says about it, are not for the function to set.
_RESERVED_HEADERS = {
    *("connection", "content-length", "keep-alive", "proxy-connection", "te", "trailer"),
    *("date", "transfer-encoding", "upgrade"),
    *("hotplate-id", "hotplate-sandbox", "hotplate-start", "hotplate-error", "hotplate-static"),
}


class RunningCall(Protocol):
    def progressed(self) -> None: ...

    def abandon(self, error: CallError | None = None) -> None: ...


def own_headers(record: Record) -> str:
    queued = _milliseconds(int(record.queued * 1e5 + 0.5)) if record.queued else "0.00"
    starting = _milliseconds(int(record.starting * 1e5 + 0.5)) if record.starting else "0.00"
    running = _milliseconds(int(record.running * 1e5 + 0.5))
    lines = (
        f"Hotplate-Id: {record.id}\r\n"
        f"Server-Timing: queue;dur={queued}, start;dur={starting}, run;dur={running}\r\n"
    )
    if record.sandbox:
        return f"{lines}Hotplate-Sandbox: {record.sandbox}\r\nHotplate-Start: {record.start}\r\n"
    return lines


@functools.lru_cache(2048)
def _milliseconds(hundredths: int) -> str:
    """Looking a short time up is quicker than formatting it."""
    return f"{hundredths / 100:.2f}"


@functools.lru_cache(64)
def function_headers(headers: Headers) -> tuple[str, str]:
    """A function's headers as lines: those that are passed on, and any Content-Length."""
    lengths = [
        (name, value)
        for name, value in headers
        if name.lower() == "content-length" and re.fullmatch(r"[0-9]{1,18}", value)
    ]
    passed_on = (each for each in headers if each[0].lower() not in _RESERVED_HEADERS)
    return header_lines(passed_on), header_lines(lengths[:1])


def respond(request: AnyRequest, status: int, lines: str, body: bytes) -> web.StreamResponse:
    """Sends a whole response. `lines` is from `header_lines`, without Date or Content-Length."""
    return as_request(request).respond(status, lines, body)


def send_short_reply(request: Request, reply: Reply, own_lines: str) -> web.StreamResponse | None:
    """Like `send_reply`, if the reply can be written in one go."""
    if reply.stream or len(reply.body) > _STEP:
        return None
    headers, length = function_headers(reply.headers)
    if request.method == "HEAD" and not reply.body:
        headers += length
    return request.respond(reply.status, own_lines + headers, reply.body)


async def send_reply(
    request: AnyRequest,
    call: RunningCall,
    reply: Reply,
    own_lines: str,
    tunnel: Tunnel | None,
    stall_timeout: float,
) -> web.StreamResponse:
    """Sends a function's reply. `own_lines` are headers of ours, from `header_lines`."""
    request = as_request(request)
    if (response := send_short_reply(request, reply, own_lines)) is not None:
        return response
    headers, length = function_headers(reply.headers)
    lines = own_lines + headers
    if stream := reply.stream:
        with contextlib.closing(stream):
            lines += length
            status = reply.status
            return await send_stream(request, status, lines, stream, stall_timeout, call, tunnel)
    async with contextlib.nullcontext() if request.has_arrived() else discarding_body(request):
        return await send_body(request, reply.status, lines, reply.body, stall_timeout)


async def send_body(
    request: AnyRequest, status: int, lines: str, body: bytes, stall_timeout: float
) -> web.StreamResponse:
    """Sends a whole body. A long one has gone when this returns, so its claim can end then."""
    if len(body) <= _STEP:
        return respond(request, status, lines, body)
    lines += f"Content-Length: {len(body)}\r\n"
    return await send_stream(as_request(request), status, lines, in_steps([body]), stall_timeout)


async def send_stream(
    request: Request,
    status: int,
    lines: str,
    stream: AsyncIterator[bytes],
    stall_timeout: float,
    call: RunningCall | None = None,
    tunnel: Tunnel | None = None,
) -> web.StreamResponse:
    """Sends a body as it comes. If the stream raises `CallError`, the reply is cut off."""
    output: Output
    try:
        if tunnel and status == 101:
            (output := tunnel).open(lines)
        else:
            output = await request.begin_reply(status, lines)
    except ConnectionError:
        return web.Response(status=status)  # for nobody
    try:
        if reply_has_body(request.method, status):
            await _copy(call, stream, output, stall_timeout)
        return output.end()
    except (CallError, ConnectionError):
        pass
    except TimeoutError:
        if call:
            silence = format_duration(stall_timeout)
            call.abandon(CallError(Reason.STALLED, f"the caller read nothing for {silence}"))
        if request.transport:
            request.transport.abort()
    return output.cut_off()


async def _copy(
    call: RunningCall | None, stream: AsyncIterator[bytes], output: Output, stall_timeout: float
) -> None:
    """Writes the stream in small steps, so that a slow reader is not taken for a stalled one."""
    async for chunk in stream:
        async for start in in_steps(range(0, len(chunk), _STEP)):
            async with deadlines.timeout(stall_timeout):
                await output.write(chunk[start : start + _STEP])
            if call:
                call.progressed()
