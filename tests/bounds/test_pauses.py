"""A pause of the server is nobody else's fault."""

import asyncio
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from hotplate.aio import deadlines
from hotplate.model.errors import Reason
from tests.scheduler.world import World, function
from tests.support.waiting import eventually


def test_a_pause_counts_against_no_call_wait_or_start():
    world = World(function(timeout=10, max_instances=1, start_timeout=20), function("g"))
    running, waiting = world.calls(2)
    world.settle()
    starting = world.call("g")
    world.wait(9)
    world.now += 3600
    later = world.call()
    world.resumed(3600, 0)
    world.wait(0.9)
    assert not world.errors
    world.wait(0.2)
    assert (world.reason(running), list(world.errors)) == (Reason.TIMEOUT, [running])
    world.wait(20)
    assert {waiting, later} < set(world.errors)
    assert starting not in world.errors


def test_a_pause_does_count_as_idle_time():
    world = World(function(idle_timeout=60))
    sandbox = world.complete()
    world.now += 3600
    world.resumed(3600, 0)
    world.tick()
    assert sandbox.stopping


async def test_a_timeout_that_is_late_lets_what_is_ready_be_read():
    loop = asyncio.get_running_loop()
    answer = loop.create_future()
    async with deadlines.timeout(0.05):
        loop.call_later(0.06, answer.set_result, "ready")
        loop.call_soon(time.sleep, 0.2)
        assert await answer == "ready"
    with pytest.raises(TimeoutError):
        async with deadlines.timeout(0.01):
            await loop.create_future()


def test_replies_that_were_ready_survive_a_stop_that_is_longer_than_the_timeout(gate, serve):
    code = f"def handler(request):\n    {gate.wait}\n    return 'x' * int(request.text)\n"
    config = "functions: {f: {timeout: 3s, concurrency: 3}}"
    server = serve({"f.py": code, "hotplate.yaml": config})
    with ThreadPoolExecutor(2) as callers:
        calls = [callers.submit(server.call, "f", size) for size in ("1", "3000000")]
        job = server.call("f", "2", headers={"Prefer": "respond-async"}).headers["Location"]
        eventually(lambda: server.running("f") == 3)
        server.process.send_signal(signal.SIGSTOP)
        gate.open()
        time.sleep(4)  # the pause itself
        server.process.send_signal(signal.SIGCONT)
        assert [len(each.result().body) for each in calls] == [1, 3_000_000]
    eventually(lambda: server.request(job).json()["status"] not in ("queued", "running"))
    assert {"status": "succeeded", "attempts": 1}.items() <= server.request(job).json().items()
