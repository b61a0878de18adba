"""The engine: what fronts call, and where the scheduler's actions are carried out."""

import asyncio
import contextlib
import itertools
import logging
import secrets
import time
from collections.abc import (
    AsyncIterator,
    Awaitable,
    Callable,
    Collection,
    Coroutine,
    Hashable,
    Iterable,
)
from dataclasses import dataclass, field
from functools import partial
from typing import cast

from hotplate.aio.tasks import Tasks, within
from hotplate.engine.abilities import GroupOwner, Replicated
from hotplate.engine.backend import Backend, Instance, with_defaults
from hotplate.engine.builds import BUILD, PULL, BuildRecorder
from hotplate.engine.call import Call
from hotplate.engine.driver import Driver, now
from hotplate.engine.external_lease import ExternalLease
from hotplate.engine.fork_advice import ForkAdvice
from hotplate.engine.forks import ForkSupervisor, ParentSupervisor
from hotplate.engine.keepalive import KeepAliveSaver, KeepAliveStore
from hotplate.engine.meters import Meters
from hotplate.engine.observer import Observer, Observers
from hotplate.engine.runtime import Runtime
from hotplate.engine.status import Status
from hotplate.engine.supervisor import Supervisor
from hotplate.model.errors import CallError, Reason
from hotplate.model.function import Environment, Function, Strategy, Template
from hotplate.model.invocation import Invocation, Reply
from hotplate.model.limits import Limits
from hotplate.model.record import SandboxEvent
from hotplate.scheduler import actions
from hotplate.scheduler.core import Scheduler
from hotplate.scheduler.lifecycle import State
from hotplate.scheduler.state import Sandbox

log = logging.getLogger(__name__)

_CANDIDATE_TERM = 60.0


@dataclass(frozen=True, slots=True)
class EngineSettings:
    memory_budget: int | None = None
    limits: Limits = field(default_factory=Limits)
    is_short_of_memory: Callable[[], bool] | None = None
    reading_period: float = 2.0
    """Seconds between readings of CPU use and of the machine's memory."""
    auto_idle: bool = False
    """Predict the idle timeout of every function, whatever it is defined with."""
    notebook: KeepAliveStore | None = None


