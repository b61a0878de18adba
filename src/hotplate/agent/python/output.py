"""Sends what Python code prints to the server, marked with the call that printed it."""

from __future__ import annotations

import io
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any, Callable

from .. import fork_hooks, frames
from .channel import Channel

current_call: ContextVar[int] = ContextVar("current_call", default=frames.NO_CALL)
_installed: list[Any] = []
"""Our own stdout and stderr, which hold nothing back unless a function reconfigures them."""
_ISOLATED = "InterpreterPoolExecutor"


class _LogStream(io.RawIOBase):
    """Unbuffered stdout or stderr. It writes to the channel or, with none, to its descriptor."""

    channel: Channel | None = None
    may_log: Callable[[int, int], bool] | None = None
    mode = "wb"

    def __init__(self, name: str, descriptor: int) -> None:
        self.name = f"<{name}>"
        self._label = name.encode()
        self._descriptor = descriptor

    @property
    def raw(self) -> _LogStream:
        """This is `sys.stdout.buffer`, which usually has a raw stream below it."""
        return self

    def close(self) -> None:
        """Does nothing. A wrapper closes its buffer when it is dropped, and later calls need it."""

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._descriptor

    def write(self, data: Any) -> int:
        data = bytes(data)
        if _LogStream.channel is None:
            return os.write(self._descriptor, data)
        call = current_call.get()
        for start in range(0, len(data), frames.LARGEST_CHUNK):
            chunk = data[start : start + frames.LARGEST_CHUNK]
            if _LogStream.may_log and not _LogStream.may_log(call, len(chunk)):
                break
            _LogStream.channel.send(frames.LOG, call, self._label, chunk)
        return len(data)


def install() -> None:
    """Replaces stdout and stderr. Call it before importing anything that might keep them."""
    for name, descriptor in (("stdout", 1), ("stderr", 2)):
        raw: Any = _LogStream(name, descriptor)
        stream: Any = io.TextIOWrapper(raw, "utf-8", "backslashreplace", write_through=True)
        stream.mode = "w"
        _installed.append(stream)
        setattr(sys, name, stream)
        setattr(sys, f"__{name}__", stream)
    _follow_threads()
    fork_hooks.register_skippable(after_in_child=disconnect)


def connect(channel: Channel) -> None:
    _LogStream.channel = channel


def disconnect() -> None:
    """A forked child must not write into the middle of our frames, or hold the socket open."""
    channel, _LogStream.channel = _LogStream.channel, None
    if channel:
        channel.close()


def flush() -> None:
    """Sends what a stream of the function's own has buffered, as Python does when a script ends."""
    for stream in (sys.stdout, sys.stderr):
        try:
            if stream not in _installed or not stream.write_through:  # type: ignore[union-attr]
                stream.flush()
        except Exception:  # it is closed, or None, or has only `write`
            pass


def keep_within(may_log: Callable[[int, int], bool]) -> None:
    """`may_log` is asked before each write, with its call and its size."""
    _LogStream.may_log = may_log


def _follow_threads() -> None:
    """Makes work handed to a thread print as the call that handed it over."""
    start, submit = threading.Thread.start, ThreadPoolExecutor.submit

    def start_in_call(thread: Any) -> None:
        thread.run = _in_this_call(thread.run)
        start(thread)

    def submit_in_call(executor: Any, work: Any, /, *args: Any, **kwargs: Any) -> Any:
        # Its work is pickled, for an interpreter that prints straight to the descriptors.
        is_isolated = any(each.__name__ == _ISOLATED for each in type(executor).__mro__)
        return submit(executor, work if is_isolated else _in_this_call(work), *args, **kwargs)

    threading.Thread.start = start_in_call  # type: ignore[method-assign,assignment]
    ThreadPoolExecutor.submit = submit_in_call  # type: ignore[method-assign]


def _in_this_call(work: Callable[..., Any]) -> Callable[..., Any]:
    call = current_call.get()

    def run(*args: Any, **kwargs: Any) -> Any:
        current_call.set(call)
        return work(*args, **kwargs)

    return run
