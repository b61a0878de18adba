"""What `serve` serves: the project's functions, and the deployed ones that take their place."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from hotplate.aio.tasks import Tasks, finish_in_thread
from hotplate.artifacts.snapshots import Snapshots
from hotplate.engine.core import Engine
from hotplate.functions.registry import FunctionRegistry, RolloutPolicy
from hotplate.functions.rollout import MOST_COLD_CANDIDATES
from hotplate.functions.steps import Steps
from hotplate.model.errors import CallError, Reason
from hotplate.model.function import Environment, Function

log = logging.getLogger(__name__)

Commit = Callable[[list[Function]], Awaitable[None]]
Agree = Callable[[], Awaitable[None]]
"""See `roll_out_together` for both."""

_SLOW = 5.0
_STILL_RELOADING = (
    "still reloading: waiting for a build, a slow load, or streams to end at max_instances"
)


@dataclass(eq=False)
class ServedFunctions(RolloutPolicy):
    """Keeps functions as they were read, so that a new secret needs no file to be read again.

    Whoever changes anything here holds `lock`, from taking snapshots until they are named here.
    """

    engine: Engine
    snapshots: Snapshots
    with_secrets: Callable[[Function], Function]
    on_change: Callable[[list[Function]], None]
    steps: Steps | None = None

    def __post_init__(self) -> None:
        self.own: Mapping[str, Function] = {}
        self.discovered_in: Path | None = None
        """The project's folder, unless its functions are named in its configuration."""
        self.deployed: Mapping[str, Function] = {}
        self.restarts: Mapping[str, int] = {}
        self.environments: Sequence[Environment] = ()
        self.registry = self._registry = FunctionRegistry(self.engine, self, self.steps)
        self.lock = self._registry.lock
        self._reports = Tasks()
        self._report: asyncio.Task[None] | None = None
        self._reload_began: float | None = None
        self._has_failures = False

    @property
    def as_read(self) -> dict[str, Function]:
        displaced = {name: replace(self.own[name], route=None) for name in self.lost_routes()}
        return {**self.own, **displaced, **self.deployed}

    def lost_routes(self) -> list[str]:
        """The project's functions whose routes a deployed one has."""
        taken = {each.route for each in self.deployed.values() if each.route}
        return [n for n, each in self.own.items() if each.route in taken and n not in self.deployed]

    def last_good(self, own: Function) -> Function:
        """The serving revision of one of the project's functions."""
        return own if own.name in self.deployed else self.engine.function(own.name) or own

    async def begin(self) -> None:
        await self._configure(refresh=False)
        self.on_change(self.engine.functions())
        await self.prune()

    async def close(self) -> None:
        await self._reports.close()
        await self._registry.close()

    async def follow_tags(self, every: float) -> None:
        await self._registry.follow_tags(every, moved=lambda: self._changed(time.monotonic()))

    async def update(self, began: float, *, refresh: bool = False) -> None:
        """Rolls out what has changed. `refresh` also looks tags up, and retries what had failed."""
        known = {each.name for each in self.engine.functions()}
        if await self._configure(refresh=refresh):
            for name in (each for each in self.as_read if each not in known):
                log.info("%s is new: /fn/%s", name, name)
            self._changed(began)

    async def settled(self) -> None:
        await self._reports.join()

    async def deploy(
        self,
        functions: Sequence[Function],
        commit: Commit,
        agree: Agree | None = None,
        leaving: Collection[str] = (),
    ) -> None:
        """Deploys all the functions or none. Raises `CallError`.

        They may take the routes of those that are `leaving`, which the caller then withdraws.
        """
        self._check_routes(functions, leaving)

        async def committing(resolved: list[Function]) -> None:
            await commit(resolved)
            self.deployed = {**self.deployed, **{each.name: each for each in functions}}

        await self._apply(list(map(self._spec, functions)), committing, agree)

    async def restart(self, counts: Mapping[str, int], commit: Commit, agree: Agree) -> None:
        """Replaces the sandboxes of all these functions, or of none. Raises `CallError`."""

        async def committing(resolved: list[Function]) -> None:
            await commit(resolved)
            self.restarts = {**self.restarts, **counts}

        known = self.as_read
        restarted = (replace(known[name], restarts=counts[name]) for name in counts.keys() & known)
        await self._apply(list(map(self.with_secrets, restarted)), committing, agree)

    async def withdraw(self, name: str, timeout: float) -> None:
        """Removes a deployed function. The project's function of that name takes its place."""
        self.deployed = {other: each for other, each in self.deployed.items() if other != name}
        own = self.as_read.get(name)
        try:
            await self._registry.withdraw(name, timeout, own and self._spec(own))
            await self._configure(refresh=False)  # one of the project's may get its route back
        finally:
            self._changed(None)

    def needs_candidate(self, old: Function, new: Function, changing: int) -> bool:
        status = self.engine.status.function(old.name)
        return bool(changing <= MOST_COLD_CANDIDATES or new.defect or (status and status.sandboxes))

    def rolled_out(self, old: Function, new: Function, error: CallError | None) -> None:
        if error:
            self._has_failures = True
            outcome = "was not reloaded" if old.revision else "cannot run"
            log.error("%s %s: %s", new.name, outcome, error.message)
            return
        if new.route != old.route or not old.revision:
            self.on_change(self.engine.functions())
        began = self._reload_began
        taken = f" after {(time.monotonic() - began) * 1000:.0f}ms" if began else ""
        log.info("%s is at revision %s%s", new.name, new.revision, taken)

    def _spec(self, function: Function) -> Function:
        count = self.restarts.get(function.name)
        return self.with_secrets(replace(function, restarts=count) if count else function)

    async def _apply(self, specs: Sequence[Function], commit: Commit, agree: Agree | None) -> None:
        try:
            await self._registry.apply_together(specs, commit, agree)
        finally:
            self._changed(None)

    def _check_routes(self, functions: Sequence[Function], leaving: Collection[str]) -> None:
        names = {*leaving, *(function.name for function in functions)}
        taken = {each.route: name for name, each in self.as_read.items() if name not in names}
        for function in functions:
            if function.route and function.route in taken:
                message = f"the route {function.route} belongs to {taken[function.route]} already"
                raise CallError(Reason.CONFLICT, f"{function.name}: {message}")

    async def _configure(self, *, refresh: bool) -> bool:
        specs = map(self._spec, self.as_read.values())
        return await self._registry.configure(specs, self.environments, refresh=refresh)

    def _changed(self, reload_began: float | None) -> None:
        """Follows a change to its end. The log hears of that end only if it is a reload."""
        self._reload_began, self._has_failures = reload_began, False
        self.on_change(self.engine.functions())
        if self._report:
            self._report.cancel()
        self._report = self._reports.keep(self._follow_rollouts, "roll out")

    async def _follow_rollouts(self) -> None:
        slow = asyncio.get_running_loop().call_later(_SLOW, log.info, _STILL_RELOADING)
        try:
            await self._registry.settled()
        finally:
            slow.cancel()
        self.on_change(self.engine.functions())
        if self._reload_began:
            log.info("the reload failed in part" if self._has_failures else "reloaded")
        await self.prune()

    async def prune(self) -> None:
        async with self.lock:
            keep = self._registry.snapshots([*self.own.values(), *self.deployed.values()])
            await finish_in_thread(self.snapshots.prune, keep)
            if self.steps:
                await self.steps.prune(self._registry.plans(), keep)
