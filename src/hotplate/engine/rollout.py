"""Moves an engine to new functions: each as it loads, or all together."""

import asyncio
import itertools
import math
from collections.abc import Awaitable, Callable, Collection

from hotplate.aio.tasks import finish
from hotplate.engine.core import Engine
from hotplate.model.errors import CallError
from hotplate.model.function import Environment, Function

MOST_COLD_TRIALS = 32
"""One edit changes every function of a source. Past this many, only warm ones are tried first."""

Report = Callable[[Function, CallError | None], None]


async def roll_out(
    engine: Engine,
    functions: Collection[Function],
    environments: Collection[Environment],
    report: Report,
) -> None:
    """One whose new revision does not load stays as it is. `report` hears of each that was tried.

    Cancelling leaves every function serving.
    """
    current = {function.name: function for function in engine.functions()}
    status = {each.name: each for each in engine.status.functions()}
    changed = [
        function
        for function in functions
        if function.name in current and current[function.name].revision != function.revision
    ]
    few = len(changed) <= MOST_COLD_TRIALS
    trials = {
        each.name: each for each in changed if few or each.defect or status[each.name].sandboxes
    }
    prepared = engine.provide_for([*current.values(), *functions], environments)

    async def try_out(function: Function) -> None:
        if function.environment != current[function.name].environment:
            await asyncio.shield(prepared)  # a build may take longer than any start_timeout
        try:
            await engine.try_out(function)
        except CallError as error:
            was = status[function.name]
            if was.problem and not was.sandboxes:
                engine.define(function)  # neither works, and calls should hear the current reason
            report(function, error)
        else:
            report(function, None)

    for name in current.keys() - {function.name for function in functions}:
        engine.remove(name)
    for function in functions:
        if function.name not in trials:
            engine.define(function)
    async with asyncio.TaskGroup() as group:
        for function in trials.values():
            group.create_task(try_out(function), name=f"try out {function.name}")
    engine.provide_for(engine.functions(), environments)


async def roll_out_together(
    engine: Engine,
    functions: Collection[Function],
    environments: Collection[Environment],
    commit: Callable[[], Awaitable[None]],
) -> None:
    """Once every one has loaded and `commit` has returned, all begin to serve. Or else none does.

    Raises `CallError`. Pools that were made for them stay until the next `provide_for`.
    """
    for function in functions:
        if function.defect:
            raise _of(function, function.defect)
    serving = {function.name: function.revision for function in engine.functions()}
    changed = [each for each in functions if serving.get(each.name) != each.revision]
    trials = {function.name: engine.trial(function) for function in changed}
    kept = _kept_warm(changed, engine.status.memory_budget)
    turns = asyncio.Semaphore(MOST_COLD_TRIALS)

    async def try_out(function: Function) -> None:
        async with turns:
            try:
                await trials[function.name].begin_trial(function, may_be_new=True)
            except CallError as error:
                raise _of(function, error) from None
        if function.name not in kept:
            trials.pop(function.name).end_trial(None)

    async def go_live() -> None:
        await commit()
        for function in functions:
            if trial := trials.pop(function.name, None):
                trial.end_trial(function)
            engine.define(function)

    try:
        # A build may take longer than any start_timeout.
        await asyncio.shield(engine.provide_for([*engine.functions(), *functions], environments))
        try:
            async with asyncio.TaskGroup() as group:
                for function in changed:
                    group.create_task(try_out(function), name=f"try out {function.name}")
        except* CallError as failures:
            raise failures.exceptions[0] from None
        await finish(go_live())
    finally:
        for trial in trials.values():
            trial.end_trial(None)


def _kept_warm(functions: list[Function], budget: int | None) -> set[str]:
    """Those whose sandboxes wait for the others' loads. They must leave room for those."""
    largest = max((function.memory for function in functions), default=0)
    room = (budget or math.inf) / 2 - largest
    few = functions[:MOST_COLD_TRIALS]
    needed = itertools.accumulate(function.memory for function in few)
    return {
        function.name
        for function, memory in zip(few, needed, strict=True)
        if memory <= room or len(functions) == 1
    }


def _of(function: Function, error: CallError) -> CallError:
    return CallError(error.reason, f"{function.name}: {error.message}", error.detail)
