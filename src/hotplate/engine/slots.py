"""A sandbox as its calls see it: passes them to the session, or holds them until it can run."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Collection

from hotplate.engine.abilities import Shared
from hotplate.engine.backend import Instance
from hotplate.engine.driver import Driver, now
from hotplate.engine.log_lines import LogLines
from hotplate.engine.redaction import NO_SECRETS
from hotplate.engine.runtime import Exchange, Session
from hotplate.model.errors import CallError, Reason
from hotplate.model.function import Command
from hotplate.model.record import Output
from hotplate.model.units import format_size
from hotplate.scheduler.state import Lease, Sandbox

_TAKEN_ELSEWHERE_FOR = 0.1
_TAIL = 4_000
_LIMIT_PERIOD = 60.0
"""Seconds after which output that belongs to no running call gets the whole log limit again."""


class Slots:
    """The calls in one sandbox. Its `Supervisor` sets `instance`, `session` and the flags."""

    instance: Instance

    def __init__(self, driver: Driver, sandbox: Sandbox) -> None:
        self.sandbox = sandbox
        self.session: Session | None = None
        self.running: dict[Exchange, None] = {}
        self.output = SandboxOutput(driver, sandbox, self.running)
        self.is_closed = False
        """The sandbox is being stopped, so calls are sent back."""
        self.died = asyncio.Event()
        self.unused: Shared | None = None
        """The instance, if it is shared and this server has not used it yet."""
        self._driver = driver
        self._resumed: asyncio.Future[None] | None = None
        self._held: list[Exchange] = []
        self._taken_elsewhere: deque[Lease] = deque()

    def send(self, call: Exchange) -> None:
        if self.is_closed:
            call.undelivered()
        elif self._resumed or self.session is None:
            self._held.append(call)
        else:
            self.running[call] = None
            self.session.send(call)
            if self.unused:
                self.note_use()

    def note_use(self) -> None:
        if self.unused:
            self.unused.first_used()
            self.unused = None

    def cancel(self, call: Exchange) -> bool:
        """Says whether the sandbox has the call, and so will be the one to end it."""
        if self.session and call in self.running:
            self.session.cancel(call)
            return True
        return False

    def consumed(self, call: Exchange, size: int) -> None:
        assert self.session is not None
        self.session.consumed(call, size)

    def finish(self, call: Exchange) -> None:
        """Forgets a call that is ending. If it ran alone, it gets the output that is on its way."""
        running = self.running
        if call not in running:
            self.forget(call)
            return
        if len(running) == 1:
            self.instance.flush_output()
            if delay := self.instance.output_delay:
                self.output.last_call = call.id, now() + delay
        del running[call]

    def forget(self, call: Exchange) -> None:
        self.running.pop(call, None)
        if call in self._held:
            self._held.remove(call)

    def diagnose(self, error: CallError) -> CallError:
        """Finds the real cause of an error from inside the sandbox, and redacts it."""
        function, killed = self.sandbox.function, error.reason is Reason.CRASHED
        if error.reason is Reason.OUT_OF_MEMORY or (killed and self.instance.ran_out_of_memory()):
            error = self.out_of_memory(error.detail)
            self.spoil("out of memory")
        elif killed and function and isinstance(function.entry, Command):
            error = CallError(Reason.HANDLER_ERROR, error.message, error.detail)
        return self.output.redactor.error(error)

    def out_of_memory(self, detail: str) -> CallError:
        limit = f" of {format_size(self.sandbox.memory)}" if self.sandbox.memory else ""
        message = f"the sandbox went past its memory limit{limit}"
        return CallError(Reason.OUT_OF_MEMORY, message, detail)

    def spoil(self, why: str) -> None:
        self._driver.apply(self._driver.scheduler.retire(self.sandbox, why, now(), spoiled=True))

    # While the sandbox resumes from a pause

    def hold_calls(self) -> None:
        self._resumed = self._resumed or self._driver.loop.create_future()

    def send_held_calls(self) -> None:
        if self._resumed:
            self._resumed.set_result(None)
            self._resumed = None
        held, self._held = self._held, []
        for call in held:
            self.send(call)

    async def until_running(self) -> None:
        if self._resumed:
            await asyncio.shield(self._resumed)

    # While other servers' calls fill the sandbox

    def mark_taken(self, lease: Lease) -> None:
        """Counts the lease's slot as taken by another server, until `mark_free` or for a while."""
        while self._taken_elsewhere and self._taken_elsewhere[0].sandbox is None:
            self._taken_elsewhere.popleft()
        lease.term = _TAKEN_ELSEWHERE_FOR
        self._taken_elsewhere.append(lease)
        self._driver.apply(self._driver.scheduler.renew(lease, lease.term, now()))

    def mark_free(self) -> None:
        if self._taken_elsewhere:
            self._driver.apply(self._driver.scheduler.release(self._taken_elsewhere.pop(), now()))


class SandboxOutput:
    """Gives output to the call that wrote it, or else logs it as the sandbox's own."""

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
