"""Passes a function's reply on to its caller: whole, streamed, or as a WebSocket."""

import contextlib
import functools
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Protocol

from aiohttp import web

from hotplate.aio import deadlines
from hotplate.aio.pacing import in_steps
from hotplate.model.errors import CallError, Reason
from hotplate.model.invocation import Headers, Reply
from hotplate.model.record import Record
from hotplate.model.units import format_duration
from hotplate.web.bodies import discarding_body
from hotplate.web.proxying import Tunnel
from hotplate.web.responses import WRITTEN, header_lines, respond, stream_response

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
    lines = (
        f"Hotplate-Id: {record.id}\r\n"
        f"Server-Timing: queue;dur={record.queued * 1000:.2f}, "
        f"start;dur={record.starting * 1000:.2f}, run;dur={record.running * 1000:.2f}\r\n"
    )
    if record.sandbox:
        return f"{lines}Hotplate-Sandbox: {record.sandbox}\r\nHotplate-Start: {record.start}\r\n"
    return lines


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


async def send_reply(
    request: web.BaseRequest,
    call: RunningCall,
    reply: Reply,
    own_lines: str,
    tunnel: Tunnel | None,
    stall_timeout: float,
) -> web.StreamResponse:
    """Sends a function's reply. `own_lines` are headers of ours, from `header_lines`."""
    headers, length = function_headers(reply.headers)
    lines = own_lines + headers
    if stream := reply.stream:
        with contextlib.closing(stream):
            lines += length
            return await _stream(request, reply.status, lines, stream, stall_timeout, call, tunnel)
    if len(reply.body) > _STEP:
        is_read = request.content.is_eof()
        async with contextlib.nullcontext() if is_read else discarding_body(request):
            return await send_body(request, reply.status, lines, reply.body, stall_timeout)
    promised = length if request.method == "HEAD" and not reply.body else ""
    return respond(request, reply.status, lines + promised, reply.body)


async def send_body(
    request: web.BaseRequest, status: int, lines: str, body: bytes, stall_timeout: float
) -> web.StreamResponse:
    """Sends a whole body. A long one has gone when this returns, so its claim can end then."""
    if len(body) <= _STEP:
        return respond(request, status, lines, body)
    lines += f"Content-Length: {len(body)}\r\n"
    return await _stream(request, status, lines, in_steps([body]), stall_timeout)


async def _stream(
    request: web.BaseRequest,
    status: int,
    lines: str,
    stream: AsyncIterator[bytes],
    stall_timeout: float,
    call: RunningCall | None = None,
    tunnel: Tunnel | None = None,
) -> web.StreamResponse:
    response: web.StreamResponse = WRITTEN
    whole, transport = False, request.transport
    try:
        if tunnel and status == 101:
            tunnel.open(lines)
            await _copy(call, stream, request.writer.write, stall_timeout)
        else:
            response = stream_response(status, lines)
            await response.prepare(request)
            whole = request.method == "HEAD" or status in (204, 304)
            if not whole:
                sent = await _copy(call, stream, response.write, stall_timeout)
                whole = sent >= (response.content_length or 0)
    except (CallError, ConnectionError):
        pass
    except TimeoutError:
        if call:
            silence = format_duration(stall_timeout)
            call.abandon(CallError(Reason.STALLED, f"the caller read nothing for {silence}"))
        if transport:
            transport.abort()
    if transport and not whole:
        # The status has gone. Leaving the body unfinished is how HTTP says that it failed.
        transport.close()
    return response


async def _copy(
    call: RunningCall | None,
    stream: AsyncIterator[bytes],
    write: Callable[[bytes], Awaitable[None]],
    stall_timeout: float,
) -> int:
    """Writes the stream in small steps, so that a slow reader is not taken for a stalled one."""
    sent = 0
    async for chunk in stream:
        sent += len(chunk)
        async for start in in_steps(range(0, len(chunk), _STEP)):
            async with deadlines.timeout(stall_timeout):
                await write(chunk[start : start + _STEP])
            if call:
                call.progressed()
    return sent