class Engine:
    """Runs calls in a backend's sandboxes. Make it in a running loop, and use `async with`."""

    def __init__(
        self,
        backend: Backend,
        runtime: Runtime,
        observers: Iterable[Observer] = (),
        settings: EngineSettings | None = None,
    ) -> None:
        self.backend = with_defaults(backend)
        self._replicated = backend if isinstance(backend, Replicated) else None
        self._runtime = runtime
        self._settings = settings = settings or EngineSettings()
        self._node = secrets.token_hex(2)
        self._scheduler = Scheduler(
            self.backend.abilities,
            settings.memory_budget,
            f"{self._node}-",
            auto_idle=settings.auto_idle,
        )
        self._observer = Observers(list(observers))
        self._driver = Driver(self._scheduler, self._carry_out, self._observer, settings.limits)
        self._supervisors: dict[Sandbox, Supervisor] = {}
        self._sandbox_tasks = Tasks()
        self._monitors = Tasks()
        self._preparations = Tasks()
        self._prepare: Callable[[], Coroutine[object, object, None]] | None = None
        self._meters = Meters(self._driver, self._supervisors, settings.reading_period)
        store = settings.notebook
        self._saver = store and KeepAliveSaver(self._scheduler.predictor, store)
        # Ids sort by time, across restarts too, which keeps the store's index cheap to add to.
        self._call_numbers = itertools.count(time.time_ns())
        self.call_suffix = self._node
        """The last four hex digits of call ids. Engines that share records each need their own."""
        self._withdrawn: set[str] = set()
        self._said_cannot_pause = False
        self._advice = ForkAdvice(self.backend, self._scheduler.state.memory.capacity)
        self._closed = self._is_draining = False
        self.before_refusing: Callable[[], Awaitable[None]] | None = None
        """Waits for the calls that are on their way when a drain begins, which are still served."""
        self.status = Status({self._scheduler.state: self._supervisors})

    async def __aenter__(self) -> "Engine":
        try:
            if self._saver:
                await self._saver.restore()
                self._monitors.keep(self._saver.run, "save what is learned")
            await self._meters.measure_descriptors()
            await self.backend.open(self)
        except BaseException:
            await self.close()
            raise
        self._monitors.keep(self._meters.watch_cpu, "CPU meter")
        self._monitors.keep(self._meters.watch_descriptors, "descriptor meter")
        if is_short := self._settings.is_short_of_memory:
            self._monitors.keep(partial(self._meters.watch_memory, is_short), "memory meter")
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    # What is defined

    def define(self, function: Function) -> None:
        """Adds a function, or moves it to a new revision without failing a call."""
        scaling = function.scaling
        cannot_pause = scaling.pause_after is not None and not self.backend.abilities.pause
        if cannot_pause and not self._said_cannot_pause:
            self._said_cannot_pause = True
            log.warning("the %s backend cannot pause: idle sandboxes run on", self.backend.name)
        self._advice.defined(function)
        if scaling.target_cpu:
            self._meters.cpu_targeted.add(function.name)
        else:
            self._meters.cpu_targeted.discard(function.name)
        self._driver.apply(self._scheduler.define(function, now()))

    def remove(self, name: str) -> None:
        """Removes a function. Its calls in flight finish."""
        self._meters.cpu_targeted.discard(name)
        self._driver.apply(self._scheduler.remove(name, now()))

    def resize_pool(self, template: Template, size: int) -> None:
        self._driver.apply(self._scheduler.resize_pool(template, size, now()))

    def prewarm(self, name: str, count: int) -> None:
        """Starts sandboxes until the function has `count`. They then expire like any other."""
        self._driver.apply(self._scheduler.prewarm(name, count, now()))

    def configure(
        self, functions: Iterable[Function], environments: Iterable[Environment] = ()
    ) -> None:
        """Makes these the only functions, with pools for them and for these environments."""
        wanted = {function.name: function for function in functions}
        for name in self._scheduler.state.functions.keys() - wanted.keys():
            self.remove(name)
        # First, so that a minimum takes its memory before the pools do.
        for function in wanted.values():
            self.define(function)
        self.provide_for(wanted.values(), environments)

    def provide_for(
        self, functions: Collection[Function], environments: Iterable[Environment]
    ) -> asyncio.Task[None]:
        """Keeps pools for these functions and environments only. The task is `backend.prepare`."""
        runnable = [function for function in functions if not function.defect]
        pools = {
            function.pool_template(resizable=self.backend.abilities.resize): function.environment
            for function in runnable
            if function.scaling.strategy is Strategy.POOL
        }
        named = {function.environment.name for function in functions}
        unused = [each for each in environments if each.name not in named]
        pools |= {Template(each, memory=each.memory, cpu=each.cpu): each for each in unused}
        in_use = {*unused, *(function.environment for function in runnable)}
        self._prepare = partial(self.backend.prepare, in_use, runnable)
        preparing = self._preparations.spawn(self._prepare(), "prepare")
        for template in self._scheduler.state.pools.keys() - pools.keys():
            self.resize_pool(template, 0)
        for template, environment in pools.items():
            self.resize_pool(template, environment.pool_size)
        return preparing

    def prepare_again(self) -> None:
        """Has the backend remove what it no longer needs, which another server may have held."""
        if self._prepare:
            self._preparations.spawn(self._prepare(), "prepare")

    async def try_out(self, function: Function) -> None:
        """Like `define`, but only once the revision has loaded. Raises `CallError` if it fails."""
        await self.trial(function).try_out(function)
        self.define(function)

    def trial(self, function: Function) -> ExternalLease:
        """A lease with which to load the function as a candidate, before it gets traffic."""
        return ExternalLease(self._driver, function.name, _CANDIDATE_TERM, None)

    @contextlib.asynccontextmanager
    async def run_once(self, function: Function) -> AsyncIterator[Reply]:
        """Calls a function that is not defined, in a sandbox of its own. Raises `CallError`."""
        await self.backend.ready_for(function.environment)
        trial = self.trial(function)
        try:
            await trial.begin_trial(function, may_be_new=True)
            call = self.submit(Invocation(function.name), trial)
            try:
                yield await call.result()
            finally:
                call.abandon()
        finally:
            trial.end_trial(None)

    async def withdraw(self, name: str, patience: float) -> None:
        """Like `remove`, but calls that are waiting get `patience` seconds to begin."""
        function_state = self._scheduler.state.functions.get(name)
        self._withdrawn.add(name)
        try:
            if function_state:
                await within(patience, self.until(lambda: not function_state.waiting))
        finally:
            self.remove(name)
            self._withdrawn.discard(name)

    async def until_retired(self, name: str) -> None:
        """Waits for the function's sandboxes that are draining now to have gone."""
        sandboxes = self._scheduler.state.sandboxes
        leaving = [
            each
            for each in sandboxes.values()
            if each.function and each.function.name == name and each.state is State.DRAINING
        ]
        await self.until(lambda: not any(each.id in sandboxes for each in leaving))

    def functions(self) -> list[Function]:
        states = self._scheduler.state.functions.values()
        return [each.function for each in states if not each.removed]

    def function(self, name: str) -> Function | None:
        function_state = self._scheduler.state.functions.get(name)
        if function_state is None or function_state.removed or name in self._withdrawn:
            return None
        return function_state.function

    def expects_calls(self, name: str) -> bool:
        """Whether calls are predicted, so that removing the function would lose a warm start."""
        return self._scheduler.predictor.expects_calls(name)

    def replicas(self) -> int:
        """How many other servers use the backend's sandboxes."""
        return self._replicated.replicas() if self._replicated else 0

    # Calls

    def submit(self, invocation: Invocation, loan: ExternalLease | None = None) -> Call:
        """Begins a call. For a caller that wants its id and timings as well as its result.

        It takes over the slot of `loan`, if that is still held.
        """
        call = self._new_call(invocation)
        call.begin(loan)
        return call

    def refuse(self, invocation: Invocation, error: CallError) -> Call:
        """Records a call that a front has turned away."""
        call = self._new_call(invocation)
        call.abandon(error)
        return call

    async def invoke(self, invocation: Invocation) -> Reply:
        """Raises `CallError`. A streamed reply holds its slot until it is read or closed."""
        return await self.submit(invocation).result()

    @contextlib.asynccontextmanager
    async def lease(
        self, function: str, term: float, sharing_key: str | None = None
    ) -> AsyncIterator[ExternalLease]:
        """Holds a slot in a ready sandbox, for `term` seconds at a time."""
        lease = await self.lend(function, term, sharing_key)
        try:
            yield lease
        finally:
            lease.release()

    async def lend(
        self, function: str, term: float, sharing_key: str | None = None
    ) -> ExternalLease:
        """Like `lease`, for a holder who may never release it. Raises `CallError`."""
        lease = ExternalLease(self._driver, function, term, sharing_key)
        try:
            await lease.acquire()
        except BaseException:
            lease.release()
            raise
        return lease

    async def add_sandbox(self, function: Function) -> None:
        """Starts one more sandbox, for load that the engine cannot see. Raises `CallError`."""
        name = function.name
        if not self._scheduler.state.functions[name].instances.fits(1):
            message = f"{name} has all the {function.scaling.max_instances} sandboxes that it may"
            raise CallError(Reason.QUEUE_FULL, message, retry_after=1.0)
        await self.trial(function).try_out(function, lambda: self.function(name) == function)

    def note_use(self, sandbox_id: str) -> None:
        """Notes that somebody who holds no lease has used the sandbox."""
        sandbox = self._scheduler.state.sandboxes.get(sandbox_id)
        if sandbox and sandbox.is_serving:
            self._supervisors[sandbox].slots.note_use()
            self._driver.apply(self._scheduler.used(sandbox, now()))

    def _new_call(self, invocation: Invocation) -> Call:
        return Call(self._driver, self._next_id(), invocation)

    def _next_id(self) -> str:
        return hex(next(self._call_numbers))[2:] + self.call_suffix

    # Starting and stopping

    @property
    def draining(self) -> bool:
        return self._is_draining or self._scheduler.draining

    async def until(self, condition: Callable[[], bool]) -> None:
        """Waits for something to be true of `status`."""
        await self._driver.until(condition)

    async def warm_up(self) -> None:
        """Waits for the starts that are under way to succeed or fail."""
        pending = [each for each in self._scheduler.state.sandboxes.values() if each.is_starting]

        def done() -> bool:
            while pending and not pending[-1].is_starting:
                pending.pop()
            return not pending

        await self.until(done)
        await self._preparations.join()
        if self.backend.abilities.own_groups:  # whose starts we hear of only as they happen
            pools = self._scheduler.state.pools.values()
            await self.until(
                lambda: all(len(pool.spares) >= pool.size or pool.backoff.error for pool in pools)
            )

    async def drain(self) -> None:
        """Refuses new calls, and waits for those that were accepted."""
        self._is_draining = True
        if self.before_refusing:
            await self.before_refusing()
        self._driver.apply(self._scheduler.drain(now()))
        await self.until(lambda: not self._scheduler.state.leases)

    async def close(self) -> None:
        """Ends the calls that are left with an error, and stops or detaches every sandbox."""
        if self._closed:
            return
        self._closed = True
        await self._monitors.cancel()
        await self._preparations.close()
        self._driver.apply(self._scheduler.close(now()))
        await self._sandbox_tasks.join()
        self._driver.stop()
        await self.backend.close()
        if self._saver:
            await self._saver.save()

    # What the backend reports

    def found(self, instance: Instance, holds: Template | Function, *, ready: bool = True) -> None:
        if instance.id in self._scheduler.state.sandboxes:
            return
        sandbox, found = self._scheduler.found(instance.id, holds, now(), ready=ready)
        self._supervise(sandbox, instance)
        self._driver.apply(found)

    def building(self, what: str, secrets: Collection[str] = ()) -> BuildRecorder:
        return BuildRecorder(self._driver, self._next_id(), BUILD, what, secrets)

    def pulling(self, image: str) -> BuildRecorder:
        return BuildRecorder(self._driver, self._next_id(), PULL, image)

    async def preload(
        self, plan: Hashable, template: Template, functions: Collection[Function]
    ) -> bool:
        self._driver.apply(self._scheduler.preload(plan, template, functions, now()))
        if (parent := self._scheduler.state.parents.get(plan)) is None:
            return False
        supervisor = cast(ParentSupervisor, self._supervisors[parent.sandbox])
        await self.until(lambda: not parent.sandbox.is_starting)
        if supervisor.failure:
            raise supervisor.failure
        return parent.sandbox.state is State.PARENT

    def scale_failed(self, function: str, error: CallError) -> None:
        self._driver.apply(self._scheduler.scale_failed(function, error, now()))

    # The scheduler's actions

    def _carry_out(self, action: actions.Action) -> None:
        if isinstance(action, actions.Grant):
            # A lease that has ended since the action was queued has no owner left.
            if owner := action.lease.owner:
                owner.granted(self._supervisors[action.sandbox].slots)
            return
        match action:
            case actions.Revoke():
                if owner := action.lease.owner:
                    owner.revoked(action.error)
            case actions.Changed():
                self._observer.sandbox_changed(_event(action))
                if action.cause == "loaded":
                    self._advice.loaded(action.sandbox)
            case actions.Forgotten():
                self._observer.function_removed(action.function)
                self._advice.forget(action.function)
            case actions.Start():
                self._supervise(action.sandbox, None)
            case actions.Scale():
                cast(GroupOwner, self.backend).scale(action.group, action.size)
            case _:
                self._supervisors[action.sandbox].carry_out(action)

    def _supervise(self, sandbox: Sandbox, found: Instance | None) -> None:
        if sandbox.parent:
            parent = cast(ParentSupervisor, self._supervisors[sandbox.parent.sandbox])
            supervisor: Supervisor = ForkSupervisor(self._driver, sandbox, parent)
        else:
            kind = ParentSupervisor if sandbox.as_parent else Supervisor
            supervisor = kind(self._driver, sandbox, found)
        self._supervisors[sandbox] = supervisor
        running = supervisor.run(self.backend, self._runtime)
        task = self._sandbox_tasks.spawn(running, f"sandbox {sandbox.id}")
        task.add_done_callback(lambda _: self._supervisors.pop(sandbox))


def _event(change: actions.Changed) -> SandboxEvent:
    sandbox, error = change.sandbox, change.error
    return SandboxEvent(
        sandbox=sandbox.id,
        state=change.state.value,
        environment=sandbox.template.environment.name,
        function=sandbox.function.name if sandbox.function else "",
        cause=str(change.cause),
        detail=error.detail if error else "",
        failure=error is not None,
    )
