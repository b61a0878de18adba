"""A sandbox as its calls see it: passes them to the session, or holds them until it can run."""

import asyncio
from collections import deque

from hotplate.engine import diagnosis
from hotplate.engine.abilities import Shared
from hotplate.engine.backend import Instance
from hotplate.engine.driver import Driver, now
from hotplate.engine.output import SandboxOutput
from hotplate.engine.runtime import Exchange, Session
from hotplate.model.errors import CallError, Reason
from hotplate.scheduler.state import Lease, Sandbox

_TAKEN_ELSEWHERE_FOR = 0.1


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

    def collect_output(self, call: Exchange) -> None:
        """Gives a call that is ending the output that is on its way, if it ran alone."""
        if len(self.running) == 1 and call in self.running:
            self.instance.flush_output()
            if delay := self.instance.output_delay:
                self.output.last_call = call.id, now() + delay

    def forget(self, call: Exchange) -> None:
        self.running.pop(call, None)
        if call in self._held:
            self._held.remove(call)

    def diagnose(self, error: CallError) -> CallError:
        """Finds the real cause of an error from inside the sandbox, and redacts it."""
        error = diagnosis.call_error(self.sandbox, self.instance, error)
        if error.reason is Reason.OUT_OF_MEMORY:
            self.spoil("out of memory")
        return self.output.redactor.error(error)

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
