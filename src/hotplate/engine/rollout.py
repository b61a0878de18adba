"""Moves an engine to new functions. One whose new revision does not load stays as it is."""

import asyncio
from collections.abc import Callable, Collection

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
    """`report` hears of each revision that was tried. Cancelling leaves every function serving."""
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
