"""Decides which functions get a zygote of their own, and keeps the number of those bounded."""

import asyncio
import contextlib
import itertools
import logging
import time
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Protocol

import msgspec

from hotplate.aio import deadlines
from hotplate.aio.tasks import Tasks, finish, finish_in_thread
from hotplate.aio.work_queue import WorkQueue
from hotplate.artifacts.import_prefix import third_party
from hotplate.backends.process.autopreload.plan import (
    MIN_SAVING,
    HostFeatures,
    PreloadPlan,
    Proposal,
    propose,
    run_probe,
)
from hotplate.backends.process.instance import ProcessInstance
from hotplate.backends.process.zygote import Zygote
from hotplate.model.errors import CallError, Reason
from hotplate.model.function import Environment, Function, Template

log = logging.getLogger(__name__)

MOST_ZYGOTES = 8
_KEPT_FOR = 1800.0
"""Seconds that a warm zygote must be unused before it is evicted for another, lest they churn."""
HEAD_START = 0.03
"""Seconds for which a first call has the CPU to itself, before any housekeeping."""
_FORK_TIMEOUT = 20.0
_INDEX_FORMAT = 1
_MAX_NAMES = 256

_numbers = itertools.count(1)

_Revision = tuple[str, str, Environment]


def _revision(function: Function) -> _Revision:
    return function.name, function.revision, function.environment


class _Stored(msgspec.Struct):
    format: int
    functions: tuple[str, ...] = ()


class PreloadIndex:
    """The names of the functions that have had imports preloaded, kept across restarts.

    It keeps no imports, which go stale. `load` and `add` block.
    """

    def __init__(self, file: Path | None) -> None:
        self._file = file
        self._names: tuple[str, ...] = ()

    def __contains__(self, name: str) -> bool:
        return name in self._names

    def load(self) -> None:
        if self._file:
            with contextlib.suppress(OSError, ValueError, msgspec.DecodeError):
                stored = msgspec.json.decode(self._file.read_bytes(), type=_Stored)
                if stored.format == _INDEX_FORMAT:
                    self._names = stored.functions[-_MAX_NAMES:]
                else:
                    self._file = None  # it is a newer release's

    def add(self, name: str) -> None:
        if name in self:
            return
        self._names = (*self._names, name)[-_MAX_NAMES:]
        if self._file:
            try:
                self._file.write_bytes(msgspec.json.encode(_Stored(_INDEX_FORMAT, self._names)))
            except OSError as error:
                log.warning("cannot write %s: %s", self._file, error.strerror)


class Fork(Protocol):
    async def __call__(
        self, sandbox_id: str, template: Template, zygote: Zygote | None, *, trial: bool = ...
    ) -> ProcessInstance: ...


class WarmZygote:
    """A zygote that has made some imports, and the one fork of it that waits ready."""

    def __init__(self, zygote: Zygote, template: Template, fork: Fork) -> None:
        self.used_at = time.monotonic()
        self._zygote = zygote
        self._template = template
        self._fork = fork
        self._spare: ProcessInstance | None = None
        self._refilling = Tasks()
        self._is_open = False

    @property
    def is_usable(self) -> bool:
        return self._is_open and self._zygote.is_current

    async def open(self) -> None:
        """Waits for the zygote's first fork, or raises `CallError`. Either way, call `close`."""
        await self._zygote.ready()
        self._spare = await self._new_fork()
        self._is_open = True
        if not self._template.environment.pool_size:
            await self._stop_spare()

    async def take(self) -> ProcessInstance | None:
        """A fork, or None if the zygote has failed, after which it is not used again."""
        self.used_at = time.monotonic()
        if self._spare and self._spare.has_ended:
            await self._stop_spare()
        spare, self._spare = self._spare, None
        if self._template.environment.pool_size and self._is_open and not self._refilling:
            self._refilling.spawn(self._refill(), "fork a spare")
        try:
            return spare or await self._new_fork()
        except CallError:
            self._is_open = False
            return None

    async def close(self) -> None:
        """Stops the spare fork and retires the zygote, which stays while it has sandboxes."""
        self._is_open = False
        await self._refilling.cancel()
        await self._stop_spare()
        self._zygote.retire()

    async def _refill(self) -> None:
        await asyncio.sleep(HEAD_START)
        with contextlib.suppress(CallError):  # `take` meets the error itself
            self._spare = self._spare or await self._new_fork()

    async def _new_fork(self) -> ProcessInstance:
        name = f"preloaded.{next(_numbers)}"
        try:
            async with deadlines.timeout(_FORK_TIMEOUT):  # a package's fork hook may hang
                return await self._fork(name, self._template, self._zygote)
        except TimeoutError:
            raise CallError(Reason.START_TIMEOUT, "its zygote cannot fork") from None

    async def _stop_spare(self) -> None:
        spare, self._spare = self._spare, None
        if spare:
            await spare.stop()


