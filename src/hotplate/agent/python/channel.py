"""The agent's end of its connection to the server."""

from __future__ import annotations

import os
import select
import socket
import threading
from typing import NoReturn, Protocol

from .. import frames

_DONT_WAIT = int(socket.MSG_DONTWAIT)


class Channel(Protocol):
    def send(self, kind: int, call: int, meta: bytes = b"", body: bytes = b"") -> None:
        """Sends a frame. It blocks even under asyncio, since the server always reads."""

    def receive(self, *, wait: bool = True) -> list[frames.Frame]: ...

    def fileno(self) -> int:
        """A descriptor that is readable when there is something to receive, or -1 once closed."""

    def close(self) -> None:
        """Closes a forked child's copy of the channel. The server does not notice."""


class SocketChannel:
    def __init__(self, connection: socket.SocketType) -> None:
        self.connection = connection
        self._readable = select.poll()
        self._readable.register(connection, select.POLLIN)
        self._decoder = frames.Decoder()
        # Re-entrant, because a finalizer or a signal handler may print at any moment.
        self._writing = threading.RLock()

    def send(self, kind: int, call: int, meta: bytes = b"", body: bytes = b"") -> None:
        frame = frames.encode(kind, call, meta, body)
        try:
            with self._writing:
                self.connection.sendall(frame)
        except ConnectionError:
            exit_now()

    def receive(self, *, wait: bool = True) -> list[frames.Frame]:
        if wait:
            # A blocked `recv` is also woken, for nothing, each time that the server reads a reply.
            self._readable.poll()
        try:
            data = self.connection.recv(65536, 0 if wait else _DONT_WAIT)
        except BlockingIOError:
            return []
        except ConnectionError:
            exit_now()
        return self._decoder.feed(data) if data else exit_now()

    def fileno(self) -> int:
        return self.connection.fileno()

    def close(self) -> None:
        self.connection.close()


def exit_now() -> NoReturn:
    # A normal exit would wait for the function's threads.
    os._exit(0)
