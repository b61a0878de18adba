"""Merges the output and the streamed pieces of a function that writes very often.

A frame costs the server about the same however small it is. Ordinary writes still go at once, so
that a crash loses none of them.
"""

from __future__ import annotations

import _thread
import os
import time
from collections import deque
from collections.abc import Iterator
from typing import Any, Callable

from .. import frames
from .channel import Channel

_BURST, _RATE = 1000, 250
"""Writes are sent unmerged up to this burst, and after it at this rate per second."""
_HELD_FOR = 0.005
_FOR_EACH_OTHER_FRAME = 2
"""Further writes that go at once, so that a WebSocket's answers are not held."""
_MERGED = (frames.LOG, frames.CHUNK)


class BatchingChannel:
    # Until a function writes, these cost its sandbox no page of its own.
    _allowance: float = _BURST
    _counted_at = 0.0
    _held: deque[frames.Frame] | None = None
    _size = 0
    _flushing = _thread.allocate_lock()
    _timer = _thread.allocate_lock()
    """Held while the timer's thread runs."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self.receive, self.fileno = channel.receive, channel.fileno

    def __getattr__(self, name: str) -> Any:
        return getattr(self._channel, name)

    def send(self, kind: int, call: int, meta: bytes = b"", body: bytes = b"") -> None:
        if kind not in _MERGED:
            if self._counted_at:
                self._allowance += _FOR_EACH_OTHER_FRAME
            if self._held:
                self._flush(-1)
        elif self._held or not self._is_allowed():
            self._hold((kind, call, meta, body))
            return
        self._channel.send(kind, call, meta, body)

    def close(self) -> None:
        self._held = None
        self._channel.close()

    def _is_allowed(self) -> bool:
        now = time.monotonic()
        self._allowance = min(self._allowance + (now - self._counted_at) * _RATE, _BURST)
        self._counted_at = now
        if self._allowance < 1:
            return False
        self._allowance -= 1
        return True

    def _hold(self, frame: frames.Frame) -> None:
        if self._held is None:
            self._held = deque()
            for name in ("_exit", "abort", "kill"):
                setattr(os, name, self._after_a_flush(getattr(os, name)))
        self._held.append(frame)
        self._size += len(frame[3]) or 1
        if self._size >= frames.LARGEST_CHUNK:
            self._flush(_HELD_FOR)
        if self._held and self._timer.acquire(False):
            try:
                _thread.start_new_thread(self._flush_soon, ())
            except RuntimeError:  # the function has used up its threads
                self._timer.release()
                self._flush(_HELD_FOR)

    def _flush_soon(self) -> None:
        while True:
            time.sleep(_HELD_FOR)
            self._flush(-1)
            self._timer.release()
            if not self._held or not self._timer.acquire(False):
                return

    def _flush(self, timeout: float) -> None:
        """Sends what is held. A print gives a `timeout`: a finalizer may print within a flush."""
        if not (held := self._held) or not self._flushing.acquire(True, timeout):
            return
        try:
            self._size = 0
            batch = held.copy()
            merged: dict[tuple[int, int, bytes], list[bytes]] = {}
            for frame in batch:
                merged.setdefault(frame[:3], []).append(frame[3])
            for key, pieces in merged.items():
                for body in _bodies(pieces):
                    self._channel.send(*key, body)
            # Only now, or another thread would find nothing held and overtake these.
            for _ in batch:
                held.popleft()
        finally:
            self._flushing.release()

    def _after_a_flush(self, end: Callable[..., Any]) -> Callable[..., Any]:
        """Wraps a call that ends the process with no clearing up, so that it flushes first."""

        def flush_and_end(*args: Any, **kwargs: Any) -> Any:
            self._flush(10 * _HELD_FOR)
            return end(*args, **kwargs)

        return flush_and_end


def _bodies(pieces: list[bytes]) -> Iterator[bytes]:
    """No piece is split: a frame may begin only where there was credit left."""
    first = size = 0
    for number, piece in enumerate(pieces):
        if (size := size + len(piece)) > frames.LARGEST_CHUNK:
            yield b"".join(pieces[first:number])
            first, size = number, len(piece)
    yield b"".join(pieces[first:])
