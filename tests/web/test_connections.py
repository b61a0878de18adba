"""What the function port does with a connection, as seen from a bare socket."""

import contextlib
import http.client
import socket
import sys

import pytest

from tests.support.server import Server
from tests.support.waiting import eventually

FILES = {
    "hotplate.yaml": f"""
        environments: {{default: {{python: {sys.executable}, pool_size: 0}}}}
        functions:
          echo: {{handler: "f.py:echo"}}
          headers: {{handler: "f.py:headers"}}
          later: {{handler: "f.py:later"}}
          hang: {{handler: "f.py:hang"}}
          pieces: {{handler: "f.py:pieces"}}
          app: {{app: "f.py:app"}}
    """,
    "f.py": """
        import asyncio

        def echo(request): return request.body
        def headers(request): return [name.decode() for name, _ in request.raw_headers]

        async def later(request):
            await asyncio.sleep(0.05)
            return request.body

        async def hang(request): await asyncio.Event().wait()

        async def pieces(request):
            yield b"one"
            await asyncio.sleep(3600 if request.path == "/hang" else 0.05)
            if request.path == "/fail":
                raise ValueError
            yield b"two"

        async def app(scope, receive, send):
            if scope["type"] == "websocket":
                await receive()
                await send({"type": "websocket.accept"})
                await send({"type": "websocket.send", "text": (await receive())["text"]})
            elif scope["type"] == "http":  # which reads nothing
                wanted = scope["query_string"].split(b"&")
                headers = [(b"x-raw", b"\\xff")] * (b"raw" in wanted)
                headers += [(b"content-type", b"a/b")] * (b"typed" in wanted)
                headers += [(b"content-length", b"7")] * (b"sized" in wanted)
                await send({"type": "http.response.start", "status": 200, "headers": headers})
                if b"stream" in wanted:
                    await send({"type": "http.response.body", "body": b"a", "more_body": True})
                body = bytes(100_000) if b"large" in wanted else b"ab" * (b"small" in wanted)
                await send({"type": "http.response.body", "body": body})
    """,
}
POST = b"POST /fn/echo HTTP/1.1\r\nHost: x\r\n"
CHUNKED = POST + b"Transfer-Encoding: chunked\r\n\r\n"
LAST = POST + b"Connection: close\r\nContent-Length: 4\r\n\r\nlast"
UPGRADE = (
    b"Host: x\r\nConnection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n"
    b"Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n\r\n"
)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("connections"), FILES) as running:
        yield running


class _Shared:
    """Lets one response after another read from a file, which each would close."""

    def __init__(self, file):
        self.read, self.readline, self.peek = file.read, file.readline, file.peek
        self.makefile = lambda _: self
        self.close = self.flush = lambda: None


def converse(server, data, *, half_close=False):
    """The status and body of each reply, until the server closes."""
    with server.connect() as caller, caller.makefile("rb") as file:
        caller.sendall(data)
        if half_close:
            caller.shutdown(socket.SHUT_WR)
        replies = []
        while file.peek():
            (response := http.client.HTTPResponse(_Shared(file))).begin()
            replies.append((response.status, response.read()))
        return replies


@pytest.mark.parametrize("version", [b"1.0", b"1.1"])
@pytest.mark.parametrize(
    ("name", "sent", "body"),
    [(b"later", b"ab", b"ab"), (b"later", bytes(2**21), bytes(2**21)), (b"pieces", b"", b"onetwo")],
    ids=["small", "large", "stream"],
)
def test_a_half_closed_caller_gets_its_reply(server, version, name, sent, body):
    head = b"POST /fn/%b HTTP/%b\r\nHost: x\r\nContent-Length: %d\r\n\r\n"
    request = head % (name, version, len(sent)) + sent
    assert converse(server, request, half_close=True) == [(200, body)]


def test_a_half_closed_caller_gets_a_reply_to_each_whole_request(server):
    request = b"POST /fn/later HTTP/1.1\r\nHost: x\r\nContent-Length: 2\r\n\r\nab"
    for rest in (b"", b"\r\n", request[:20], request[:-1]):
        assert converse(server, request * 3 + rest, half_close=True) == [(200, b"ab")] * 3


