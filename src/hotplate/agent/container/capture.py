"""In a pod, whatever is written to stdout and stderr goes to the server as well as to the log.

Following each pod's log would take a request to the API server for each, and come too late to say
which call had written a line.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import select
import threading
import time
from typing import Callable

_PIECE = 65536
_PIPE_SIZE = 1024 * 1024
"""Large, since code that holds the interpreter's lock keeps the pipes from being read."""
_GATHER_FOR = 0.002
"""Makes one frame of many small writes. The end of a call does not wait for it."""
_SET_PIPE_SIZE = 1031
TERMINATION_LOG = "/dev/termination-log"

Pipes = list[tuple[int, int]]


def make_pipes() -> Pipes:
    pipes = [os.pipe(), os.pipe()]
    for read_end, write_end in pipes:
        os.set_blocking(read_end, False)
        with contextlib.suppress(OSError):
            fcntl.fcntl(write_end, _SET_PIPE_SIZE, _PIPE_SIZE)
    return pipes


def redirect(pipes: Pipes) -> list[int]:
    """Returns the arguments for `Capture`, which survive an exec."""
    kept = []
    for descriptor, (read_end, write_end) in enumerate(pipes, 1):
        kept += [read_end, os.dup(descriptor)]
        os.dup2(write_end, descriptor)
    return kept


def write_termination_message(pipes: Pipes) -> None:
    """Puts the output that a dead worker had not read in the pod's status, for the server."""
    unread = b""
    for read_end, _ in pipes:
        with contextlib.suppress(BlockingIOError):
            unread += os.read(read_end, _PIPE_SIZE)
    os.write(2, unread)
    with contextlib.suppress(OSError), open(TERMINATION_LOG, "ab") as file:
        whole_lines = unread[-4000:].splitlines(keepends=True)[len(unread) > 4000 :]
        file.write(b"".join(whole_lines) or b"\n")


class Capture:
    def __init__(self, descriptors: list[int], emit: Callable[[bytes, bytes], None]) -> None:
        stdout, its_log, stderr, error_log = descriptors
        self.tail = b""
        self._streams = {stdout: (b"stdout", its_log), stderr: (b"stderr", error_log)}
        self._emit = emit
        self._flushing = threading.Lock()
        self._poll = select.epoll()
        for descriptor in self._streams:
            self._poll.register(descriptor, select.EPOLLIN)
        threading.Thread(target=self._follow, daemon=True).start()

    def flush(self) -> None:
        with self._flushing:
            for descriptor, _ in self._poll.poll(0, 2):
                name, log = self._streams[descriptor]
                data = os.read(descriptor, _PIPE_SIZE)
                self.tail = (self.tail + data)[-4000:]
                for start in range(0, len(data), _PIECE):
                    self._emit(name, data[start : start + _PIECE])
                with contextlib.suppress(OSError):
                    while data:
                        data = data[os.write(log, data) :]

    def _follow(self) -> None:
        while self._poll.poll():
            self.flush()
            time.sleep(_GATHER_FOR)
