"""The function registry: what one engine is to serve, and the steps that take it there.

A front gives the registry *specs*, which are functions as the front has read them. The backend
*resolves* a spec into what can run there, for example by pinning its image to a digest. The
registry defines the result in the engine, at once or through a rollout, and keeps the pools and the
backend in step. It keeps the specs, so it can follow a tag without asking the front again.
"""

import asyncio
import contextlib
import logging
import math
import time
from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from hotplate.aio.single_flight import SingleFlight
from hotplate.aio.tasks import Tasks
from hotplate.aio.work_queue import WorkQueue
from hotplate.engine.core import Engine
from hotplate.functions.rollout import naming, raise_any_defect, roll_out, roll_out_together
from hotplate.functions.steps import Plan, Steps, has_steps, held, is_held
from hotplate.model.errors import CallError, Fault
from hotplate.model.function import Auth, Code, Environment, Function

log = logging.getLogger(__name__)

Changes = Mapping[str, Function | None]
"""Specs by name. None removes a function."""

_ROUND_EVERY = 0.05
"""Telling the backend takes a pass over every function, so those made on demand share a round."""
_RETRY_AFTER = 10.0


class RolloutPolicy:
    """How a front's functions change revision. This one gives each new revision calls at once."""

    def needs_candidate(self, old: Function, new: Function, changing: int) -> bool:
        """Whether `new` must load before it gets calls. `changing` functions change together."""
        return False

    def rolled_out(self, old: Function, new: Function, error: CallError | None) -> None:
        """Hears how a candidate has fared."""
        if error:
            log.error("%s keeps its last revision: %s", new.name, error.message)


@dataclass(frozen=True, slots=True)
class _Entry:
    spec: Function
    resolved: Function
    plan: Plan = field(default_factory=Plan)


_Entries = Mapping[str, _Entry | None]


