"""One call, relayed over one connection."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable

import h11

from hotplate.engine.runtime import STREAM_WINDOW, Exchange
from hotplate.model.errors import CallError, Reason
from hotplate.model.invocation import reply_has_body
from hotplate.runtimes.http import messages
from hotplate.runtimes.http.connections import Connection

_LARGEST_BUFFERED = 64 * 1024

Ending = Callable[[], None]


class Relay:
    def __init__(self, exchange: Exchange) -> None:
        self._exchange = exchange
        self._unread = 0
        self._read = asyncio.Event()
        self._upload: asyncio.Task[None] | None = None
        self._caller_failed: CallError | None = None

    def consumed(self, size: int) -> None:
        self._unread -= size
        self._read.set()

    async def run(self, connection: Connection) -> Ending:
        """Relays the call. Returns what ends the exchange, to call once the connection is free.

        Raises `CallError`, `OSError` or `h11.ProtocolError`.
        """
        try:
            self._send(connection)
            return await self._receive(connection)
        except (OSError, h11.ProtocolError):
            if self._caller_failed:
                raise self._caller_failed from None
            raise
        finally:
            if self._upload:
                self._upload.cancel()
                await asyncio.wait([self._upload])

    def _send(self, connection: Connection) -> None:
        invocation = self._exchange.invocation
        try:
            head = messages.request_head(invocation, self._exchange.id)
        except h11.LocalProtocolError as error:
            raise CallError(Reason.BAD_REQUEST, f"the request is not valid HTTP: {error}") from None
        if invocation.incoming and not invocation.upgrade:
            connection.put(head)
            self._upload = asyncio.create_task(self._send_body(connection, invocation.incoming))
        else:
            connection.put(head, h11.Data(invocation.body), h11.EndOfMessage())

    async def _send_body(self, connection: Connection, incoming: AsyncIterator[bytes]) -> None:
        # A server may answer without reading it all, so only the reply says how the call went.
        with contextlib.suppress(OSError, h11.ProtocolError):
            try:
                async for piece in incoming:
                    await connection.send(h11.Data(piece))
                    self._exchange.progressed()
                await connection.send(h11.EndOfMessage())
            except CallError as error:
                self._caller_failed = error
                connection.close()

    async def _receive(self, connection: Connection) -> Ending:
        exchange = self._exchange
        while isinstance(head := await connection.receive(), h11.InformationalResponse):
            if head.status_code == 101:
                return await self._tunnel(connection, head)
        if not isinstance(head, h11.Response) or head.status_code > 599:
            raise h11.RemoteProtocolError("no valid response")
        status, headers = head.status_code, messages.reply_headers(head)
        length = next((value for name, value in headers if name.lower() == "content-length"), None)
        if length is not None and int(length) <= _LARGEST_BUFFERED:
            body = b"".join([piece async for piece in _body(connection)])
            return lambda: exchange.reply(status, headers, body)
        exchange.begin_stream(status, headers)
        has_body = reply_has_body(exchange.invocation.method, status)
        is_chunked = has_body and any(name == b"transfer-encoding" for name, _ in head.headers)
        async for piece in connection.chunked_body() if is_chunked else _body(connection):
            await self._forward(piece)
        if self._caller_failed:
            raise self._caller_failed
        return exchange.end_stream

    async def _tunnel(self, connection: Connection, head: h11.InformationalResponse) -> Ending:
        self._exchange.begin_stream(101, messages.reply_headers(head))
        self._upload = asyncio.create_task(self._send_raw(connection))
        await self._forward(connection.protocol.trailing_data[0])
        with contextlib.suppress(ConnectionError):  # either side may hang up at any time
            while piece := await connection.read():
                await self._forward(piece)
        return self._exchange.end_stream

    async def _send_raw(self, connection: Connection) -> None:
        incoming = self._exchange.invocation.incoming
        assert incoming is not None
        with contextlib.suppress(OSError):
            async for piece in incoming:
                await connection.send_raw(piece)
                self._exchange.progressed()

    async def _forward(self, piece: bytes) -> None:
        self._unread += len(piece)
        self._exchange.chunk(piece)
        while self._unread >= STREAM_WINDOW:
            self._read.clear()
            await self._read.wait()


async def _body(connection: Connection) -> AsyncIterator[bytes]:
    while isinstance(event := await connection.receive(), h11.Data):
        yield bytes(event.data)
