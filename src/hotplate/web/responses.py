"""A whole response, written in one go.

aiohttp's own `Response` passes through a dozen coroutines on its way out, which costs a quarter
of a warm call. This writes the usual case itself, and leaves every other case to aiohttp.
"""

import functools
import time
from collections.abc import Iterable
from email.utils import formatdate
from http import HTTPStatus

from aiohttp import HttpVersion11, web
from aiohttp.abc import AbstractStreamWriter

from hotplate.model.invocation import RAW_BYTE

_LARGEST_BODY = 64 * 1024
_PHRASES = {status.value: status.phrase for status in HTTPStatus}


class _Written(web.StreamResponse):
    """Tells aiohttp that there is nothing left to send, and that the connection stays open."""

    @property
    def keep_alive(self) -> bool:
        return True

    async def prepare(self, request: web.BaseRequest) -> None:
        pass

    async def write_eof(self, data: bytes = b"") -> None:
        pass


WRITTEN = _Written()


class _RawResponse(web.StreamResponse):
    """Writes its own head, since aiohttp drops any byte of a header that is not UTF-8."""

    def __init__(self, status: int, lines: str, body: bytes | None = None) -> None:
        """Without a `body`, it is a stream."""
        super().__init__(status=status, headers=header_pairs(lines))
        self._whole_body = body or b""
        self._output: AbstractStreamWriter | None = None
        if body is not None and self.content_length is None:
            self.content_length = len(body)
        self._stays_open = False

    @property
    def keep_alive(self) -> bool:
        return self._stays_open

    async def prepare(self, request: web.BaseRequest) -> None:
        if self._output:
            return
        output = self._output = request.writer
        is_current = request.version == HttpVersion11
        if not (is_current and request.keep_alive):
            self.headers["Connection"] = "close"
        self._stays_open = "Connection" not in self.headers
        if self.status in (204, 304):
            self.content_length = None
        is_empty = request.method == "HEAD" or self.status in (204, 304)
        if is_chunked := is_current and not is_empty and self.content_length is None:
            self.headers["Transfer-Encoding"] = "chunked"
        head = f"{_opening(self.status, int(time.time()))}{header_lines(self.headers.items())}\r\n"
        await output.write(head.encode(errors="surrogateescape"))
        output.length = 0 if is_empty else self.content_length
        if is_chunked:
            output.enable_chunking()
        await self.write(self._whole_body)

    async def write(self, data: bytes | bytearray | memoryview) -> None:
        if self._output and data:
            await self._output.write(data)

    async def write_eof(self, data: bytes = b"") -> None:
        if self._output:
            await self._output.write_eof(data)


def stream_response(status: int, lines: str) -> web.StreamResponse:
    if RAW_BYTE.search(lines):
        return _RawResponse(status, lines)
    return web.StreamResponse(status=status, headers=header_pairs(lines))


def header_lines(headers: Iterable[tuple[str, str]]) -> str:
    """Headers as the lines of a response. No name or value may hold a line break."""
    return "".join([f"{name}: {value}\r\n" for name, value in headers])


def header_pairs(lines: str) -> list[tuple[str, str]]:
    return [line.partition(": ")[::2] for line in lines.split("\r\n")[:-1]]


def with_lines(response: web.Response, lines: str) -> web.Response:
    response.headers.extend(header_pairs(lines))
    return response


def respond(request: web.BaseRequest, status: int, lines: str, body: bytes) -> web.StreamResponse:
    """Sends a whole response. `lines` is from `header_lines`, without Date or Content-Length."""
    transport = request.transport
    if (
        0 < len(body) <= _LARGEST_BODY
        and status not in (204, 304)
        and request.keep_alive
        and request.version == HttpVersion11
        and request.method not in ("HEAD", "CONNECT")
        and transport
        and not transport.is_closing()
        and not transport.get_write_buffer_size()
    ):
        head = f"{_opening(status, int(time.time()))}{lines}Content-Length: {len(body)}\r\n\r\n"
        transport.write(head.encode(errors="surrogateescape") + body)
        return WRITTEN
    if RAW_BYTE.search(lines):
        return _RawResponse(status, lines, body)
    return web.Response(body=body, status=status, headers=header_pairs(lines))


@functools.lru_cache(16)
def _opening(status: int, second: int) -> str:
    date = formatdate(second, usegmt=True)
    return f"HTTP/1.1 {status} {_PHRASES.get(status, '')}\r\nDate: {date}\r\n"
