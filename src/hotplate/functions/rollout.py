"""Loads a new revision in a candidate sandbox before it gets calls."""

import asyncio
import itertools
import math
from collections.abc import Awaitable, Callable, Collection

from hotplate.aio.tasks import finish
from hotplate.engine.core import Engine
from hotplate.model.errors import CallError
from hotplate.model.function import Function

MOST_COLD_CANDIDATES = 32
"""One edit changes every function of a source. Past this many, only warm ones get a candidate."""


async def roll_out(engine: Engine, function: Function) -> None:
    """Moves a function to a revision once that has loaded. Raises `CallError` if it does not.

    The old revision serves meanwhile, and goes on serving if this fails or is cancelled.
    """
    old, was = engine.function(function.name), engine.status.function(function.name)
    was_failing = engine.status.failure(function.name)
    try:
        if old and old.environment != function.environment and not function.defect:
            await engine.backend.ready_for(function.environment)  # it may outlast start_timeout
        await engine.try_out(function)
    except CallError:
        if was and was_failing and not was.sandboxes:
            engine.define(function)  # neither works, and calls should hear the current reason
        raise


async def roll_out_together(
    engine: Engine,
    functions: Collection[Function],
    prepare: Callable[[], Awaitable[None]],
    commit: Callable[[], Awaitable[None]],
    agree: Callable[[], Awaitable[None]] | None = None,
) -> None:
    """All the functions begin to serve once each has loaded and `commit` has returned, or none.

    `prepare` gets the backend ready for them. `agree` comes between the loads and `commit`, and
    unlike `commit` can be cancelled. Raises `CallError`.

    """
    raise_any_defect(functions)
    serving = {function.name: function.revision for function in engine.functions()}
    changed = [each for each in functions if serving.get(each.name) != each.revision]
    candidates = {function.name: engine.trial(function) for function in changed}
    kept = _kept_warm(changed, engine.status.memory_budget)
    slots = asyncio.Semaphore(MOST_COLD_CANDIDATES)

    async def try_out(function: Function) -> None:
        async with slots:
            try:
                await candidates[function.name].begin_trial(function, may_be_new=True)
            except CallError as error:
                raise naming(function, error) from None
        if function.name not in kept:
            candidates.pop(function.name).end_trial(None)

    async def go_live() -> None:
        await commit()
        for function in functions:
            if candidate := candidates.pop(function.name, None):
                candidate.end_trial(function)
            engine.define(function)

    try:
        await asyncio.shield(prepare())  # a build may outlast any start_timeout
        try:
            async with asyncio.TaskGroup() as group:
                for function in changed:
                    group.create_task(try_out(function), name=f"try out {function.name}")
        except* CallError as failures:
            raise failures.exceptions[0] from None
        if agree:
            await agree()
        await finish(go_live())
    finally:
        for candidate in candidates.values():
            candidate.end_trial(None)


def _kept_warm(functions: list[Function], budget: int | None) -> set[str]:
    """The functions whose candidates wait while the others load, leaving room for those loads."""
    largest = max(map(_memory_of_one, functions), default=0)
    room = (budget or math.inf) / 2 - largest
    few = functions[:MOST_COLD_CANDIDATES]
    needed = itertools.accumulate(map(_memory_of_one, few))
    return {
        function.name
        for function, memory in zip(few, needed, strict=True)
        if memory <= room or len(functions) == 1
    }


def _memory_of_one(function: Function) -> int:
    """What a function's first sandbox takes of the budget, with its parent if it has one."""
    return function.memory * (2 if function.is_loaded_once else 1)


def raise_any_defect(functions: Collection[Function]) -> None:
    for function in functions:
        if function.defect:
            raise naming(function, function.defect)


def naming(function: Function, error: CallError) -> CallError:
    return type(error)(error.reason, f"{function.name}: {error.message}", error.detail)
