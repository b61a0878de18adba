"""The server's log: a structured line for each sandbox event and failure, and functions' output."""

import asyncio
import contextlib
import json
import logging
import os
import re
import threading
import time
from collections import deque
from collections.abc import Iterator
from datetime import UTC, datetime

from hotplate.model.budget import Budget
from hotplate.model.errors import Fault, Reason
from hotplate.model.record import Output, Record, SandboxEvent
from hotplate.model.units import MIB
from hotplate.terminal import clock, printable, printable_lines

_STDOUT, _STDERR = 1, 2
_MAX_PENDING_SIZE = 16 * MIB
_LINE_HEAD = 80
_SLICE = 512
_STEP, _REST = 0.0002, 3
"""The thread formats for so many seconds, and then rests for so many times as long."""
_OUTPUT = ("stdout", "stderr", "hotplate")
_WAKE_DELAY = 0.05
_BARE_VALUE = re.compile(r"[\w./:@+-]+", re.ASCII)

Entry = tuple[float, str, dict[str, str], str]
"""The time, the event, its fields, and any text of several lines that goes with it."""


class LogSink(logging.Handler):
    """A log handler and observer that prints on a thread, so a slow terminal stalls no call."""

    def __init__(self, *, as_json: bool) -> None:
        super().__init__(logging.INFO)
        self._format = _as_json if as_json else _as_text
        self._pending: deque[tuple[str, int, Entry | str]] = deque()
        """What is yet to be printed, each with its owner and its size in the budget."""
        self._budget = Budget(_MAX_PENDING_SIZE, "lines that wait to be printed")
        self._lock = threading.RLock()
        self._dropped = 0
        self._last_detail = ""
        self._closing = self._will_wake = False
        self._arrived = threading.Event()
        self._thread = threading.Thread(target=self._run, name="log sink", daemon=True)

    def __enter__(self) -> "LogSink":
        self._loop, self._loop_thread = asyncio.get_running_loop(), threading.get_ident()
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closing = True
        self._arrived.set()
        self._thread.join(2)

    def say(self, text: str, fields: dict[str, str] | None = None) -> None:
        """Prints text on stdout, after the log lines that came before it. JSON has `fields` too."""
        if self._format is _as_json:
            [text] = _as_json(time.time(), "info", fields or {}, text)
        self._queue("", len(text), text)
        self._arrived.set()

    def note(self, message: str, fields: dict[str, str]) -> None:
        """Logs a message with fields, at a fraction of the cost of `logging`."""
        self._add("info", {"message": message, **fields}, "", "notes")

    def error(self, message: str, fields: dict[str, str]) -> None:
        self._add("error", {"message": message, **fields}, "")

    def emit(self, record: logging.LogRecord) -> None:
        message, _, rest = self.format(record).partition("\n")
        self._add(record.levelname.lower(), {"message": message}, rest)

    def sandbox_changed(self, event: SandboxEvent) -> None:
        fields = {
            "id": event.sandbox,
            "state": event.state,
            "environment": event.environment,
            "function": event.function,
            "cause": event.cause,
        }
        # A whole pool fails for one reason, and a failed sandbox reports twice.
        is_new = event.detail != self._last_detail
        if event.detail or event.state == "loading":
            self._last_detail = event.detail
        self._add("sandbox", fields, event.detail if is_new else "", f"events {event.function}")

    def call_ended(self, record: Record) -> None:
        if record.fault and record.fault != Fault.CALLER:
            fields = {
                "id": record.id,
                "function": record.function,
                "fault": record.fault,
                "reason": record.outcome,
                "cause": record.cause,
            }
            # Any other detail has been printed with its sandbox's event.
            own = record.outcome in (Reason.HANDLER_ERROR, Reason.OUT_OF_MEMORY)
            self._add("call", fields, record.detail if own else "", f"events {record.function}")

    def function_wrote(self, output: Output) -> None:
        fields = {"function": output.function, "call": output.call}
        if not output.call:
            fields["sandbox"] = output.sandbox
        self._add(output.stream, fields, output.text, f"output {output.function}")

    def _add(self, event: str, fields: dict[str, str], text: str, owner: str = "") -> None:
        # By its size in print, so that a flood is also soon worked off, and others' lines seen.
        size = len(text) + sum(map(len, fields.values())) + _LINE_HEAD * (text.count("\n") + 2)
        self._queue(owner, size, (time.time(), event, fields, text))
        if threading.get_ident() != self._loop_thread:
            self._wake()
        elif not self._will_wake:
            # Not now, since the thread would take the GIL in the middle of somebody's first call.
            self._will_wake = True
            self._loop.call_later(_WAKE_DELAY, self._wake)

    def _queue(self, owner: str, size: int, entry: Entry | str) -> None:
        with self._lock:
            if self._budget.take(owner, size):
                self._pending.append((owner, size, entry))
            else:
                self._dropped += 1 if isinstance(entry, str) else entry[3].count("\n") or 1

    def _wake(self) -> None:
        self._will_wake = False
        self._arrived.set()

    def _run(self) -> None:
        while self._pending or not self._closing:
            self._arrived.wait()
            if not self._closing:
                self._arrived.clear()
            try:
                self._write_pending()
            except Exception as error:
                _write(_STDERR, [f"some lines could not be printed: {error!r}"])
                self._arrived.set()
            if self._closing:
                self._arrived.set()

    def _write_pending(self) -> None:
        """Prints in short steps, with rests between them that leave the GIL to the event loop."""
        lines: list[str] = []
        began = time.thread_time()
        for part in self._parts():
            if isinstance(part, str):
                _write(_STDERR, lines)
                _write(_STDOUT, [part])
                lines = []
                continue
            lines += self._format(*part)
            if (taken := time.thread_time() - began) > _STEP:
                _write(_STDERR, lines)
                time.sleep(0 if self._closing else _REST * taken)
                lines, began = [], time.thread_time()
        _write(_STDERR, lines)

    def _parts(self) -> Iterator[Entry | str]:
        for _ in range(len(self._pending)):
            owner, size, entry = self._pending.popleft()
            with self._lock:
                self._budget.release(owner, size)
            if self._format is _as_text and not isinstance(entry, str) and entry[1] in _OUTPUT:
                yield from ((*entry[:3], text) for text in _slices(entry[3]))
            else:
                yield entry
        with self._lock:
            dropped, self._dropped = self._dropped, 0
        if dropped:
            message = f"{dropped} lines were not printed, as they came too fast"
            yield time.time(), "warning", {"message": message}, ""


