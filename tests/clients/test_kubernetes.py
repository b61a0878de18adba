"""What a real API server does only under load, or just after a kind is defined, or when broken."""

import asyncio
import contextlib
import json

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from hotplate.aio.supervision import Health
from hotplate.backends.docker.api import DockerApi, DockerError
from hotplate.backends.docker.endpoint import Endpoint
from hotplate.clients.kubernetes.api import PODS, Api, ApiError, Conflict, retry_on_conflict
from hotplate.clients.kubernetes.watch import Watch
from hotplate.model.backoff import Backoff
from tests.support.files import write_files
from tests.support.waiting import soon

POD = {"metadata": {"name": "a", "uid": "1", "resourceVersion": "1"}}
LISTING = {"items": [POD], "metadata": {"resourceVersion": "1"}}


@pytest.fixture
async def connect(tmp_path):
    async with contextlib.AsyncExitStack() as stack:

        async def connect(answer):
            server = await stack.enter_async_context(RawTestServer(answer))
            config = f"""
                current-context: a
                contexts: [{{name: a, context: {{cluster: a}}}}]
                clusters: [{{name: a, cluster: {{server: "http://127.0.0.1:{server.port}"}}}}]
            """
            variables = {"KUBECONFIG": str(write_files(tmp_path, {"config": config}) / "config")}
            api = await Api.connect(variables, "default")
            stack.push_async_callback(api.close)
            return api

        yield connect


async def test_a_request_that_is_deferred_is_sent_again_but_not_for_ever(connect):
    deferrals = [3]

    async def answer(request):
        deferrals[0] -= 1
        if deferrals[0] < 0:
            return web.json_response(await request.json())
        return web.json_response({"message": "busy"}, status=429, headers={"Retry-After": "0"})

    api = await connect(answer)
    assert await api.create(PODS, {"kind": "Pod"}) == {"kind": "Pod"}
    deferrals[0] = 1000
    with pytest.raises(ApiError, match="Kubernetes: busy"):
        await api.create(PODS, {"kind": "Pod"})


@pytest.mark.parametrize(
    "listing",
    [LISTING | {"items": None}, {"metadata": {}}, {"items": []}, LISTING | {"items": [{}]}],
    ids=["null", "no items", "no version", "no name"],
)
async def test_a_broken_listing_removes_nothing_fails_health_and_is_recovered_from(
    connect, monkeypatch, listing
):
    state, changes, health = {"listing": LISTING}, [], Health()

    async def answer(request):
        if "watch" not in request.query:
            return web.json_response(state["listing"])
        await (response := web.StreamResponse()).prepare(request)
        await soon(lambda: state["listing"] is listing)
        await response.write(json.dumps({"type": "ADDED", "object": None}).encode() + b"\n")
        return response

    monkeypatch.setattr("hotplate.aio.supervision._BACKOFF", Backoff(0.001, 10))
    watch = Watch(await connect(answer), PODS, "", lambda *change: changes.append(change))
    with health.watching():
        await watch.ready()
    state["listing"] = listing
    assert await soon(health.problems) == ["the task 'watch pods' keeps failing"]
    with pytest.raises(ApiError, match="cannot read Kubernetes' pods"):
        await watch.ready()
    assert (watch.items, changes) == ({"a": POD}, [(None, POD)])
    state["listing"] = LISTING | {"items": []}
    await soon(lambda: not watch.problem)
    await watch.close()
    assert watch.items == {}


async def test_closing_a_watch_ends_the_wait_for_its_first_listing(connect):
    asked, over = asyncio.Event(), asyncio.Event()

    async def answer(request):
        asked.set()
        await over.wait()
        return web.Response()

    watch = Watch(await connect(answer), PODS, "", print)
    waiting = asyncio.create_task(watch.ready())
    await asked.wait()
    await watch.close()
    over.set()
    await soon(waiting.done)
    assert "was closed" in str(waiting.exception())


@pytest.mark.parametrize(("status", "said"), [(200, "over 64 MiB"), (500, "500")])
async def test_a_reply_that_goes_on_and_on_is_refused(connect, status, said):
    async def answer(request):
        await (response := web.StreamResponse(status=status)).prepare(request)
        with contextlib.suppress(ConnectionError):
            for _ in range(200):
                await response.write(b" " * 2**20)
            ends.append(request)
        return response

    ends, api = [], await connect(answer)
    with pytest.raises(ApiError, match=said):
        await api.get(PODS, "a")
    docker = DockerApi(Endpoint(api.url.replace("http", "tcp")))
    with pytest.raises(DockerError, match=said):
        await docker.call("GET", "info")
    await docker.close()
    assert not ends


async def test_a_conflict_is_retried_however_long_the_first_try_took(monkeypatch):
    monkeypatch.setattr("hotplate.clients.kubernetes.api._CONFLICT_TIMEOUT", 0)
    conflicts = [Conflict(409, "modified")]

    async def write():
        if conflicts:
            raise conflicts.pop()
        return "written"

    assert await retry_on_conflict(write) == "written"
