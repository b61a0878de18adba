import asyncio

import pytest

from hotplate.aio.batching import BatchWriter
from hotplate.aio.supervision import Health
from hotplate.aio.tasks import within
from hotplate.aio.work_queue import Requeue
from hotplate.model.backoff import Backoff
from tests.support.waiting import TIMEOUT, soon

HOUR = 3600.0


class Owner:
    """Each write waits for `may_end`, and raises the next of `faults` until they run out."""

    def __init__(self, *faults, linger=0.0, backoff=HOUR):
        self.items, self.batches, self.faults, self.attempts = [], [], list(faults), 0
        self.may_end = asyncio.Event()
        self.may_end.set()
        self.writer = BatchWriter(
            "write", self.write, linger=lambda: linger, backoff=Backoff(backoff, backoff)
        )

    def add(self, item):
        self.items.append(item)
        self.writer.wake()

    async def begin_slow_write(self, item):
        self.may_end.clear()
        self.add(item)
        await soon(lambda: self.attempts)

    async def write(self):
        self.attempts += 1
        batch = self.items[:]
        await self.may_end.wait()
        if self.faults:
            raise self.faults.pop(0)
        self.batches.append(batch)
        del self.items[: len(batch)]


async def turns_of_the_loop():
    for _ in range(20):
        await asyncio.sleep(0)


async def test_what_arrives_during_a_write_shares_the_next():
    owner = Owner()
    await owner.begin_slow_write(1)
    owner.add(2)
    await turns_of_the_loop()
    owner.add(3)
    owner.may_end.set()
    await soon(lambda: not owner.items)
    owner.add(4)
    await soon(lambda: not owner.items)
    assert owner.batches == [[1], [2, 3], [4]]


@pytest.mark.parametrize("ending", ["flush", "close"])
async def test_it_lingers_and_backs_off_unless_somebody_waits(ending):
    owner = Owner(Requeue(), linger=HOUR)
    owner.add(1)
    await turns_of_the_loop()
    assert owner.attempts == 0
    await owner.writer.flush()
    owner.add(2)
    await turns_of_the_loop()
    assert (owner.attempts, owner.batches) == (1, [])
    assert await within(TIMEOUT, getattr(owner.writer, ending)())
    assert owner.batches == [[1, 2]]


@pytest.mark.parametrize("fault", [Requeue, RuntimeError, asyncio.CancelledError])
async def test_a_failed_write_is_tried_again_unasked_and_a_bug_is_reported(fault):
    with (health := Health()).watching():
        owner = Owner(fault(), backoff=0.01)
    owner.add(1)
    await soon(lambda: owner.batches == [[1]])
    assert health.restarts["write"] == (fault is not Requeue)


@pytest.mark.parametrize("later", [[], [2]])
async def test_a_flush_waits_for_all_that_came_before_it_and_one_that_gives_up_costs_nothing(later):
    owner = Owner()
    await owner.writer.flush()
    await owner.begin_slow_write(1)
    for item in later:
        owner.add(item)
    assert not await within(0.01, owner.writer.flush())
    owner.may_end.set()
    await owner.writer.flush()
    assert owner.batches == ([[1], later] if later else [[1]])


async def test_closing_writes_what_arrives_meanwhile_and_nothing_afterwards():
    owner = Owner(Requeue(), RuntimeError())
    await owner.begin_slow_write(1)
    closing = asyncio.create_task(owner.writer.close())
    await turns_of_the_loop()
    owner.add(2)
    owner.may_end.set()
    await closing
    owner.add(3)
    assert await within(TIMEOUT, owner.writer.flush())
    await turns_of_the_loop()
    assert owner.batches == [[1, 2]]


@pytest.mark.parametrize("fault", [Requeue, RuntimeError])
async def test_closing_gives_up_on_writes_that_keep_failing(fault):
    owner = Owner(*[fault()] * 100)
    owner.add(1)
    assert await within(TIMEOUT, owner.writer.close())
    assert (owner.attempts, owner.items) == (3, [1])


async def test_cancelling_ends_the_write_and_releases_those_who_wait():
    owner = Owner()
    await owner.begin_slow_write(1)
    owner.add(2)
    flushing = asyncio.create_task(owner.writer.flush())
    await turns_of_the_loop()
    await owner.writer.cancel()
    assert await within(TIMEOUT, flushing)
    assert owner.batches == []