class FunctionRegistry:
    """Use `apply` or `configure` for declared functions, and `ensure` for those made on demand."""

    def __init__(
        self, engine: Engine, policy: RolloutPolicy | None = None, steps: Steps | None = None
    ) -> None:
        """`steps` is needed only if a function may have a build or a release command."""
        self.engine = engine
        self._steps = steps
        self.lock = asyncio.Lock()
        """Keeps `follow_tags` out of a change that takes a front several steps."""
        self._policy = policy or RolloutPolicy()
        self._functions: dict[str, _Entry] = {}
        self._pools: dict[str, _Entry] = {}
        self._environments: Sequence[Environment] = ()
        self._candidates: dict[str, Function] = {}
        self._failed_steps: dict[str, Function] = {}
        self._retries = Tasks()
        self._rollouts = WorkQueue("roll out", self._roll_out)
        self._making: SingleFlight[str, None] = SingleFlight(most=0)
        self._asked_at: dict[str, float] = {}
        self._next_round: dict[str, _Entry] = {}
        self._last_round_at = -math.inf
        self._is_deferred = False
        self._preparing: Awaitable[None] | None = None

    async def close(self) -> None:
        """Stops the rollouts. Every function goes on serving."""
        await self._rollouts.close()
        await self._making.close()
        await self._retries.close()

    # Functions that a front declares

    async def apply(
        self, functions: Changes, pools: Changes | None = None, *, refresh: bool = False
    ) -> None:
        """Changes the named functions and pools, and returns without waiting for rollouts.

        A pool is given as a function that would draw on it, which is never defined. `refresh`
        asks again what the images' tags stand for.
        """
        self._adopt(*await self._resolve(functions, pools or {}, refresh=refresh))

    async def configure(
        self, specs: Iterable[Function], environments: Sequence[Environment], *, refresh: bool
    ) -> bool:
        """Makes these the only functions, and keeps pools for these environments as well.

        It does nothing, and returns False, if nothing has changed and this is no `refresh`.
        """
        wanted = dict.fromkeys(self._functions) | {each.name: each for each in specs}
        entries, _ = await self._resolve(wanted, {}, refresh=refresh)
        is_same = entries == self._functions and _sized(environments) == _sized(self._environments)
        if is_same and self._preparing and not refresh:
            return False
        self._environments = environments
        if refresh:
            self._failed_steps.clear()
        self._adopt(entries)
        return True

    def define(self, functions: Changes) -> None:
        """Like `apply`, for functions that have nothing for the backend to resolve."""
        self._adopt(
            {name: _Entry(each, each) if each else None for name, each in functions.items()}
        )

    async def apply_together(
        self,
        specs: Sequence[Function],
        commit: Callable[[list[Function]], Awaitable[None]],
        agree: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        """Changes all these functions or none. Raises `CallError`.

        `commit` is given them, resolved, when all have loaded and before any of them serves.
        """
        fitted = await self.engine.backend.fit(specs, afresh=True)
        entries = [await self._entry(*each) for each in zip(specs, fitted, strict=True)]

        async def committing() -> None:
            await commit(resolved)
            self._functions |= {each.spec.name: each for each in entries}

        try:
            for name in list(self._candidates):
                self._abandon(name)
            await self._rollouts.join()
            entries = await self._finish_together(entries)
            resolved = [each.resolved for each in entries]
            prepare = partial(self._prepare, [*_builds(entries), *resolved])
            await roll_out_together(self.engine, resolved, prepare, committing, agree)
        finally:
            self._adopt(dict(self._functions))  # resumes rollouts, and drops pools that are spare

    async def withdraw(self, name: str, timeout: float, successor: Function | None) -> None:
        """Removes a function, or replaces it whether or not its successor loads.

        Before a removal, the calls that are waiting get `timeout` seconds to begin.
        """
        entries, _ = await self._resolve({name: successor}, {}, refresh=False)
        self._abandon(name)
        try:
            if entry := entries[name]:
                self.engine.define(held(each) if has_steps(each := entry.resolved) else each)
            else:
                await self.engine.withdraw(name, timeout)
        finally:
            self._adopt(entries)

    def substitute(self, function: Function, error: CallError) -> None:
        """Serves another revision in place of the wanted one, which has failed with `error`."""
        self._abandon(function.name)
        self.engine.define(function)
        self.engine.status.note_rejection(function.name, error)
        self._prepare()

    def wanted(self, name: str) -> Function | None:
        """What the function's spec was resolved to, whether or not that serves."""
        return entry.resolved if (entry := self._functions.get(name)) else None

    async def settled(self) -> None:
        """Waits until no rollout is under way."""
        await self._rollouts.join()

    # Functions that callers ask for

    async def ensure(
        self, name: str, make: Callable[[], Awaitable[Function]], *, prepare: bool = True
    ) -> Function:
        """The function of that name, which `make` gives the spec of when it is first asked for.

        Without `prepare` the backend hears of it only with the next change, which is quicker.
        """
        while (function := self.engine.function(name)) is None:
            await self._making.get(name, partial(self._make, make, prepare=prepare))
        self._asked_at[name] = time.monotonic()
        return function

    def forget_unused(self, idle_for: float) -> None:
        """Removes the functions made by `ensure` that have been idle for that long."""
        busy, long_ago = self.engine.status.waiting(), time.monotonic() - idle_for
        unused = [
            name
            for name, asked_at in self._asked_at.items()
            if asked_at < long_ago and name not in busy and not self.engine.expects_calls(name)
        ]
        if unused:
            self._adopt(dict.fromkeys(unused))

    async def _make(self, make: Callable[[], Awaitable[Function]], *, prepare: bool) -> None:
        [resolved] = await self.engine.backend.fit([spec := await make()])
        self._next_round[spec.name] = _Entry(spec, resolved)
        if prepare:
            await asyncio.sleep(max(self._last_round_at + _ROUND_EVERY - time.monotonic(), 0))
        if entries := self._next_round:
            self._next_round, self._last_round_at = {}, time.monotonic()
            self._asked_at |= dict.fromkeys(entries, time.monotonic())
            self._adopt(entries, prepare=prepare)

    # Tags

    async def follow_tags(
        self, every: float, *, moved: Callable[[], object] = list, forget_after: float = math.inf
    ) -> None:
        """Calls `forget_unused` and `refresh` for ever, and `moved` whenever a tag has moved."""
        while True:
            await asyncio.sleep(every)
            async with self.lock:
                self.forget_unused(forget_after)
                if await self.refresh():
                    moved()

    async def refresh(self, *, retry: bool = False) -> bool:
        """Moves functions and pools to what their tags now stand for, and says if any has moved.

        With `retry`, the rollouts that have failed are tried again too.
        """
        old_functions, old_pools = dict(self._functions), dict(self._pools)
        specs = _specs(old_functions), _specs(old_pools)
        functions, pools = await self._resolve(*specs, refresh=True)
        functions = _moved(old_functions, functions, self._functions, retry=retry)
        pools = _moved(old_pools, pools, self._pools, retry=retry)
        if functions or pools:
            self._adopt(functions, pools)
        return bool(functions or pools)

    # What is in use

    @contextlib.contextmanager
    def deferring(self) -> Iterator[None]:
        """Tells the backend what is in use only at the end, so that it removes nothing before.

        This is for a start, while some functions are not known yet.
        """
        self._is_deferred = True
        try:
            yield
        finally:
            self._is_deferred = False
        self._prepare()

    async def prepared(self) -> None:
        """Waits for the backend to have acted on what it was last told."""
        if self._preparing:
            await asyncio.shield(self._preparing)

    def snapshots(self, more: Collection[Function] = ()) -> set[Code]:
        """The snapshots that the registry's functions, and `more`, may yet need."""
        functions = [*self._in_use(), *(each.spec for each in self._functions.values()), *more]
        environments = {*self._environments, *(each.environment for each in functions)}
        inputs = {each.inputs for used in environments for each in used.dependencies}
        inputs |= {each.inputs for used in functions for each in used.all_dependencies()}
        return inputs | {each.code for each in functions if each.code}

    def plans(self) -> list[Plan]:
        return [each.plan for each in self._functions.values()]

    def _in_use(self) -> list[Function]:
        functions = self.engine.functions()
        for index, function in enumerate(functions):
            # The engine keeps its own if an equal one is defined, though `pool_size` may differ.
            if (entry := self._functions.get(function.name)) and entry.resolved == function:
                functions[index] = entry.resolved
        pools = (each.resolved for each in self._pools.values())
        # Builds too, so that their packages stay installed for the next one.
        builds = _builds(self._functions.values())
        return [*builds, *functions, *self._candidates.values(), *pools]

    def _prepare(self, more: Collection[Function] = ()) -> Awaitable[None]:
        self._preparing = self.engine.provide_for([*self._in_use(), *more], self._environments)
        return self._preparing

    # Steps that every change shares

    async def _resolve(self, *tables: Changes, refresh: bool) -> list[_Entries]:
        specs = [spec for table in tables for spec in table.values() if spec]
        resolved = iter(await self.engine.backend.fit(specs, afresh=refresh))
        entries = iter([await self._entry(spec, next(resolved)) for spec in specs])
        return [
            {name: next(entries) if spec else None for name, spec in table.items()}
            for table in tables
        ]

    async def _entry(self, spec: Function, fitted: Function) -> _Entry:
        if not self._steps or not has_steps(fitted):
            return _Entry(spec, fitted)
        plan = await self._steps.plan(spec)
        return _Entry(spec, await self._steps.skip_done(fitted, plan), plan)

    async def _finish_together(self, entries: list[_Entry]) -> list[_Entry]:
        """Runs every build before any release command, which cannot be undone."""
        functions = [each.resolved for each in entries]
        if not self._steps or not any(map(has_steps, functions)):
            return entries
        raise_any_defect(functions)
        self._prepare([*_builds(entries), *functions])
        for step in self._steps.build, self._steps.release:
            for index, each in enumerate(entries):
                try:
                    entries[index] = replace(each, resolved=await step(each.resolved, each.plan))
                except CallError as error:
                    raise naming(each.spec, error) from None
        return entries

    def _adopt(
        self, functions: _Entries, pools: _Entries | None = None, *, prepare: bool = True
    ) -> None:
        for table, changes in (self._functions, functions), (self._pools, pools or {}):
            for name, entry in changes.items():
                if entry:
                    table[name] = entry
                else:
                    table.pop(name, None)
        for name in functions.keys() - self._functions.keys():
            self._abandon(name)
            self._asked_at.pop(name, None)
            self.engine.remove(name)
        pairs = [(self.engine.function(n), e.resolved) for n, e in functions.items() if e]
        changing = sum(bool(old and old.revision != new.revision) for old, new in pairs)
        for old, new in pairs:
            if new not in (self._candidates.get(new.name), self._failed_steps.get(new.name)):
                self._change(old, new, changing)
        if prepare and not self._is_deferred:
            self._prepare()

    def _change(self, old: Function | None, new: Function, changing: int) -> None:
        self._abandon(new.name)
        if has_steps(new) and not _serves(old):
            self.engine.define(old := held(new))
        if old and (has_steps(new) or self._needs_candidate(old, new, changing)):
            if old.auth is Auth.NONE and new.auth is not Auth.NONE:
                self.engine.define(replace(old, auth=new.auth))  # whether or not `new` loads
            self._candidates[new.name] = new
            self._rollouts.add(new.name)
        else:
            self.engine.define(new)
            self.engine.status.note_rejection(new.name, None)

    def _needs_candidate(self, old: Function, new: Function, changing: int) -> bool:
        is_change = old.revision != new.revision and not is_held(old)
        return is_change and self._policy.needs_candidate(old, new, changing)

    def _abandon(self, name: str) -> None:
        self._candidates.pop(name, None)
        self._failed_steps.pop(name, None)
        self._rollouts.cancel(name)

    async def _roll_out(self, name: str) -> None:
        if (new := self._candidates.get(name)) is None:
            return
        old, failure = self.engine.function(name), None
        try:
            new = await self._finish(new)
            if old and is_held(old):
                self.engine.define(new)
            else:
                await roll_out(self.engine, new)
        except CallError as error:
            failure = error
            if old and is_held(old):
                self.engine.define(replace(new, defect=error))
            if has_steps(new):
                self._failed_steps[name] = new
                if error.fault is Fault.PLATFORM and not _serves(self.engine.function(name)):
                    self._retries.spawn(self._try_again(new), f"retry {name}")
        del self._candidates[name]
        is_kept = self.engine.function(name) != new  # or else the failure is the function's own
        self.engine.status.note_rejection(name, failure if is_kept else None)
        if not self._candidates and not self._is_deferred:
            self._prepare()
        self._policy.rolled_out(old or new, new, failure)

    async def _try_again(self, function: Function) -> None:
        """For a step that got no sandbox, while its function has nothing else to serve."""
        await asyncio.sleep(_RETRY_AFTER)
        async with self.lock:
            if self._failed_steps.get(name := function.name) is function:
                del self._failed_steps[name]
                self._adopt({name: self._functions[name]})

    async def _finish(self, function: Function) -> Function:
        """Runs a candidate's builds and its release command. Raises `CallError`."""
        if not self._steps or not has_steps(function):
            return function
        name, plan = function.name, self._functions[function.name].plan
        function = await self._steps.release(await self._steps.build(function, plan), plan)
        self._functions[name] = replace(self._functions[name], resolved=function)
        self._candidates[name] = function
        return function


def _builds(entries: Iterable[_Entry]) -> list[Function]:
    return [replace(step, code=None) for each in entries for step in each.plan.builds]


def _serves(function: Function | None) -> bool:
    return function is not None and not function.defect and not is_held(function)


def _specs(entries: Mapping[str, _Entry]) -> Changes:
    return {name: each.spec for name, each in entries.items()}


def _moved(
    old: Mapping[str, _Entry], new: _Entries, now: Mapping[str, _Entry], *, retry: bool
) -> _Entries:
    """The refreshed entries to adopt. A change that was made during the refresh stands."""
    return {
        name: entry
        for name, entry in new.items()
        if entry and now.get(name) is old[name]
        if retry or entry.resolved.revision != old[name].resolved.revision
    }


def _sized(environments: Iterable[Environment]) -> list[tuple[Environment, int]]:
    """For comparing, since two environments that differ only in `pool_size` are equal."""
    return [(each, each.pool_size) for each in environments]
