"""Finds out whether a caller that has stopped sending still waits for its reply.

`nc -N` and some proxies shut down their sending side after the request. To a server, that looks
the same as a caller that has left, until it sends something: a closed socket answers with a reset.
"""

import asyncio
import socket

from hotplate.web.writer import ReplyWriter

_FIRST_WAIT = 0.002
_LONGEST_WAIT = 1.0


class HalfCloseWatch:
    """Aborts the connection once its caller has left, or nothing can show that it has not."""

    def __init__(self, writer: ReplyWriter) -> None:
        self._writer = writer
        self._writes = writer.writes
        self._wait = _FIRST_WAIT
        self._was_probed = False
        self._check()

    def cancel(self) -> None:
        self._timer.cancel()

    def _check(self) -> None:
        writer, transport = self._writer, self._writer.transport
        if transport.is_closing():
            return
        if self._is_reset() or (self._wait == _LONGEST_WAIT and not self._has_been_tested()):
            transport.abort()
        else:
            # More than once, since a relay on the way learns of a reset only by writing again.
            self._was_probed |= writer.probe()
        self._timer = asyncio.get_running_loop().call_later(self._wait, self._check)
        self._wait = min(3 * self._wait, _LONGEST_WAIT)

    def _is_reset(self) -> bool:
        connection = self._writer.transport.get_extra_info("socket")
        return bool(connection.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR))

    def _has_been_tested(self) -> bool:
        """Whether anything has been on its way to the caller since it stopped sending."""
        writer = self._writer
        is_sending = writer.transport.get_write_buffer_size() > 0
        return self._was_probed or is_sending or writer.writes != self._writes
