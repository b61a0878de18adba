"""Keep-alive connections to one server."""

import asyncio
import socket
import time
from collections import deque
from collections.abc import Awaitable, Callable

import h11

PIECE = 64 * 1024

REUSE_WITHIN = 1.0
"""A request that crosses with the server's closing of an idle connection may or may not have been
read, so it could not be sent again. Servers wait two seconds or more before they close one."""


class Connection:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.reader, self.writer = reader, writer
        self.protocol = h11.Connection(h11.CLIENT)
        self.idle_since = 0.0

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
            self.protocol.receive_data(await self.reader.read(PIECE))
        return event

    def close(self) -> None:
        self.writer.transport.abort()

    def _write(self, data: bytes) -> None:
        if self.writer.is_closing():
            raise ConnectionResetError("the connection is closed")
        self.writer.write(data)


class Connections:
    def __init__(self, dial: Callable[[], Awaitable[socket.socket]]) -> None:
        self._dial = dial
        self._idle: deque[Connection] = deque()

    async def take(self) -> Connection:
        """Raises `OSError`."""
        while self._idle and time.monotonic() - self._idle[0].idle_since > REUSE_WITHIN:
            self._idle.popleft().close()
        while self._idle:
            connection = self._idle.pop()
            if not connection.reader.at_eof() and not connection.writer.is_closing():
                return connection
            connection.close()
        return Connection(*await asyncio.open_connection(sock=await self._dial()))

    def give_back(self, connection: Connection) -> None:
        """Keeps it if both messages were finished cleanly, and closes it if not."""
        protocol = connection.protocol
        if protocol.our_state is protocol.their_state is h11.DONE and not protocol.trailing_data[0]:
            protocol.start_next_cycle()
            connection.idle_since = time.monotonic()
            self._idle.append(connection)
        else:
            connection.close()

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()
