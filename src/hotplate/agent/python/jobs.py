"""The calls in progress, and the frames that begin, control and end them."""

from __future__ import annotations

import _thread
import os
import threading
from collections.abc import Iterator
from typing import Any, Callable

from .. import frames
from . import failures, output, replies
from .channel import Channel, exit_now


class CallJob:
    task: Any
    """Under asyncio, the task that runs the call."""
    has_streamed_body = False
    """Whether the request's body comes as input."""
    _has_asked = False

    def __init__(self, jobs: Jobs, number: int, meta: bytes, body: bytes) -> None:
        self.number = number
        self.meta = meta
        self.body = body
        self.credit = jobs.window
        self.cancelled = False
        self.on_cancel: Callable[[], object] | None = None
        self.on_change: Callable[[], object] | None = None
        """Called after credit or input arrives, or the call is cancelled."""
        self.on_finish: Callable[[], object] | None = None
        """Work that can wait until the reply has gone."""
        self._jobs = jobs
        self._streaming = False
        self.logged = 0
        self.unsent: memoryview | None = None
        """The rest of a large reply, which waits here until the server has room for it."""
        self.input: bytes | None = None
        """The next piece that the caller sent. It is empty once there are no more."""

    def reply(self, body: Any, status: int | None = None, headers: Any = None) -> None:
        data, content_type = replies.encode_body(body)
        if len(data) > self._jobs.largest_reply:
            raise failures.Failure(
                f"the reply of {len(data)} bytes is over the limit of {self._jobs.largest_reply}; "
                "yield it in pieces to stream it"
            )
        head = replies.encode_head(status, headers, content_type)
        if len(data) <= self._jobs.window or not self._jobs.holds_large_replies:
            self._finish(frames.REPLY, head, data)
        elif not self.finished:
            self._announce(head, data)

    def _announce(self, head: bytes, data: bytes) -> None:
        output.flush()
        self.on_cancel, self._announcing = None, _thread.allocate_lock()
        with self._announcing:  # or a cancel, on another thread, could end it before it has begun
            self.credit, self.unsent = 0, memoryview(data)
            self._jobs.channel.send(frames.LARGE_REPLY, self.number, head, b"%d" % len(data))
        while self._jobs.listen and len(self.unsent) == len(data):
            self._jobs.listen()
        if self.on_finish:
            self.on_finish()

    def send_unsent(self) -> None:
        """Sends as much of a large reply as there is credit for, or ends it if cancelled."""
        with self._announcing:
            pass
        while self.unsent and self.credit > 0 and not self.cancelled:
            size = frames.LARGEST_CHUNK
            piece, self.unsent = bytes(self.unsent[:size]), self.unsent[size:]
            self.credit -= len(piece)
            self._jobs.channel.send(frames.CHUNK, self.number, b"", piece)
        if self.cancelled or not self.unsent:
            self.unsent = memoryview(b"")
            del self._jobs.running[self.number]
            self._jobs.channel.send(frames.END, self.number)

    def begin_stream(self, status: int, headers: Any, content_type: str | None = None) -> None:
        if not self._streaming:
            head = replies.encode_head(status, headers, content_type)
            self._streaming = True
            self._jobs.channel.send(frames.STREAM, self.number, head)

    def ask_for_input(self) -> None:
        if self.awaits_input and not self._has_asked:
            self._has_asked = True
            self._jobs.channel.send(frames.WANT_INPUT, self.number)

    @property
    def awaits_input(self) -> bool:
        return self.input is None and not self.cancelled and not self.finished

    def take_input(self) -> bytes | None:
        """The piece that was asked for, or None if the call has ended without it."""
        piece, self.input, self._has_asked = self.input, None, False
        return piece

    def wait_while(self, condition: Callable[[], bool]) -> None:
        """Blocks, in code that is not run by asyncio, until the server changes the condition."""
        if self._jobs.is_inline:
            while condition():
                self._jobs.receive()
        elif condition():
            changed = threading.Event()
            self.on_change = changed.set
            while condition():
                changed.wait()
                changed.clear()

    @property
    def finished(self) -> bool:
        """Whether the function is done with the call. A large reply may still be on its way."""
        return self.unsent is not None or self._jobs.running.get(self.number) is not self

    def pieces(self, chunk: Any, status: int | None, headers: Any) -> Iterator[bytes]:
        """Splits one yielded value for `send_piece`. The first one also sends the head."""
        data, content_type = replies.encode_chunk(chunk)
        self.begin_stream(status or 200, headers, content_type)
        # An empty one is sent too: it shows that the stream is alive.
        for start in range(0, len(data) or 1, frames.LARGEST_CHUNK):
            yield data[start : start + frames.LARGEST_CHUNK]

    @property
    def must_wait(self) -> bool:
        return self.credit <= 0 and not self.cancelled

    def send_piece(self, piece: bytes) -> None:
        if not self.cancelled and not self.finished:
            self.credit -= len(piece)
            self._jobs.channel.send(frames.CHUNK, self.number, b"", piece)

    def end_stream(self, status: int | None, headers: Any) -> None:
        if self._streaming:
            self._finish(frames.END)
        else:
            self.reply(None, status or 200, headers)

    def fail(self, error: BaseException) -> None:
        if isinstance(error, SystemExit) and self._jobs.channel.fileno() < 0:
            # This is a child that the handler forked, and it has nobody to answer.
            os._exit(error.code if isinstance(error.code, int) else int(error.code is not None))
        self._finish(frames.FAILED, failures.describe(error, "handler_error"))

    def _finish(self, kind: int, meta: bytes = b"", body: bytes = b"") -> None:
        output.flush()
        # First, because the server may send the next call as soon as it has this frame.
        if self.unsent is None and self._jobs.running.pop(self.number, None) is not None:
            self._jobs.channel.send(kind, self.number, meta, body)
            if self.on_finish:
                self.on_finish()
        self.on_cancel = self.on_change = None


