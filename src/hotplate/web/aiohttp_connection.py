"""One caller's connection to a port that aiohttp serves, which knows when it is idle."""

import asyncio
import time
from typing import Any, Protocol

from aiohttp import web

from hotplate.web.idle import IdleTimer, Timeouts
from hotplate.web.wrappers import InSlices

_CONNECTION = web.RequestKey("connection", object)


class Owner(Protocol):
    """The server that a connection belongs to."""

    timeouts: Timeouts

    def opened(self, connection: "AiohttpConnection") -> None: ...

    def lost(self, connection: "AiohttpConnection") -> None: ...

    def release(self, transport: asyncio.Transport, *, is_unused: bool) -> None: ...


class AiohttpConnection(InSlices):
    def __init__(self, owner: Owner, protocol: asyncio.BaseProtocol, *, keep_alive: bool) -> None:
        super().__init__(protocol)
        self.protocol, self.keep_alive = protocol, keep_alive
        self._owner = owner
        self._request: web.BaseRequest | None = None
        """The request that is being answered."""
        self._is_last = False

    @property
    def has_its_last_request(self) -> bool:
        return bool(self._is_last and self._request and self._request.content.is_eof())

    def begin(self, request: web.BaseRequest) -> None:
        """Call it in the handler, whose task ends when the reply has been written."""
        request[_CONNECTION] = self
        self._request, self._idle.is_busy, self._is_last = request, True, not self.keep_alive
        task = asyncio.current_task()
        assert task is not None
        task.add_done_callback(lambda _: self._answered(request))

    def drain(self) -> None:
        self.keep_alive = False
        self._is_last |= bool(self._request and not self._request.writer.output_size)
        self._idle.drain()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._idle = IdleTimer(self._owner.timeouts, self._close_idle)
        self._owner.opened(self)

    def data_received(self, data: bytes) -> None:
        self._idle.heard_at = self._idle.heard_at or time.monotonic()
        super().data_received(data)

    def connection_lost(self, error: Exception | None) -> None:
        self._idle.cancel()
        self._request = None
        self._owner.lost(self)
        super().connection_lost(error)

    def _answered(self, request: web.BaseRequest) -> None:
        if self._request is request:  # or the next has begun already
            self._request = None
            self._idle.answered()
            if not request.content.is_eof():
                self._idle.heard_at = time.monotonic()

    def _close_idle(self) -> None:
        self._owner.release(self._transport, is_unused=not self._idle.heard_at)


class DrainableRequest(web.BaseRequest):
    """aiohttp asks a request whether to keep alive as it writes the head, of a stream too."""

    @property
    def keep_alive(self) -> bool:
        connection: Any = self.get(_CONNECTION)
        return super().keep_alive and (connection is None or connection.keep_alive)
