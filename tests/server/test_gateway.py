"""The path from a request to a call, as a front from another package would use it."""

import asyncio
import contextlib

import aiohttp
import pytest
from aiohttp import web

from hotplate.engine.core import Engine
from hotplate.fronts.gateway import Gateway
from hotplate.model.errors import CallError, Reason
from hotplate.model.limits import Limits
from hotplate.web.listener import Listener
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
async def serving(gateway, runtime=None):
    port = Listener("127.0.0.1", 0, "")
    async with (
        Engine(InMemoryBackend(Cluster()), runtime or NamingRuntime()) as engine,
        aiohttp.ClientSession(port.url) as client,
    ):
        engine.define(function())

        def handle(request):
            return gateway.relay(request, engine, request.path[1:], "/", "toy", "Front: toy\r\n")

        await port.serve(handle, LIMITS.stall_timeout)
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
