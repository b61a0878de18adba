"""Real Flask and FastAPI applications, and HTTP servers as commands."""

import json
import os
import shutil
import socket
import sys
from concurrent.futures import ThreadPoolExecutor

import aiohttp
import pytest

from tests.backends.test_process_isolation import NO_NAMESPACES
from tests.support.marks import needs_node
from tests.support.packages import repackaged
from tests.support.server import Server, is_running
from tests.support.services import CONTAINER_BACKENDS, on
from tests.support.waiting import eventually, soon

FLASK = """
    from flask import Flask, request, url_for
    app = Flask(__name__)

    @app.route("/where/<name>", methods=["GET", "POST"])
    def where(name):
        return [name, url_for("where", name="x"), request.args.getlist("a"), request.get_data(as_text=True)]

    @app.route("/events")
    def events():
        def forever():
            try:
                while True:
                    yield "data: tick\\n\\n" * 1000
            finally:
                print("closed")
        return forever(), {"Content-Type": "text/event-stream"}

    @app.route("/fail")
    def fail():
        raise KeyError("absent")
"""

FASTAPI = """
    import asyncio, contextlib
    from fastapi import BackgroundTasks, FastAPI, Query, Request, WebSocket
    from fastapi.responses import StreamingResponse

    @contextlib.asynccontextmanager
    async def lifespan(app):
        yield {"greeting": "from start-up"}
        print("shut down")

    app = FastAPI(lifespan=lifespan)

    @app.api_route("/where/{name}", methods=["GET", "POST", "HEAD"])
    async def where(name: str, request: Request, a: list[str] = Query([])):
        return [name, request.url_for("where", name="x").path, a, (await request.body()).decode()]

    @app.get("/state")
    def state(request: Request, later: BackgroundTasks):
        later.add_task(print, "afterwards")
        return request.state.greeting

    @app.get("/events")
    def events():
        async def forever():
            try:
                while True:
                    yield "data: tick\\n\\n"
                    await asyncio.sleep(0.01)
            finally:
                print("closed")
        return StreamingResponse(forever(), media_type="text/event-stream")

    @app.get("/rows")
    def rows():
        async def forever():
            try:
                while True:
                    yield "row\\n"
            finally:
                print("rows released")
        return StreamingResponse(forever())

    @app.get("/fail")
    def fail():
        raise KeyError("absent")

    @app.websocket("/socket")
    async def echo(socket: WebSocket):
        await socket.accept()
        while (message := await socket.receive())["type"] == "websocket.receive":
            await socket.send(message | {"type": "websocket.send"})
"""

SERVER = """
    import asyncio, os, socket
    from aiohttp import web

    async def handle(request):
        match request.path:
            case "/socket":
                peer = web.WebSocketResponse()
                await peer.prepare(request)
                async for message in peer:
                    await (peer.send_str if isinstance(message.data, str) else peer.send_bytes)(message.data)
                return peer
            case "/duplex" | "/events":
                response = web.StreamResponse()
                await response.prepare(request)
                async for piece in request.content.iter_any():
                    await response.write(piece)
                while request.path == "/events":
                    await response.write(b"data: tick\\n\\n")
                    await asyncio.sleep(0.01)
                return response
            case "/exit": os._exit(5)
            case "/slow": await asyncio.sleep(1)
            case "/dial":
                with socket.create_connection((request.query["host"], request.query["port"]), 5):
                    pass
        print(f"served {request.path}\\n", end="")  # one write, so that no two calls share a line
        seen = {"target": request.raw_path, "peer": request.transport.get_extra_info("peername")[1]}
        own = {"Connection": "X-Hop", "X-Hop": "1", "Keep-Alive": "timeout=5", "X-End": "1"}
        return web.json_response(seen | {"headers": dict(request.headers)}, headers=own)

    app = web.Application()
    app.router.add_route("*", "/{path:.*}", handle)
    web.run_app(app, port=int(os.environ["PORT"]), host="127.0.0.1", print=None)
"""


def unused_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def server_files(port, environment=f"python: {sys.executable}"):
    return {
        "server.py": SERVER,
        "hotplate.yaml": f"""
            environments:
              default: {{{environment}}}
            functions:
              auto: {{command: [python, server.py], port: auto}}
              offline: {{command: [python, server.py], port: auto, network: none}}
              fixed: {{command: [python, server.py], port: {port}, concurrency: 1}}
              quits: {{command: [sh, -c, "echo no config >&2; exit 3"], port: auto}}
        """,
    }


@pytest.fixture(scope="module")
def apps(tmp_path_factory):
    files = repackaged("flask", "fastapi") | {
        "hotplate.yaml": """
            functions:
              flask: {app: "flask_app.py:app", route: /site}
              fastapi: {app: fastapi_app.py}
              brief: {app: fastapi_app.py, idle_timeout: 0}
              failing: {app: "failing.py:make()"}
        """,
        "requirements.txt": "--no-index\n-f wheels\nflask\nfastapi",
        ".gitignore": "wheels/",
        "flask_app.py": FLASK,
        "fastapi_app.py": FASTAPI,
        "failing.py": "import fastapi\ndef make(): return fastapi.FastAPI(lifespan=lambda app: 1 / 0)",
    }
    with Server(tmp_path_factory.mktemp("apps"), files) as running:
        yield running


