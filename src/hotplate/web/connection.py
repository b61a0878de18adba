"""One caller's connection to the function port, whose requests are answered one at a time.

Bytes that arrive and replies that are ready are only noted. The `STEPS` then do whatever is due:
they send the reply, parse, and begin the next request. So a handler never runs inside the engine.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from typing import Protocol, cast

from aiohttp import web

from hotplate.aio.deadlines import Deadline
from hotplate.model.errors import CallError, Reason
from hotplate.web.half_close import HalfCloseWatch
from hotplate.web.idle import IdleTimer, Timeouts
from hotplate.web.parsed_request import ParsedRequest
from hotplate.web.parser import RequestParser
from hotplate.web.pending import InTask, Pending
from hotplate.web.problems import problem
from hotplate.web.request import Request
from hotplate.web.responses import WRITTEN, header_lines
from hotplate.web.writer import LONGEST_LINGER, ReplyWriter

log = logging.getLogger(__name__)

Answer = web.StreamResponse | Awaitable[web.StreamResponse]
"""`WRITTEN`, or a `Response` whose body is bytes. A `Pending` one is waited for with no task."""
RequestHandler = Callable[[Request], Answer]

_SLICE = 8 * 1024
_STEP = 0.0005
"""Seconds of parsing after which others get a turn, since tiny chunks cost by the chunk."""


class Owner(Protocol):
    """The server that a connection belongs to."""

    handler: RequestHandler
    timeouts: Timeouts

    def opened(self, connection: "ServerConnection") -> None: ...

    def lost(self, connection: "ServerConnection") -> None: ...

    def release(self, transport: asyncio.Transport, *, is_unused: bool) -> None: ...

    def schedule(self, connection: "ServerConnection") -> None:
        """Takes it through the `STEPS` soon."""


class ServerConnection(asyncio.Protocol):
    def __init__(self, owner: Owner, *, keep_alive: bool = True) -> None:
        self._owner, self._keep_alive = owner, keep_alive
        self._parser = RequestParser()
        self._unparsed: bytes | memoryview = b""
        self._request: ParsedRequest | None = None
        """The request that is being answered."""
        self._last: ParsedRequest | None = None
        """An answered request whose body's end is to close the connection."""
        self._pending: Pending[web.StreamResponse] | None = None
        self._half_close: HalfCloseWatch | None = None
        self._linger_timer: Deadline | None = None
        self._is_reading = True
        self._is_answered = self._is_behind = self._is_lingering = self._is_stopping = False

    # For the server

    @property
    def has_its_last_request(self) -> bool:
        request = self._request
        return request.is_complete and not request.keep_alive if request else self._is_lingering

    def send_answer(self) -> None:
        if not self._is_answered:
            return
        request, self._request, self._is_answered = self._request, None, False
        self._writer.flush()
        self._idle.answered()
        if request is None:  # the connection is lost
            return
        if not request.keep_alive:
            self._close_after(request)
            self._limit_lingering()
        elif not request.is_complete:
            request.discard()
        elif request.wants_websocket:  # which has been declined
            self._parser.is_held = False

    def parse(self) -> None:
        """Parses until a request waits its turn, or enough of a body waits to be read."""
        if not self._unparsed or self._is_lingering or self._transport.is_closing():
            return
        parser, until = self._parser, 0.0
        while (data := self._unparsed) and parser.wants_data():
            if len(data) > _SLICE:
                until = until or time.monotonic() + _STEP
                if time.monotonic() > until:
                    self._owner.schedule(self)
                    return
                data = memoryview(data)
            self._unparsed = data[parser.feed(data[:_SLICE]) :] or b""

    def begin_next(self) -> None:
        parser = self._parser
        if self._last and self._last is not parser.receiving:
            last, self._last = self._last, None
            self._close_after(last)
        has_input = parser.requests or self._unparsed or parser.error or self._half_close
        if not has_input and self._is_reading:
            return
        if self._is_lingering or self._transport.is_closing():
            return
        if not (self._request or self._is_behind):
            if parser.requests:
                self._begin(parser.requests.popleft())
            elif parser.error:
                self._refuse(parser.error)
        if self._half_close:
            self._close_if_nothing_is_owed()
        elif self._unparsed or not self._is_reading:
            # A little may wait unparsed, so that a caller who leaves after it is still noticed.
            self._set_reading(len(self._unparsed) <= _SLICE)

    def drain(self) -> None:
        """Makes the next reply the last. One that has begun has told the caller otherwise."""
        self._keep_alive = False
        if self._request and self._writer.owes_head:
            self._request.keep_alive = False
        if not self._linger_timer:
            self._idle.drain()

    def stop(self) -> None:
        """Closes the connection once the request that is being answered has its reply."""
        self._is_stopping = True
        if self._request:
            self._request.keep_alive = False
        else:
            self._transport.close()

    def abort(self) -> None:
        self._transport.abort()

    # For the transport

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._writer = ReplyWriter(self._transport)
        self._remote = (transport.get_extra_info("peername") or [""])[0].removeprefix("::ffff:")
        self._scheme = "https" if transport.get_extra_info("sslcontext") else "http"
        self._idle = IdleTimer(self._owner.timeouts, self._close_idle)
        self._owner.opened(self)

    def data_received(self, data: bytes) -> None:
        if self._is_lingering:
            return
        self._idle.heard_at = self._idle.heard_at or time.monotonic()
        self._unparsed = bytes(self._unparsed) + data if self._unparsed else data
        if len(self._unparsed) > _SLICE:
            for step in STEPS:  # at once, since the loop may go on reading
                step(self)
        else:
            self._owner.schedule(self)

    def eof_received(self) -> bool:
        """Says whether to stay open for writing, which TLS cannot do here."""
        is_owed = self._request or self._parser.requests or self._parser.error or self._unparsed
        if not is_owed or self._is_lingering or self._scheme == "https":
            self._writer.flush()
            return False
        self._half_close = HalfCloseWatch(self._writer)
        self._owner.schedule(self)
        return True

    def connection_lost(self, error: Exception | None) -> None:
        self._idle.cancel()
        if self._linger_timer:
            self._linger_timer.cancel()
        if self._half_close:
            self._half_close.cancel()
        if self._pending:
            self._pending.cancel()
        self._pending = self._request = self._last = None
        self._parser.close()
        self._owner.lost(self)

    def pause_writing(self) -> None:
        self._is_behind = True

    def resume_writing(self) -> None:
        self._is_behind = False
        self._writer.wake()
        self._schedule()

    # Reading

    def _set_reading(self, is_wanted: bool) -> None:
        if is_wanted != self._is_reading and not self._transport.is_closing():
            self._is_reading = is_wanted
            (self._transport.resume_reading if is_wanted else self._transport.pause_reading)()

    def _schedule(self) -> None:
        self._owner.schedule(self)

    def _take_unparsed(self) -> bytes:
        data, self._unparsed = bytes(self._unparsed), b""
        self._set_reading(True)
        return data

    # Answering

    def _begin(self, request: ParsedRequest) -> None:
        self._request, self._writer.owes_head, self._idle.is_busy = request, True, True
        request.writer, request.transport = self._writer, self._transport
        request.remote, request.scheme = self._remote, self._scheme
        request.on_read, request.take_unparsed = self._schedule, self._take_unparsed
        if not self._keep_alive:
            request.keep_alive = False
        try:
            answer = self._owner.handler(request)
        except Exception as error:
            self._failed(error)
            return
        if isinstance(answer, Pending):
            self._pending = answer
        elif isinstance(answer, Awaitable):
            self._pending = InTask(answer)
        else:
            self._answered(answer)
            return
        self._pending.start(self._answered, self._failed)

    def _answered(self, response: web.StreamResponse) -> None:
        if response is not WRITTEN:
            assert self._request is not None
            self._request.keep_alive &= response.keep_alive is not False
            self._request.respond(*_parts_of(response))
        self._pending, self._is_answered = None, True
        self._owner.schedule(self)

    def _failed(self, error: BaseException) -> None:
        log.error("a request from %s could not be answered", self._remote, exc_info=error)
        if self._writer.is_streaming:
            self._writer.cut_off()
            return
        response = web.Response(status=500, text="500 Internal Server Error\n")
        response.force_close()
        self._answered(response)

    def _refuse(self, cause: str) -> None:
        self._request = ParsedRequest.unreadable(self._writer)
        error = CallError(Reason.BAD_REQUEST, f"the request is not valid HTTP: {cause}")
        self._answered(problem(error))

    # Closing

    def _close_after(self, request: ParsedRequest) -> None:
        """Closing with bytes unread resets a connection, which can destroy the reply on its way."""
        parser, transport = self._parser, self._transport
        is_read = request.is_complete and not (self._unparsed or parser.requests or parser.error)
        if is_read or self._half_close or self._is_stopping or transport.is_closing():
            transport.close()
        elif transport.can_write_eof():
            self._linger()
            transport.write_eof()
        elif request is parser.receiving:  # TLS cannot half-close, so the body's end is awaited
            request.discard()
            self._last = request
        elif self._writer.ends_by_closing:
            transport.close()
        else:
            self._linger()

    def _linger(self) -> None:
        """Drops whatever comes, until the caller closes."""
        self._is_lingering = True
        self._parser.close()
        self._take_unparsed()

    def _limit_lingering(self) -> None:
        if not self._transport.is_closing():
            self._idle.cancel()
            limit = min(self._owner.timeouts.stall, LONGEST_LINGER)
            self._linger_timer = Deadline(limit, self._transport.close)

    def _close_if_nothing_is_owed(self) -> None:
        """For a caller that has stopped sending. A body that is not whole never will be."""
        parser = self._parser
        is_idle = not (self._request or parser.requests or parser.error)
        is_cut_off = self._request and self._request is parser.receiving and not self._is_answered
        needs_both_ways = parser.is_held and not parser.requests  # a WebSocket's turn has come
        if needs_both_ways or ((is_idle or is_cut_off) and not self._unparsed):
            self._transport.close()

    def _close_idle(self) -> None:
        has_input = self._idle.heard_at or self._unparsed or not self._parser.is_between_requests
        self._owner.release(self._transport, is_unused=not has_input)


STEPS = (ServerConnection.send_answer, ServerConnection.parse, ServerConnection.begin_next)


def _parts_of(response: web.StreamResponse) -> tuple[int, str, bytes]:
    assert isinstance(response, web.Response)
    assert isinstance(response.body, bytes | None)
    return response.status, header_lines(response.headers.items()), response.body or b""
