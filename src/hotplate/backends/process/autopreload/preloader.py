"""Decides which functions get a parent that has made their imports, and asks the engine for it."""

import asyncio
import contextlib
import itertools
import logging
import time
from collections.abc import Collection
from pathlib import Path

from hotplate.aio.tasks import finish, finish_in_thread
from hotplate.aio.work_queue import WorkQueue
from hotplate.artifacts.import_prefix import third_party
from hotplate.backends.process.autopreload.index import PreloadIndex
from hotplate.backends.process.autopreload.plan import (
    MIN_SAVING,
    HostFeatures,
    PreloadPlan,
    Proposal,
    propose,
    run_probe,
)
from hotplate.backends.process.parent import Fork, ParentInstance
from hotplate.engine.backend import BackendListener
from hotplate.model.errors import CallError
from hotplate.model.function import Environment, Function

log = logging.getLogger(__name__)

MOST_ZYGOTES = 8
_KEPT_FOR = 1800.0
"""Seconds that a parent must be unused before it is given up for another, lest they churn."""
HEAD_START = 0.03
"""Seconds for which a first call has the CPU to itself, before any housekeeping."""

_Revision = tuple[str, str, Environment]


def _revision(function: Function) -> _Revision:
    return function.name, function.revision, function.environment


class Preloader:
    def __init__(self, fork_probe: Fork, file: Path | None) -> None:
        self._fork_probe = fork_probe
        self._index = PreloadIndex(file)
        self._host = HostFeatures()
        self._engine: BackendListener | None = None
        self._proposals: dict[_Revision, Proposal | None] = {}
        self._plans: dict[Proposal | None, PreloadPlan | None] = {}
        """What the probe has left of each proposal."""
        self._served: dict[PreloadPlan, dict[_Revision, Function]] = {}
        self._parents: dict[PreloadPlan, ParentInstance] = {}
        self._waiting: dict[_Revision, Function] = {}
        self._in_use: set[_Revision] = set()
        self._quiet_until = 0.0
        self._probes = itertools.count(1)
        self._queue = WorkQueue("learn imports", self._work, workers=1)

    async def open(self, host: HostFeatures, engine: BackendListener | None) -> None:
        self._host, self._engine = host, engine
        await asyncio.to_thread(self._index.load)

    async def close(self) -> None:
        await self._queue.close()

    async def expect(self, functions: Collection[Function]) -> None:
        """Lets an edit that keeps its imports use their parent, from its first sandbox on."""
        for function in self._preloaded_before(functions):
            plan = self._plans.get(await self._propose(function))
            if plan and self._is_running(plan):
                with contextlib.suppress(CallError):
                    await self._ask(plan, function)

    async def keep(self, functions: Collection[Function]) -> None:
        """Sets the functions in use. Any that was preloaded before is at once preloaded again."""
        self._in_use = set(map(_revision, functions))
        for function in self._preloaded_before(functions):
            self._enqueue(function)
        self._enqueue(None)

    def loaded(self, function: Function, seconds: float) -> None:
        """Considers a function that has made its imports by itself, and so within its limits."""
        if seconds >= MIN_SAVING:
            self._enqueue(function)

    async def try_out(self, plan: PreloadPlan, parent: ParentInstance) -> None:
        """Waits for a parent's imports and for one fork, so that no call finds them failing."""
        await parent.ready()
        await (await parent.fork(f"{parent.id}.trial")).stop()
        self._parents[plan] = parent

    def _preloaded_before(self, functions: Collection[Function]) -> list[Function]:
        known = (each for each in functions if each.name in self._index)
        return [each for each in known if not (each.is_loaded_once or each.builds)]

    def _enqueue(self, function: Function | None) -> None:
        """Queues the function's analysis or, for None, the removal of what is not in use."""
        self._quiet_until = time.monotonic() + HEAD_START
        if function:
            self._waiting[_revision(function)] = function
        self._queue.add(_revision(function) if function else None)

    async def _work(self, revision: _Revision | None) -> None:
        """Runs for one key at a time. Nothing else adds or removes a plan."""
        await asyncio.sleep(self._quiet_until - time.monotonic())
        if revision is None:
            await self._prune()
        elif function := self._waiting.pop(revision, None):
            try:
                await self._preload(function)
            except (CallError, OSError) as error:
                log.info("%s: nothing is preloaded: %s", function.name, error)

    async def _propose(self, function: Function) -> Proposal | None:
        if (revision := _revision(function)) not in self._proposals:
            self._proposals[revision] = await asyncio.to_thread(propose, function, self._host)
        return self._proposals[revision]

    async def _preload(self, function: Function) -> None:
        proposal = await self._propose(function) if _revision(function) in self._in_use else None
        objection = ""
        if proposal and proposal not in self._plans:
            self._plans[proposal], objection = await self._probe(proposal)
        try:
            if proposal and (plan := self._plans[proposal]):
                await self._serve(function, plan)
        except CallError:
            self._plans[proposal] = None
            raise
        finally:
            if objection:  # only now, when the next call already gets what is left
                log.info("%s: preloading stops short, as %s", function.name, objection)

    async def _probe(self, proposal: Proposal) -> tuple[PreloadPlan | None, str]:
        # An earlier probe's slot and cgroup keep its name until they are reused or removed.
        name = f"imports-{next(self._probes)}.trial"
        sandbox = await self._fork_probe(name, proposal.plan.template)
        try:
            return await run_probe(proposal, sandbox)
        finally:
            await finish(sandbox.stop())

    async def _serve(self, function: Function, plan: PreloadPlan) -> None:
        is_new = not self._is_running(plan)
        if is_new and not await self._make_room():
            return
        if not await self._ask(plan, function):
            log.debug("%s: nothing is preloaded, since the memory budget is taken", function.name)
            return
        if is_new or function.name not in self._index:
            await finish_in_thread(self._index.add, function.name)
            log.info("%s: preloaded %s", function.name, ", ".join(third_party(plan.imports)))

    async def _ask(self, plan: PreloadPlan, function: Function | None = None) -> bool:
        """Tells the engine whom the plan serves, and says whether it has a parent for it."""
        served = self._served.setdefault(plan, {})
        if function:
            served[_revision(function)] = function
        functions = served.values()
        return bool(self._engine and await self._engine.preload(plan, plan.template, functions))

    def _is_running(self, plan: PreloadPlan) -> bool:
        return plan in self._parents and self._parents[plan].is_running

    async def _make_room(self) -> bool:
        await self._prune()
        if len(self._parents) >= MOST_ZYGOTES:
            oldest = min(self._parents, key=lambda each: self._parents[each].used_at)
            if time.monotonic() - self._parents[oldest].used_at < _KEPT_FOR:
                return False
            await self._drop(oldest)
        return True

    async def _prune(self) -> None:
        for revision in self._proposals.keys() - self._in_use:
            del self._proposals[revision]
        for proposal in self._plans.keys() - set(self._proposals.values()):
            del self._plans[proposal]
        for plan, served in list(self._served.items()):
            for revision in served.keys() - self._in_use:
                del served[revision]
            if served and self._is_running(plan):
                await self._ask(plan)
            else:
                await self._drop(plan)

    async def _drop(self, plan: PreloadPlan) -> None:
        self._served[plan].clear()
        await self._ask(plan)
        del self._served[plan]
        self._parents.pop(plan, None)
