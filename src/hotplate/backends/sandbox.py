"""What is the same in a sandbox of any backend."""

import asyncio
import socket
from collections.abc import Callable
from typing import Any

NOBODY = 65534
MAX_PROCESSES = 1024
OOM_SCORE = 500
"""If the whole machine runs out of memory, the kernel should take a sandbox and not the server."""
CPU_PERIOD = 100_000
SLOT = "/function"
"""The folder that a generic sandbox is given its function in. The code goes in `CODE` below it."""
CODE = "code"

_OUTPUT_KEPT = 16 * 1024


def cpu_quota(cores: float) -> int:
    """Microseconds in each `CPU_PERIOD`, and no fewer than the kernel allows."""
    return max(int(cores * CPU_PERIOD), 1000)


async def connect_to(family: socket.AddressFamily, address: Any) -> socket.socket:
    """A non-blocking TCP connection, which the caller owns. Raises `OSError`."""
    connection = socket.socket(family)
    try:
        connection.setblocking(False)
        await asyncio.get_running_loop().sock_connect(connection, address)
    except BaseException:
        connection.close()
        raise
    return connection


def with_last_line(message: str, output: str) -> str:
    last_line = output.rpartition("\n")[2]
    return f"{message}: {last_line}" if last_line else message


class OutputRelay:
    """Passes output to a listener. Until there is one, keeps the end to explain a failed start."""

    def __init__(self) -> None:
        self.tail = b""
        self._listener: Callable[[str, bytes], None] | None = None

    def listen(self, listener: Callable[[str, bytes], None]) -> None:
        self._listener, tail, self.tail = listener, self.tail, b""
        if tail:
            listener("stderr", tail)

    def write(self, stream: str, data: bytes) -> None:
        if self._listener:
            self._listener(stream, data)
        else:
            self.tail = (self.tail + data)[-_OUTPUT_KEPT:]
