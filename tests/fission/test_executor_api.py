"""What the executor does with a function that the router has seen before we have."""

import asyncio
import json
from types import SimpleNamespace

import pytest

from hotplate.fronts.fission.executor import api
from hotplate.fronts.fission.resources import reading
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
    posted = reading.read_posted(function("late", strategy=newdeploy()))
    async with asyncio.timeout(TIMEOUT):
        finding = asyncio.ensure_future(executor._target(posted))
        await asked.wait()
        arrived.set()
        assert await finding == "its target"


@pytest.mark.parametrize(
    ("address", "is_ours"), [("10.0.0.1:8888", True), ("10.0.0.2:8888", False)]
)
async def test_a_stopping_server_sends_the_router_on_with_its_successor_s_slots(address, is_ours):
    released, posted = [], reading.read_posted(function("f"))
    addresses = SimpleNamespace(release=released.append, holds="10.0.0.1:8888".__eq__)
    targets = {posted.key: SimpleNamespace(engine=SimpleNamespace(draining=True))}
    executor = api.Executor(SimpleNamespace(targets=targets), addresses, None, None)
    metadata = {"name": "f", "namespace": "default"}
    untap = {"FnMetadata": metadata, "FnExecutorType": "poolmgr", "ServiceURL": address}
    request = SimpleNamespace(method="POST")
    response = await api._answer(executor._untap, request, json.dumps(untap).encode())
    expected = (200, None, [address]) if is_ours else (500, False, [])
    assert (response.status, response.keep_alive, released) == expected
