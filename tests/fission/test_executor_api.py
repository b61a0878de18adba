"""What the executor does with a function that the router has seen before we have."""

import asyncio
from types import SimpleNamespace

from hotplate.fronts.fission.executor import api
from hotplate.fronts.fission.resources.resource_cache import ResourceCache
from tests.support.fission import function, newdeploy
from tests.support.waiting import TIMEOUT


async def test_it_answers_as_soon_as_the_function_arrives(monkeypatch):
    monkeypatch.setattr(api, "_ARRIVAL_TIMEOUT", 2 * TIMEOUT)
    asked, arrived = asyncio.Event(), asyncio.Event()

    async def until_known(_):
        asked.set()
        await arrived.wait()

    async def settled(_):
        return "its target" if arrived.is_set() else None

    reconciler = SimpleNamespace(
        resources=ResourceCache(), until_known=until_known, settled=settled
    )
    executor = api.Executor(reconciler, None, None, None)
    posted = api._function(function("late", strategy=newdeploy()))
    async with asyncio.timeout(TIMEOUT):
        finding = asyncio.ensure_future(executor._target(posted))
        await asked.wait()
        arrived.set()
        assert await finding == "its target"
