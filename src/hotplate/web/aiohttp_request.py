"""An aiohttp request as a `Request`, so that a call takes the same path from every port."""

import asyncio
import contextlib
from collections.abc import Mapping
from typing import Any

from aiohttp import HttpVersion11, web

from hotplate.aio import deadlines
from hotplate.model.invocation import RAW_BYTE, reply_has_body
from hotplate.web.request import Output, Request
from hotplate.web.responses import header_pairs, stream_response
from hotplate.web.wrappers import Takeover
from hotplate.web.writer import LONGEST_LINGER, ReplyWriter

AnyRequest = Request | web.BaseRequest

_EXACT_HEADERS = web.RequestKey("exact headers", list)


def as_request(request: AnyRequest) -> Request:
    return request if isinstance(request, Request) else AiohttpRequest(request)


def with_headers(request: web.BaseRequest, headers: Mapping[str, str]) -> web.BaseRequest:
    """Like `request.clone`, which fails on a value that is not UTF-8."""
    text = [(name, RAW_BYTE.sub("\ufffd", value)) for name, value in headers.items()]
    clone = request.clone(headers=text)
    clone[_EXACT_HEADERS] = [
        (n.encode(), v.encode(errors="surrogateescape")) for n, v in headers.items()
    ]
    return clone


class AiohttpRequest(Request):
    def __init__(self, request: web.BaseRequest) -> None:
        self._request, url = request, request.rel_url
        self.method, self.target = request.method, request.raw_path
        self.path, self.query = url.raw_path, url.raw_query_string
        self.raw_headers = request.get(_EXACT_HEADERS) or request.raw_headers
        self.fields = {name.lower(): value for name, value in self.raw_headers[::-1]}
        self.head_size = len(self.target) + sum(len(n) + len(v) for n, v in self.raw_headers)
        self.is_http_1_0, self.keep_alive = request.version < HttpVersion11, request.keep_alive
        self.wants_websocket = (
            self.header(b"upgrade").lower() == "websocket"
            and "upgrade" in ",".join(self.headers.getall("Connection", ())).lower()
            and request.method == "GET"
        )
        self.remote, self.scheme = (request.remote or "").removeprefix("::ffff:"), request.scheme
        self.transport = request.transport

    def has_arrived(self) -> bool:
        return self._request.content.is_eof()

    def arrived_body(self, limit: int) -> bytes | None:
        content = self._request.content
        return content.read_nowait() if content.is_eof() and content.total_bytes <= limit else None

    async def read(self) -> bytes:
        try:
            return await self._request.content.readany()
        except Exception as error:  # the classes of the parser's errors are not public
            raise ConnectionResetError from error

    def send_continue(self) -> None:
        if self.expects_continue() and self.transport:
            ReplyWriter(self.transport).send_continue()

    def respond(self, status: int, lines: str, body: bytes) -> web.StreamResponse:
        if not RAW_BYTE.search(lines):
            return web.Response(body=body, status=status, headers=header_pairs(lines))
        if not self.transport or self.transport.is_closing():
            return web.Response(status=status)
        self.keep_alive = False
        writer = ReplyWriter(self.transport)
        writer.whole(self, status, lines, body)
        writer.flush()
        return _LastReply(self, writer).end()

    async def begin_reply(self, status: int, lines: str) -> Output:
        if RAW_BYTE.search(lines):
            self.keep_alive = False
            writer = Takeover(self.transport).writer
            writer.begin(self, status, lines)
            return _LastReply(self, writer)
        response = stream_response(status, lines)
        if self.is_http_1_0 and response.content_length is None:
            response.force_close()  # which is how the body ends
        await response.prepare(self._request)
        return _Streamed(self, response)


class _Streamed:
    def __init__(self, request: Request, response: web.StreamResponse) -> None:
        self._request, self._response = request, response
        has_body = reply_has_body(request.method, response.status)
        self._left = (response.content_length or 0) if has_body else 0

    async def write(self, data: bytes) -> None:
        self._left -= len(data)
        await self._response.write(data)

    def end(self) -> web.StreamResponse:
        return self.cut_off() if self._left > 0 else self._response

    def cut_off(self) -> web.StreamResponse:
        if transport := self._request.transport:
            transport.close()
        return self._response


class _LastReply:
    """A reply that hotplate writes itself, since aiohttp drops a header's bytes if not UTF-8.

    The connection is closed afterwards, so aiohttp sends nothing of the response that it is given.
    """

    def __init__(self, request: Request, writer: ReplyWriter) -> None:
        self._request, self._writer = request, writer

    async def write(self, data: bytes) -> None:
        await self._writer.write(data)

    def end(self) -> web.StreamResponse:
        self._writer.end()
        return _Closing(self._request, self._writer.transport)

    def cut_off(self) -> web.StreamResponse:
        self._writer.cut_off()
        return web.Response()


class _Closing(web.Response):
    """Closes the connection in place of being sent, once the request has been read.

    Closing with bytes unread resets a connection, which can destroy the reply on its way.
    """

    def __init__(self, request: Request, transport: asyncio.Transport) -> None:
        super().__init__()
        self._answered, self._transport = request, transport

    async def prepare(self, request: web.BaseRequest) -> Any:
        try:
            if not (self._answered.has_arrived() or self._transport.is_closing()):
                await self._drop_the_body()
        finally:
            self._transport.close()
        return await super().prepare(request)

    async def _drop_the_body(self) -> None:
        with contextlib.suppress(OSError):  # which includes the timeout
            if self._transport.can_write_eof():
                self._transport.write_eof()
            await asyncio.sleep(0)  # for the call's own reader to end, since there may be only one
            async with deadlines.timeout(LONGEST_LINGER):
                while await self._answered.read():
                    pass