@pytest.mark.parametrize("version", [b"1.0", b"1.1"])
@pytest.mark.parametrize("target", ["hang", "pieces/hang"])
def test_a_caller_that_leaves_cancels_its_call(server, version, target):
    name = target.partition("/")[0]
    with server.connect() as caller, caller.makefile("rb") as file:
        caller.sendall(b"GET /fn/%b HTTP/%b\r\nHost: x\r\n\r\n" % (target.encode(), version))
        eventually(lambda: server.running(name))
        received = b""  # all is read, or the kernel would reset the connection on closing
        while name == "pieces" and b"one" not in received:
            received += file.read1()
    eventually(lambda: not server.running(name))
    assert server.api(f"calls?function={name}&limit=1")[0]["outcome"] == "cancelled"


def test_a_caller_that_half_closes_and_then_leaves_cancels_its_call(server):
    with server.connect() as caller:
        caller.sendall(b"GET /fn/hang HTTP/1.1\r\nHost: x\r\n\r\n")
        caller.shutdown(socket.SHUT_WR)
        eventually(lambda: server.running("hang"))
    eventually(lambda: not server.running("hang"))


def test_http_1_0_stays_open_if_asked_until_a_stream_ends_by_closing(server):
    request = b"POST /fn/%b HTTP/1.0\r\nConnection: keep-alive\r\nContent-Length: 1\r\n\r\na"
    replies = converse(server, request % b"echo" + request % b"pieces")
    assert replies == [(200, b"a"), (200, b"onetwo")]


@contextlib.contextmanager
def invoking(server, start, rest):
    """Sends a request to the admin port, which aiohttp serves."""
    host, port = server.admin_url.removeprefix("http://").split(":")
    start = start.replace(b"/fn/", b"/api/v1/invoke/")
    with socket.create_connection((host, port), 20) as caller, caller.makefile("rb") as file:
        caller.sendall(
            b"%b\r\nAuthorization: Bearer %b\r\n" % (start, server.token.encode()) + rest
        )
        yield caller, file


def test_an_http_1_0_stream_ends_on_the_admin_port_too(server):
    with invoking(server, b"GET /fn/pieces HTTP/1.0", b"Connection: keep-alive\r\n\r\n") as (
        _,
        file,
    ):
        assert file.read().endswith(b"\r\n\r\nonetwo")


def test_the_admin_port_takes_a_body_in_tiny_chunks(server):
    rest = b"Host: x\r\nConnection: close\r\nTransfer-Encoding: chunked\r\n\r\n"
    rest += b"1\r\na\r\n2\r\nbc\r\n" * 100_000 + b"0\r\n\r\n"
    with invoking(server, b"POST /fn/echo HTTP/1.1", rest) as (_, file):
        assert file.read().partition(b"\r\n\r\n")[2] == b"abc" * 100_000


def test_the_admin_port_passes_a_websocket_on(server):
    with invoking(server, b"GET /fn/app HTTP/1.1", UPGRADE) as (caller, file):
        while file.readline().strip():
            pass
        caller.sendall(b"\x81\x82\0\0\0\0hi")
        assert file.read(4) == b"\x81\x02hi"


@pytest.mark.parametrize("kind", [b"small", b"large", b"stream"])
@pytest.mark.parametrize("version", [b"1.0", b"1.1"])
def test_a_reply_with_raw_bytes_does_not_reset_an_upload_to_the_admin_port(server, version, kind):
    start = b"POST /fn/app?raw&%b HTTP/%b" % (kind, version)
    rest = b"Host: x\r\nContent-Length: 10000000\r\n\r\n" + bytes(10_000_000)
    with invoking(server, start, rest) as (_, file):
        (response := http.client.HTTPResponse(_Shared(file))).begin()
        assert response.headers["X-Raw"] == "\xff"
        assert len(response.read()) == {b"small": 2, b"large": 100_000, b"stream": 1}[kind]
        assert file.read() == b""


