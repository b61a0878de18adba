"""A process's stdout and stderr, read as they come."""

import asyncio
import os
import select

from hotplate.aio.pacing import Pacer
from hotplate.backends.sandbox import OutputRelay

_STREAMS = ("stdout", "stderr")
_CHUNK_SIZE = 65536


class OutputPipes(OutputRelay):
    def __init__(self) -> None:
        super().__init__()
        self._loop = asyncio.get_running_loop()
        self._streams: dict[int, str] = {}
        self._poll = select.poll()
        self._pacer = Pacer(rate=500, burst=1000)
        self.write_ends: list[int] = []
        try:
            for stream in _STREAMS:
                self._open(stream)
        except OSError:
            self.close()
            raise

    def read_tail(self) -> str:
        self.flush()
        return self.tail.decode(errors="replace")

    def flush(self) -> None:
        """Passes on what has been written so far. One read empties a pipe of the usual size."""
        for descriptor, _ in self._poll.poll(0):
            self._read(descriptor)

    def close_write_ends(self) -> None:
        while self.write_ends:
            os.close(self.write_ends.pop())

    def close(self) -> None:
        self.close_write_ends()
        self.flush()
        for descriptor in list(self._streams):
            self._forget(descriptor)

    def _open(self, stream: str) -> None:
        read_end, write_end = os.pipe()
        self.write_ends.append(write_end)
        self._streams[read_end] = stream
        os.set_blocking(read_end, False)
        self._poll.register(read_end, select.POLLIN)
        self._watch(read_end)
        if hasattr(os, "O_PATH"):
            # On Linux, opening /dev/stdout checks the pipe's mode, and the user may differ.
            os.fchmod(write_end, 0o622)

    def _watch(self, descriptor: int) -> None:
        if descriptor in self._streams:
            self._loop.add_reader(descriptor, self._read_paced, descriptor)

    def _read_paced(self, descriptor: int) -> None:
        if delay := self._pacer.count():
            self._loop.remove_reader(descriptor)
            self._loop.call_later(delay, self._watch, descriptor)
        self._read(descriptor)

    def _read(self, descriptor: int) -> None:
        try:
            data = os.read(descriptor, _CHUNK_SIZE)
        except BlockingIOError:
            return
        if data:
            self.write(self._streams[descriptor], data)
        else:
            self._forget(descriptor)

    def _forget(self, descriptor: int) -> None:
        self._loop.remove_reader(descriptor)
        self._poll.unregister(descriptor)
        del self._streams[descriptor]
        os.close(descriptor)
