"""Requests and replies share one limit, of which no function can take all."""

import contextlib
import http.client
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from hotplate.model.units import MIB
from tests.support.marks import needs_node
from tests.support.server import Server
from tests.support.waiting import eventually

SIZE = 6 * MIB
FILES = {
    "hotplate.yaml": """
        defaults: {concurrency: 40, max_instances: 1, memory: 1Gi}
        functions:
          threads: {handler: "f.py:blocking"}
          inline: {handler: "f.py:blocking", concurrency: 1, max_instances: 40}
          async: {handler: "f.py:concurrent"}
          asgi: {app: "f.py:app"}
          node: {handler: n.mjs}
    """,
    "f.py": f"""
        BODY = bytes(range(256)) * {SIZE // 256}

        def blocking(request):
            return request.body or BODY, 201, {{"X-Kept": "yes"}}

        async def concurrent(request):
            return blocking(request)

        async def app(scope, receive, send):
            if scope["type"] == "http":
                pieces = [await receive()]
                while pieces[-1]["more_body"]:
                    pieces.append(await receive())
                body = b"".join(each["body"] for each in pieces) or BODY
                await send({{"type": "http.response.start", "status": 201, "headers": [(b"x-kept", b"yes")]}})
                await send({{"type": "http.response.body", "body": body}})
                raise RuntimeError("after the reply")
    """,
    "n.mjs": f"""
        const body = Buffer.from(Array.from({{ length: {SIZE} }}, (_, index) => index % 256));
        export const handler = (request) => request.body.length ? request.body : body;
    """,
}
BODY = bytes(range(256)) * (SIZE // 256)
LIMITS = ("--max-buffered-size", "16Mi", "--max-request-size", "8Mi")
FUNCTIONS = ["threads", "inline", "async", "asgi", pytest.param("node", marks=needs_node)]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("bodies"), FILES, *LIMITS) as running:
        yield running


def peak_memory(server):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024


@pytest.mark.parametrize("name", FUNCTIONS)
def test_replies_that_nobody_reads_yet_stay_out_of_the_server(server, name):
    assert server.call(name).body == BODY
    before = peak_memory(server)
    with contextlib.ExitStack() as stack:
        unread = [stack.enter_context(server.open(f"/fn/{name}")) for _ in range(20)]
        other = "async" if name == "threads" else "threads"
        assert server.call(other, b"x" * MIB).body == b"x" * MIB
        for response in unread:
            assert response.headers["Content-Length"] == str(SIZE)
            assert name == "node" or (response.status, response.headers["X-Kept"]) == (201, "yes")
            assert response.read() == BODY
    assert {server.record(each.headers["Hotplate-Id"])["outcome"] for each in unread} == {"ok"}
    assert peak_memory(server) - before < 2 * 16 * MIB


@pytest.mark.parametrize("name", FUNCTIONS)
def test_callers_that_leave_a_large_reply_unread_hold_nothing_afterwards(server, name):
    with contextlib.ExitStack() as stack:
        for _ in range(4):
            stack.enter_context(server.open(f"/fn/{name}"))
    eventually(lambda: not server.running(name))
    # The function may hold so much only if nothing is left over.
    eventually(lambda: server.call(name, b"x" * 8 * MIB).body == b"x" * 8 * MIB)


def test_a_head_request_for_a_large_reply_leaves_the_connection_usable(server):
    connection = http.client.HTTPConnection(server.url.removeprefix("http://"))
    with contextlib.closing(connection):
        for method, body in (("HEAD", b""), ("GET", BODY)):
            connection.request(method, "/fn/threads")
            response = connection.getresponse()
            assert (response.headers["Content-Length"], response.read()) == (str(SIZE), body)


