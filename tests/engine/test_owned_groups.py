"""What a backend like Kubernetes needs from the engine."""

import asyncio
import logging

import pytest

from hotplate.engine.core import Engine
from hotplate.model.errors import CallError, Reason
from hotplate.model.function import Placement, Strategy
from hotplate.model.invocation import Invocation
from tests.engine.in_memory import Cluster, InMemoryBackend, NamingRuntime
from tests.scheduler.world import POOL, function
from tests.support.waiting import OUTLASTS_ANY_WAIT, soon

DEDICATED = {"strategy": Strategy.DEDICATED, "placement": Placement.SPREAD}


@pytest.fixture
def cluster():
    return Cluster()


def engine_on(cluster, runtime=None):
    return Engine(InMemoryBackend(cluster), runtime or NamingRuntime())


async def pod_of(engine):
    return (await engine.invoke(Invocation("f"))).body.decode()


def count(engine, state):
    return sum(sandbox.state == state for sandbox in engine.status.sandboxes())


async def test_the_backend_is_asked_to_size_the_pool_and_replaces_what_is_claimed(cluster):
    async with engine_on(cluster) as engine:
        engine.configure([function()])
        await soon(lambda: count(engine, "generic") == 2)
        assert await pod_of(engine) == "pod-1"
        await soon(lambda: count(engine, "generic") == 2)
        assert engine.backend.scaled == [2]
        engine.resize_pool(POOL, 1)
        await soon(lambda: len(engine.status.sandboxes()) == 2)
        assert len(cluster.members(POOL)) == 1


async def test_a_claim_that_loses_its_race_takes_the_next_and_leaves_the_winner_alone(cluster):
    async with engine_on(cluster) as first, engine_on(cluster) as second:
        for engine in (first, second):
            engine.configure([function()])
        await soon(lambda: count(first, "generic") == count(second, "generic") == 2)
        assert await asyncio.gather(pod_of(first), pod_of(second)) == ["pod-1", "pod-2"]
        assert [cluster.pods[name].loads for name in ("pod-1", "pod-2")] == [1, 1]
        assert await pod_of(first) == "pod-1"


async def test_a_dedicated_group_goes_from_zero_to_one_and_back(cluster):
    async with engine_on(cluster) as engine:
        engine.configure([function(idle_timeout=0.05, **DEDICATED)])
        assert await pod_of(engine) == "pod-1"
        await soon(lambda: not cluster.pods)
        assert await pod_of(engine) == "pod-2"
        assert engine.backend.scaled == [1, 0, 1]


async def test_a_member_added_from_outside_gets_calls_and_one_that_leaves_finishes(cluster):
    runtime, defined = NamingRuntime(), function(**DEDICATED)
    async with engine_on(cluster, runtime) as engine:
        engine.configure([defined])
        held = engine.submit(Invocation("f", b"hold"))
        await soon(lambda: runtime.held)
        waiting = asyncio.create_task(pod_of(engine))
        await soon(lambda: engine.status.functions()[0].waiting)
        cluster.add(defined, defined)
        assert await waiting == "pod-2"
        assert engine.backend.scaled == [1]
        cluster.pods["pod-1"].listeners[0].leaving()
        assert await pod_of(engine) == "pod-2"
        runtime.held[0].reply(200, (), b"finished")
        assert (await held.result()).body == b"finished"
        await soon(lambda: "pod-1" not in cluster.pods)


async def test_a_group_that_cannot_come_up_fails_its_calls_with_the_cause(cluster):
    cluster.failure = CallError(Reason.START_FAILED, "the quota is used up")
    async with engine_on(cluster) as engine:
        engine.configure([function(**DEDICATED)])
        with pytest.raises(CallError, match="quota") as raised:
            await pod_of(engine)
    assert raised.value.reason is Reason.START_FAILED


async def test_sandboxes_are_detached_and_the_next_server_adopts_the_current_ones(cluster):
    async with engine_on(cluster) as engine:
        engine.configure([function(), function("g")])
        warm = await pod_of(engine)
        stale = (await engine.invoke(Invocation("g"))).body.decode()
    assert {warm, stale} <= set(cluster.pods)
    async with engine_on(cluster) as engine:
        engine.configure([function(), function("g", revision="2")])
        await engine.warm_up()
        assert await pod_of(engine) == warm
        assert cluster.pods[warm].loads == 1
        await soon(lambda: stale not in cluster.pods)
        assert len(cluster.members(POOL)) == 2


async def test_a_backend_that_cannot_pause_says_so_once_and_still_reuses(cluster, caplog):
    async with engine_on(cluster) as engine:
        engine.configure([function(pause_after=0), function("g", pause_after=0)])
        first = await pod_of(engine)
        await soon(lambda: any((each.idle or 0) > 0.02 for each in engine.status.sandboxes()))
        assert await pod_of(engine) == first
    warnings = [record for record in caplog.records if record.levelno >= logging.WARNING]
    assert ["cannot pause" in record.message for record in warnings] == [True]


async def test_an_external_lease_holds_a_slot_until_its_block_ends(cluster):
    async with engine_on(cluster) as engine:
        engine.configure([function(max_instances=1)])
        async with engine.lease("f", term=OUTLASTS_ANY_WAIT) as lease:
            call = engine.submit(Invocation("f"))
            assert lease.held
            assert engine.status.functions()[0].waiting == 1
        assert (await call.result()).body.decode() == lease.instance.id
        async with engine.lease("f", term=0.01) as forgotten:
            assert await pod_of(engine) == lease.instance.id
            assert not forgotten.held


async def test_a_new_revision_is_tried_beside_a_group_that_is_at_its_maximum(cluster):
    async with engine_on(cluster) as engine:
        engine.configure([function(max_instances=1, **DEDICATED)])
        old = await pod_of(engine)
        await engine.try_out(function(revision="2", max_instances=1, **DEDICATED))
        assert not engine.status.leases, "the trial's slot is left to expire"
        assert await pod_of(engine) != old
