"""One caller's connection to the function port, whose requests are answered one at a time."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from typing import cast

from aiohttp import web

from hotplate.aio.deadlines import Deadline
from hotplate.model.errors import CallError, Reason
from hotplate.web.half_close import HalfCloseWatch
from hotplate.web.parsed_request import ParsedRequest
from hotplate.web.parser import RequestParser
from hotplate.web.pending import InTask, Pending
from hotplate.web.problems import problem
from hotplate.web.request import Request
from hotplate.web.responses import WRITTEN, header_lines
from hotplate.web.writer import ReplyWriter

log = logging.getLogger(__name__)

Answer = web.StreamResponse | Awaitable[web.StreamResponse]
"""`WRITTEN`, or a `Response` whose body is bytes. A `Pending` one is waited for with no task."""
RequestHandler = Callable[[Request], Answer]

_SLICE = 8 * 1024
_STEP = 0.0005
"""Seconds of parsing after which others get a turn, since tiny chunks cost by the chunk."""
_MOST_UNREAD = 256 * 1024
_LONGEST_LINGER = 10.0
_NOTHING = memoryview(b"")


class ServerConnection(asyncio.Protocol):
    def __init__(
        self,
        handler: RequestHandler,
        stall_timeout: float,
        on_change: Callable[["ServerConnection", bool], None],
        *,
        keep_alive: bool = True,
    ) -> None:
        """`on_change` is told when the connection opens, and when it is lost."""
        self._handler, self._stall_timeout, self._on_change = handler, stall_timeout, on_change
        self._keep_alive = keep_alive
        self._parser = RequestParser()
        self._unparsed = _NOTHING
        self._request: ParsedRequest | None = None
        """The request that is being answered."""
        self._pending: Pending[web.StreamResponse] | None = None
        self._half_close: HalfCloseWatch | None = None
        self._idle_since = time.monotonic()
        self._is_reading = True
        self._is_behind = self._is_due = self._is_lingering = self._is_stopping = False

    # For the server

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
        self._remote = (transport.get_extra_info("peername") or [""])[0]
        self._scheme = "https" if transport.get_extra_info("sslcontext") else "http"
        self._timer = Deadline(self._stall_timeout, self._close_if_idle)
        self._on_change(self, True)

    def data_received(self, data: bytes) -> None:
        if self._is_lingering:
            return
        if self._request or self._unparsed or len(data) > _SLICE or not self._may_parse():
            self._unparsed = memoryview(bytes(self._unparsed) + data)
        elif (used := self._parser.feed(data)) < len(data):
            self._unparsed = memoryview(data)[used:]
        self._advance()

    def eof_received(self) -> bool:
        """Says whether to stay open for writing, which TLS cannot do here."""
        is_whole = self._request and self._request.is_complete
        is_owed = is_whole or self._parser.requests or self._parser.error or self._unparsed
        is_upgrade = self._parser.is_held  # a WebSocket needs both ways
        if not is_owed or is_upgrade or self._is_lingering or self._scheme == "https":
            return False
        self._half_close = HalfCloseWatch(self._writer)
        self._advance()
        return True

    def connection_lost(self, error: Exception | None) -> None:
        self._timer.cancel()
        if self._half_close:
            self._half_close.cancel()
        if self._pending:
            self._pending.cancel()
        self._pending = self._request = None
        self._parser.close()
        self._on_change(self, False)

    def pause_writing(self) -> None:
        self._is_behind = True

    def resume_writing(self) -> None:
        self._is_behind = False
        self._writer.wake()
        self._advance_soon()

    # Reading

    def _advance(self) -> None:
        """Parses what it may, begins the next request, and reads on only if all is parsed."""
        parser = self._parser
        if self._is_lingering or self._transport.is_closing():
            return
        if self._unparsed:
            self._parse_some()
        if not (self._request or self._is_behind):
            if parser.requests:
                self._begin(parser.requests.popleft())
            elif parser.error:
                self._refuse(parser.error)
            elif self._half_close and not self._unparsed:
                self._transport.close()
        if self._half_close:
            if self._request and parser.receiving is self._request and not self._unparsed:
                self._transport.close()  # its body will never be whole
        elif self._unparsed or not self._is_reading:
            # A little may wait unparsed, so that a caller who leaves after it is still noticed.
            self._set_reading(len(self._unparsed) <= _SLICE)

    def _advance_soon(self) -> None:
        def advance() -> None:
            self._is_due = False
            self._advance()

        if not self._is_due:
            self._is_due = True
            asyncio.get_running_loop().call_soon(advance)

    def _may_parse(self) -> bool:
        parser = self._parser
        if parser.error or parser.is_held:
            return False
        if request := parser.receiving:
            return request.unread < _MOST_UNREAD
        return not parser.requests

    def _parse_some(self) -> None:
        parser, until = self._parser, time.monotonic() + _STEP
        while self._unparsed and self._may_parse():
            if time.monotonic() > until:
                self._advance_soon()
                return
            used = parser.feed(self._unparsed[:_SLICE])
            self._unparsed = self._unparsed[used:] or _NOTHING

    def _set_reading(self, is_wanted: bool) -> None:
        if is_wanted != self._is_reading and not self._transport.is_closing():
            self._is_reading = is_wanted
            (self._transport.resume_reading if is_wanted else self._transport.pause_reading)()

    def _take_unparsed(self) -> bytes:
        data, self._unparsed = bytes(self._unparsed), _NOTHING
        self._set_reading(True)
        return data

    # Answering

    def _begin(self, request: ParsedRequest) -> None:
        self._request, self._writer.owes_head = request, True
        request.writer, request.transport = self._writer, self._transport
        request.remote, request.scheme = self._remote, self._scheme
        request.on_read, request.take_unparsed = self._advance_soon, self._take_unparsed
        if not self._keep_alive:
            request.keep_alive = False
        try:
            answer = self._handler(request)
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
        request, parser = self._request, self._parser
        assert request is not None
        if response is not WRITTEN:
            request.keep_alive &= response.keep_alive is not False
            request.respond(*_parts_of(response))
        self._request = self._pending = None
        self._idle_since = time.monotonic()
        if not request.keep_alive:
            self._close_after(request)
            return
        if not request.is_complete:
            request.discard()
        if request.wants_websocket:  # which has been declined
            parser.is_held = False
        if self._unparsed or parser.requests or parser.error or self._half_close:
            self._advance_soon()  # not at once, since this may be deep inside the engine

    def _failed(self, error: BaseException) -> None:
        log.error("a request from %s could not be answered", self._remote, exc_info=error)
        if self._writer.is_streaming:
            self._writer.cut_off()
            return
        response = web.Response(status=500, text="500 Internal Server Error\n")
        response.force_close()
        self._answered(response)

    def _refuse(self, cause: str) -> None:
        request = self._request = ParsedRequest.unreadable(self._writer)
        error = CallError(Reason.BAD_REQUEST, f"the request is not valid HTTP: {cause}")
        request.respond(*_parts_of(problem(error)))
        self._answered(WRITTEN)

    # Closing

    def _close_after(self, request: ParsedRequest) -> None:
        """Closing with bytes unread resets a connection, which can destroy the reply on its way."""
        parser, transport = self._parser, self._transport
        is_read = request.is_complete and not (self._unparsed or parser.requests or parser.error)
        if is_read or self._half_close or self._is_stopping or transport.is_closing():
            transport.close()
            return
        self._is_lingering = True
        parser.close()
        self._take_unparsed()
        if transport.can_write_eof():
            transport.write_eof()
        self._timer.cancel()
        self._timer = Deadline(min(self._stall_timeout, _LONGEST_LINGER), transport.close)

    def _close_if_idle(self) -> None:
        """The one timer, which is moved only when it fires. A head that trickles in is idle too."""
        idle = 0.0 if self._request else time.monotonic() - self._idle_since
        if idle < self._stall_timeout:
            self._timer = Deadline(self._stall_timeout - idle, self._close_if_idle)
        else:
            self._transport.close()


def _parts_of(response: web.StreamResponse) -> tuple[int, str, bytes]:
    assert isinstance(response, web.Response)
    assert isinstance(response.body, bytes | None)
    return response.status, header_lines(response.headers.items()), response.body or b""
