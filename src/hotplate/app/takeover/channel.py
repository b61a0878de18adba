"""The Unix socket of a takeover, and the messages on it."""

import asyncio
import contextlib
import hashlib
import json
import os
import socket
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from hotplate.store.state_folder import StateFolder

Message = dict[str, Any]

_SIZE = 1024
"""Of every message, so that one read never takes another's descriptors."""
_MOST_DESCRIPTORS = 16


def proof(state: StateFolder) -> str:
    """Where there are no namespaces, a sandbox may reach the socket, but cannot read the key."""
    return hashlib.sha256(b"takeover " + state.own_key()).hexdigest()


@contextlib.contextmanager
def short_name(path: Path) -> Iterator[str]:
    """A name for the path that fits in a socket's address, which has about 100 bytes."""
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        yield f"/proc/self/fd/{folder}/{path.name}" if sys.platform == "linux" else str(path)
    finally:
        os.close(folder)


async def until_readable(connection: socket.socket) -> None:
    loop = asyncio.get_running_loop()
    await _until(loop.add_reader, loop.remove_reader, connection.fileno())


class Channel:
    """Its methods raise `OSError`, also at the connection's end and for what is no message."""

    def __init__(self, connection: socket.socket) -> None:
        connection.setblocking(False)
        self._socket = connection
        self._sending = asyncio.Lock()

    def close(self) -> None:
        self._socket.close()

    async def send(self, kind: str, descriptors: Sequence[int] = (), **fields: object) -> None:
        data = json.dumps({"kind": kind, **fields}).encode().ljust(_SIZE)
        loop = asyncio.get_running_loop()
        async with self._sending:
            while data:
                try:
                    if descriptors:
                        sent = socket.send_fds(self._socket, [data], descriptors)
                    else:
                        sent = self._socket.send(data)
                    data, descriptors = data[sent:], ()
                except BlockingIOError:
                    await _until(loop.add_writer, loop.remove_writer, self._socket.fileno())

    async def receive(self) -> tuple[Message, list[int]]:
        """The descriptors are the caller's to close."""
        data, descriptors = b"", list[int]()
        with contextlib.ExitStack() as on_failure:
            while len(data) < _SIZE:
                await until_readable(self._socket)
                piece, more, *_ = socket.recv_fds(
                    self._socket, _SIZE - len(data), _MOST_DESCRIPTORS
                )
                for each in more:
                    on_failure.callback(os.close, each)
                    os.set_inheritable(each, False)
                if not piece:
                    raise ConnectionResetError
                data, descriptors = data + piece, descriptors + more
            try:
                message = {"kind": None, **json.loads(data)}
            except (ValueError, TypeError, RecursionError):
                raise ConnectionAbortedError from None
            on_failure.pop_all()
        return message, descriptors


async def _until(watch: Callable[..., None], unwatch: Callable[[int], object], number: int) -> None:
    ready = asyncio.Event()
    watch(number, ready.set)
    try:
        await ready.wait()
    finally:
        unwatch(number)
