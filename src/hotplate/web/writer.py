"""Frames replies and writes them to a connection, one after another."""

import asyncio
import contextlib
import functools
import re
import socket
import struct
import time
from email.utils import formatdate
from http import HTTPStatus

from aiohttp import web

from hotplate.model.invocation import BODILESS_STATUSES, reply_has_body
from hotplate.web.request import Request
from hotplate.web.responses import WRITTEN, declared_length

LONGEST_LINGER = 10.0
"""Seconds for which the rest of a request is dropped after a connection's last reply."""

_PHRASES = {status.value: status.phrase for status in HTTPStatus}
_CONTENT_TYPE = re.compile(r"^content-type:", re.IGNORECASE | re.MULTILINE | re.ASCII)
_EVERY_BEGINNING = b"HTTP/1.1 "
_LEADING_ZEROS = b"000"
"""Some clients take a chunk's size in no more than 8 digits."""


class ReplyWriter:
    """It clears a request's `keep_alive` if the connection has to close after the reply."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self.transport = transport
        self.owes_head = self.is_streaming = False
        self.writes = 0
        """Counts the pieces of streams."""
        self._is_chunked = self.ends_by_closing = False
        self._left: int | None = None
        """How much more the stream's length allows."""
        self._probes = 0
        """The bytes that `probe` has sent ahead of the next head or chunk."""
        self._unsent = b""
        self._may_write = asyncio.Event()

    def send_continue(self) -> None:
        self._send(b"HTTP/1.1 100 Continue\r\n\r\n"[self._probes :])

    def whole(self, request: Request, status: int, lines: str, body: bytes) -> None:
        """Frames a whole reply, which `flush` sends."""
        if not reply_has_body(request.method, status):
            if body and declared_length(lines) is None:  # an app may leave out HEAD's body
                lines += f"Content-Length: {len(body)}\r\n"
            self._unsent = self._head(request, status, _allowed_lines(status, lines))
        else:
            lines = f"{lines}Content-Length: {len(body)}\r\n"
            self._unsent = self._head(request, status, lines) + body

    def flush(self) -> None:
        if data := self._unsent:
            self._unsent = b""
            self._send(data)

    def begin(self, request: Request, status: int, lines: str) -> None:
        self._left = declared_length(lines) if reply_has_body(request.method, status) else 0
        self._is_chunked = self._left is None and not request.is_http_1_0
        self.ends_by_closing = self._left is None and request.is_http_1_0
        if self._left != 0 and not _CONTENT_TYPE.search(lines):
            lines += "Content-Type: application/octet-stream\r\n"
        if self._is_chunked:
            lines += "Transfer-Encoding: chunked\r\n"
        elif self.ends_by_closing:
            request.keep_alive = False
            self._reset_on_close(True)  # an orderly close would say that the body is whole
        self._send(self._head(request, status, _allowed_lines(status, lines)))
        self.is_streaming = True

    def begin_raw(self, head: str) -> None:
        """Begins a stream that has no framing, as after an upgrade."""
        self._send(head.encode("utf-8", "surrogateescape"))

    async def write(self, data: bytes) -> None:
        if self._left is not None:
            data = data[: self._left]
            self._left -= len(data)
        if data:
            self._send(b"%x\r\n%b\r\n" % (len(data), data) if self._is_chunked else data)
            self.writes += 1
        while self.is_behind():
            self._may_write.clear()
            await self._may_write.wait()
        if self.transport.is_closing():
            raise ConnectionResetError

    def end(self) -> web.StreamResponse:
        if self._left:
            return self.cut_off()
        if self._is_chunked:
            self._send(b"0\r\n\r\n")
        elif self.ends_by_closing:
            self._reset_on_close(False)
        self.is_streaming = False
        return WRITTEN

    def cut_off(self) -> web.StreamResponse:
        if self._probes:
            self._send(b"1\r\n")  # or a client could take the zeros for the last chunk
        if self.ends_by_closing:
            self.transport.abort()  # since closing TLS is orderly too
        self.transport.close()
        return WRITTEN

    def probe(self) -> bool:
        """Sends a byte that changes no reply's meaning, if there is one. Says whether it did.

        That is the next byte of the status line, or a zero in front of a chunk's size.
        """
        ahead = _EVERY_BEGINNING if self.owes_head else b""
        if self.is_streaming and self._is_chunked:
            ahead = _LEADING_ZEROS
        if byte := ahead[self._probes : self._probes + 1]:
            self.transport.write(byte)
            self._probes += 1
        return bool(byte)

    def is_behind(self) -> bool:
        """Whether the caller has to read before more is written. `wake` is due when it has."""
        transport = self.transport
        if transport.is_closing():
            return False
        return transport.get_write_buffer_size() > transport.get_write_buffer_limits()[1]

    def wake(self) -> None:
        self._may_write.set()

    def _head(self, request: Request, status: int, lines: str) -> bytes:
        if not request.keep_alive:
            lines += "Connection: close\r\n"
        elif request.is_http_1_0:
            lines += "Connection: keep-alive\r\n"
        head = f"{_opening(status, time.time() // 1)}{lines}\r\n"[self._probes :]
        self.owes_head = False
        return head.encode("utf-8", "surrogateescape")

    def _send(self, data: bytes) -> None:
        self._probes = 0
        if not self.transport.is_closing():
            self.transport.write(data)

    def _reset_on_close(self, is_on: bool) -> None:
        if not self.transport.is_closing():
            with contextlib.suppress(OSError):
                connection = self.transport.get_extra_info("socket")
                connection.setsockopt(
                    socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", is_on, 0)
                )


def _allowed_lines(status: int, lines: str) -> str:
    if status not in BODILESS_STATUSES:
        return lines
    kept = (each for each in lines.split("\r\n")[:-1] if declared_length(each) is None)
    return "".join(f"{each}\r\n" for each in kept)


@functools.lru_cache(16)
def _opening(status: int, second: float) -> str:
    date = formatdate(second, usegmt=True)
    return f"HTTP/1.1 {status} {_PHRASES.get(status, '')}\r\nDate: {date}\r\n"
