"""Every function that is served: the project's and the deployed ones, which take their place."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import replace

from hotplate.aio.tasks import Tasks, finish_in_thread
from hotplate.artifacts.snapshots import Snapshots
from hotplate.engine.backend import Provider
from hotplate.engine.core import Engine
from hotplate.engine.rollout import roll_out, roll_out_together
from hotplate.model.errors import CallError, Reason
from hotplate.model.function import Auth, Environment, Function

log = logging.getLogger(__name__)

_SLOW = 5.0
_STILL_RELOADING = (
    "still reloading: waiting for a build, a slow load, or streams to end at max_instances"
)


class ServedFunctions:
    """It keeps functions as they were read, so a new secret or digest needs no file read again."""

    def __init__(
        self,
        engine: Engine,
        backend: Provider,
        snapshots: Snapshots,
        with_secrets: Callable[[Function], Function],
        on_change: Callable[[list[Function]], None],
    ) -> None:
        self.own: Mapping[str, Function] = {}
        self.deployed: Mapping[str, Function] = {}
        self.environments: Sequence[Environment] = ()
        self.turn = asyncio.Lock()
        """For any change. It is held from taking snapshots until they are named here."""
        self._engine = engine
        self._backend = backend
        self._snapshots = snapshots
        self._with_secrets = with_secrets
        self._on_change = on_change
        self._rollouts = Tasks()
        self._wanted: tuple[list[Function], Sequence[Environment]] = [], ()

    @property
    def as_read(self) -> dict[str, Function]:
        displaced = {name: replace(self.own[name], route=None) for name in self.lost_routes()}
        return {**self.own, **displaced, **self.deployed}

    def lost_routes(self) -> list[str]:
        """The project's functions whose routes a deployed one has."""
        taken = {each.route for each in self.deployed.values() if each.route}
        return [n for n, each in self.own.items() if each.route in taken and n not in self.deployed]

    def last_good(self, own: Function) -> Function:
        """The revision of one of the project's functions that is serving."""
        return own if own.name in self.deployed else self._engine.function(own.name) or own

    async def begin(self) -> None:
        self._wanted = await self._fit(self.as_read.values()), self.environments
        self._engine.configure(*self._wanted)
        self._on_change(self._engine.functions())
        await self._prune()

    async def close(self) -> None:
        await self._rollouts.close()

    async def follow_tags(self, every: float) -> None:
        """Moves functions to what their images' tags now stand for."""
        while True:
            await asyncio.sleep(every)
            async with self.turn:
                began = time.monotonic()
                functions = await self._fit(self.as_read.values(), afresh=True)
                if _revisions(functions) != _revisions(self._wanted[0]):
                    await self._adopt(functions, began)

    async def update(self, began: float, *, afresh: bool = False) -> None:
        """Begins a rollout if anything has changed, or `afresh`. The caller has the `turn`."""
        functions = await self._fit(self.as_read.values(), afresh=afresh)
        if afresh or (functions, self.environments) != self._wanted:
            await self._adopt(functions, began)

    async def settled(self) -> None:
        await self._rollouts.join()

    async def deploy(
        self, functions: Sequence[Function], commit: Callable[[list[Function]], Awaitable[None]]
    ) -> None:
        """All or none. The caller has the `turn`. Raises `CallError`."""
        self._check_routes(functions)
        fitted = await self._fit(functions, afresh=True)

        async def committing() -> None:
            await commit(fitted)
            self.deployed = {**self.deployed, **_named(functions)}
            wanted = _named(self._wanted[0]) | _named(fitted)
            self._wanted = list(wanted.values()), self.environments

        await self._rollouts.cancel()
        try:
            await roll_out_together(self._engine, fitted, self.environments, committing)
        finally:
            self._on_change(self._engine.functions())
            # It finishes what was interrupted, and clears away pools and snapshots that are spare.
            self._begin_rollout(None)

    async def withdraw(self, name: str, patience: float) -> None:
        """A deployed function. The caller has the `turn`."""
        await self._rollouts.cancel()
        self.deployed = {other: each for other, each in self.deployed.items() if other != name}
        # All of them, since one of the project's may get its route back.
        self._wanted = await self._fit(self.as_read.values()), self.environments
        successors = [each for each in self._wanted[0] if each.name == name]
        for function in successors:
            self._engine.define(function)
        try:
            if not successors:
                await self._engine.withdraw(name, patience)
        finally:
            self._on_change(self._engine.functions())
            self._begin_rollout(None)

    def _check_routes(self, functions: Sequence[Function]) -> None:
        names = {function.name for function in functions}
        taken = {each.route: name for name, each in self.as_read.items() if name not in names}
        for function in functions:
            if function.route and function.route in taken:
                message = f"the route {function.route} belongs to {taken[function.route]} already"
                raise CallError(Reason.CONFLICT, f"{function.name}: {message}")

    async def _fit(
        self, functions: Collection[Function], *, afresh: bool = False
    ) -> list[Function]:
        return await self._backend.fit(list(map(self._with_secrets, functions)), afresh=afresh)

    async def _adopt(self, functions: list[Function], began: float) -> None:
        self._wanted = functions, self.environments
        await self._rollouts.cancel()
        self._begin_rollout(began)

    def _begin_rollout(self, began: float | None) -> None:
        self._rollouts.keep(lambda: self._roll_out(began), "roll out")

    async def _roll_out(self, began: float | None) -> None:
        """With no time, it is no news."""
        functions, environments = self._wanted
        failed = []

        def report(function: Function, error: CallError | None) -> None:
            if error:
                failed.append(function.name)
                log.error("%s was not reloaded: %s", function.name, error.message)
                return
            if function.route != current[function.name].route:
                self._on_change(self._engine.functions())
            taken = f" after {(time.monotonic() - began) * 1000:.0f}ms" if began else ""
            log.info("%s is at revision %s%s", function.name, function.revision, taken)

        current = _named(self._engine.functions())
        for function in functions:
            if function.name not in current:
                log.info("%s is new: /fn/%s", function.name, function.name)
            elif function.auth is not Auth.NONE and current[function.name].auth is Auth.NONE:
                # Whether or not the revision that comes with it loads.
                self._engine.define(replace(current[function.name], auth=function.auth))
        self._on_change([current.get(each.name, each) for each in functions])
        slow = asyncio.get_running_loop().call_later(_SLOW, log.info, _STILL_RELOADING)
        try:
            await roll_out(self._engine, functions, environments, report)
        finally:
            slow.cancel()
        self._on_change(self._engine.functions())
        if began:
            log.info("the reload failed in part" if failed else "reloaded")
        await self._prune()

    async def _prune(self) -> None:
        async with self.turn:
            functions = (*self._engine.functions(), *self.own.values(), *self.deployed.values())
            environments = (*self.environments, *(each.environment for each in functions))
            keep = {each.code for each in functions if each.code}
            keep |= {each.inputs for used in environments for each in used.dependencies}
            await finish_in_thread(self._snapshots.prune, keep)


def _named(functions: Collection[Function]) -> dict[str, Function]:
    return {function.name: function for function in functions}


def _revisions(functions: list[Function]) -> dict[str, str]:
    return {function.name: function.revision for function in functions}
