"""Turns a function's output, which comes in any pieces, into bounded, redacted lines."""

import codecs
from collections.abc import Callable

from hotplate.engine.redaction import Redactor
from hotplate.model.units import format_size

_LONGEST_LINE = 64 * 1024


def most_input(limit: int) -> int:
    """The most output that is read under `limit`, however redaction shortens it."""
    return limit + _LONGEST_LINE


class LogLines:
    def __init__(self, emit: Callable[[str, str], None], redactor: Redactor, limit: int) -> None:
        self._emit = emit
        self._limit = limit
        self._decoders: dict[str, codecs.IncrementalDecoder] = {}
        self._unfinished: dict[str, str] = {}
        self._cut_off = False
        self._received = 0
        self.redactor = redactor
        self.size = 0

    def write(self, stream: str, data: bytes) -> None:
        if self._cut_off:
            return
        if stream not in self._decoders:
            self._decoders[stream] = codecs.getincrementaldecoder("utf-8")("replace")
        text = self._unfinished.pop(stream, "") + self._decoders[stream].decode(data)
        end = text.rfind("\n") + 1
        if end:
            self._put(stream, self.redactor.text(text[:end]))
        rest = text[end:]
        if len(rest) > _LONGEST_LINE + self.redactor.longest:
            # Hold back as much as could be the start of a secret.
            rest = self.redactor.text(rest)
            end = max(len(rest) - self.redactor.longest, 0)
            self._put(stream, rest[:end])
            rest = rest[end:]
        if rest:
            self._unfinished[stream] = rest
        self._received += len(data)
        if self._received > most_input(self._limit):
            # What is unfinished may end in the start of a secret, whose rest will never come.
            self._unfinished.clear()
            self._cut()

    def flush(self) -> None:
        for stream, text in self._unfinished.items():
            self._put(stream, self.redactor.text(text))
        self._unfinished.clear()

    def reset(self) -> None:
        """Starts counting towards the limit from zero."""
        self.size, self._received, self._cut_off = 0, 0, False

    def _put(self, stream: str, text: str) -> None:
        if self._cut_off:
            return
        encoded = text.encode()
        room = self._limit - self.size
        self.size += min(len(encoded), room)
        if len(encoded) > room:
            text = encoded[:room].decode(errors="ignore")
        if text:
            self._emit(stream, text)
        if len(encoded) > room:
            self._cut()

    def _cut(self) -> None:
        if not self._cut_off:
            self._cut_off = True
            self._emit("hotplate", f"output past {format_size(self._limit)} was dropped\n")
