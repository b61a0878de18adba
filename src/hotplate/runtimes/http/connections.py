"""Keep-alive connections to one server."""

import asyncio
import socket
import time
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import cast

import h11

from hotplate.aio.pacing import Pacer
from hotplate.runtimes.http.chunks import ChunkDecoder

PIECE = 64 * 1024
_SMALL_PIECE = 16 * 1024
_READS_FOR_EACH_WRITE = 8

REUSE_WITHIN = 1.0
"""A request that crosses with the server's closing of an idle connection may or may not have been
read, so it could not be sent again. Servers wait two seconds or more before they close one."""


class Connection:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.reader, self.writer = reader, writer
        self.protocol = h11.Connection(h11.CLIENT)
        self.idle_since = 0.0
        self._chunks: ChunkDecoder | None = None
        self._pacer = Pacer()

    def put(self, *events: h11.Event) -> None:
        self._write(b"".join(self.protocol.send(event) or b"" for event in events))

    async def send(self, event: h11.Event) -> None:
        self.put(event)
        await self.writer.drain()

    async def send_raw(self, data: bytes) -> None:
        self._write(data)
        await self.writer.drain()

    async def receive(self) -> object:
        while (event := self.protocol.next_event()) is h11.NEED_DATA:
            self.protocol.receive_data(await self.read())
        return event

    async def read(self) -> bytes:
        data = await self.reader.read(PIECE)
        if 0 < len(data) < _SMALL_PIECE:  # so the reader is empty, and has paused nothing
            self._pacer.pause(cast(asyncio.Transport, self.writer.transport))
        return data

    async def chunked_body(self) -> AsyncIterator[bytes]:
        """Yields a chunked body, a read at a time. Use it in place of `receive` after the head."""
        chunks = self._chunks = ChunkDecoder()
        data = self.protocol.trailing_data[0]
        while True:
            if piece := chunks.feed(data):
                yield piece
            if chunks.is_complete:
                return
            if not (data := await self.read()):
                raise ConnectionResetError("the body was cut off")

    def reset(self) -> bool:
        """Readies the connection for another request, and says whether it can take one."""
        protocol = self.protocol
        if self._chunks:
            is_clean = self._chunks.is_complete and not self._chunks.has_excess
        else:
            is_clean = protocol.their_state is h11.DONE and not protocol.trailing_data[0]
        if not is_clean or protocol.our_state is not h11.DONE:
            return False
        self.protocol, self._chunks = h11.Connection(h11.CLIENT), None
        return True

    def close(self) -> None:
        self.writer.transport.abort()

    def _write(self, data: bytes) -> None:
        if self.writer.is_closing():
            raise ConnectionResetError("the connection is closed")
        self._pacer.allow(_READS_FOR_EACH_WRITE)
        self.writer.write(data)


class ConnectionPool:
    def __init__(self, dial: Callable[[], Awaitable[socket.socket]]) -> None:
        self._dial = dial
        self._idle: deque[Connection] = deque()

    async def acquire(self) -> Connection:
        """An idle connection, or else a new one. Raises `OSError`."""
        while self._idle and time.monotonic() - self._idle[0].idle_since > REUSE_WITHIN:
            self._idle.popleft().close()
        while self._idle:
            connection = self._idle.pop()
            if not connection.reader.at_eof() and not connection.writer.is_closing():
                return connection
            connection.close()
        return Connection(*await asyncio.open_connection(sock=await self._dial()))

    def release(self, connection: Connection) -> None:
        if connection.reset():
            connection.idle_since = time.monotonic()
            self._idle.append(connection)
        else:
            connection.close()

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()
