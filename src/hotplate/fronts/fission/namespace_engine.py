"""One engine, and the functions and pools that it is to have."""

import asyncio
import contextlib
import logging
from collections.abc import Iterator, Mapping
from functools import partial

from hotplate.aio.tasks import Tasks
from hotplate.engine.backend import Provider
from hotplate.engine.core import Engine
from hotplate.model.errors import CallError
from hotplate.model.function import Code, Function, Strategy

log = logging.getLogger(__name__)

Changes = Mapping[str, Function | None]


class NamespaceEngine:
    def __init__(self, engine: Engine, provider: Provider) -> None:
        self.engine, self.provider = engine, provider
        self.has_stale_tags = False
        self._is_held_back = False
        self._pools: dict[str, Function] = {}
        self._trials: dict[str, tuple[Function, asyncio.Task[None]]] = {}
        self._tasks = Tasks()

    async def apply(self, functions: Changes, pools: Changes) -> None:
        """None removes one."""
        wanted = [each for each in (*functions.values(), *pools.values()) if each]
        afresh, self.has_stale_tags = self.has_stale_tags, False
        try:
            fitted = {each.name: each for each in await self.provider.fit(wanted, afresh=afresh)}
        except Exception:
            self.has_stale_tags |= afresh
            raise
        for name in pools:
            self._pools.pop(name, None)
        self._pools |= {name: fitted[name] for name in pools if name in fitted}
        for name in functions:
            self._change(name, fitted.get(name))
        self._provide()

    @contextlib.contextmanager
    def holding_back(self) -> Iterator[None]:
        """Until its end the backend is not told what is in use, and so prunes nothing."""
        self._is_held_back = True
        try:
            yield
        finally:
            self._is_held_back = False
        self._provide()

    def snapshots(self) -> set[Code]:
        functions = self._all()
        inputs = {each.inputs for used in functions for each in used.environment.dependencies}
        return inputs | {each.code for each in functions if each.code}

    async def close(self) -> None:
        await self._tasks.cancel()

    def _change(self, name: str, function: Function | None) -> None:
        if trial := self._trials.get(name):
            if trial[0] == function:
                return
            self._trials.pop(name)[1].cancel()
        current = self.engine.function(name)
        if function is None:
            self.engine.remove(name)
        elif current and self._rolls(current, function):
            self._trials[name] = function, self._tasks.keep(partial(self._roll, function), "roll")
        else:
            if function.defect and str(function.defect) != str(current and current.defect):
                log.warning("%s cannot run: %s", name, function.defect)
            self.engine.define(function)

    def _rolls(self, old: Function, new: Function) -> bool:
        """As a Deployment does: what runs goes on serving until its successor is ready."""
        is_dedicated = old.scaling.strategy is new.scaling.strategy is Strategy.DEDICATED
        is_running = bool(self.engine.status.instances(old.name))
        return is_dedicated and is_running and old.revision != new.revision

    async def _roll(self, function: Function) -> None:
        try:
            await self.provider.ready_for(function.environment)
            await self.engine.try_out(function)
        except CallError as error:
            log.error("%s keeps its last revision: %s", function.name, error.message)
        self._trials.pop(function.name, None)
        self._provide()

    def _all(self) -> list[Function]:
        trials = (function for function, _ in self._trials.values())
        return [*self.engine.functions(), *trials, *self._pools.values()]

    def _provide(self) -> None:
        if not self._is_held_back:
            self.engine.provide_for(self._all(), ())