@pytest.mark.parametrize(
    ("query", "length"), [("", None), ("stream", None), ("sized", "7"), ("small", "2")]
)
def test_head_is_told_a_length_only_if_it_is_known(server, query, length):
    assert server.call(f"app?{query}", method="HEAD").headers["Content-Length"] == length


@pytest.mark.parametrize("kind", ["stream", "large"])
def test_a_long_reply_with_no_type_is_binary(server, kind):
    for query, expected in ((kind, "application/octet-stream"), (f"{kind}&typed", "a/b")):
        assert server.call(f"app?{query}").headers.get_all("Content-Type") == [expected]


@pytest.mark.parametrize(
    ("name", "value", "status"), [(16384, 16384, 200), (16385, 1, 400), (1, 16385, 400)]
)
def test_a_name_and_a_value_are_limited_separately(server, name, value, status):
    assert server.call("echo", headers={"n" * name: "v" * value}).status == status


def test_the_admin_port_refuses_what_is_not_http_and_logs_no_traceback(server):
    with invoking(server, b"nonsense", b"\r\n") as (_, file):
        assert file.readline().split()[1] == b"400"
    assert server.call("echo").status == 200
    assert "aiohttp" not in server.log


@pytest.mark.parametrize(
    ("version", "error"), [(b"1.0", ConnectionResetError), (b"1.1", http.client.IncompleteRead)]
)
@pytest.mark.parametrize("half_close", [False, True])
def test_a_stream_that_fails_never_looks_whole(server, version, error, half_close):
    request = b"GET /fn/pieces/fail HTTP/%b\r\nHost: x\r\n\r\n" % version
    with pytest.raises(error):
        converse(server, request, half_close=half_close)


REFUSED = {
    "both framings": POST + b"Content-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
    "both, reversed": POST + b"Transfer-Encoding: chunked\r\nContent-Length: 5\r\n\r\n0\r\n\r\n",
    "two lengths": POST + b"Content-Length: 1\r\nContent-Length: 1\r\n\r\na",
    "a list of lengths": POST + b"Content-Length: 1, 1\r\n\r\na",
    "a signed length": POST + b"Content-Length: +1\r\n\r\na",
    "an empty length": POST + b"Content-Length:\r\n\r\n",
    "an endless length": POST + b"Content-Length: %b\r\n\r\n" % (b"9" * 5000),
    "another coding": POST + b"Transfer-Encoding: identity\r\n\r\n",
    "two codings": POST + b"Transfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n",
    "chunked twice": POST + b"Transfer-Encoding: chunked\r\n" * 2 + b"\r\n0\r\n\r\n",
    "an empty coding": POST + b"Transfer-Encoding:\r\nContent-Length: 1\r\n\r\na",
    "chunks in 1.0": CHUNKED.replace(b"1.1", b"1.0") + b"0\r\n\r\n",
    "a space before a colon": POST + b"Content-Length : 1\r\n\r\na",
    "a folded line": POST + b"X: a\r\n Content-Length: 1\r\n\r\n",
    "a bare LF": POST + b"X: a\nContent-Length: 1\r\n\r\na",
    "a bare CR": POST + b"X: a\rContent-Length: 1\r\n\r\na",
    "a NUL": POST + b"X: a\0\r\n\r\n",
    "a bare LF after a size": CHUNKED + b"1\na\r\n0\r\n\r\n",
    "a bare LF in an extension": CHUNKED + b"1;a\nb\r\na\r\n0\r\n\r\n",
    "a chunk that is too long": CHUNKED + b"1\r\nab\r\n0\r\n\r\n",
    "a size with 0x": CHUNKED + b"0x1\r\na\r\n0\r\n\r\n",
    "no host": b"GET /fn/echo HTTP/1.1\r\n\r\n",
    "two hosts": POST + b"Host: y\r\n\r\n",
    "HTTP/0.9": b"GET /fn/echo\r\n\r\n",
    "HTTP/2": b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
    "HTTP/2 as text": b"GET /fn/echo HTTP/2.0\r\nHost: x\r\n\r\n",
    "CONNECT": b"CONNECT x:80 HTTP/1.1\r\nHost: x\r\n\r\n",
    "no target": b"CONNECT \r\nHost: x\r\n\r\n",
    "a long target": b"GET /%b HTTP/1.1\r\nHost: x\r\n\r\n" % (b"a" * 17_000),
    "a long header": POST + b"X: %b\r\n\r\n" % (b"a" * 17_000),
    "many headers": POST + b"X: a\r\n" * 128 + b"\r\n",
    "many trailers": CHUNKED + b"0\r\n" + b"X: a\r\n" * 129 + b"\r\n",
}


