"""The two HTTP servers that a `Listener` can give its connections to."""

import asyncio
import contextlib
import logging
import os
import socket
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, Generic, TypeVar

from aiohttp import web

from hotplate.aio.tasks import within
from hotplate.web.aiohttp_connection import AiohttpConnection, DrainableRequest
from hotplate.web.connection import STEPS, RequestHandler, ServerConnection
from hotplate.web.idle import Timeouts
from hotplate.web.parser import LONGEST_LINE, MOST_HEADERS

Handler = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]
C = TypeVar("C", ServerConnection, AiohttpConnection)

log = logging.getLogger(__name__)
# aiohttp logs a traceback for a malformed request, which is only the caller's mistake.
log.addFilter(lambda record: getattr(record.exc_info and record.exc_info[1], "code", 0) != 400)

_POLL_INTERVAL = 0.01
_TIME_TO_SUBMIT = 1.0
"""Seconds in which a handler makes a call of a whole request, if it ever does."""
_NEVER = 10 * 365 * 86400.0


class _Server(Generic[C]):
    """What the two share: their connections, and draining them."""

    def __init__(self, stall_timeout: float, keep_alive: float | None) -> None:
        self.timeouts = Timeouts(stall_timeout, keep_alive or stall_timeout)
        self.pass_on: Callable[[socket.socket], None] | None = None
        """Takes an idle connection for another server, so that it need not be closed."""
        self._connections: set[C] = set()
        self._is_draining = False

    def drain(self) -> None:
        """From now on each reply closes its connection, and idle ones are soon let go."""
        if not self._is_draining:
            self._is_draining = True
            for connection in self._connections:
                connection.drain()

    async def until_quiet(self) -> None:
        """Waits until the connections that are open now can bring no further call."""
        waited_for, began = set(self._connections), time.monotonic()
        while waited_for := waited_for & self._connections:
            if not all(each.has_its_last_request for each in waited_for):
                began = time.monotonic()
            elif time.monotonic() > began + _TIME_TO_SUBMIT:
                return
            await asyncio.sleep(_POLL_INTERVAL)

    def opened(self, connection: C) -> None:
        self._connections.add(connection)
        if self._is_draining:
            connection.drain()

    def lost(self, connection: C) -> None:
        self._connections.discard(connection)

    def release(self, transport: asyncio.Transport, *, is_unused: bool) -> None:
        """Lets go of an idle connection. `is_unused` if no part of a request has been read."""
        if transport.is_closing():
            return
        with contextlib.suppress(OSError):  # no descriptor is free, or the caller has left
            if transport.get_extra_info("sslcontext"):
                # Or closing would wait half a minute for an answer from a caller that is not
                # reading. What is still to be sent is not affected.
                with _socket_of(transport) as connection:
                    transport.close()
                    connection.shutdown(socket.SHUT_RD)
            elif self.pass_on and is_unused and not transport.get_write_buffer_size():
                self.pass_on(_socket_of(transport))
        transport.close()


def _socket_of(transport: asyncio.Transport) -> socket.socket:
    """A copy, which outlasts the transport."""
    return socket.socket(fileno=os.dup(transport.get_extra_info("socket").fileno()))


class FunctionServer(_Server[ServerConnection]):
    """hotplate's own, for the ports that take calls."""

    def __init__(
        self, handler: RequestHandler, stall_timeout: float, keep_alive: float | None = None
    ) -> None:
        super().__init__(stall_timeout, keep_alive)
        self.handler = handler
        self._due: dict[ServerConnection, None] = {}
        self._is_empty = asyncio.Event()
        self._is_closed = False

    def connection(self, *, keep_alive: bool) -> asyncio.Protocol:
        return ServerConnection(self, keep_alive=keep_alive)

    async def close(self, timeout: float) -> None:
        self._is_closed = True
        for connection in list(self._connections):
            connection.stop()
        if self._connections and not await within(timeout, self._is_empty.wait()):
            for connection in list(self._connections):
                connection.abort()

    def opened(self, connection: ServerConnection) -> None:
        super().opened(connection)
        self._is_empty.clear()
        if self._is_closed:  # it was in its TLS handshake
            connection.stop()

    def lost(self, connection: ServerConnection) -> None:
        super().lost(connection)
        if not self._connections:
            self._is_empty.set()

    def schedule(self, connection: ServerConnection) -> None:
        """Connections advance together, once in a turn of the loop.

        Python runs more slowly just after a system call, so all the reads are done first. Each
        step is then taken for every connection before the next, for the reason in `aio/stages.py`.
        """
        if not self._due:
            asyncio.get_running_loop().call_soon(self._advance)
        self._due[connection] = None

    def _advance(self) -> None:
        due, self._due = self._due, {}
        for step in STEPS:
            for connection in due:
                try:
                    step(connection)
                except Exception:
                    log.exception("a connection has failed")
                    connection.abort()


class AiohttpServer(_Server[AiohttpConnection]):
    """aiohttp's, for the admin port, the fronts' APIs, and fronts from other packages."""

    def __init__(
        self, handler: Handler, stall_timeout: float, keep_alive: float | None = None
    ) -> None:
        super().__init__(stall_timeout, keep_alive)
        self._handler = handler
        self._by_protocol: dict[object, AiohttpConnection] = {}
        options: dict[str, Any] = {
            "handler_cancellation": True,
            "request_factory": partial(DrainableRequest, loop=asyncio.get_running_loop()),
            "logger": log,
            "access_log": None,
            "auto_decompress": False,
            "keepalive_timeout": _NEVER,  # since each connection has its `IdleTimer`
            "max_line_size": LONGEST_LINE,
            "max_field_size": LONGEST_LINE,
            "max_headers": MOST_HEADERS,
        }
        self._server = web.Server(self._handle, **options)

    def connection(self, *, keep_alive: bool) -> asyncio.Protocol:
        return AiohttpConnection(self, self._server(), keep_alive=keep_alive)

    async def close(self, timeout: float) -> None:
        runner = web.ServerRunner(self._server, shutdown_timeout=timeout)
        await runner.setup()
        await runner.cleanup()

    def opened(self, connection: AiohttpConnection) -> None:
        super().opened(connection)
        self._by_protocol[connection.protocol] = connection

    def lost(self, connection: AiohttpConnection) -> None:
        super().lost(connection)
        del self._by_protocol[connection.protocol]

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        if connection := self._by_protocol.get(request.protocol):
            connection.begin(request)
        return await self._handler(request)