@pytest.fixture(scope="module", params=map(on, ("process", *CONTAINER_BACKENDS)))
def servers(request, tmp_path_factory):
    files = server_files(unused_port())
    if request.param != "process":
        files = server_files(8000, "requirements: needs.txt, pool_size: 0") | repackaged("aiohttp")
        files |= {"needs.txt": "--no-index\n-f wheels\naiohttp", ".gitignore": "wheels/"}
    with Server(
        tmp_path_factory.mktemp("servers"),
        files,
        "--max-request-size",
        "5Mi",
        backend=request.param,
    ) as running:
        yield running


both_apps = pytest.mark.parametrize("name", ["flask", "fastapi"])
every_server = pytest.mark.parametrize("name", ["auto", "offline", "fixed"])


@both_apps
def test_an_app_gets_the_request_and_knows_its_root(apps, name):
    response = apps.call(f"{name}/where/caf%C3%A9?a=1&a=2", b"body")
    assert response.json() == ["café", f"/fn/{name}/where/x", ["1", "2"], "body"]
    head = apps.call(f"{name}/where/x", method="HEAD")
    assert (head.body, int(head.headers["Content-Length"]) > 0) == (b"", True)
    assert apps.call(f"{name}/nowhere").error == (404, None)


def test_the_root_follows_the_route_and_a_proxy_s_prefix(apps):
    response = apps.request("/site/where/a", headers={"X-Forwarded-Prefix": "/outer"})
    assert response.json()[1] == "/outer/site/where/x"


@both_apps
def test_an_app_s_own_error_page_and_traceback_come_through(apps, name):
    assert apps.call(f"{name}/fail").error == (500, None)
    eventually(lambda: "KeyError" in str(apps.api(f"logs?function={name}")))


@both_apps
def test_an_app_s_stream_holds_its_slot_until_the_caller_leaves(apps, name):
    with apps.open(f"/fn/{name}/events") as response:
        assert response.readline() == b"data: tick\n"
        assert apps.running(name) == 1
    eventually(lambda: not apps.running(name))
    eventually(lambda: "closed" in str(apps.api(f"logs?function={name}")))


def test_a_generator_that_is_left_at_a_yield_is_closed(apps):
    def released():
        return str(apps.api("logs?function=fastapi")).count("rows released")

    for calls in (1, 2):
        with apps.open("/fn/fastapi/rows") as response:
            assert response.readline() == b"row\n"
        eventually(lambda calls=calls: released() == calls)


def test_the_lifespan_starts_shuts_down_and_can_fail(apps):
    assert apps.call("brief/state").json() == "from start-up"
    eventually(lambda: "shut down" in str(apps.api("logs?function=brief")))
    assert "afterwards" in str(apps.api("logs?function=brief"))
    failed = apps.call("failing")
    assert (failed.error, "ZeroDivisionError" in failed.text) == ((502, "load_failed"), True)


async def converse(server, name):
    large = os.urandom(1_500_000)
    async with aiohttp.ClientSession() as client:
        async with client.ws_connect(f"{server.url}/fn/{name}/socket") as peer:
            await peer.ping()
            await peer.send_str("héllo")
            await peer.send_bytes(large)
            assert [await peer.receive_str(), await peer.receive_bytes()] == ["héllo", large]
            assert server.running(name) == 1
        assert peer.close_code == 1000
        await soon(lambda: not server.running(name))
        with pytest.raises(aiohttp.WSServerHandshakeError):
            await client.ws_connect(f"{server.url}/fn/{name}/nowhere")


async def test_an_asgi_app_has_websockets(apps):
    await converse(apps, "fastapi")


@every_server
@pytest.mark.thorough("kubernetes-offline", "docker-fixed")
async def test_a_server_has_websockets(servers, name):
    await converse(servers, name)


@every_server
@pytest.mark.thorough("kubernetes-offline", "docker-fixed")
def test_a_server_is_proxied_to_properly(servers, name):
    headers = {
        "Connection": "X-Private",
        "X-Private": "1",
        "TE": "trailers",
        "X-Forwarded-For": "192.0.2.1",
    }
    response = servers.call(f"{name}/a%2Fb?c=%20", headers=headers)
    seen = response.json()
    assert seen["target"] == "/a%2Fb?c=%20"
    assert not {"Connection", "X-Private", "TE"} & set(seen["headers"])
    assert seen["headers"]["X-Forwarded-For"] == "192.0.2.1, 127.0.0.1"
    assert seen["headers"]["X-Forwarded-Prefix"] == f"/fn/{name}"
    assert [each in response.headers for each in ("X-End", "X-Hop", "Keep-Alive")] == [
        True,
        False,
        False,
    ]
    # A container's output trails its reply, and would go to a call that came too soon after.
    eventually(lambda: "served /a/b" in str(servers.api(f"logs?function={name}")))
    response = servers.call(f"{name}/a%2Fb")
    eventually(lambda: servers.logs_of(response) == "served /a/b\n")
    eventually(lambda: servers.call(name).json()["peer"] == servers.call(name).json()["peer"])


