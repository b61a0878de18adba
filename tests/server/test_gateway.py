"""The path from a request to a call, as a front from another package would use it."""

import asyncio
import contextlib

import aiohttp
import pytest
from aiohttp import web

from hotplate.engine.core import Engine
from hotplate.fronts.gateway import Gateway
from hotplate.model.errors import CallError, Reason
from hotplate.model.invocation import Reply
from hotplate.model.limits import Limits
from hotplate.web.listener import Listener
from hotplate.web.proxying import Tunnel
from hotplate.web.replies import send_reply
from tests.engine.in_memory import Cluster, InMemoryBackend, NamingRuntime
from tests.scheduler.world import function
from tests.support.waiting import soon

LIMITS = Limits(request_size=100)


class ToyGateway(Gateway):
    def __init__(self):
        super().__init__(LIMITS)
        self.outcomes = []

    def prepare(self, request, invocation, function, context):
        if "Forbidden" in request.headers:
            raise CallError(Reason.FORBIDDEN, "not for you")

    def error_response(self, request, error, call_id, context):
        return web.Response(status=418, text=f"{context}: {error.reason}")

    def observe(self, request, outcome, context):
        self.outcomes.append(getattr(outcome, "reason", outcome))


@contextlib.asynccontextmanager
async def serving(gateway, runtime=None, *, on_aiohttp=True, **scaling):
    port = Listener("127.0.0.1", 0, "")
    async with (
        Engine(InMemoryBackend(Cluster()), runtime or NamingRuntime()) as engine,
        aiohttp.ClientSession(port.url) as client,
    ):
        engine.define(function(**scaling))

        def handle(request):
            relay = gateway.relay if on_aiohttp else gateway.new_relay
            return relay(request, engine, request.path[1:], "/", "toy", "Front: toy\r\n")

        await (port.serve if on_aiohttp else port.serve_calls)(handle, LIMITS.stall_timeout)
        try:
            yield client
        finally:
            await port.close()


@pytest.mark.parametrize(
    ("path", "size", "status", "connection"),
    [("/f", 100, 200, None), ("/f", 101, 413, "close"), ("/nobody", 0, 404, None)],
)
async def test_with_no_hooks_it_calls_the_function_within_the_limits(
    path, size, status, connection
):
    async with serving(Gateway(LIMITS)) as client, client.post(path, data=bytes(size)) as response:
        assert (response.status, response.headers.get("Connection")) == (status, connection)
        assert response.headers["Front"] == "toy"
        assert response.headers["Hotplate-Id"]


async def test_a_front_refuses_in_its_own_words_and_hears_of_each_outcome():
    gateway, runtime = ToyGateway(), NamingRuntime()
    async with serving(gateway, runtime) as client:
        async with client.post("/f") as response:
            assert response.status == 200
        async with client.post("/f", headers={"Forbidden": "1"}) as response:
            assert (response.status, await response.text()) == (418, "toy: forbidden")
        leaving = asyncio.ensure_future(client.post("/f", data=b"hold"))
        await soon(lambda: runtime.held)
        leaving.cancel()
        await soon(lambda: len(gateway.outcomes) == 3)
        assert runtime.held[0].answer.done()
        runtime.held[0].reply(200, (), b"")
        assert runtime.held[0].record.outcome == "cancelled"
    assert gateway.outcomes == [200, Reason.FORBIDDEN, Reason.CANCELLED]


@pytest.mark.parametrize("on_aiohttp", [True, False])
@pytest.mark.parametrize("hook", ["prepare", "edit_reply", "observe"])
async def test_a_hook_that_fails_costs_one_request(hook, on_aiohttp, caplog):
    gateway = Gateway(LIMITS)
    async with serving(gateway, on_aiohttp=on_aiohttp) as client:
        setattr(gateway, hook, lambda *_: 1 / 0)
        async with client.post("/f") as response:
            assert response.status == 500
        delattr(gateway, hook)
        async with client.post("/f") as response:
            assert response.status == 200
    assert "ZeroDivisionError" in caplog.text


async def test_a_small_call_takes_no_task_on_the_function_port():
    runtime = NamingRuntime()
    async with serving(Gateway(LIMITS), runtime, on_aiohttp=False) as client:
        async with client.get("/f") as response:
            address = response.url.host, response.url.port
        before = asyncio.all_tasks()
        reader, writer = await asyncio.open_connection(*address)
        writer.write(b"POST /f HTTP/1.1\r\nHost: x\r\nContent-Length: 4\r\n\r\nhold")
        await soon(lambda: runtime.held)
        assert asyncio.all_tasks() <= before
        runtime.held[0].reply(200, (), b"")
        assert await reader.readline() == b"HTTP/1.1 200 OK\r\n"
        writer.close()


async def test_calls_beside_another_get_their_own_answers_though_one_fails(caplog):
    gateway, runtime = Gateway(LIMITS), NamingRuntime()
    gateway.edit_reply = lambda reply, _: 1 / (reply.body != b"2")
    async with serving(gateway, runtime, on_aiohttp=False, concurrency=9) as client:

        async def post(number):
            async with client.post(f"/f?{number}", data=b"hold") as response:
                return await response.text() if response.ok else response.status

        calls = [asyncio.ensure_future(post(number)) for number in range(5)]
        await soon(lambda: len(runtime.held) == 5)
        for call in runtime.held:
            call.reply(200, (), call.invocation.query.encode())
        assert await asyncio.gather(*calls) == ["0", "1", 500, "3", "4"]
    assert "ZeroDivisionError" in caplog.text
    assert gateway._connections.count == 0


@pytest.mark.parametrize("is_submitted", [False, True])
async def test_a_caller_that_leaves_between_two_turns_is_not_answered(is_submitted):
    gateway, runtime, relays = ToyGateway(), NamingRuntime(), []

    def new_relay(*arguments):
        relays.append(relay := Gateway.new_relay(gateway, *arguments))
        if len(relays) == 2 and not is_submitted:
            asyncio.get_running_loop().call_soon(relay.cancel)
        return relay

    gateway.new_relay = new_relay
    async with serving(gateway, runtime, on_aiohttp=False, concurrency=9) as client:
        staying = asyncio.ensure_future(client.post("/f", data=b"hold"))
        await soon(lambda: runtime.held)
        leaving = asyncio.ensure_future(client.post("/f", data=b"hold"))
        if is_submitted:
            await soon(lambda: len(runtime.held) == 2)
            runtime.held[1].reply(200, (), b"")
            relays[1].cancel()
        await soon(lambda: gateway.outcomes)
        leaving.cancel()
        runtime.held[0].reply(200, (), b"")
        (await staying).release()
    assert gateway.outcomes == [Reason.CANCELLED, 200]
    assert len(runtime.held) == 1 + is_submitted


@pytest.mark.parametrize(("method", "size"), [("GET", 5), ("GET", 100_000), ("HEAD", 5)])
async def test_a_front_may_send_a_reply_to_an_aiohttp_request_itself(method, size):
    body = b"x" * size if method == "GET" else b""
    reply = Reply(200, (("Content-Length", str(size)),), body)
    port = Listener("127.0.0.1", 0, "")
    await port.serve(lambda request: send_reply(request, None, reply, "", Tunnel(request), 5), 5)
    try:
        async with aiohttp.request(method, port.url) as response:
            assert (response.content_length, await response.read()) == (size, body)
    finally:
        await port.close()
