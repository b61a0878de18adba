"""One task per sandbox, which takes it from its start to its end and reports each step."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import time
from collections import deque
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TYPE_CHECKING

from hotplate.engine.abilities import Detachable, Pausable, Shared
from hotplate.engine.backend import Backend, ClaimLost, Exit, Instance
from hotplate.engine.driver import Driver, now
from hotplate.engine.log_lines import LogLines
from hotplate.engine.redaction import NO_SECRETS, Redactor
from hotplate.engine.runtime import Runtime, Session
from hotplate.model.errors import CallError, Reason
from hotplate.model.function import Command, Function
from hotplate.model.invocation import StartKind
from hotplate.model.record import Output
from hotplate.model.units import format_size
from hotplate.scheduler.state import Lease, Sandbox

if TYPE_CHECKING:
    from hotplate.engine.call import Call

log = logging.getLogger(__name__)

Step = Callable[[], Awaitable[None]]

_TAIL = 4_000
_LAST_WORDS = 0.1
_CAUSE_COMES_WITHIN = 90.0
_TAKEN_ELSEWHERE_FOR = 0.1
_STRAY_OUTPUT_PERIOD = 60.0


class Supervisor:
    instance: Instance
    _session: Session

    def __init__(
        self,
        driver: Driver,
        backend: Backend,
        runtime: Runtime,
        sandbox: Sandbox,
        found: Instance | None,
    ) -> None:
        self.sandbox = sandbox
        self.redactor = NO_SECRETS
        self.started = False
        self._driver = driver
        self._scheduler = driver.scheduler
        self._backend = backend
        self._runtime = runtime
        self._attached = False
        self._began_loading = False
        self._unused: Shared | None = None
        self._taken_elsewhere: deque[Lease] = deque()
        self._steps: list[Step] = []
        self._wake: asyncio.Future[None] | None = None
        self._task: asyncio.Task[None] | None = None
        self._ending = False
        self._detach = False
        self._broken: str | None = None
        self._calls: dict[Call, None] = {}
        self._resumed: asyncio.Future[None] | None = None
        self._held_back: list[Call] = []
        self._diverted: Callable[[str, bytes], None] | None = None
        self._stray: LogLines | None = None
        self._stray_since = now()
        self._stray_call = ""
        self._last_call = "", 0.0
        """One that had the sandbox to itself, and until when output is still taken for its own."""
        self._tail = ""
        if found:
            self._adopt(found)

    async def run(self) -> None:
        claim_lost = False
        try:
            self._task = asyncio.current_task()
            if not self._ending:
                await self._work()
        except asyncio.CancelledError:
            assert self._task is not None
            self._task.uncancel()
        except ClaimLost:
            claim_lost = self._detach = True
        except Exception as error:
            self._task, self._ending = None, True
            await self._hear_out()
            self._report(error)
        self._task, self._ending = None, True
        try:
            death = await self._tear_down()
        except Exception:
            # Whatever went wrong, its calls must end and its memory must be free again.
            log.exception("sandbox %s could not be cleared up", self.sandbox.id)
            death = None
        if claim_lost:
            self._driver.apply(self._scheduler.claim_lost(self.sandbox, now()))
        else:
            self._driver.apply(self._scheduler.exited(self.sandbox, death, now()))

    # The scheduler's actions

    def specialize(self, function: Function) -> None:
        self._then(partial(self._specialize, function))

    def pause(self) -> None:
        assert isinstance(self.instance, Pausable)
        self._then(self.instance.pause)

    def resume(self) -> None:
        self._resumed = self._resumed or self._driver.loop.create_future()
        self._then(self._resume)

    def stop(self, *, detach: bool = False) -> None:
        if not self._ending:
            self._ending, self._detach = True, detach
            if self._task:
                self._task.cancel()

    # Calls

    @property
    def is_dying(self) -> bool:
        return self._broken is not None

    def send(self, call: Call) -> None:
        if self._ending:
            call.undelivered()
        elif self._resumed or not self._attached:
            self._held_back.append(call)
        else:
            self._calls[call] = None
            self._session.send(call)
            if self._unused:
                self.note_use()

    def note_use(self) -> None:
        if self._unused:
            self._unused.first_used()
            self._unused = None

    def cancel(self, call: Call) -> bool:
        """Says whether the sandbox has the call, and so will be the one to end it."""
        if call in self._calls:
            self._session.cancel(call)
            return True
        return False

    def consumed(self, call: Call, size: int) -> None:
        self._session.consumed(call, size)

    def collect_output(self, call: Call) -> None:
        if len(self._calls) == 1 and call in self._calls:
            self.instance.flush_output()
            if delay := self.instance.output_delay:
                self._last_call = call.id, now() + delay

    def forget(self, call: Call) -> None:
        self._calls.pop(call, None)
        if call in self._held_back:
            self._held_back.remove(call)

    def hold_slot(self, lease: Lease) -> None:
        """Another server's call has it. It counts as taken until there is room, or for a while."""
        while self._taken_elsewhere and self._taken_elsewhere[0].sandbox is None:
            self._taken_elsewhere.popleft()
        lease.term = _TAKEN_ELSEWHERE_FOR
        self._taken_elsewhere.append(lease)
        self._driver.apply(self._scheduler.renew(lease, lease.term, now()))

    async def until_running(self) -> None:
        if self._resumed:
            await asyncio.shield(self._resumed)

    def diagnose(self, error: CallError) -> CallError:
        """Makes an error from inside the sandbox fit to be shown, and finds its real cause."""
        killed = error.reason is Reason.CRASHED
        if error.reason is Reason.OUT_OF_MEMORY or (killed and self.instance.ran_out_of_memory()):
            error = CallError(Reason.OUT_OF_MEMORY, self._out_of_memory(), error.detail)
            self.spoil("out of memory")
        elif killed and self.sandbox.function and isinstance(self.sandbox.function.entry, Command):
            error = CallError(Reason.HANDLER_ERROR, error.message, error.detail)
        return self.redactor.error(error)

    # What the backend and the runtime report

    def wrote(self, stream: str, data: bytes) -> None:
        if self._diverted:
            self._diverted(stream, data)
        elif len(self._calls) == 1:
            next(iter(self._calls)).log(stream, data)
        elif not self._calls and now() < self._last_call[1]:
            self.wrote_late(stream, data, self._last_call[0])
        else:
            self.wrote_late(stream, data)

    def wrote_late(self, stream: str, data: bytes, call_id: str = "") -> None:
        self._stray_call = call_id
        if self._stray is None:
            self._stray = LogLines(self._emit, self.redactor, self._driver.limits.log_size)
        if now() - self._stray_since > _STRAY_OUTPUT_PERIOD:
            self._stray_since = now()
            self._stray.start_over()
        self._stray.redactor = self.redactor
        self._stray.write(stream, data)

    def divert_output(self, sink: Callable[[str, bytes], None]) -> None:
        self._diverted = sink

    def spoil(self, why: str) -> None:
        self._driver.apply(self._scheduler.retire(self.sandbox, why, now(), spoiled=True))

    def leaving(self) -> None:
        self._driver.apply(self._scheduler.retire(self.sandbox, "removed from outside", now()))

    def exited(self) -> None:
        if self._attached and self.sandbox.is_starting:
            # Its last frames say whether it had begun to load. They may still be on their way.
            self._driver.loop.call_later(_LAST_WORDS, self.broke)
        else:
            self.broke()

    def has_room(self) -> None:
        if self._taken_elsewhere:
            self._driver.apply(self._scheduler.release(self._taken_elsewhere.pop(), now()))

    def began_loading(self) -> None:
        self._began_loading = True

    def broke(self, why: str = "") -> None:
        if self._ending:
            return
        self._broken = why
        self.stop()
        sandbox = self.sandbox
        # Its calls have stopped running, so they wait for the cause and do not time out.
        for lease in [each for each in sandbox.leases if each.term is None]:
            self._driver.apply(self._scheduler.renew(lease, _CAUSE_COMES_WITHIN, now()))
        if sandbox.origin is StartKind.POOL and sandbox.is_starting and not self._began_loading:
            # It died waiting in the pool, which is no reason to hold the function back.
            self._driver.apply(self._scheduler.retire(sandbox, "died in the pool", now()))
        else:
            self._driver.apply(self._scheduler.lost(sandbox, now()))

    # The steps

    async def _work(self) -> None:
        sandbox = self.sandbox
        if not self.started:
            self._adopt(await self._backend.start(sandbox.id, sandbox.template, sandbox.function))
        self._session = await self._runtime.attach(self.instance, self)
        self._attached = True
        self._driver.apply(self._scheduler.started(sandbox, now()))
        self._send_held_back()
        while True:
            while self._steps:
                await self._steps.pop(0)()
            self._wake = self._driver.loop.create_future()
            await self._wake

    def _adopt(self, instance: Instance) -> None:
        self.instance, self.started = instance, True
        self._unused = instance if isinstance(instance, Shared) else None
        if self.sandbox.function:
            self.redactor = Redactor(self.sandbox.function.secret_texts())
        instance.watch(self)

    def _then(self, step: Step) -> None:
        self._steps.append(step)
        if self._wake and not self._wake.done():
            self._wake.set_result(None)

    async def _specialize(self, function: Function) -> None:
        if function.secrets or function.secret_files:
            self.redactor = Redactor(function.secret_texts())
        self._session = await self._session.load(function, await self.instance.claim(function))
        self._flush_stray()
        self._tail = ""
        if self._unused:
            self._unused.loaded(function)
        self._driver.apply(self._scheduler.loaded(self.sandbox, now()))

    async def _resume(self) -> None:
        assert isinstance(self.instance, Pausable)
        await self.instance.resume()
        if self._resume not in self._steps:
            self._send_held_back()

    def _send_held_back(self) -> None:
        if self._resumed:
            self._resumed.set_result(None)
            self._resumed = None
        held_back, self._held_back = self._held_back, []
        for call in held_back:
            self.send(call)

    async def _hear_out(self) -> None:
        """Why a load failed is often in output that is still on its way, and `stop` awaits it.

        A shared sandbox is not ours alone to stop, and sends its output ahead of the failure.
        """
        if not self.started or not self.sandbox.is_starting or isinstance(self.instance, Shared):
            return
        if self.instance.output_delay:
            await self.instance.stop()

    def _report(self, error: Exception) -> None:
        sandbox = self.sandbox
        if not isinstance(error, CallError):
            log.error("sandbox %s failed", sandbox.id, exc_info=error)
            error = CallError(Reason.START_FAILED, f"{type(error).__name__}: {error}")
        self._flush_stray()
        error = CallError(error.reason, error.message, self._tail + error.detail)
        self._driver.apply(self._scheduler.failed(sandbox, self.redactor.error(error), now()))

    async def _tear_down(self) -> CallError | None:
        self._send_held_back()
        if not self.started:
            return None
        ended = Exit()
        if self._detach and isinstance(self.instance, Detachable):
            await self.instance.detach()
        elif not self._detach:
            await self._wind_down()
            is_sound = self._broken is None and not self.sandbox.spoiled
            if is_sound and isinstance(self.instance, Shared):
                await self.instance.release()
            else:
                ended = await self.instance.stop()
        if self._attached:
            await self._session.close(read_to_end=bool(self._calls) or self._broken is not None)
        self._flush_stray()
        return None if self._broken is None else self.redactor.error(self._death(ended))

    async def _wind_down(self) -> None:
        function = self.sandbox.function
        if function and function.is_web and self.sandbox.ready_at and self._broken is None:
            if function.scaling.pause_after is not None and isinstance(self.instance, Pausable):
                with contextlib.suppress(Exception):  # it is stopped either way
                    await self.instance.resume()
            await self._session.wind_down()

    def _death(self, ended: Exit) -> CallError:
        if ended.out_of_memory:
            return CallError(Reason.OUT_OF_MEMORY, self._out_of_memory(), self._tail)
        message = f"the sandbox {self._broken or ended}"
        if ended.taken:
            return CallError(Reason.SANDBOX_LOST, message, self._tail)
        if not self._began_loading and not self.sandbox.ready_at:
            return CallError(Reason.START_FAILED, message, self._tail)
        if not self.sandbox.ready_at:
            return CallError(Reason.LOAD_FAILED, f"{message} while loading", self._tail)
        return CallError(Reason.CRASHED, message, self._tail)

    def _out_of_memory(self) -> str:
        limit = f" of {format_size(self.sandbox.memory)}" if self.sandbox.memory else ""
        return f"the sandbox went past its memory limit{limit}"

    def _flush_stray(self) -> None:
        if self.started:
            self.instance.flush_output()
        if self._stray:
            self._stray.flush()

    def _emit(self, stream: str, text: str) -> None:
        self._tail = (self._tail + text)[-_TAIL:]
        function = self.sandbox.function.name if self.sandbox.function else ""
        output = Output(time.time(), function, self.sandbox.id, self._stray_call, stream, text)
        self._driver.observer.function_wrote(output)