@pytest.mark.parametrize("data", REFUSED.values(), ids=REFUSED)
def test_what_could_be_read_in_two_ways_is_refused_and_nothing_after_it_is_served(server, data):
    replies = converse(server, POST + b"Content-Length: 2\r\n\r\nok" + data + LAST)
    assert [status for status, _ in replies] == [200, 400]
    assert b'"reason": "bad_request"' in replies[1][1]


@pytest.mark.parametrize(
    "start", [b"GET /", POST + b"X: ", POST, CHUNKED + b"1;", CHUNKED + b"0\r\nX: "]
)
def test_a_line_that_never_ends_is_refused_before_it_does(server, start):
    assert [status for status, _ in converse(server, start + b"a" * 100_000)] == [400]


@pytest.mark.parametrize(
    "rest",
    [b"Content-Length: 2\r\n\r\nab", b"Transfer-Encoding: chunked\r\n\r\n2\r\nab\r\n0\r\n\r\n"],
)
def test_an_offer_of_another_protocol_is_ignored_and_the_body_is_kept(server, rest):
    offer = POST + b"Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\n"
    assert converse(server, offer + rest + LAST) == [(200, b"ab"), (200, b"last")]


def test_a_websocket_that_is_declined_leaves_the_connection_usable(server):
    replies = converse(server, b"GET /fn/echo HTTP/1.1\r\n" + UPGRADE + LAST)
    assert replies == [(200, b""), (200, b"last")]


def test_a_frame_that_is_sent_with_the_handshake_arrives(server):
    with server.connect() as caller, caller.makefile("rb") as file:
        caller.sendall(b"GET /fn/app HTTP/1.1\r\n" + UPGRADE + b"\x81\x82\0\0\0\0hi")
        while file.readline().strip():
            pass
        assert file.read(4) == b"\x81\x02hi"


def test_a_trailer_is_not_a_header_and_a_whole_url_is_a_target(server):
    request = (
        CHUNKED.replace(b"/fn/echo", b"http://x/fn/headers?a#b") + b"0\r\nX-Api-Key: k\r\n\r\n"
    )
    assert converse(server, request + LAST)[0] == (200, b'["Host", "Transfer-Encoding"]')


def test_a_body_that_nobody_reads_is_skipped_unless_it_may_never_come(server):
    head = b"POST /fn/nobody HTTP/1.1\r\nHost: x\r\nContent-Length: 2000000\r\n"
    replies = converse(server, head + b"\r\n" + bytes(2_000_000) + LAST)
    assert [status for status, _ in replies] == [404, 200]
    assert [each for each, _ in converse(server, head + b"Expect: 100-continue\r\n\r\n")] == [404]


def test_a_caller_that_sends_requests_and_reads_nothing_is_made_to_wait(server):
    many = b"GET /nothing HTTP/1.1\r\nHost: x\r\n\r\n" * 10_000
    with server.connect() as caller:
        caller.settimeout(0.5)
        sent = 0
        with contextlib.suppress(TimeoutError):
            while sent < 64 * 2**20:
                sent += caller.send(many[sent % len(many) :])
        assert sent < 64 * 2**20
        assert server.call("echo", b"fine").body == b"fine"
