"""Gives a build or a pull what a call has: output in the terminal and the store, and a record."""

import re
import time
from collections.abc import Iterable
from dataclasses import dataclass

from hotplate.engine.driver import Driver, now
from hotplate.engine.log_lines import LogLines
from hotplate.engine.redaction import MASK, Redactor
from hotplate.model.errors import CallError, ImagePullError, Reason
from hotplate.model.record import Output, Record
from hotplate.model.units import format_duration


@dataclass(frozen=True, slots=True)
class BuildKind:
    prefix: str
    """Begins a build's name in records. No function's name has a colon."""
    doing: str
    done: str
    failure: Reason
    error: type[CallError]


BUILD = BuildKind("build:", "installing", "installed", Reason.LOAD_FAILED, CallError)
PULL = BuildKind("pull:", "pulling", "pulled", Reason.START_FAILED, ImagePullError)
RELEASE_PREFIX = "release:"
NOT_CALLS = (BUILD.prefix, PULL.prefix, RELEASE_PREFIX)
"""The prefixes of records that no caller has asked for."""

_TAIL = 4_000
_URL_CREDENTIALS = re.compile(r"(?<=://)[^/\s@]+(?=@)")
_ERROR_LINE = re.compile(r"^\W*(?:npm )?(?:error|ERR!)|^\s*\u00d7", re.MULTILINE)
_LONGEST_CAUSE = 400


class BuildRecorder:
    def __init__(
        self, driver: Driver, build_id: str, kind: BuildKind, what: str, secrets: Iterable[str] = ()
    ) -> None:
        self._observer = driver.observer
        self._kind, self._what = kind, what
        self._record = Record(build_id, time.time(), f"{kind.prefix}{what}")
        self._began = now()
        self._lines = LogLines(self._emit, Redactor(secrets), driver.limits.log_size)
        self._tail = ""
        self._emit("hotplate", f"{kind.doing} {what}\n")

    def write(self, stream: str, data: bytes) -> None:
        self._lines.write(stream, data)

    def finish(self, failure: str | None, reason: Reason | None = None) -> CallError | None:
        self._lines.flush()
        record, error = self._record, None
        record.running, record.log_size = now() - self._began, max(self._lines.size, 1)
        if failure is None:
            taken = format_duration(round(record.running, 1))
            self._emit("hotplate", f"{self._kind.done} in {taken}\n")
        else:
            message = f"{self._kind.doing} {self._what} failed: {self._error_summary() or failure}"
            detail = f"{self._tail}{failure}\n"
            error = self._kind.error(reason or self._kind.failure, message, detail)
            record.outcome, record.fault = error.reason.value, error.reason.fault.value
            record.cause, record.detail = error.message, error.detail
        self._observer.call_ended(record)
        return error

    def _error_summary(self) -> str:
        found = _ERROR_LINE.search(self._tail)
        return " ".join(self._tail[found.start() :].split())[:_LONGEST_CAUSE] if found else ""

    def _emit(self, stream: str, text: str) -> None:
        text = _URL_CREDENTIALS.sub(MASK, text)
        self._tail = (self._tail + text)[-_TAIL:]
        output = Output(time.time(), self._record.function, "", self._record.id, stream, text)
        self._observer.function_wrote(output)
