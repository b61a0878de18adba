"""What the runner holds in memory, and what it says of its health."""

import asyncio
import os
import threading

import grpc
import pytest

from hotplate.aio.supervision import Health, vital
from hotplate.clients import krm
from hotplate.guest.porch.service import EvaluatorService
from hotplate.model.admission import admit, hold_reply
from hotplate.model.budget import Budget, Claim
from hotplate.model.errors import CallError
from hotplate.model.units import MIB
from tests.porch.test_runner import OBEY, sleepers
from tests.support.porch import EMPTY, METHOD, Porch
from tests.support.waiting import eventually, soon


def peak_memory(server):
    with open(f"/proc/{server.process.pid}/status") as file:
        return next(int(line.split()[1]) for line in file if line.startswith("VmHWM")) * 1024


def test_an_image_gets_its_share_of_memory_and_no_more(tmp_path):
    seconds, large = f"6{os.getpid()}", EMPTY + b"#" * 3 * MIB
    flags = ("--backend=process", "--max-buffered-size=32Mi")
    with Porch(tmp_path, *flags, binaries={"busy": OBEY, "quiet": OBEY}) as runner:
        client = runner.client
        client.evaluate("quiet:v1")
        idle, waiting = peak_memory(runner), f"#!sleep {seconds}; cat\n".encode() + large
        calls = [client.begin("busy:v1", waiting) for _ in range(100)]
        eventually(lambda: sum(each.done() for each in calls) + len(sleepers(seconds)) == 100)
        admitted = [each for each in calls if not each.done()]
        refused = [each for each in calls if each.done()]
        assert len(admitted) == 5
        assert {each.code().name for each in refused} == {"RESOURCE_EXHAUSTED"}
        assert "busy:v1 has used its share of the 32 MiB" in refused[0].details()
        assert peak_memory(runner) - idle < 2 * 32 * MIB
        assert client.evaluate("quiet:v1", large).resource_list == large
        for each in sleepers(seconds):
            each.kill()
        assert all(each.result().resource_list == large for each in admitted)
        assert client.evaluate("busy:v1", large).resource_list == large


def test_a_full_share_takes_the_replies_of_admitted_calls_unless_they_are_much_larger():
    budget = Budget(32 * MIB, "bodies")
    claims = [Claim(budget, "f") for _ in range(17)]
    for each in claims[:16]:
        admit(each, MIB)
    with pytest.raises(CallError):
        admit(claims[16], MIB)
    assert all(hold_reply(each, MIB + 100_000, MIB) for each in claims[:15])
    assert not hold_reply(claims[15], 6 * MIB, MIB)


async def started(read_timeout=600):
    async def echo(request, *_):
        return request.resource_list

    service = EvaluatorService(echo, MIB, read_timeout)
    address = f"127.0.0.1:{service.server.add_insecure_port('127.0.0.1:0')}"
    await service.server.start()
    return service, address


def ask(address, method, message):
    with grpc.insecure_channel(address, [("grpc.use_local_subchannel_pool", 1)]) as channel:
        return channel.unary_unary(method)(message, 100)


async def test_health_is_not_serving_once_a_task_has_died():
    async def die():
        raise RuntimeError

    with Health().watching():
        service, address = await started()
        check = address, f"/{krm.HEALTH}/Check", b""
        before = await asyncio.to_thread(ask, *check)
        await vital(die(), "something")
        after = await asyncio.to_thread(ask, *check)
        await service.server.stop(None)
    assert (before, after) == (b"\x08\x01", b"\x08\x02")


@pytest.mark.parametrize("read_timeout", [600, 0.01])
async def test_requests_that_never_arrive_hold_up_no_other_connection_and_end(read_timeout):
    service, address = await started(read_timeout)
    over = threading.Event()
    with grpc.insecure_channel(address) as channel:
        silent = [channel.stream_unary(METHOD).future(iter(over.wait, True)) for _ in range(10)]
        if read_timeout < 1:
            await soon(lambda: all(each.done() for each in silent))
            assert {each.code().name for each in silent} == {"DEADLINE_EXCEEDED"}
        else:
            await soon(lambda: service._reads.wanted == 10)
            assert await asyncio.to_thread(ask, address, METHOD, krm.encode(b"a")) == b"a"
        over.set()
    await service.server.stop(None)
