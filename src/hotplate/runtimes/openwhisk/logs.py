"""Divides a sandbox's output among its activations, at the markers that the runtime writes."""

import asyncio
import time
from collections import deque
from collections.abc import Callable

from hotplate.aio.deadlines import Deadline
from hotplate.clients.openwhisk import Run, log_entry

MARKER = b"XXX_THE_END_OF_A_WHISK_ACTIVATION_XXX"

_STREAMS = ("stdout", "stderr")
_LONGEST_LINE = 256 * 1024
_MOST_EARLY_PIECES, _MOST_EARLY_BYTES = 256, 512 * 1024

Sink = Callable[[str, bytes], None]


class Lines:
    """Joins pieces into texts of whole lines. A marker is emitted as None, in its place."""

    def __init__(self, emit: Callable[[str, bytes | None], None]) -> None:
        self._emit = emit
        self._unfinished = {stream: bytearray() for stream in _STREAMS}

    def write(self, stream: str, data: bytes) -> None:
        rest = self._unfinished[stream]
        if end := data.rfind(b"\n") + 1:
            *marked, unmarked = (bytes(rest) + data[:end]).split(MARKER + b"\n")
            rest.clear()
            for text in marked:
                self._emit_lines(stream, text)
                self._emit(stream, None)
            self._emit_lines(stream, unmarked)
        rest += data[end:]
        # Enough is held back that a marker is never cut in two.
        while len(rest) > _LONGEST_LINE + len(MARKER):
            self._emit(stream, bytes(rest[:_LONGEST_LINE]))
            del rest[:_LONGEST_LINE]

    def flush(self) -> None:
        for stream, rest in self._unfinished.items():
            text = bytes(rest)
            rest.clear()
            self._emit_lines(stream, text)

    def _emit_lines(self, stream: str, text: bytes) -> None:
        if text:
            self._emit(stream, text.removesuffix(b"\n"))


class Log:
    """One activation's log."""

    def __init__(self, run: Run, copy: Sink) -> None:
        self.open_streams = set(_STREAMS)
        self._run, self._copy = run, copy
        self._room = run.log_policy.limit
        self._last_output_at = 0.0
        self._woken = asyncio.Event()

    def add(self, stream: str, line: bytes | None) -> None:
        """Adds one or more lines, with breaks between. None is a marker, and ends the stream."""
        if line is None:
            self.open_streams.discard(stream)
            if not self.open_streams:
                self._woken.set()
            return
        self._last_output_at = time.monotonic()
        self._copy(stream, line + b"\n")
        run = self._run
        if self._room is None or run.logs_are_cut:
            return
        overhead, head = run.log_policy.overhead, log_entry(stream, "")
        # No more are split off than can fit, so that a flood costs little past the limit.
        for each in line.split(b"\n", self._room // max(overhead, 1) + 1):
            self._room -= len(each) + overhead
            if self._room < 0:
                run.logs_are_cut = True
                return
            run.logs.append(head + each.decode(errors="replace"))

    async def wait_for_markers(self, silence: float, longest: float) -> bool:
        began = time.monotonic()
        while self.open_streams:
            deadline = min(max(self._last_output_at, began) + silence, began + longest)
            if (left := deadline - time.monotonic()) <= 0:
                return False
            self._woken.clear()
            timer = Deadline(left, self._woken.set)
            try:
                await self._woken.wait()
            finally:
                timer.cancel()
        return True


class OutputRouter:
    """Routes a sandbox's output. What comes between two activations belongs to the second."""

    def __init__(self, unattributed: Sink) -> None:
        self.lines = Lines(self._add)
        self.is_shared = False
        """Whether activations overlap. A marker does not say whose it is, so none gets a line."""
        self._unattributed = unattributed
        self._log: Log | None = None
        self._early: deque[tuple[str, bytes]] = deque()
        self._early_size = 0

    def begin(self, log: Log) -> None:
        self._log, self._early_size = log, 0
        while self._early:
            log.add(*self._early.popleft())

    def end(self) -> None:
        if self._log and self._log.open_streams:
            self.lines.flush()
        self._log = None

    def close(self) -> None:
        self.end()
        self.lines.flush()
        while self._early:
            self._evict_oldest()

    def _add(self, stream: str, line: bytes | None) -> None:
        if self._log and stream in self._log.open_streams:
            self._log.add(stream, line)
        elif line is not None:
            self._early.append((stream, line))
            self._early_size += len(line)
            most = 0 if self.is_shared else _MOST_EARLY_PIECES
            while len(self._early) > most or self._early_size > _MOST_EARLY_BYTES:
                self._evict_oldest()

    def _evict_oldest(self) -> None:
        stream, line = self._early.popleft()
        self._early_size -= len(line)
        self._unattributed(stream, line + b"\n")
