"""Claims on background calls in PostgreSQL."""

import asyncio
import contextlib
import os

import pytest

from hotplate.model.background import Job, JobRequest, JobResult, JobStatus
from hotplate.model.units import MIB
from hotplate.store.jobs import Idempotency
from hotplate.store.postgres.jobs import SharedJobStore
from hotplate.store.postgres.shared import open_shared_state
from tests.support.postgres import query
from tests.support.services import needs

pytestmark = needs("postgres")

REQUEST = JobRequest("POST", "/", b"", [], b"")


@pytest.fixture
async def stores(database):
    async with contextlib.AsyncExitStack() as stack:
        enter = stack.enter_async_context
        shared = [await enter(open_shared_state(database, 3600.0, b"key")) for _ in range(3)]
        yield [await enter(SharedJobStore(each)) for each in shared]


def succeeded(job, ended=0.0):
    job.status, job.ended = JobStatus.SUCCEEDED, ended
    return job


def reply(body):
    return JobResult(200, (("a", "b"),), body)


async def test_servers_that_claim_together_get_each_job_once_and_the_totals_hold(stores, database):
    jobs = [Job(f"bg{number}", "fg"[number % 2], 0, 10) for number in range(90)]
    await asyncio.gather(*(stores[n % 3].add(job, REQUEST, None) for n, job in enumerate(jobs)))

    async def work(store):
        done = []
        while claimed := await store.claim({"f": 2, "g": 2}, 1.0, []):
            for job, epoch in claimed:
                assert await store.settle(succeeded(job), reply(b""), epoch)
                done.append(job.id)
            await store.trim(-1.0, 100 * MIB)
        return done

    assert query(database, "SELECT sum(count), sum(size) FROM job_totals") == [(90, 900)]
    done = await asyncio.gather(*map(work, stores))
    assert sorted(each for ids in done for each in ids) == sorted(each.id for each in jobs)
    await stores[0].trim(-1.0, 100 * MIB)
    assert query(database, "SELECT * FROM job_totals") == []
    assert query(database, "SELECT * FROM requests") == []


async def test_only_the_latest_claim_decides_the_outcome(stores, database):
    stalled, other, _ = stores
    await stalled.add(Job("bg1", "f", 0, 0), REQUEST, None)
    [(job, first)] = await stalled.claim({"f": 1}, 1.0, [])
    assert (await other.release_expired(), await other.claim({"f": 1}, 1.0, [])) == (0, [])
    query(database, "UPDATE jobs SET lease = now() - interval '1s'")
    assert await other.release_expired() == 1
    [(_, second)] = await other.claim({"f": 1}, 1.0, [])
    assert await stalled.renew({"bg1": first}) == {"bg1"}
    assert not await stalled.settle(succeeded(job), reply(b"early"), first)
    assert await other.settle(job, reply(b"decided"), second)
    assert not await stalled.settle(job, reply(b"late"), first)
    assert (await stalled.result("bg1")).body == b"decided"


async def test_a_scheduled_time_is_not_fired_again_once_its_call_has_expired(stores):
    first, late, _ = stores
    once = Idempotency("schedule f 60", "", 60.0)
    assert await first.add(Job("bg1", "f", 0, 0), REQUEST, once) is None
    await first.set_last_fired("f", "every minute", 60.0)
    await first.cancel("bg1")
    await first.trim(float("inf"), 100 * MIB)
    await late.set_last_fired("f", "every minute", 0.0)
    assert await late.add(Job("bg2", "f", 0, 0), REQUEST, once)
    assert await late.latest(None, None, 9, None) == []


async def test_large_results_push_out_their_own_function_s_first(stores):
    store, body = stores[0], os.urandom(MIB)
    for number, function in enumerate(["quiet", *["loud"] * 8]):
        await store.add(Job(f"bg{number}", function, 0, 0), REQUEST, None)
        [(job, epoch)] = await store.claim({function: 1}, 1.0, [])
        await store.settle(succeeded(job, number), reply(body if number else b"small"), epoch)
    await store.trim(0.0, 4 * MIB)
    assert [job.id for job in await store.latest(None, None, 9, None)] == [
        "bg8",
        "bg7",
        "bg6",
        "bg0",
    ]
    assert await store.result_head("bg8") == (reply(b""), MIB)
    assert await store.result_head("bg0") == (reply(b"small"), 5)
