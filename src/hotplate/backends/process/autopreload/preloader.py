"""Decides which functions get a zygote of their own, and keeps the number of those bounded."""

import asyncio
import logging
import time
from collections.abc import Callable, Collection

from hotplate.aio.tasks import finish, finish_in_thread
from hotplate.aio.work_queue import WorkQueue
from hotplate.artifacts.import_prefix import third_party
from hotplate.backends.process.autopreload.index import Roster
from hotplate.backends.process.autopreload.plan import (
    WORTH_SAVING,
    Lesson,
    Machine,
    Proposal,
    Verdict,
    propose,
    try_out,
)
from hotplate.backends.process.autopreload.warm_zygote import HEAD_START, Fork, Nursery
from hotplate.backends.process.instance import ProcessInstance
from hotplate.backends.process.zygote import Zygote
from hotplate.model.errors import CallError
from hotplate.model.function import Environment, Function

log = logging.getLogger(__name__)

MOST_ZYGOTES = 8
_KEPT_FOR = 1800.0
"""Until it has been unused for this long, one is not given up for another. They would churn."""

_Revision = tuple[str, str, Environment]


def _revision(function: Function) -> _Revision:
    return function.name, function.revision, function.environment


class Preloader:
    def __init__(self, fork: Fork, launch: Callable[[Lesson], Zygote], roster: Roster) -> None:
        self._fork = fork
        self._launch = launch
        self._roster = roster
        self._machine = Machine()
        self._proposals: dict[_Revision, Proposal | None] = {}
        self._verdicts: dict[Proposal, Verdict] = {}
        self._nurseries: dict[Lesson, Nursery] = {}
        self._waiting: dict[_Revision, Function] = {}
        self._in_use: set[_Revision] = set()
        self._quiet_until = 0.0
        self._queue = WorkQueue("learn imports", self._work, workers=1)

    async def open(self, machine: Machine) -> None:
        self._machine = machine
        await asyncio.to_thread(self._roster.load)

    async def close(self) -> None:
        await self._queue.close()
        while self._nurseries:
            await self._nurseries.popitem()[1].close()

    async def keep(self, functions: Collection[Function]) -> None:
        """These are all that are in use. After an edit or a restart, none waits for a slow load."""
        self._in_use = set(map(_revision, functions))
        for function in functions:
            if function.name in self._roster:
                await self._propose(function)
                self._enqueue(function)
        self._enqueue(None)

    def loaded(self, function: Function, seconds: float) -> None:
        """It has made its imports by itself, and so within its limits."""
        if seconds >= WORTH_SAVING:
            self._enqueue(function)

    async def take(self, function: Function) -> ProcessInstance | None:
        """A generic sandbox that has made this function's opening imports, if there is a way."""
        if function.name in self._roster:
            await self._propose(function)  # a reload may ask before `keep` has read the edit
        lesson = self._lesson(self._proposals.get(_revision(function)))
        nursery = self._nurseries.get(lesson) if lesson else None
        return await nursery.take() if nursery and nursery.is_usable else None

    def _lesson(self, proposal: Proposal | None) -> Lesson | None:
        verdict = self._verdicts.get(proposal) if proposal else None
        return verdict.lesson if verdict else None

    def _enqueue(self, function: Function | None) -> None:
        """Queues the function's analysis or, for None, the removal of what is not in use."""
        self._quiet_until = time.monotonic() + HEAD_START
        if function:
            self._waiting[_revision(function)] = function
        self._queue.add(_revision(function) if function else None)

    async def _work(self, revision: _Revision | None) -> None:
        """Runs for one key at a time. Nothing else adds or removes a verdict or a nursery."""
        await asyncio.sleep(self._quiet_until - time.monotonic())
        if revision is None:
            await self._tidy()
        elif function := self._waiting.pop(revision, None):
            try:
                await self._learn(function)
            except (CallError, OSError) as error:
                log.info("%s: nothing is preloaded: %s", function.name, error)

    async def _propose(self, function: Function) -> Proposal | None:
        if (revision := _revision(function)) not in self._proposals:
            self._proposals[revision] = await asyncio.to_thread(propose, function, self._machine)
        return self._proposals[revision]

    async def _learn(self, function: Function) -> None:
        if _revision(function) not in self._in_use or not (
            proposal := await self._propose(function)
        ):
            return
        if proposal not in self._verdicts:
            verdict = self._verdicts[proposal] = await self._try_out(proposal)
            if verdict.objection:
                log.info("%s: preloading stops short, as %s", function.name, verdict.objection)
        if not (lesson := self._lesson(proposal)):
            return
        nursery = self._nurseries.get(lesson)
        is_new = not (nursery and nursery.is_usable)
        if is_new:
            if not await self._make_room():
                return
            await self._open_nursery(proposal, lesson)
        if is_new or function.name not in self._roster:
            await finish_in_thread(self._roster.add, function.name)
            log.info("%s: preloaded %s", function.name, ", ".join(third_party(lesson.imports)))

    async def _try_out(self, proposal: Proposal) -> Verdict:
        sandbox = await self._fork("imports.trial", proposal.lesson.template, None, trial=True)
        try:
            return await try_out(proposal, sandbox)
        finally:
            await finish(sandbox.stop())

    async def _open_nursery(self, proposal: Proposal, lesson: Lesson) -> None:
        nursery = Nursery(self._launch(lesson), lesson.template, self._fork)
        self._nurseries[lesson] = nursery
        try:
            await nursery.open()
        except CallError:
            self._verdicts[proposal] = Verdict(None)
            await self._drop(lesson)
            raise

    async def _make_room(self) -> bool:
        await self._tidy()
        if len(self._nurseries) >= MOST_ZYGOTES:
            oldest = min(self._nurseries, key=lambda each: self._nurseries[each].used_at)
            if time.monotonic() - self._nurseries[oldest].used_at < _KEPT_FOR:
                return False
            await self._drop(oldest)
        return True

    async def _tidy(self) -> None:
        for revision in self._proposals.keys() - self._in_use:
            del self._proposals[revision]
        for proposal in self._verdicts.keys() - set(self._proposals.values()):
            del self._verdicts[proposal]
        wanted = {verdict.lesson for verdict in self._verdicts.values()}
        for lesson, nursery in list(self._nurseries.items()):
            if lesson not in wanted or not nursery.is_usable:
                await self._drop(lesson)

    async def _drop(self, lesson: Lesson) -> None:
        await finish(self._nurseries.pop(lesson).close())
