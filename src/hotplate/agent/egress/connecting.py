"""Connects a socket that a sandbox shares, with no wait that could outlast the caller."""

from __future__ import annotations

import errno
import math
import os
import select
import socket
import struct
import time
from typing import Any

from ..isolation.notifications import SystemCall

UNDER_WAY = (errno.EINPROGRESS, errno.EALREADY)
_LOOK_EVERY = 1.0
"""A signal waits this long, since we cannot restart the call for a handler that asks for that."""


def step(connection: socket.socket, where: tuple[Any, ...]) -> int:
    """Begins or finishes a connection without blocking, and returns the error's number or 0."""
    if not os.get_blocking(connection.fileno()):
        return connection.connect_ex(where)
    os.set_blocking(connection.fileno(), False)
    try:
        return connection.connect_ex(where)
    finally:
        os.set_blocking(connection.fileno(), True)


def wait(call: SystemCall, connection: socket.socket, where: tuple[Any, ...]) -> int:
    """The result of a blocking `connect` that is under way. Raises `OSError` if its caller goes."""
    limit = connection.getsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, 16)
    seconds, microseconds = struct.unpack("ll", limit)
    deadline = time.monotonic() + (seconds + microseconds / 1e6 or math.inf)
    poll = select.poll()
    poll.register(connection, select.POLLOUT)
    while (left := deadline - time.monotonic()) > 0:
        has_ended = poll.poll(1000 * min(left, _LOOK_EVERY))
        call.check_waiting()
        if has_ended:
            return step(connection, where)
        if call.has_a_signal():
            return errno.EINTR
    return errno.EINPROGRESS
