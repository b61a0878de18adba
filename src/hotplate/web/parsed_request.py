"""A request on the function port, and as much of its body as has arrived."""

import asyncio
from collections.abc import Callable

from aiohttp import web

from hotplate.web.request import Output, Request
from hotplate.web.responses import WRITTEN
from hotplate.web.writer import ReplyWriter

_PIECE_OVERHEAD = 64


class ParsedRequest(Request):
    """The parser fills in the head, and the connection the rest before the handler gets it."""

    writer: ReplyWriter
    on_read: Callable[[], None]
    """Tells the connection that there is room for more of the body."""
    take_unparsed: Callable[[], bytes]

    def __init__(self) -> None:
        self._pieces: list[bytes] = []
        self.unread = 0
        """The memory that the body's unread pieces take."""
        self.is_complete = self._is_broken = self._was_asked_for = False
        self._waiter: asyncio.Future[None] | None = None

    @classmethod
    def unreadable(cls, writer: ReplyWriter) -> "ParsedRequest":
        """Stands for bytes that are no request, so that they can be answered."""
        request = cls()
        request.writer, request.method, request.fields = writer, "", {}
        request.is_http_1_0 = request.keep_alive = False
        return request

    # For the parser and the connection

    def feed(self, data: bytes) -> None:
        if self._is_broken:
            return
        self._pieces.append(data)
        self.unread += len(data) + _PIECE_OVERHEAD
        if self._waiter:
            self._wake()

    def end(self) -> None:
        self.is_complete = True
        if self._waiter:
            self._wake()

    def fail(self) -> None:
        self.keep_alive = False
        self.discard()

    def discard(self) -> None:
        """Drops the body, and what is still to come of it. Whoever reads it gets an error."""
        self._is_broken = True
        self._take()
        self._wake()

    # For the handler

    def has_arrived(self) -> bool:
        return self.is_complete

    def arrived_body(self, limit: int) -> bytes | None:
        if not self.is_complete or self.unread - _PIECE_OVERHEAD * len(self._pieces) > limit:
            return None
        return self._take()

    async def read(self) -> bytes:
        while not (self._pieces or self.is_complete or self._is_broken):
            self._waiter = asyncio.get_running_loop().create_future()
            await self._waiter
        if self._is_broken:
            raise ConnectionResetError
        data = self._take()
        self.on_read()
        return data

    def send_continue(self) -> None:
        if self.expects_continue() and not (self.is_complete or self._was_asked_for):
            self._was_asked_for = True
            self.writer.send_continue()

    def respond(self, status: int, lines: str, body: bytes) -> web.StreamResponse:
        if not self.is_complete:
            self._close_unless_the_body_is_coming()
        self.writer.whole(self, status, lines, body)
        return WRITTEN

    async def begin_reply(self, status: int, lines: str) -> Output:
        if not self.is_complete:
            self._close_unless_the_body_is_coming()
        self.writer.begin(self, status, lines)
        return self.writer

    def early_bytes(self) -> bytes:
        return self.take_unparsed()

    def _take(self) -> bytes:
        data, self._pieces, self.unread = b"".join(self._pieces), [], 0
        return data

    def _close_unless_the_body_is_coming(self) -> None:
        # A caller that got no 100 may send the body or its next request, and they look alike.
        if self.expects_continue() and not self._was_asked_for:
            self.keep_alive = False

    def _wake(self) -> None:
        waiter, self._waiter = self._waiter, None
        if waiter and not waiter.done():
            waiter.set_result(None)
