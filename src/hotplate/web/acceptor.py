"""Accepts connections for as long as there are descriptors for them.

The loop's own server takes the very last descriptor, and then resets whoever else connects. Here
they wait in the kernel's backlog while idle sandboxes make room.
"""

import asyncio
import contextlib
import os
import socket
from collections.abc import Awaitable, Callable

from hotplate import descriptors
from hotplate.aio.tasks import Tasks

_ACCEPT_BATCH = 32
_POLL_INTERVAL = 0.02

Serve = Callable[[socket.socket, bool], Awaitable[object]]
"""Takes over a connection. The flag says that descriptors are short."""


class Acceptor:
    def __init__(self, listening: socket.socket, serve: Serve, *, uses_reserve: bool) -> None:
        self._socket = listening
        self._serve = serve
        self._uses_reserve = uses_reserve
        self._loop = asyncio.get_running_loop()
        self._opening = Tasks()
        self._timer: asyncio.TimerHandle | None = None
        listening.setblocking(False)
        self._loop.add_reader(listening.fileno(), self._accept)

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
        if self._socket.fileno() >= 0:
            self._loop.remove_reader(self._socket.fileno())
            self._socket.close()

    def _accept(self) -> None:
        shared = descriptors.shared()
        for _ in range(_ACCEPT_BATCH):
            try:
                connection, _address = self._socket.accept()
            except (BlockingIOError, ConnectionError):
                return
            except OSError:
                self._pause()
                return
            # The kernel gives out the lowest free number, so all those below it are in use.
            number = connection.fileno()
            self._opening.spawn(self._open(connection, number >= shared), "open a connection")
            if number >= shared:
                descriptors.report_shortage()
                if number >= self._ceiling():
                    self._pause()
                    return

    async def _open(self, connection: socket.socket, is_short: bool) -> None:
        with contextlib.suppress(OSError):  # a caller that has left, or has failed its handshake
            await self._serve(connection, is_short)

    def _ceiling(self) -> int:
        reserve = descriptors.reserve()
        return descriptors.limit() - (reserve // 4 if self._uses_reserve else reserve)

    def _pause(self) -> None:
        descriptors.report_shortage()
        self._loop.remove_reader(self._socket.fileno())
        self._timer = self._loop.call_later(_POLL_INTERVAL, self._resume_if_there_is_room)

    def _resume_if_there_is_room(self) -> None:
        with contextlib.suppress(OSError):
            os.close(lowest_free := os.dup(self._socket.fileno()))
            if lowest_free < self._ceiling():
                self._loop.add_reader(self._socket.fileno(), self._accept)
                return
        self._pause()