class Jobs:
    def __init__(self, channel: Channel, settings: dict[str, Any]) -> None:
        self.channel = channel
        self.concurrency: int = settings["concurrency"]
        self.window: int = settings["window"]
        self.largest_reply: int = settings["largest_reply"]
        # A server of an earlier release, which may share a pod, says neither of these.
        self.holds_large_replies: bool = settings.get("hold_large_replies", False)
        self._largest_log: int = settings.get("largest_log", 2**62)
        self.running: dict[int, CallJob] = {}
        self.listen: Callable[[], object] | None = None
        """Under asyncio, blocks until the server says more. A large reply waits for its credit so,
        since whatever runs next on the loop might hold it up."""
        self.is_inline = False
        """Whether calls run on the thread that reads from the server."""
        self.on_stop: Callable[[], object] = exit_now

    def receive(self, *, wait: bool = True) -> list[CallJob]:
        """Reads from the server, updates the jobs that it mentions, and returns the new ones."""
        new = []
        for kind, number, meta, body in self.channel.receive(wait=wait):
            if kind not in frames.CALLS:
                self._control(kind, number, meta, body)
            elif len(self.running) >= self.concurrency:
                self.channel.send(frames.REFUSED, number)
            else:
                job = self.running[number] = CallJob(self, number, meta, body)
                if kind == frames.STREAMED_CALL:
                    job.has_streamed_body = True
                new.append(job)
        return new

    def may_log(self, number: int, size: int) -> bool:
        """A call's output stops with the write that passes the limit, which the server reports."""
        if job := self.running.get(number):
            job.logged += size
            return job.logged - size <= self._largest_log
        return True

    def _control(self, kind: int, number: int, meta: bytes, body: bytes) -> None:
        if kind == frames.STOP:
            self.on_stop()
        job = self.running.get(number)
        if job is None:
            return
        if kind == frames.CREDIT:
            job.credit += int(meta)
        elif kind == frames.INPUT:
            job.input = body
        elif kind == frames.CANCEL:
            job.cancelled = True
            if on_cancel := job.on_cancel:
                on_cancel()
        if job.unsent is not None:
            job.send_unsent()
        elif on_change := job.on_change:
            on_change()