class Preloader:
    def __init__(
        self, fork: Fork, launch: Callable[[PreloadPlan], Zygote], file: Path | None
    ) -> None:
        self._fork = fork
        self._launch = launch
        self._index = PreloadIndex(file)
        self._host = HostFeatures()
        self._proposals: dict[_Revision, Proposal | None] = {}
        self._plans: dict[Proposal | None, PreloadPlan | None] = {}
        """What the probe has left of each proposal."""
        self._warm_zygotes: dict[PreloadPlan, WarmZygote] = {}
        self._waiting: dict[_Revision, Function] = {}
        self._in_use: set[_Revision] = set()
        self._quiet_until = 0.0
        self._queue = WorkQueue("learn imports", self._work, workers=1)

    async def open(self, host: HostFeatures) -> None:
        self._host = host
        await asyncio.to_thread(self._index.load)

    async def close(self) -> None:
        await self._queue.close()
        while self._warm_zygotes:
            await self._warm_zygotes.popitem()[1].close()

    async def keep(self, functions: Collection[Function]) -> None:
        """Sets the functions in use. Any that was preloaded before is at once preloaded again."""
        self._in_use = set(map(_revision, functions))
        for function in functions:
            if function.name in self._index:
                await self._propose(function)
                self._enqueue(function)
        self._enqueue(None)

    def loaded(self, function: Function, seconds: float) -> None:
        """Considers a function that has made its imports by itself, and so within its limits."""
        if seconds >= MIN_SAVING:
            self._enqueue(function)

    async def take(self, function: Function) -> ProcessInstance | None:
        """A generic sandbox that has made the function's first imports, if one can be had."""
        if function.name in self._index:
            await self._propose(function)  # a reload may ask before `keep` has read the edit
        plan = self._plans.get(self._proposals.get(_revision(function)))
        warm = self._warm_zygotes.get(plan) if plan else None
        return await warm.take() if warm and warm.is_usable else None

    def _enqueue(self, function: Function | None) -> None:
        """Queues the function's analysis or, for None, the removal of what is not in use."""
        self._quiet_until = time.monotonic() + HEAD_START
        if function:
            self._waiting[_revision(function)] = function
        self._queue.add(_revision(function) if function else None)

    async def _work(self, revision: _Revision | None) -> None:
        """Runs for one key at a time. Nothing else adds or removes a plan or a warm zygote."""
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
        if proposal and proposal not in self._plans:
            self._plans[proposal], objection = await self._probe(proposal)
            if objection:  # only now, when the next call already gets what is left
                log.info("%s: preloading stops short, as %s", function.name, objection)
        if not proposal or not (plan := self._plans[proposal]):
            return
        is_new = not (plan in self._warm_zygotes and self._warm_zygotes[plan].is_usable)
        if is_new:
            if not await self._make_room():
                return
            await self._open_warm_zygote(proposal, plan)
        if is_new or function.name not in self._index:
            await finish_in_thread(self._index.add, function.name)
            log.info("%s: preloaded %s", function.name, ", ".join(third_party(plan.imports)))

    async def _probe(self, proposal: Proposal) -> tuple[PreloadPlan | None, str]:
        sandbox = await self._fork("imports.trial", proposal.plan.template, None, trial=True)
        try:
            return await run_probe(proposal, sandbox)
        finally:
            await finish(sandbox.stop())

    async def _open_warm_zygote(self, proposal: Proposal, plan: PreloadPlan) -> None:
        warm = self._warm_zygotes[plan] = WarmZygote(self._launch(plan), plan.template, self._fork)
        try:
            await warm.open()
        except CallError:
            self._plans[proposal] = None
            await self._drop(plan)
            raise

    async def _make_room(self) -> bool:
        await self._prune()
        if len(self._warm_zygotes) >= MOST_ZYGOTES:
            oldest = min(self._warm_zygotes, key=lambda each: self._warm_zygotes[each].used_at)
            if time.monotonic() - self._warm_zygotes[oldest].used_at < _KEPT_FOR:
                return False
            await self._drop(oldest)
        return True

    async def _prune(self) -> None:
        for revision in self._proposals.keys() - self._in_use:
            del self._proposals[revision]
        for proposal in self._plans.keys() - set(self._proposals.values()):
            del self._plans[proposal]
        for plan, warm in list(self._warm_zygotes.items()):
            if plan not in self._plans.values() or not warm.is_usable:
                await self._drop(plan)

    async def _drop(self, plan: PreloadPlan) -> None:
        await finish(self._warm_zygotes.pop(plan).close())
