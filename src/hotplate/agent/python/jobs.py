"""The calls in progress, and the frames that begin, steer and end them."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import Any, Callable

from .. import frames
from . import failures, replies
from .channel import Channel, leave


class Job:
    task: Any
    """Under asyncio, the task that runs it."""

    def __init__(self, jobs: Jobs, number: int, meta: bytes, body: bytes) -> None:
        self.number = number
        self.meta = meta
        self.body = body
        self.credit = jobs.window
        self.cancelled = False
        self.on_cancel: Callable[[], object] | None = None
        self.on_change: Callable[[], object] | None = None
        """Called after credit arrives or the call is cancelled."""
        self.on_finish: Callable[[], object] | None = None
        """Work that can wait until the reply has gone."""
        self._jobs = jobs
        self._streaming = False
        self.input: bytes | None = None
        """After an upgrade, what the caller sent. It is empty once the caller has closed."""

    def reply(self, body: Any, status: int | None = None, headers: Any = None) -> None:
        data, content_type = replies.encode_body(body)
        if len(data) > self._jobs.largest_reply:
            raise failures.Failure(
                f"the reply of {len(data)} bytes is over the limit of {self._jobs.largest_reply}; "
                "yield it in pieces to stream it"
            )
        self._finish(frames.REPLY, replies.encode_head(status, headers, content_type), data)

    def begin_stream(self, status: int, headers: Any, content_type: str | None = None) -> None:
        if not self._streaming:
            head = replies.encode_head(status, headers, content_type)
            self._streaming = True
            self._jobs.channel.send(frames.STREAM, self.number, head)

    def ask_for_input(self) -> None:
        self._jobs.channel.send(frames.WANT_INPUT, self.number)

    @property
    def finished(self) -> bool:
        return self._jobs.running.get(self.number) is not self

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
        # First, because the server may send the next call as soon as it has this frame.
        if self._jobs.running.pop(self.number, None):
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
        self.running: dict[int, Job] = {}
        self.on_stop: Callable[[], object] = leave

    def receive(self, *, wait: bool = True) -> list[Job]:
        """Reads from the server, steers the jobs that it mentions, and returns the new ones."""
        new = []
        for kind, number, meta, body in self.channel.receive(wait=wait):
            if kind != frames.CALL:
                self._steer(kind, number, meta, body)
            elif len(self.running) >= self.concurrency:
                self.channel.send(frames.REFUSED, number)
            else:
                job = self.running[number] = Job(self, number, meta, body)
                new.append(job)
        return new

    def _steer(self, kind: int, number: int, meta: bytes, body: bytes) -> None:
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
        if on_change := job.on_change:
            on_change()
