"""Loads functions, and starts their sandboxes, before any call asks for them."""

import asyncio
import math
from collections.abc import Mapping

from hotplate.aio.tasks import within
from hotplate.engine.core import Engine
from hotplate.model.errors import CallError, Reason
from hotplate.model.function import Function, Strategy
from hotplate.model.units import format_duration

_POLL_INTERVAL = 0.05


async def load(engine: Engine, function: Function, *, keep: bool) -> None:
    """Sees a function load in one sandbox, which stays if `keep`. Raises `CallError`."""
    limit = 2 * function.scaling.start_timeout  # it may have to wait for memory first
    if not await within(limit, _load(engine, function, keep=keep)):
        message = f"{function.name} got no sandbox in {format_duration(limit)}"
        raise CallError(Reason.START_TIMEOUT, message)


async def _load(engine: Engine, function: Function, *, keep: bool) -> None:
    name, scaling, status = function.name, function.scaling, engine.status

    def has_outcome() -> bool:
        return bool(status.instances(name) or status.failure(name) or not is_current())

    def is_current() -> bool:
        return engine.function(name) == function

    def has_sandboxes() -> bool:
        return bool((found := status.function(name)) and found.sandboxes)

    if keep and scaling.strategy is Strategy.DEDICATED and engine.backend.abilities.own_groups:
        engine.prewarm(name, 1)  # such a group cannot take a candidate in
        await engine.until(has_outcome)
    else:
        await engine.until(lambda: has_outcome() or not has_sandboxes())
    if status.instances(name):
        return
    # A candidate takes no call, so it uses up none of `max_calls`, and it waits for no back-off.
    keep = keep and not scaling.max_calls
    await engine.trial(function).try_out(function, lambda: keep and is_current())
    if status.failure(name):
        engine.prewarm(name, 1)  # only a start of the function's own clears that


def share_budget(engine: Engine, before: Mapping[str, int]) -> dict[str, int]:
    """How many sandboxes each function is to have. Minimums come first, and all fit the budget."""
    room = engine.status.memory_budget or math.inf
    functions = [each for each in engine.functions() if not each.defect]
    counts = dict.fromkeys((each.name for each in functions), 0)
    for wanted in {}, before:
        for function in functions:
            name, scaling = function.name, function.scaling
            count = max(scaling.min_instances, scaling.warm_up, wanted.get(name, 0))
            has_parent = function.is_loaded_once and engine.backend.abilities.fork
            while counts[name] < min(count, scaling.max_instances):
                cost = function.memory * (2 if has_parent and not counts[name] else 1)
                if cost > room:
                    break
                room -= cost
                counts[name] += 1
    return {name: count for name, count in counts.items() if count}


async def warm_up(engine: Engine, missing: dict[str, int]) -> None:
    """Starts these many sandboxes of each function, and waits for them and for the pools.

    A function is taken out of `missing` once it has them. One that fails is not waited for.
    """
    status = engine.status
    for name, count in missing.items():
        engine.prewarm(name, count)
    while True:
        await asyncio.sleep(_POLL_INTERVAL)  # which also lets a pool begin to refill
        for name in [name for name, n in missing.items() if len(status.instances(name)) >= n]:
            del missing[name]
        if all(status.failure(name) or not engine.function(name) for name in missing):
            return await engine.warm_up()
