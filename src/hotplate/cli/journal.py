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
from datetime import UTC, datetime

from hotplate.cli.terminal import clock, printable, printable_lines
from hotplate.model.errors import Fault, Reason
from hotplate.model.record import Output, Record, SandboxEvent

_STDOUT, _STDERR = 1, 2
_MOST_WAITING = 2_000
_GATHER_FOR = 0.05
_BARE_VALUE = re.compile(r"[\w./:@+-]+", re.ASCII)

Entry = tuple[float, str, dict[str, str], str]
"""The time, the event, its fields, and any text of several lines that goes with it."""


class Journal(logging.Handler):
    """An observer of the engine. A thread writes, so that a stalled terminal stalls no call."""

    def __init__(self, *, as_json: bool) -> None:
        super().__init__(logging.INFO)
        self._format = _as_json if as_json else _as_text
        self._waiting: deque[Entry | str] = deque()
        self._dropped = 0
        self._last_detail = ""
        self._closing = self._will_wake = False
        self._arrived = threading.Event()
        self._thread = threading.Thread(target=self._write_continually, name="journal", daemon=True)

    def __enter__(self) -> "Journal":
        self._loop, self._loop_thread = asyncio.get_running_loop(), threading.get_ident()
        self._thread.start()
        logging.getLogger().addHandler(self)
        logging.getLogger("hotplate").setLevel(logging.INFO)
        return self

    def __exit__(self, *_: object) -> None:
        logging.getLogger().removeHandler(self)
        self._closing = True
        self._arrived.set()
        self._thread.join(2)

    def say(self, text: str) -> None:
        """Prints for a person, on stdout."""
        self._waiting.append(text)
        self._arrived.set()

    def note(self, message: str, fields: dict[str, str]) -> None:
        """Like a log line, at a fraction of the cost."""
        self._add("info", {"message": message, **fields}, "")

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
        self._add("sandbox", fields, event.detail if is_new else "")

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
            self._add("call", fields, record.detail if own else "")

    def function_wrote(self, output: Output) -> None:
        fields = {"function": output.function, "call": output.call}
        if not output.call:
            fields["sandbox"] = output.sandbox
        self._add(output.stream, fields, output.text)

    def _add(self, event: str, fields: dict[str, str], text: str) -> None:
        if len(self._waiting) >= _MOST_WAITING:
            self._dropped += 1
            return
        self._waiting.append((time.time(), event, fields, text))
        if threading.get_ident() != self._loop_thread:
            self._wake()
        elif not self._will_wake:
            # Not now, since the thread would take the GIL in the middle of somebody's first call.
            self._will_wake = True
            self._loop.call_later(_GATHER_FOR, self._wake)

    def _wake(self) -> None:
        self._will_wake = False
        self._arrived.set()

    def _write_continually(self) -> None:
        reported = 0
        while self._waiting or not self._closing:
            self._arrived.wait()
            if not self._closing:
                self._arrived.clear()
            self._write_waiting()
            if (dropped := self._dropped) > reported:
                message = f"{dropped - reported} lines were not printed, as they came too fast"
                self._add("warning", {"message": message}, "")
                reported = dropped
            if self._closing:
                self._arrived.set()

    def _write_waiting(self) -> None:
        lines: list[str] = []
        for _ in range(len(self._waiting)):
            entry = self._waiting.popleft()
            if isinstance(entry, str):
                _write(_STDERR, lines)
                _write(_STDOUT, [entry])
                lines = []
            else:
                lines += self._format(*entry)
        _write(_STDERR, lines)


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
    if event in ("stdout", "stderr", "hotplate"):
        return [f"{head} | {line}" for line in printable_lines(text)]
    return [head, *(f"    {line}" for line in printable_lines(text))]


def _as_json(moment: float, event: str, fields: dict[str, str], text: str) -> list[str]:
    stamp = datetime.fromtimestamp(moment, UTC).isoformat(timespec="milliseconds")
    entry = {"time": stamp, "event": event, **fields, "text": text}
    return [json.dumps({key: value for key, value in entry.items() if value})]
