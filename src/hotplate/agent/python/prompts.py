"""Gives `breakpoint()` a prompt on the terminal of `hotplate run`, or says why there is none.

pdb, like any console, reads its commands with `input`, so that is all that has to be replaced.
"""

from __future__ import annotations

import builtins
import contextlib
import os
import queue
import sys
import threading
from typing import Any

from .. import frames
from . import failures, output
from .channel import Channel


def set_up(channel: Channel, settings: dict[str, Any]) -> Channel:
    """Returns the channel to use from now on."""
    skip_breakpoints(settings)
    if not settings.get("terminal"):
        return channel
    if sys.breakpointhook is _skip:
        sys.breakpointhook = sys.__breakpointhook__
    prompting = PromptingChannel(channel)
    builtins.input = prompting.input
    failures.debugger_ended = "the debugger was told to quit"
    return prompting


def skip_breakpoints(settings: dict[str, Any]) -> None:
    if sys.breakpointhook is sys.__breakpointhook__:  # and not one that a parent's load has set
        # The interpreter runs in isolated mode, in which it ignores this variable.
        is_off = settings["variables"].get("PYTHONBREAKPOINT") == "0"
        sys.breakpointhook = _ignore if is_off else _skip


def _ignore(*_: object, **__: object) -> None:
    pass


def _skip(*_: object, **__: object) -> None:
    caller = sys._getframe(1)
    place = f"{os.path.basename(caller.f_code.co_filename)}:{caller.f_lineno}"
    why = "there is a prompt only under `hotplate run`, on a terminal"
    print(f"breakpoint() at {place} is skipped: {why}", file=sys.stderr)


class PromptingChannel:
    """Reads on a thread of its own, since any thread may stop at a prompt, the loop's included."""

    def __init__(self, channel: Channel) -> None:
        self._channel, self.send = channel, channel.send
        self._lines: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._frames: queue.SimpleQueue[frames.Frame] = queue.SimpleQueue()
        self._woken, self._wake = os.pipe()
        """Holds a byte for each frame."""
        self._asking = threading.Lock()
        threading.Thread(target=self._read, daemon=True).start()

    def input(self, prompt: object = "", /) -> str:
        if self.fileno() < 0:  # in a child that the function forked
            raise EOFError
        with self._asking:
            output.flush()
            text = str(prompt).encode(errors="replace")[-frames.LARGEST_CHUNK :]
            self.send(frames.LOG, frames.NO_CALL, frames.PROMPT, text)
            if not (line := self._lines.get()):
                raise EOFError
        return line.decode(errors="replace").removesuffix("\n")

    def receive(self, *, wait: bool = True) -> list[frames.Frame]:
        with contextlib.suppress(queue.Empty):
            frame = self._frames.get(wait)
            os.read(self._woken, 1)
            return [frame]
        return []

    def fileno(self) -> int:
        return self._woken if self._channel.fileno() >= 0 else -1

    def close(self) -> None:
        self._channel.close()

    def _read(self) -> None:
        while True:
            for frame in self._channel.receive():
                if frame[:2] == (frames.INPUT, frames.NO_CALL):
                    self._lines.put(frame[3])
                else:
                    self._frames.put(frame)
                    os.write(self._wake, b"!")
