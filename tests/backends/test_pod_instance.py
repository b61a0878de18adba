"""A pod's claim, in races that a real cluster cannot be made to lose on cue."""

import asyncio
from dataclasses import replace
from unittest.mock import AsyncMock, MagicMock, Mock

import pytest

from hotplate.backends.kubernetes import names
from hotplate.backends.kubernetes.instance import PodInstance
from hotplate.backends.kubernetes.pod_leases import PodLeases
from hotplate.clients.kubernetes.api import Conflict
from hotplate.engine.backend import ClaimLost
from hotplate.model.function import Code, Environment, Function, Handler
from tests.support.waiting import soon

FUNCTION = Function("f", "1", Handler("f.py"), Environment("python"))


def pod(version, *, in_pool=True, uid="a"):
    labels = {names.POOL: "pool"} if in_pool else {}
    return {"metadata": {"name": "p", "uid": uid, "resourceVersion": version, "labels": labels}}


def pooled(api):
    cluster = MagicMock(api=api, leases=PodLeases(90), image_for=AsyncMock())
    cluster.archives.using_code().__aexit__.return_value = False
    instance = PodInstance("one", "p", FUNCTION.template(), cluster, Mock())
    instance.bind(pod("1"))
    instance.link, instance.was_reached = AsyncMock(), True
    return instance


async def test_a_claim_that_conflicts_with_a_change_of_status_is_made_on_the_new_version():
    api = AsyncMock()
    api.patch.side_effect = [Conflict(409, "changed"), pod("3", in_pool=False)]
    api.get.return_value = pod("2")
    await pooled(api).claim(FUNCTION)
    versions = [each.args[2]["metadata"]["resourceVersion"] for each in api.patch.call_args_list]
    assert versions == ["1", "2"]


@pytest.mark.parametrize(
    "latest", [pod("2", in_pool=False), pod("2", uid="b"), None], ids=["taken", "replaced", "gone"]
)
async def test_a_claim_is_lost_once_the_pod_is_not_in_the_pool(latest):
    api = AsyncMock()
    api.patch.side_effect, api.get.return_value = Conflict(409, "changed"), latest
    with pytest.raises(ClaimLost):
        await pooled(api).claim(FUNCTION)
    assert api.patch.call_count == 1


async def test_a_claim_that_cannot_reach_its_pod_leaves_its_death_to_the_engine(monkeypatch):
    monkeypatch.setattr("hotplate.backends.kubernetes.instance._EXIT_DELAY", 3600)
    api, listener = AsyncMock(), Mock()
    api.patch.return_value = pod("2", in_pool=False)
    (instance := pooled(api)).watch(listener)
    instance.link.unpack.side_effect = ConnectionRefusedError
    claiming = asyncio.create_task(instance.claim(replace(FUNCTION, code=Code("digest", "/code"))))
    await soon(lambda: instance.link.unpack.called)
    assert not claiming.done()
    instance.changed(None)
    assert listener.exited.called
    for _ in range(10):
        await asyncio.sleep(0)
    assert claiming.cancel()  # as the engine does, and it had not failed the call by then
    with pytest.raises(asyncio.CancelledError):
        await claiming
