"""Divides a sandbox's output among its activations, at the markers that the runtime writes."""

import asyncio
import time
from collections import deque
from collections.abc import Callable

from hotplate.clients.openwhisk import Run, log_entry

MARKER = b"XXX_THE_END_OF_A_WHISK_ACTIVATION_XXX"

_STREAMS = ("stdout", "stderr")
_LONGEST_LINE = 256 * 1024
_MOST_EARLY_LINES = 256

Sink = Callable[[str, bytes], None]


class Lines:
    """Joins pieces into lines. A marker comes as None, after any text that was in front of it."""

    def __init__(self, emit: Callable[[str, bytes | None], None]) -> None:
        self._emit = emit
        self._unfinished = dict.fromkeys(_STREAMS, b"")

    def write(self, stream: str, data: bytes) -> None:
        *lines, rest = (self._unfinished[stream] + data).split(b"\n")
        # Enough is held back that a marker is never cut in two.
        while len(rest) > _LONGEST_LINE + len(MARKER):
            lines.append(rest[:_LONGEST_LINE])
            rest = rest[_LONGEST_LINE:]
        self._unfinished[stream] = rest
        for line in lines:
            text = line.removesuffix(MARKER)
            if text or not line:
                self._emit(stream, text)
            if len(text) < len(line):
                self._emit(stream, None)

    def flush(self) -> None:
        for stream, rest in self._unfinished.items():
            if rest:
                self._unfinished[stream] = b""
                self._emit(stream, rest)


class Log:
    """One activation's."""

    def __init__(self, run: Run, copy: Sink) -> None:
        self.open_streams = set(_STREAMS)
        self._run, self._copy = run, copy
        self._room = run.log_policy.limit
        self._heard_at = 0.0
        self._ended: asyncio.Future[None] | None = None

    def add(self, stream: str, line: bytes | None) -> None:
        run = self._run
        if line is None:
            self.open_streams.discard(stream)
            if self._ended and not self.open_streams:
                self._wake()
            return
        self._heard_at = time.monotonic()
        self._copy(stream, line + b"\n")
        if self._room is not None and not run.logs_are_cut:
            self._room -= len(line) + run.log_policy.overhead
            run.logs_are_cut = self._room < 0
            if not run.logs_are_cut:
                run.logs.append(log_entry(stream, line.decode(errors="replace")))

    async def wait_for_markers(self, silence: float, longest: float) -> bool:
        loop, began = asyncio.get_running_loop(), time.monotonic()
        while self.open_streams:
            give_up = min(max(self._heard_at, began) + silence, began + longest)
            if (left := give_up - time.monotonic()) <= 0:
                return False
            self._ended = loop.create_future()
            timer = loop.call_later(left, self._wake)
            await self._ended
            timer.cancel()
        return True

    def _wake(self) -> None:
        if self._ended and not self._ended.done():
            self._ended.set_result(None)


class Output:
    """What is written between two activations belongs to the second, as in OpenWhisk."""

    def __init__(self, stray: Sink) -> None:
        self.lines = Lines(self._add)
        self.is_shared = False
        """Activations overlap, and a marker does not say whose it is, so none gets a line."""
        self._stray = stray
        self._log: Log | None = None
        self._early: deque[tuple[str, bytes]] = deque()

    def begin(self, log: Log) -> None:
        self._log = log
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
            self._give_up_on_one()

    def _add(self, stream: str, line: bytes | None) -> None:
        if self._log and stream in self._log.open_streams:
            self._log.add(stream, line)
        elif line is not None:
            self._early.append((stream, line))
            if self.is_shared or len(self._early) > _MOST_EARLY_LINES:
                self._give_up_on_one()

    def _give_up_on_one(self) -> None:
        stream, line = self._early.popleft()
        self._stray(stream, line + b"\n")
