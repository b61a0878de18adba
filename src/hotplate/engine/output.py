"""Gives a sandbox's output to the call that wrote it, or else logs it as the sandbox's own."""

import time
from collections.abc import Callable, Collection

from hotplate.engine.driver import Driver, now
from hotplate.engine.log_lines import LogLines
from hotplate.engine.redaction import NO_SECRETS
from hotplate.engine.runtime import Exchange
from hotplate.model.record import Output
from hotplate.scheduler.state import Sandbox

_TAIL = 4_000
_LIMIT_PERIOD = 60.0
"""Seconds after which output that belongs to no running call gets the whole log limit again."""


class SandboxOutput:
    def __init__(self, driver: Driver, sandbox: Sandbox, running: Collection[Exchange]) -> None:
        self.redactor = NO_SECRETS
        self.tail = ""
        """The end of the output that belonged to no running call, for the detail of an error."""
        self.sink: Callable[[str, bytes], None] | None = None
        """Takes all output, if the runtime attributes it to calls itself."""
        self.last_call = "", 0.0
        """The id of a call that ran alone, and until when delayed output is still taken as its."""
        self._driver, self._sandbox, self._running = driver, sandbox, running
        self._lines: LogLines | None = None
        self._period_began = now()
        self._call_id = ""

    def write(self, stream: str, data: bytes) -> None:
        if self.sink:
            self.sink(stream, data)
        elif len(self._running) == 1:
            next(iter(self._running)).log(stream, data)
        elif not self._running and now() < self.last_call[1]:
            self.write_late(stream, data, self.last_call[0])
        else:
            self.write_late(stream, data)

    def write_late(self, stream: str, data: bytes, call_id: str = "") -> None:
        """Logs output that no running call can take."""
        self._call_id = call_id
        if self._lines is None:
            self._lines = LogLines(self._emit, self.redactor, self._driver.limits.log_size)
        if now() - self._period_began > _LIMIT_PERIOD:
            self._period_began = now()
            self._lines.reset()
        self._lines.redactor = self.redactor
        self._lines.write(stream, data)

    def flush(self) -> None:
        if self._lines:
            self._lines.flush()

    def _emit(self, stream: str, text: str) -> None:
        self.tail = (self.tail + text)[-_TAIL:]
        function = self._sandbox.function.name if self._sandbox.function else ""
        output = Output(time.time(), function, self._sandbox.id, self._call_id, stream, text)
        self._driver.observer.function_wrote(output)
