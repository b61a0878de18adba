import asyncio

from hotplate.aio.supervision import Health
from hotplate.aio.work_queue import Requeue, WorkQueue
from hotplate.model.backoff import Backoff
from tests.support.waiting import soon


class Work:
    def __init__(self, **failures):
        self.begun, self.ended, self.failures = [], [], failures
        self.may_end = asyncio.Event()

    async def __call__(self, key):
        self.begun.append(key)
        if failure := self.failures.pop(key, None):
            raise failure
        await self.may_end.wait()
        self.ended.append(key)


async def test_a_waiting_key_runs_once_and_a_running_one_runs_again():
    queue = WorkQueue("work", work := Work(), workers=1)
    for key in "abb":
        queue.add(key)
    await soon(lambda: work.begun)
    for key in "aab":
        queue.add(key)
    assert work.begun == ["a"]
    work.may_end.set()
    await queue.join()
    assert work.ended == ["a", "b", "a"]
    assert "a" not in queue


async def test_a_key_that_backs_off_holds_up_no_other_and_is_woken_by_a_change():
    queue = WorkQueue("work", work := Work(a=Requeue()), workers=1, backoff=Backoff(600, 600))
    work.may_end.set()
    queue.add("a")
    queue.add("b")
    await soon(lambda: work.ended)
    assert (work.ended, "a" in queue) == (["b"], True)
    queue.add("a")
    await queue.join()
    assert work.ended == ["b", "a"]


async def test_a_bug_is_counted_and_loses_no_key():
    with (health := Health()).watching():
        queue = WorkQueue("work", work := Work(a=KeyError()))
        work.may_end.set()
        queue.add("a")
    await queue.join()
    assert (work.ended, health.restarts) == (["a"], {"work": 1})


async def test_a_cancelled_key_can_be_added_again_but_not_to_a_closed_queue():
    queue = WorkQueue("work", work := Work())
    queue.add("a")
    await soon(lambda: work.begun)
    queue.cancel("a")
    queue.add("a")
    work.may_end.set()
    await queue.join()
    await queue.close()
    queue.add("b")
    await queue.join()
    assert (work.begun, work.ended) == (["a", "a"], ["a"])
