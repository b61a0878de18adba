"""What the engine is doing, as plain values for the admin interface."""

import heapq
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from hotplate.engine.backend import Instance
from hotplate.engine.driver import now
from hotplate.engine.supervisor import Supervisor
from hotplate.model.errors import CallError
from hotplate.model.labels import environment_label
from hotplate.scheduler.accounting import SchedulerState
from hotplate.scheduler.lifecycle import State
from hotplate.scheduler.state import FunctionState, Sandbox

_USES = {State.GENERIC: "pool", State.READY: "idle", State.PAUSED: "idle", State.PARENT: "idle"}


@dataclass(frozen=True, slots=True)
class FunctionStatus:
    name: str
    revision: str
    entry: str
    environment: str
    sandboxes: int
    running: int
    waiting: int
    problem: str


@dataclass(frozen=True, slots=True)
class PoolStatus:
    environment: str
    network: str
    size: int
    ready: int
    problem: str


@dataclass(frozen=True, slots=True)
class SandboxStatus:
    id: str
    state: str
    environment: str
    function: str
    revision: str
    location: str
    running: int
    calls: int
    memory: int
    age: float
    idle: float | None


class Status:
    """A live view of one engine's functions, pools and sandboxes, or of several engines'."""

    def __init__(self, engines: Mapping[SchedulerState, Mapping[Sandbox, Supervisor]]) -> None:
        self._engines = engines

    @property
    def memory_used(self) -> int:
        return sum(each.memory.used for each in self._engines)

    @property
    def memory_budget(self) -> int | None:
        capacity = sum(each.memory.capacity for each in self._engines)
        return None if capacity == float("inf") else int(capacity)

    @property
    def leases(self) -> int:
        return sum(each.leases for each in self._engines)

    def instances(self, function: str) -> dict[str, Instance]:
        """The instances that are serving the function, by their sandboxes' ids."""
        return {
            sandbox.id: supervisors[sandbox].slots.instance
            for state, supervisors in self._engines.items()
            if (function_state := state.functions.get(function))
            for group in function_state.groups.values()
            for sandbox in group.live
            if sandbox.is_serving
        }

    def functions(self) -> list[FunctionStatus]:
        return list(self.each_function())

    def each_function(self) -> Iterator[FunctionStatus]:
        """Like `functions`, but the engine may go on between one item and the next."""
        for state in self._engines:
            running = _running(state)
            for name, function_state in list(state.functions.items()):
                if not function_state.removed:
                    yield _function_status(function_state, running[name])

    def function(self, name: str) -> FunctionStatus | None:
        """One function's status, which is cheap. Calls on draining sandboxes are left out."""
        if (found := self._state_of(name)) is None:
            return None
        return _function_status(found, sum(group.running for group in found.groups.values()))

    def failure(self, name: str) -> CallError | None:
        """Why the function's serving revision is refused, or why its last start failed."""
        found = self._state_of(name)
        return (found.refusal or found.backoff.error) if found else None

    def note_rejection(self, name: str, error: CallError | None) -> None:
        """Makes the failure of a newer revision the function's `problem`, or clears that."""
        if found := self._state_of(name):
            found.rejection = error

    def running(self) -> Counter[str]:
        """Calls in flight, by function."""
        return sum(map(_running, self._engines), Counter())

    def waiting(self) -> dict[str, int]:
        """Calls queued, for each function that has any or has a sandbox."""
        defined = self._defined()
        return {name: each.waiting for name, each in defined if each.instances.used or each.waiting}

    def have_problems(self) -> dict[str, bool]:
        """By each function's name, whether it is refused, or its last start or reload failed."""
        return {
            name: bool(each.refusal or each.backoff.error or each.rejection)
            for name, each in self._defined()
        }

    def states(self) -> Counter[tuple[str, str]]:
        """How many sandboxes there are, by environment and state."""
        return Counter((each.template.environment.name, each.state) for each in self._sandboxes())

    def pools(self) -> list[PoolStatus]:
        return [
            PoolStatus(
                template.environment.name,
                template.network.value,
                pool.size,
                len(pool.spares),
                str(pool.backoff.error or ""),
            )
            for state in self._engines
            for template, pool in state.pools.items()
        ]

    def sandboxes(self) -> list[SandboxStatus]:
        return list(self.each_sandbox())

    def each_sandbox(self) -> Iterator[SandboxStatus]:
        """Like `sandboxes`, but the engine may go on between one item and the next."""
        return map(self._describe, self._sandboxes())

    def uses(self) -> Iterator[tuple[str, int]]:
        """What each sandbox's memory is held for, and how much that is."""
        for each in self._sandboxes():
            yield "busy" if each.leases else _USES.get(each.state, "changing"), each.memory

    def busiest_sandboxes(self, function: str | None, most: int) -> tuple[int, list[SandboxStatus]]:
        """How many sandboxes there are, of that function or of any, and the busiest few."""
        found = [
            each
            for each in self._sandboxes()
            if function is None or (each.function and each.function.name == function)
        ]
        first = heapq.nlargest(most, found, key=lambda each: (len(each.leases), each.calls))
        return len(found), list(map(self._describe, first))

    def _state_of(self, name: str) -> FunctionState | None:
        found = (state.functions.get(name) for state in self._engines)
        return next((each for each in found if each and not each.removed), None)

    def _defined(self) -> Iterator[tuple[str, FunctionState]]:
        for state in self._engines:
            yield from (item for item in state.functions.items() if not item[1].removed)

    def _sandboxes(self) -> list[Sandbox]:
        return [each for state in self._engines for each in state.sandboxes.values()]

    def _describe(self, sandbox: Sandbox) -> SandboxStatus:
        function = sandbox.function
        instances = (each[sandbox].instance for each in self._engines.values() if sandbox in each)
        instance = next(instances, None)
        is_idle = sandbox.is_serving and not sandbox.leases
        return SandboxStatus(
            id=sandbox.id,
            state=sandbox.state.value,
            environment=environment_label(function)
            if function
            else sandbox.template.environment.name,
            function=function.name if function else "",
            revision=function.revision if function else "",
            location=instance.location if instance else "",
            running=len(sandbox.leases),
            calls=sandbox.calls,
            memory=sandbox.memory,
            age=round(now() - sandbox.created_at, 3),
            idle=round(now() - sandbox.idle_since, 3) if is_idle else None,
        )


class Statuses(Status):
    """The views of several engines, joined into one."""

    def __init__(self, statuses: Sequence[Status]) -> None:
        super().__init__(dict(item for each in statuses for item in each._engines.items()))


def _running(state: SchedulerState) -> Counter[str]:
    running: Counter[str] = Counter()
    for sandbox in state.sandboxes.values():
        if sandbox.leases and sandbox.function:
            running[sandbox.function.name] += len(sandbox.leases)
    return running


def _function_status(function_state: FunctionState, running: int) -> FunctionStatus:
    function = function_state.function
    return FunctionStatus(
        function.name,
        function.revision,
        str(function.entry),
        environment_label(function),
        function_state.instances.used,
        running,
        function_state.waiting,
        _problem(function_state),
    )


def _problem(function_state: FunctionState) -> str:
    if failure := function_state.refusal or function_state.backoff.error:
        return str(failure)
    if rejection := function_state.rejection:
        return f"its new revision failed, so the last one serves on: {rejection}"
    return ""
