"""The two HTTP servers that a `Listener` can give its connections to."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from aiohttp import web

from hotplate.aio.tasks import within
from hotplate.web.connection import STEPS, RequestHandler, ServerConnection
from hotplate.web.parser import LONGEST_LINE, MOST_HEADERS
from hotplate.web.wrappers import InSlices

Handler = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]

log = logging.getLogger(__name__)
# aiohttp logs a traceback for a malformed request, which is only the caller's mistake.
log.addFilter(lambda record: getattr(record.exc_info and record.exc_info[1], "code", 0) != 400)


class FunctionServer:
    """hotplate's own, for the ports that take calls."""

    def __init__(self, handler: RequestHandler, stall_timeout: float) -> None:
        self.handler, self.stall_timeout = handler, stall_timeout
        self._connections: set[ServerConnection] = set()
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
        self._connections.add(connection)
        self._is_empty.clear()
        if self._is_closed:  # it was in its TLS handshake
            connection.stop()

    def lost(self, connection: ServerConnection) -> None:
        self._connections.discard(connection)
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


class AiohttpServer:
    """aiohttp's, for the admin port, the fronts' APIs, and fronts from other packages."""

    def __init__(self, handler: Handler, stall_timeout: float) -> None:
        options: dict[str, Any] = {
            "handler_cancellation": True,
            "logger": log,
            "access_log": None,
            "auto_decompress": False,
            "keepalive_timeout": stall_timeout,
            "max_line_size": LONGEST_LINE,
            "max_field_size": LONGEST_LINE,
            "max_headers": MOST_HEADERS,
        }
        self._keeping = web.Server(handler, **options)
        self._closing = web.Server(partial(_answer_and_close, handler), **options)

    def connection(self, *, keep_alive: bool) -> asyncio.Protocol:
        return InSlices(self._keeping() if keep_alive else self._closing())

    async def close(self, timeout: float) -> None:
        await asyncio.gather(_shut_down(self._keeping, timeout), _shut_down(self._closing, timeout))


async def _answer_and_close(handler: Handler, request: web.BaseRequest) -> web.StreamResponse:
    response = await handler(request)
    response.force_close()
    return response


async def _shut_down(server: web.Server, timeout: float) -> None:
    runner = web.ServerRunner(server, shutdown_timeout=timeout)
    await runner.setup()
    await runner.cleanup()