def _slices(text: str) -> Iterator[str]:
    """Cuts a text into short runs of whole lines."""
    start = 0
    while start < len(text):
        end = text.find("\n", start + _SLICE) + 1 or len(text)
        yield text[start:end]
        start = end


def _write(descriptor: int, lines: list[str]) -> None:
    # Not through sys.stderr: a thread that is stuck holding its lock would hang the exit.
    data = memoryview("".join(f"{line}\n" for line in lines).encode(errors="backslashreplace"))
    with contextlib.suppress(OSError):
        while data:
            data = data[os.write(descriptor, data) :]


def _as_text(moment: float, event: str, fields: dict[str, str], text: str) -> list[str]:
    pairs = (
        f"{key}={value if _BARE_VALUE.fullmatch(value) else json.dumps(value, ensure_ascii=False)}"
        for key, value in fields.items()
        if value
    )
    head = printable(f"{clock(moment)} {event} {' '.join(pairs)}")
    if event in _OUTPUT:
        return [f"{head} | {line}" for line in printable_lines(text)]
    return [head, *(f"    {line}" for line in printable_lines(text))]


def _as_json(moment: float, event: str, fields: dict[str, str], text: str) -> list[str]:
    stamp = datetime.fromtimestamp(moment, UTC).isoformat(timespec="milliseconds")
    entry = {"time": stamp, "event": event, **fields, "text": text}
    return [json.dumps({key: value for key, value in entry.items() if value})]
