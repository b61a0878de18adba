"""A header has the bytes that its sender gave it, whatever they spell."""

import sys

import pytest

from tests.support.marks import needs_node
from tests.support.server import Server
from tests.support.waiting import eventually

VALUES = [b"gr\xfcn", "grün 👍".encode(), b"\x80\xff a\tb \xa0"]
FILES = {
    "hotplate.yaml": f"""
        environments: {{default: {{python: {sys.executable}, pool_size: 0}}}}
        functions:
          text: {{handler: "echo.py:text"}}
          raw: {{handler: "echo.py:raw"}}
          wsgi: {{app: "echo.py:wsgi"}}
          asgi: {{app: "echo.py:asgi"}}
          node: {{handler: echo.mjs}}
          server: {{command: [python, echo.py], port: auto}}
    """,
    "echo.mjs": """
        export function handler({ path, headers, rawHeaders }) {
          const values = { "/raw": Object.fromEntries(rawHeaders)["X-In"], "/written": "é" };
          return new Response(headers["x-in"], { headers: { "X-Out": values[path] ?? headers["x-in"] } });
        }
    """,
    "echo.py": """
        import os, wsgiref.simple_server

        def reply(path):
            bodies = {"/empty": [b""], "/large": [bytes(100_000)], "/stream": [b"a", b"b"]}
            return 204 if path == "/none" else 200, [b""] if path == "/none" else bodies.get(path, [b"ab"])

        def text(request, value=None):
            status, pieces = reply(request.path)
            body = iter(pieces) if len(pieces) > 1 else pieces[0]
            return body, status, {"X-Out": value or request.headers["X-In"]}

        def raw(request):
            return text(request, dict(request.raw_headers)[b"X-In"])

        def wsgi(environ, start):
            status, pieces = reply(environ["PATH_INFO"])
            start(f"{status} OK", [("X-Out", environ["HTTP_X_IN"])])
            return pieces

        async def asgi(scope, receive, send):
            headers = [(b"x-out", dict(scope["headers"])[b"x-in"])]
            if scope["type"] == "websocket":
                return await send({"type": "websocket.accept", "headers": headers})
            status, pieces = reply(scope["path"].removeprefix(scope["root_path"]))
            await send({"type": "http.response.start", "status": status, "headers": headers})
            for left, piece in zip(range(len(pieces))[::-1], pieces):
                await send({"type": "http.response.body", "body": piece, "more_body": left})

        if __name__ == "__main__":
            wsgiref.simple_server.make_server("127.0.0.1", int(os.environ["PORT"]), wsgi).serve_forever()
    """,
}
BODIES = {"whole": b"ab", "stream": b"ab", "empty": b"", "none": b"", "large": bytes(100_000)}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("headers"), FILES) as running:
        yield running


def echoed(response):
    return response.headers["X-Out"].encode("latin-1")


@pytest.mark.parametrize("name", ["text", "raw", "wsgi", "asgi", "server"])
def test_bytes_go_there_and_back_in_every_kind_of_reply(server, name):
    for value in VALUES:
        sent = {"X-In": value + b"."}  # wsgiref strips what Latin-1 takes for a space
        for path, body in BODIES.items():
            response = server.call(f"{name}/{path}", headers=sent)
            assert (echoed(response), response.body) == (sent["X-In"], body)
        assert echoed(server.call(name, method="HEAD", headers=sent)) == sent["X-In"]


@needs_node
def test_bytes_pass_through_a_node_handler_and_its_text_is_utf_8(server):
    for value in VALUES:
        assert echoed(server.call("node/raw", headers={"X-In": value})) == value
    for value in (b"gr\xfcn", "grün".encode()):
        response = server.call("node", headers={"X-In": value})
        assert (echoed(response), response.text) == (value, "grün")
    assert echoed(server.call("node/written")) == "é".encode()


@pytest.mark.parametrize("path", BODIES)
def test_such_a_reply_is_framed_for_a_connection_that_stays_or_closes(server, path):
    with server.connect() as connection, connection.makefile("rb") as replies:
        for start in (
            "GET /fn/text/{} HTTP/1.1",
            "HEAD /fn/text/{} HTTP/1.1",
            "GET /fn/text/{} HTTP/1.0",
        ):
            connection.sendall(
                f"{start.format(path)}\r\nHost: x\r\nX-In: \xfc\r\n\r\n".encode("latin-1")
            )
        merged = replies.read().replace(b"1\r\na\r\n1\r\nb", b"2\r\nab")
    _, *three = merged.split(b"HTTP/1.1 ")
    chunked = b"2\r\nab\r\n0\r\n\r\n" if path == "stream" else BODIES[path]
    assert [each.partition(b"\r\n\r\n")[2] for each in three] == [chunked, b"", BODIES[path]]


def test_bytes_pass_the_admin_port_a_background_call_and_an_upgrade(server):
    sent = {"X-In": VALUES[0]}
    assert echoed(server.ask("GET", "invoke/wsgi/", headers=sent)) == VALUES[0]
    address = server.call("wsgi", headers=sent | {"Prefer": "respond-async"}).headers["Location"]
    eventually(lambda: server.request(address).status == 200)
    assert server.request(address).json()["result"]["headers"][0] == ["X-Out", "gr\ufffdn"]
    assert echoed(server.request(f"{address}/result")) == VALUES[0]
    upgrade = sent | {"Connection": "Upgrade", "Upgrade": "websocket"}
    with server.open("/fn/asgi", headers=upgrade) as response:
        assert (response.status, echoed(response)) == (101, VALUES[0])
