"""What the engine is doing just now, as plain values for the admin interface."""

import heapq
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from hotplate.engine.backend import Instance
from hotplate.engine.driver import now
from hotplate.engine.supervisor import Supervisor
from hotplate.scheduler.accounting import SchedulerState
from hotplate.scheduler.lifecycle import State
from hotplate.scheduler.state import FunctionState, Sandbox

_USES = {State.GENERIC: "pool", State.READY: "idle", State.PAUSED: "idle"}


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
    def __init__(self, fleet: SchedulerState, supervisors: Mapping[Sandbox, Supervisor]) -> None:
        self._fleet = fleet
        self._supervisors = supervisors

    @property
    def memory_used(self) -> int:
        return self._fleet.memory.used

    @property
    def memory_budget(self) -> int | None:
        capacity = self._fleet.memory.capacity
        return None if capacity == float("inf") else int(capacity)

    @property
    def leases(self) -> int:
        return self._fleet.leases

    def instances(self, function: str) -> dict[str, Instance]:
        """Those that are serving it, by their sandboxes' ids."""
        family = self._fleet.families.get(function)
        live = (each for group in family.groups.values() for each in group.live) if family else ()
        return {each.id: self._supervisors[each].slots.instance for each in live if each.is_serving}

    def functions(self) -> list[FunctionStatus]:
        return list(self.each_function())

    def each_function(self) -> Iterator[FunctionStatus]:
        """The engine may go on between one and the next."""
        running, families = self.running(), list(self._fleet.families.items())
        return (_of_family(each, running[name]) for name, each in families if not each.removed)

    def running(self) -> Counter[str]:
        """Calls in flight, by function."""
        running: Counter[str] = Counter()
        for sandbox in self._fleet.sandboxes.values():
            if sandbox.leases and sandbox.function:
                running[sandbox.function.name] += len(sandbox.leases)
        return running

    def waiting(self) -> dict[str, int]:
        """Calls queued, for each function that has any or has a sandbox."""
        return {
            name: each.waiting
            for name, each in self._fleet.families.items()
            if (each.instances.used or each.waiting) and not each.removed
        }

    def states(self) -> Counter[tuple[str, str]]:
        """How many sandboxes there are, by environment and state."""
        sandboxes = self._fleet.sandboxes.values()
        return Counter((each.template.environment.name, each.state) for each in sandboxes)

    def function(self, name: str) -> FunctionStatus | None:
        """It looks at no other function, and leaves out calls on sandboxes that are draining."""
        family = self._fleet.families.get(name)
        if family is None or family.removed:
            return None
        return _of_family(family, sum(group.running for group in family.groups.values()))

    def have_problems(self) -> dict[str, bool]:
        """By each function's name."""
        return {
            name: bool(family.refusal or family.backoff.error)
            for name, family in self._fleet.families.items()
            if not family.removed
        }

    def pools(self) -> list[PoolStatus]:
        return [
            PoolStatus(
                template.environment.name,
                template.network.value,
                pool.size,
                len(pool.spares),
                str(pool.backoff.error or ""),
            )
            for template, pool in self._fleet.pools.items()
        ]

    def sandboxes(self) -> list[SandboxStatus]:
        return list(self.each_sandbox())

    def each_sandbox(self) -> Iterator[SandboxStatus]:
        """The engine may go on between one and the next."""
        return map(self._describe, list(self._fleet.sandboxes.values()))

    def uses(self) -> Iterator[tuple[str, int]]:
        """What each sandbox's memory is held for, and how much that is."""
        for each in self._fleet.sandboxes.values():
            yield "busy" if each.leases else _USES.get(each.state, "changing"), each.memory

    def busiest_sandboxes(self, function: str | None, most: int) -> tuple[int, list[SandboxStatus]]:
        """How many there are, of that function or of any, and the first few."""
        found = [
            each
            for each in self._fleet.sandboxes.values()
            if function is None or (each.function and each.function.name == function)
        ]
        first = heapq.nlargest(most, found, key=lambda each: (len(each.leases), each.calls))
        return len(found), list(map(self._describe, first))

    def _describe(self, sandbox: Sandbox) -> SandboxStatus:
        function, supervisor = sandbox.function, self._supervisors.get(sandbox)
        is_idle = sandbox.is_serving and not sandbox.leases
        return SandboxStatus(
            id=sandbox.id,
            state=sandbox.state.value,
            environment=sandbox.template.environment.name,
            function=function.name if function else "",
            revision=function.revision if function else "",
            location=supervisor.instance.location if supervisor and supervisor.instance else "",
            running=len(sandbox.leases),
            calls=sandbox.calls,
            memory=sandbox.memory,
            age=round(now() - sandbox.created_at, 3),
            idle=round(now() - sandbox.idle_since, 3) if is_idle else None,
        )


def _of_family(family: FunctionState, running: int) -> FunctionStatus:
    function = family.function
    return FunctionStatus(
        function.name,
        function.revision,
        str(function.entry),
        function.environment.name,
        family.instances.used,
        running,
        family.waiting,
        str(family.refusal or family.backoff.error or ""),
    )


class Statuses:
    """Those of several engines as one."""

    def __init__(self, statuses: Sequence[Status]) -> None:
        self._statuses = statuses

    @property
    def memory_used(self) -> int:
        return sum(each.memory_used for each in self._statuses)

    @property
    def memory_budget(self) -> int | None:
        budgets = [each.memory_budget for each in self._statuses]
        return None if None in budgets else sum(filter(None, budgets))

    def functions(self) -> list[FunctionStatus]:
        return list(self.each_function())

    def each_function(self) -> Iterator[FunctionStatus]:
        return (function for each in self._statuses for function in each.each_function())

    def running(self) -> Counter[str]:
        return sum((each.running() for each in self._statuses), Counter())

    def waiting(self) -> dict[str, int]:
        return {name: count for each in self._statuses for name, count in each.waiting().items()}

    def states(self) -> Counter[tuple[str, str]]:
        return sum((each.states() for each in self._statuses), Counter())

    def function(self, name: str) -> FunctionStatus | None:
        return next(filter(None, (each.function(name) for each in self._statuses)), None)

    def have_problems(self) -> dict[str, bool]:
        found: dict[str, bool] = {}
        for each in self._statuses:
            found |= each.have_problems()
        return found

    def pools(self) -> list[PoolStatus]:
        return [pool for each in self._statuses for pool in each.pools()]

    def sandboxes(self) -> list[SandboxStatus]:
        return list(self.each_sandbox())

    def each_sandbox(self) -> Iterator[SandboxStatus]:
        return (sandbox for each in self._statuses for sandbox in each.each_sandbox())

    def uses(self) -> Iterator[tuple[str, int]]:
        return (use for each in self._statuses for use in each.uses())

    def busiest_sandboxes(self, function: str | None, most: int) -> tuple[int, list[SandboxStatus]]:
        parts = [each.busiest_sandboxes(function, most) for each in self._statuses]
        rows = (row for _, part in parts for row in part)
        first = heapq.nlargest(most, rows, key=lambda each: (each.running, each.calls))
        return sum(count for count, _ in parts), first