def test_bodies_stream_both_ways_at_once(servers):
    with servers.connect() as connection, connection.makefile("rb") as replies:
        connection.sendall(
            b"POST /fn/auto/duplex HTTP/1.1\r\nHost: x\r\nTransfer-Encoding: chunked\r\n\r\n"
        )
        for word in (b"first\r\n", b"again\r\n"):
            connection.sendall(b"5\r\n" + word)
            assert word in iter(replies.readline, b"")
    body = os.urandom(200_000)
    assert servers.call("auto/duplex", body).body == body
    assert servers.call("auto", headers={"Content-Length": "9999999"}).error == (413, "too_large")


def test_server_sent_events_hold_their_slot(servers):
    with servers.open("/fn/auto/events") as response:
        assert response.readline() == b"data: tick\n"
        eventually(lambda: servers.running("auto") == 1)
    eventually(lambda: not servers.running("auto"))


def test_a_server_that_exits_gives_its_code(servers):
    crashed, never = servers.call("auto/exit"), servers.call("quits")
    assert (crashed.error, "code 5" in crashed.text) == ((502, "crashed"), True)
    assert (never.error, "code 3" in never.text) == ((502, "load_failed"), True)
    assert "no config" in servers.record(never.id)["detail"]
    assert servers.call("auto").status == 200


def path_with(tmp_path, *tools):
    (tmp_path / "bin").mkdir()
    for tool in tools:
        if not shutil.which(tool):
            pytest.skip(f"{tool} is not installed")
        (tmp_path / "bin" / tool).symlink_to(shutil.which(tool))
    return {"PATH": str(tmp_path / "bin")}


def sandboxes_for_two_calls(server):
    with ThreadPoolExecutor(2) as callers:
        responses = list(callers.map(server.call, ["fixed/slow"] * 2))
    assert [response.status for response in responses] == [200, 200]
    return len(server.sandboxes("fixed"))


@pytest.mark.parametrize("tool", ["slirp4netns", "pasta"])
def test_a_fixed_port_gets_a_network_of_its_own_with_a_way_out(serve, tmp_path, tool):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        server = serve(server_files(port), env=path_with(tmp_path, tool))
        assert sandboxes_for_two_calls(server) == 2
        if not any(each.name().startswith(tool[:4]) for each in server.descendants()):
            pytest.skip(f"{tool} does not work on this machine")
        # Both tools lead a sandbox's gateway to the host's loopback.
        pid = server.sandboxes("fixed")[0]["location"].split()[1]
        with open(f"/proc/{pid}/net/route") as routes:
            gateway = next(line.split()[2] for line in routes if line.split()[1] == "00000000")
        host = socket.inet_ntoa(bytes.fromhex(gateway)[::-1])
        if tool == "slirp4netns":  # pasta's is the host's real one, which no test may aim at
            assert server.call(f"fixed/dial?host={host}&port={port}").status == 200
    processes = server.descendants()
    server.process.kill()
    eventually(lambda: not any(map(is_running, processes)))


def test_without_those_tools_the_guard_gives_a_fixed_port_its_own_network(serve, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        server = serve(server_files(taken.getsockname()[1]), env=path_with(tmp_path))
        assert sandboxes_for_two_calls(server) == 2
    assert "host's network" not in server.log


def test_without_namespaces_a_fixed_port_runs_as_one_instance_and_says_so(serve):
    server = serve(server_files(unused_port()), command=NO_NAMESPACES)
    assert sandboxes_for_two_calls(server) == 1
    assert server.log.count("fixed listens on the host's network") == 1
    assert server.log.count("With its fixed port it runs as one instance") == 1


def test_a_python_project_is_served_with_no_configuration(serve):
    wsgi = "def app(environ, start): start('200 OK', [])(b'at '); return [environ['PATH_INFO'].encode()]"
    assert serve({"app.py": wsgi}).request("/about").text == "at /about"


@needs_node
def test_a_node_project_is_served_with_no_configuration(serve):
    files = {
        "package.json": json.dumps({"scripts": {"start": "node index.js"}}),
        ".npmrc": "update-notifier=false",
        "index.js": "require('http').createServer((q, r) => r.end(q.url)).listen(process.env.PORT)",
    }
    assert serve(files).request("/about").text == "/about"


@needs_node
def test_a_node_handler_can_pass_on_what_it_fetched(serve):
    code = """
        const headers = { "Content-Encoding": "gzip" }, body = require("zlib").gzipSync("plain");
        const origin = require("http").createServer((_, reply) => reply.writeHead(200, headers).end(body));
        const listening = new Promise((done) => origin.listen(0, "127.0.0.1", done));
        exports.handler = () => listening.then(() => fetch(`http://127.0.0.1:${origin.address().port}`));
    """
    response = serve({"f.js": code}).call("f")
    assert (response.text, response.headers["Content-Encoding"]) == ("plain", None)
