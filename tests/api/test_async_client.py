"""`hotplate.AsyncClient`. What it shares with `Client` is tested there."""

import asyncio
import contextlib
import inspect

import pytest

import hotplate
from tests.support.waiting import TIMEOUT, soon

FOREVER = "asyncio.sleep(600)"


@pytest.fixture
async def client(server):
    async with hotplate.AsyncClient(server.admin_url, server.token) as opened:
        yield opened


@pytest.mark.parametrize("method", ["call", "submit", "map"])
def test_both_clients_take_the_same_arguments(method):
    blocking, other = (
        [(each.name, each.kind, each.default) for each in signature.parameters.values()]
        for kind in (hotplate.Client, hotplate.AsyncClient)
        for signature in [inspect.signature(getattr(kind, method))]
    )
    assert blocking == other


async def test_calls_wait_side_by_side_while_the_loop_runs(server, client, gate):
    calls = asyncio.gather(*(client.call("run", f"{gate.wait} or {n}") for n in range(3)))
    await soon(lambda: server.running("run") == 3)
    gate.open()
    assert [reply.json() for reply in await calls] == [0, 1, 2]
    with pytest.raises(hotplate.CallError, match="ZeroDivisionError"):
        await client.call("run", "1 / 0")


async def test_cancelling_a_task_cancels_its_call_and_frees_its_connection(server):
    async with hotplate.AsyncClient(server.admin_url, server.token, max_connections=1) as client:
        first = asyncio.create_task(client.call("run", FOREVER))
        await soon(lambda: server.running("run"))
        second = asyncio.create_task(client.call("echo"))
        assert not (await asyncio.wait([second], timeout=0.2))[0]
        first.cancel()
        assert (await second).status == 200
    await soon(lambda: not server.running("run"))


async def test_a_background_call(client, gate):
    call = await client.submit("run", gate.wait + " or 'done'")
    with pytest.raises(TimeoutError):
        await call.result(0.05)
    gate.open()
    assert (await call.result(TIMEOUT)).text == "done"
    assert await call.status() == "succeeded"
    with pytest.raises(hotplate.CallError):
        await call.cancel()


async def test_map_takes_either_kind_of_iterable(client):
    async def bodies():
        for body in ("0", "1 / 0", "2"):
            yield body

    first, error, last = [r async for r in client.map("run", bodies(), return_exceptions=True)]
    assert (first.json(), error.reason, last.json()) == (0, "handler_error", 2)
    replies = client.map("run", map(str, range(20)), concurrency=3)
    assert [reply.json() async for reply in replies] == list(range(20))


async def test_closing_a_map_cancels_its_calls(server, client):
    bodies = iter(["0", FOREVER, "'never sent'"])
    async with contextlib.aclosing(client.map("run", bodies, concurrency=2)) as replies:
        await anext(replies)
        await soon(lambda: server.running("run"))
    await soon(lambda: not server.running("run"))
    assert list(bodies) == ["'never sent'"]
