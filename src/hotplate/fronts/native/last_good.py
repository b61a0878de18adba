"""Serves a function's last good revision from the pods that an earlier server has left.

A new server has only the project as it is now. If a function of it does not load, the pods of the
revision before can still be called, but no more of them can be made.
"""

import logging
from dataclasses import replace

from hotplate.aio.tasks import within
from hotplate.fronts.native.served import ServedFunctions
from hotplate.model.errors import CallError
from hotplate.model.function import Auth, Function, Scaling, Strategy
from hotplate.model.release_history import HistoryStore, Served

log = logging.getLogger(__name__)

_ADOPT_WITHIN = 30.0


def last_good(broken: Function, before: Served, history: HistoryStore) -> Function | None:
    """A function with no code that stands for the running pods of a revision, if it has any."""
    scaling, environment = broken.scaling, broken.environment
    is_shared = scaling.strategy is Strategy.POOL and not scaling.max_calls
    if not is_shared or not before.works or before.revision == broken.revision:
        return None
    if not (count := history.running(replace(broken, revision=before.revision))):
        return None
    if environment.dependencies:  # the pods have their own, which may be others
        environment = replace(environment, dependencies=(), pool_size=0)
    kept = Scaling(
        scaling.concurrency,
        max_instances=count,
        keep_instances=count,
        max_queue=scaling.max_queue,
        is_irreplaceable=True,
    )
    return replace(
        broken,
        revision=before.revision,
        environment=environment,
        code=None,
        scaling=kept,
        auth=Auth.API_KEY if before.needs_key else broken.auth,
        defect=None,
        builds=(),
        release=(),
    )


async def adopt(served: ServedFunctions, function: Function, error: CallError) -> bool:
    """Serves what `last_good` gave, and says whether one of its pods answers."""
    engine, name = served.engine, function.name
    async with served.lock:
        served.registry.substitute(function, error)
    served.on_change(engine.functions())

    def has_outcome() -> bool:
        found = engine.status.instances(name) or engine.status.failure(name)
        return bool(found) or not _is_serving(served, function)

    await within(_ADOPT_WITHIN, engine.until(has_outcome))
    if engine.status.instances(name):
        log.warning("%s is served by the running pods of revision %s", name, function.revision)
        return True
    await give_up_when_gone(served, function)
    return False


async def give_up_when_gone(served: ServedFunctions, function: Function) -> None:
    """Returns to the project's revision once no pod is left, so that calls hear its error."""
    engine, name = served.engine, function.name
    await engine.until(
        lambda: not (engine.status.instances(name) and _is_serving(served, function))
    )
    async with served.lock:
        if _is_serving(served, function) and name not in served.deployed:
            log.error("%s has no pod of revision %s left", name, function.revision)
            await served.withdraw(name, 0)


def _is_serving(served: ServedFunctions, function: Function) -> bool:
    current = served.engine.function(function.name)
    return bool(
        current and current.revision == function.revision and current.scaling.is_irreplaceable
    )
