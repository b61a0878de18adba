"""One task per sandbox, which takes it from its start to its end and reports each step.

The sandbox's calls and their output are in `slots.py`.
"""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable
from functools import partial
from typing import cast

from hotplate.engine.abilities import Detachable, Pausable, Shared
from hotplate.engine.backend import BaseBackend, ClaimLost, Exit, Instance
from hotplate.engine.driver import Driver, now
from hotplate.engine.exit_cause import exit_cause
from hotplate.engine.redaction import Redactor
from hotplate.engine.runtime import Runtime, Session
from hotplate.engine.slots import Slots
from hotplate.model.errors import CallError, Reason
from hotplate.model.function import Function, WebServer
from hotplate.model.invocation import StartKind
from hotplate.scheduler import actions
from hotplate.scheduler.state import Sandbox

log = logging.getLogger(__name__)

Step = Callable[[], Awaitable[None]]

_LAST_FRAMES_DELAY = 0.1
_EXIT_CAUSE_TIMEOUT = 90.0


class Supervisor:
    """Carries out the scheduler's actions on one sandbox, and hears its backend and runtime."""

    def __init__(self, driver: Driver, sandbox: Sandbox, found: Instance | None) -> None:
        self.slots = Slots(driver, sandbox)
        self.instance: Instance | None = None
        self._driver, self._sandbox = driver, sandbox
        self._began_loading = False
        self._steps: list[Step] = []
        self._wake: asyncio.Future[None] | None = None
        self._task: asyncio.Task[None] | None = None
        self._detach = False
        self._why_broken = ""
        if found:
            self._adopt(found)

    async def run(self, backend: BaseBackend, runtime: Runtime) -> None:
        driver, sandbox, claim_lost = self._driver, self._sandbox, False
        try:
            self._task = asyncio.current_task()
            if not self.slots.is_closed:
                await self._work(backend, runtime)
        except asyncio.CancelledError:
            assert self._task is not None
            self._task.uncancel()
        except ClaimLost:
            claim_lost = self._detach = True
        except Exception as error:
            self._task, self.slots.is_closed = None, True
            await self._wait_for_output()
            self._report(error)
        self._task, self.slots.is_closed = None, True
        try:
            death = await self._tear_down(may_be_paused=backend.abilities.pause)
        except Exception:
            # Whatever went wrong, its calls must end and its memory must be free again.
            log.exception("sandbox %s could not be cleared up", sandbox.id)
            death = None
        if claim_lost:
            driver.apply(driver.scheduler.claim_lost(sandbox, now()))
        else:
            self._ended(death)

    def carry_out(self, action: actions.SandboxAction) -> None:
        match action:
            case actions.Specialize():
                self._enqueue(partial(self._specialize, action.function))
            case actions.Pause():
                self._enqueue(cast(Pausable, self.instance).pause)
            case actions.Resume():
                self.slots.hold_calls()
                self._enqueue(self._resume)
            case actions.Stop() | actions.Detach():
                self._stop(detach=isinstance(action, actions.Detach))

    def _stop(self, *, detach: bool = False) -> None:
        if not self.slots.is_closed:
            self.slots.is_closed, self._detach = True, detach
            if self._task:
                self._task.cancel()

    # What the backend and the runtime report: see `InstanceListener` and `SessionListener`

    def wrote(self, stream: str, data: bytes) -> None:
        self.slots.output.write(stream, data)

    def wrote_late(self, stream: str, data: bytes) -> None:
        self.slots.output.write_late(stream, data)

    def divert_output(self, sink: Callable[[str, bytes], None]) -> None:
        self.slots.output.sink = sink

    def spoil(self, why: str) -> None:
        self.slots.spoil(why)

    def has_room(self) -> None:
        self.slots.mark_free()

    def began_loading(self) -> None:
        self._began_loading = True

    def leaving(self) -> None:
        driver = self._driver
        driver.apply(driver.scheduler.retire(self._sandbox, "removed from outside", now()))

    def exited(self) -> None:
        if self.slots.session and self._sandbox.is_starting:
            # Its last frames say whether it had begun to load. They may still be on their way.
            self._driver.loop.call_later(_LAST_FRAMES_DELAY, self.broke)
        else:
            self.broke()

    def broke(self, why: str = "") -> None:
        if self.slots.is_closed:
            return
        driver, sandbox = self._driver, self._sandbox
        self._why_broken = why
        self.slots.died.set()
        self._stop()
        # Its calls have stopped running, so they wait for the cause and do not time out.
        for lease in [each for each in sandbox.leases if each.term is None]:
            driver.apply(driver.scheduler.renew(lease, _EXIT_CAUSE_TIMEOUT, now()))
        if sandbox.origin is StartKind.POOL and sandbox.is_starting and not self._began_loading:
            # It died waiting in the pool, which is no reason to hold the function back.
            driver.apply(driver.scheduler.retire(sandbox, "died in the pool", now()))
        else:
            driver.apply(driver.scheduler.lost(sandbox, now()))

    async def until_dead(self) -> None:
        await self.slots.died.wait()

    # The steps

    async def _work(self, backend: BaseBackend, runtime: Runtime) -> None:
        driver, sandbox = self._driver, self._sandbox
        if self.instance is None:
            self._adopt(await self._start(backend))
        self.slots.session = await runtime.attach(self.slots.instance, self)
        driver.apply(driver.scheduler.started(sandbox, now()))
        self.slots.send_held_calls()
        while True:
            while self._steps:
                await self._steps.pop(0)()
            self._wake = driver.loop.create_future()
            await self._wake

    async def _start(self, backend: BaseBackend) -> Instance:
        sandbox = self._sandbox
        return await backend.start(sandbox.id, sandbox.template, sandbox.function)

    def _adopt(self, instance: Instance) -> None:
        self.instance = self.slots.instance = instance
        self.slots.unused = instance if isinstance(instance, Shared) else None
        if self._sandbox.function:
            self.slots.output.redactor = Redactor(self._sandbox.function.secret_texts())
        instance.watch(self)

    def _enqueue(self, step: Step) -> None:
        self._steps.append(step)
        if self._wake and not self._wake.done():
            self._wake.set_result(None)

    async def _specialize(self, function: Function) -> None:
        slots = self.slots
        assert slots.session is not None
        if function.secrets or function.secret_files:
            slots.output.redactor = Redactor(function.secret_texts())
        slots.session = await slots.session.load(function, await slots.instance.claim(function))
        self._flush_output()
        slots.output.tail = ""
        if slots.unused:
            slots.unused.loaded(function)
        self._driver.apply(self._driver.scheduler.loaded(self._sandbox, now()))

    async def _resume(self) -> None:
        await cast(Pausable, self.instance).resume()
        if self._resume not in self._steps:
            self.slots.send_held_calls()

    async def _wait_for_output(self) -> None:
        """Why a load failed is often in output that is still on its way, and `stop` awaits it.

        A shared sandbox is not ours alone to stop, and sends its output ahead of the failure.
        """
        instance = self.instance
        if instance is None or not self._sandbox.is_starting or isinstance(instance, Shared):
            return
        if instance.output_delay:
            await instance.stop()

    def _report(self, error: Exception) -> None:
        output = self.slots.output
        if not isinstance(error, CallError):
            log.error("sandbox %s failed", self._sandbox.id, exc_info=error)
            error = CallError(Reason.START_FAILED, f"{type(error).__name__}: {error}")
        self._flush_output()
        error = error.copy()
        function = self._sandbox.function
        entry = function and not function.environment.server and function.entry
        if isinstance(entry, WebServer) and not entry.load and error.reason is Reason.LOAD_FAILED:
            # The agent does not see what a web server prints.
            error.message = ": ".join(filter(None, (error.message, exit_cause(output.tail))))
        error.detail, error.retry_after = output.tail + error.detail, None
        self._failed(output.redactor.error(error))

    def _failed(self, error: CallError) -> None:
        self._driver.apply(self._driver.scheduler.failed(self._sandbox, error, now()))

    def _ended(self, death: CallError | None) -> None:
        self._driver.apply(self._driver.scheduler.exited(self._sandbox, death, now()))

    async def _tear_down(self, *, may_be_paused: bool) -> CallError | None:
        """Stops or detaches the instance. Returns the error for its calls, if it died."""
        slots, sandbox, instance = self.slots, self._sandbox, self.instance
        slots.send_held_calls()
        if instance is None:
            return None
        ended, died = Exit(), slots.died.is_set()
        if self._detach and isinstance(instance, Detachable):
            await instance.detach()
        else:
            if slots.session and not died:
                await self._wind_down(slots.session, may_be_paused=may_be_paused)
            if not died and not sandbox.spoiled and isinstance(instance, Shared):
                await instance.release()
            else:
                ended = await instance.stop()
        if slots.session:
            await slots.session.close(read_to_end=bool(slots.running) or died)
        self._flush_output()
        return slots.output.redactor.error(self._exit_error(ended)) if died else None

    def _exit_error(self, ended: Exit) -> CallError:
        """Says why the sandbox died, and so whose fault that is."""
        message, output = f"the sandbox {self._why_broken or ended}", self.slots.output.tail
        if ended.out_of_memory:
            return self.slots.out_of_memory(output)
        if ended.taken:
            return CallError(Reason.SANDBOX_LOST, message, output)
        if self._sandbox.ready_at:
            return CallError(Reason.CRASHED, message, output)
        if self._began_loading:
            return CallError(Reason.LOAD_FAILED, f"{message} while loading", output)
        return CallError(Reason.START_FAILED, message, output)

    async def _wind_down(self, session: Session, *, may_be_paused: bool) -> None:
        function = self._sandbox.function
        if function and function.is_web and self._sandbox.ready_at and self._sandbox.group:
            if may_be_paused and function.scaling.pause_after is not None:
                with contextlib.suppress(Exception):  # it is stopped either way
                    await cast(Pausable, self.instance).resume()
            await session.wind_down()

    def _flush_output(self) -> None:
        if self.instance:
            self.instance.flush_output()
        self.slots.output.flush()
