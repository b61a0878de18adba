"""The server's end of its connection to a zygote."""

import asyncio
import json
import os
import socket
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

from hotplate.agent import control

_MAX_LINE_LENGTH = 1024 * 1024


class ZygoteControl:
    """Sends and receives lines of JSON, some with descriptors."""

    def __init__(
        self,
        connection: socket.socket,
        on_message: Callable[[dict[str, Any]], None],
        on_close: Callable[[], None],
    ) -> None:
        self._connection = connection
        self._on_message = on_message
        self._on_close = on_close
        self._loop = asyncio.get_running_loop()
        self._unsent: deque[tuple[bytes, list[int]]] = deque()
        self._unacknowledged: deque[int] = deque()
        self._unread = b""
        self.closed = False
        connection.setblocking(False)
        self._loop.add_reader(connection.fileno(), self._read)

    def send(self, message: dict[str, Any], descriptors: Sequence[int] = ()) -> None:
        """Sends a message. It takes over the descriptors, and closes them when that is safe."""
        self._unsent.append((json.dumps(message).encode() + b"\n", list(descriptors)))
        if self.closed:
            self._drop_unsent()
        elif len(self._unsent) == 1 and not self._write():
            self._loop.add_writer(self._connection.fileno(), self._write_more)

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            self._loop.remove_reader(self._connection.fileno())
            self._loop.remove_writer(self._connection.fileno())
            self._connection.close()
            self._drop_unsent()
            self._on_close()

    def _write(self) -> bool:
        """Sends what it can without blocking, and says whether nothing is left."""
        while self._unsent:
            data, descriptors = self._unsent[0]
            try:
                if descriptors:
                    sent = socket.send_fds(self._connection, [data], descriptors)
                else:
                    sent = self._connection.send(data)
            except BlockingIOError:
                return False
            except OSError:
                self.close()
                return True
            if control.ACKNOWLEDGES:
                self._unacknowledged += descriptors
            else:
                _close_all(descriptors)
            self._unsent.popleft()
            if sent < len(data):
                self._unsent.appendleft((data[sent:], []))
        return True

    def _write_more(self) -> None:
        if self._write() and not self.closed:
            self._loop.remove_writer(self._connection.fileno())

    def _read(self) -> None:
        try:
            data = self._connection.recv(65536)
            *lines, self._unread = (self._unread + data).split(b"\n")
            for line in lines:
                self._receive(json.loads(line))
        except BlockingIOError:
            return
        except Exception:
            # A zygote runs the code that it preloads, so it may say anything.
            data = b""
        if not data or len(self._unread) > _MAX_LINE_LENGTH:
            self.close()

    def _receive(self, message: dict[str, Any]) -> None:
        if message.get("event") == "received":
            for _ in range(message["count"]):
                os.close(self._unacknowledged.popleft())
        else:
            self._on_message(message)

    def _drop_unsent(self) -> None:
        while self._unacknowledged:
            os.close(self._unacknowledged.pop())
        while self._unsent:
            _close_all(self._unsent.pop()[1])


def _close_all(descriptors: list[int]) -> None:
    for descriptor in descriptors:
        os.close(descriptor)