def test_a_body_in_tiny_chunks_arrives_whole_and_in_order(server):
    body = BODY[:200_000]
    with server.connect() as caller, caller.makefile("rb") as reply:
        caller.sendall(
            b"POST /fn/async HTTP/1.1\r\nHost: t\r\nConnection: close\r\nTransfer-Encoding: chunked\r\n\r\n"
        )
        caller.sendall(b"".join(b"1\r\n%c\r\n" % byte for byte in body) + b"0\r\n\r\n")
        assert reply.read().partition(b"\r\n\r\n")[2] == body


def test_large_heads_count_too(gate, serve):
    files = {
        "hotplate.yaml": "functions: {slow: {max_instances: 1}}",
        "slow.py": f"def handler(request):\n    {gate.wait}\n",
    }
    server = serve(files, "--max-buffered-size", "1Mi", "--max-request-size", "1Mi")
    headers = {f"X-{number}": "x" * 10_000 for number in range(20)}
    with ThreadPoolExecutor() as callers:
        first = callers.submit(server.call, "slow", headers=headers)
        eventually(lambda: server.running("slow"))
        refused = server.call("slow", headers=headers)
        gate.open()
        assert (first.result().status, refused.error) == (204, (429, "queue_full"))


def test_uploads_that_queue_for_one_function_leave_room_for_another(gate, serve):
    files = {
        "hotplate.yaml": "functions: {slow: {max_instances: 1}, idle: {}}",
        "slow.py": f"def handler(request):\n    {gate.wait}\n",
        "idle.py": "def handler(request):\n    return len(request.body)\n",
    }
    server = serve(files, *LIMITS)
    head = b"POST /fn/slow HTTP/1.1\r\nHost: t\r\nContent-Length: %d\r\n\r\n" % (2 * MIB)
    with contextlib.ExitStack() as stack:
        for _ in range(4):
            stack.enter_context(server.connect()).sendall(head + bytes(2 * MIB))
        eventually(lambda: any(each["waiting"] == 3 for each in server.api("functions")))
        refused = server.call("slow", bytes(2 * MIB))
        assert refused.error == (429, "queue_full")
        assert "slow has used its share of the 16 MiB" in refused.json()["detail"]
        assert server.call("idle", bytes(4 * MIB)).json() == 4 * MIB
        assert server.call("idle", iter([b"0123456789"])).json() == 10
        gate.open()


def test_uploads_that_only_promise_much_keep_nobody_out(server):
    head = (
        b"POST /fn/async HTTP/1.1\r\nHost: t\r\nExpect: 100-continue\r\nContent-Length: %d\r\n\r\n"
        % (8 * MIB)
    )
    with contextlib.ExitStack() as stack:
        for _ in range(8):
            (caller := stack.enter_context(server.connect())).sendall(head)
            assert caller.recv(12) == b"HTTP/1.1 100"
        assert server.call("async", bytes(MIB)).body == bytes(MIB)


def test_uploads_that_wait_for_a_web_server_count_too(gate, serve):
    files = {
        "hotplate.yaml": "functions: {web: {command: [python3, web.py], port: auto}}",
        "web.py": gate.wait,
    }
    server = serve(files, "--max-buffered-size", "1Mi", "--max-request-size", "1Mi")
    head = b"POST /fn/web HTTP/1.1\r\nHost: t\r\nContent-Length: %d\r\n\r\n" % MIB
    with server.connect() as first, server.connect() as second:
        first.sendall(head)
        eventually(lambda: server.api("functions")[0]["waiting"])
        second.sendall(head)
        assert second.recv(12) == b"HTTP/1.1 429"
    gate.open()


def test_a_large_reply_does_not_wait_for_what_its_app_does_next(gate, serve):
    code = f"""
        async def app(scope, receive, send):
            if scope["type"] == "http":
                await send({{"type": "http.response.start", "status": 200}})
                await send({{"type": "http.response.body", "body": bytes({MIB})}})
                {gate.wait}
    """
    server = serve({"hotplate.yaml": "functions: {f: {app: 'f.py:app'}}", "f.py": code})
    assert server.call("f").body == bytes(MIB)
    gate.open()
