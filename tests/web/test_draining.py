"""What callers of a draining port see, and when idle connections close, on both HTTP servers."""

import asyncio
import contextlib
from urllib.parse import urlsplit

import pytest
from aiohttp import web

from hotplate.settings import ServeSettings
from hotplate.web import idle
from hotplate.web.aiohttp_request import as_request
from hotplate.web.listener import Listener
from tests.support.takeover import connect, get
from tests.support.waiting import OUTLASTS_ANY_WAIT, TIMEOUT, eventually

LONG = OUTLASTS_ANY_WAIT


class Port:
    """`/wait` answers, and `/stream` ends, once `go` is set."""

    def __init__(self, serve, stack):
        self._serve, self._stack = serve, stack
        self.go, self.has_request = asyncio.Event(), asyncio.Event()

    async def open(self, stall=LONG, keep_alive=LONG):
        self.listener = Listener("127.0.0.1", 0, "--port", keep_alive=keep_alive)
        self._stack.push_async_callback(self.listener.close)
        await self._serve(self.listener, self._handle, stall)

    async def send(self, data=b""):
        reader, writer = await asyncio.open_connection(
            "127.0.0.1", urlsplit(self.listener.url).port
        )
        self._stack.callback(writer.close)
        writer.write(data)
        return reader, writer

    async def _handle(self, given):
        request = as_request(given)
        self.has_request.set()
        if request.path == "/wait":
            await self.go.wait()
        if request.path != "/stream":
            return web.Response(body=b"end")
        output = await request.begin_reply(200, "Content-Length: 4\r\n")
        await output.write(b"-")
        await self.go.wait()
        await output.write(b"end")
        return output.end()


@pytest.fixture(params=[Listener.serve, Listener.serve_calls])
async def port(request):
    async with contextlib.AsyncExitStack() as stack:
        yield Port(request.param, stack)


def ask(path):
    return b"GET %b HTTP/1.1\r\nHost: x\r\n\r\n" % path


def is_last(reply):
    return reply.startswith(b"HTTP/1.1 200") and b"Connection: close\r\n" in reply


async def test_each_reply_that_has_not_begun_is_the_last(port, monkeypatch):
    monkeypatch.setattr(idle, "DRAIN_GRACE", LONG)
    await port.open()
    waiting, _ = await port.send(ask(b"/wait"))
    await port.has_request.wait()
    kept, kept_writer = await port.send(ask(b"/"))
    assert not is_last(await kept.readuntil(b"end"))
    streaming, streaming_writer = await port.send(ask(b"/stream"))
    assert not is_last(await streaming.readuntil(b"\r\n\r\n"))
    with contextlib.closing(connect(port.listener.url)) as in_backlog:
        in_backlog.request("GET", "/")  # which blocks, so the loop cannot accept it
        port.listener.stop_accepting()
        response = await asyncio.to_thread(in_backlog.getresponse)
        assert (response.status, response.headers["Connection"]) == (200, "close")
        response.close()
    quiet = asyncio.create_task(port.listener.until_quiet())
    port.go.set()
    assert is_last(await waiting.read())
    kept_writer.write(ask(b"/stream"))
    assert is_last(await kept.read())
    await streaming.readuntil(b"end")
    assert not quiet.done()  # since that reply has told its caller to go on
    streaming_writer.write(ask(b"/"))
    assert is_last(await streaming.read())
    await quiet


async def test_after_its_grace_an_idle_connection_closes_but_not_a_begun_request(port, monkeypatch):
    monkeypatch.setattr(idle, "DRAIN_GRACE", 0.05)
    await port.open()
    begun, writer = await port.send(ask(b"/")[:10])
    kept, _ = await port.send(ask(b"/"))
    await kept.readuntil(b"end")
    port.listener.stop_accepting()
    assert await kept.read() == b""
    writer.write(ask(b"/")[10:])
    assert is_last(await begun.read())


async def test_an_idle_connection_outlasts_one_that_stalls(port):
    await port.open(stall=0.2)
    kept, writer = await port.send(ask(b"/"))
    await kept.readuntil(b"end")
    for _ in range(2):
        silent, _ = await port.send()
        assert await silent.read() == b""
    writer.write(ask(b"/"))
    await kept.readuntil(b"end")
    writer.write(ask(b"/")[:10])
    assert await kept.read() == b""


async def test_an_idle_connection_closes_in_its_own_time(port):
    await port.open(keep_alive=0.05)
    kept, _ = await port.send(ask(b"/"))
    assert (await kept.read()).endswith(b"end")


@pytest.mark.parametrize(
    ("given", "seconds"),
    [
        ({}, 75),
        ({"stall_timeout": 5}, 5),
        ({"stall_timeout": 300}, 300),
        ({"stall_timeout": 5, "keep_alive_timeout": 620}, 620),
    ],
)
def test_how_long_a_connection_may_be_idle(given, seconds):
    assert ServeSettings(**given).keep_alive == seconds


def test_a_stopping_server_runs_the_calls_of_open_connections(serve):
    server = serve({"f.py": "def handler(request): return 'ran'"})
    token = {"Authorization": f"Bearer {server.token}"}
    with (
        contextlib.closing(connect(server.url)) as calls,
        contextlib.closing(connect(server.admin_url)) as admin,
    ):
        asks = ((calls, "/fn/f"), (admin, "/api/v1/invoke/f", token))
        assert [get(*each) for each in asks] == [(200, None, b"ran")] * 2
        server.process.terminate()
        eventually(lambda: server.admin("/readyz").text == "draining\n")
        assert [get(*each) for each in asks] == [(200, "close", b"ran")] * 2
    assert server.process.wait(TIMEOUT) == 0
