"""What the engine is doing just now, as plain values for the admin interface."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from hotplate.engine.backend import Instance
from hotplate.engine.driver import now
from hotplate.engine.supervisor import Supervisor
from hotplate.scheduler.fleet import Fleet
from hotplate.scheduler.state import Sandbox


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
    def __init__(self, fleet: Fleet, supervisors: Mapping[Sandbox, Supervisor]) -> None:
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
        return {each.id: self._supervisors[each].instance for each in live if each.is_serving}

    def functions(self) -> list[FunctionStatus]:
        running: Counter[str] = Counter()
        for sandbox in self._fleet.sandboxes.values():
            if sandbox.function:
                running[sandbox.function.name] += len(sandbox.leases)
        return [
            FunctionStatus(
                name,
                family.function.revision,
                str(family.function.entry),
                family.function.environment.name,
                family.instances.used,
                running[name],
                family.waiting,
                str(family.refusal or family.backoff.error or ""),
            )
            for name, family in self._fleet.families.items()
            if not family.removed
        ]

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
        return [self._describe(sandbox) for sandbox in self._fleet.sandboxes.values()]

    def _describe(self, sandbox: Sandbox) -> SandboxStatus:
        function, supervisor = sandbox.function, self._supervisors.get(sandbox)
        is_idle = sandbox.is_serving and not sandbox.leases
        return SandboxStatus(
            id=sandbox.id,
            state=sandbox.state.value,
            environment=sandbox.template.environment.name,
            function=function.name if function else "",
            revision=function.revision if function else "",
            location=supervisor.instance.location if supervisor and supervisor.started else "",
            running=len(sandbox.leases),
            calls=sandbox.calls,
            memory=sandbox.memory,
            age=round(now() - sandbox.created_at, 3),
            idle=round(now() - sandbox.idle_since, 3) if is_idle else None,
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
        return [function for each in self._statuses for function in each.functions()]

    def pools(self) -> list[PoolStatus]:
        return [pool for each in self._statuses for pool in each.pools()]

    def sandboxes(self) -> list[SandboxStatus]:
        return [sandbox for each in self._statuses for sandbox in each.sandboxes()]
