"""The body of a request that is still arriving, as WSGI has it."""

from __future__ import annotations

import io
from collections import deque
from typing import Any

from .jobs import CallJob


class StreamedBody(io.RawIOBase):
    """Asks the server for each piece when it is needed. A body that is cut off is an error."""

    def __init__(self, job: CallJob) -> None:
        self._job = job
        self._pieces: deque[memoryview] = deque()
        self._received = 0
        self._is_complete = False

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not (self._pieces or self._receive()):
            return 0
        piece = self._pieces.popleft()
        size = min(len(buffer), len(piece))
        buffer[:size] = piece[:size]
        if size < len(piece):
            self._pieces.appendleft(piece[size:])
        return size

    def length(self) -> int:
        """The size of the whole body. To learn it, the rest is received and kept."""
        while self._receive():
            pass
        return self._received

    def _receive(self) -> bool:
        if self._is_complete:
            return False
        self._job.ask_for_input()
        self._job.wait_while(lambda: self._job.awaits_input)
        if (piece := self._job.take_input()) is None:
            raise ConnectionResetError("the call ended before its whole body had come")
        if piece:
            self._pieces.append(memoryview(piece))
        self._received += len(piece)
        self._is_complete = not piece
        return bool(piece)


class UnknownLength(str):
    """The CONTENT_LENGTH of a chunked body, which is found out only if an app converts it.

    Django, and any app that keeps to PEP 3333, reads no more than `int(CONTENT_LENGTH)`, and would
    take a body with none for empty. Flask reads to the end instead, and so gets a stream.
    """

    body: StreamedBody

    def __bool__(self) -> bool:
        return True

    def __int__(self) -> int:
        return self.body.length()

    def __str__(self) -> str:
        return str(int(self))

    def isdigit(self) -> bool:
        return True

    isdecimal = isnumeric = isdigit

    def strip(self, characters: str | None = None) -> str:
        return self
