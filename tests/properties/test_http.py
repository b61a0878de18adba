"""The function port's parser and writer, against h11."""

import asyncio
import itertools
import re
import socket

import h11
import uvloop
from hypothesis import given
from hypothesis import strategies as st

from hotplate.web.parser import RequestParser
from hotplate.web.servers import FunctionServer

METHODS = st.sampled_from([b"GET", b"POST", b"PUT", b"HEAD", b"DELETE", b"OPTIONS", b"PATCH"])
TARGETS = st.text("ab/?=&%.;+:@~", max_size=12).map(lambda text: f"/{text}".encode())
VALUES = st.lists(st.sampled_from(b'a1 \t,;:"\x80\xc3\xff'), max_size=8).map(bytes)
HEADERS = st.tuples(st.sampled_from([b"X-A", b"x-a", b"Cookie", b"Content", b"TE", b"!"]), VALUES)
H2C = [(b"Connection", b"Upgrade"), (b"Upgrade", b"h2c")]
PIECES = st.lists(
    st.binary(min_size=1, max_size=20) | st.just(b"GET /inner HTTP/1.1\r\nHost: x\r\n\r\n"),
    max_size=3,
)
CUTS = st.lists(st.integers(1, 60), min_size=1, max_size=5) | st.just([10**6])
SPLICES = st.sampled_from(
    [
        *(
            b"",
            b"\r",
            b"\n",
            b"\r\n",
            b" ",
            b"\t",
            b"\0",
            b"0",
            b"+",
            b"-",
            b",",
            b";",
            b":",
            b"\x0b",
        ),
        *(b"Content-Length: 3\r\n", b"Transfer-Encoding: chunked\r\n", b"Host: y\r\n"),
        *(b"Transfer-Encoding: identity\r\n", b"Connection: close\r\n", b"0\r\n\r\n"),
    ]
)


@st.composite
def requests(draw):
    headers = [(b"Host", b"x"), *draw(st.lists(HEADERS, max_size=3))]
    headers += draw(st.sampled_from([[], [], H2C]))
    pieces, body = draw(PIECES), b""
    if draw(st.booleans()):
        headers.append((b"Transfer-Encoding", draw(st.sampled_from([b"chunked", b"Chunked"]))))
        size = draw(st.sampled_from([b"%x", b"%04X", b"%x;a=b"]))
        body = b"".join(size % len(each) + b"\r\n%b\r\n" % each for each in pieces)
        body += b"0\r\n%b\r\n" % draw(st.sampled_from([b"", b"X-Trailer: t\r\n"]))
    elif pieces or draw(st.booleans()):
        body = b"".join(pieces)
        headers.append((b"content-length", b"%d" % len(body)))
    lines = b"".join(b"%b: %b\r\n" % each for each in draw(st.permutations(headers)))
    return b"%b %b HTTP/1.1\r\n%b\r\n%b" % (draw(METHODS), draw(TARGETS), lines, body)


CONVERSATIONS = st.lists(requests(), min_size=1, max_size=3).map(b"".join)


def ours(data, cuts=(10**6,)):
    """The whole requests in the data, and what is wrong with the rest."""
    parser, sizes = RequestParser(), itertools.cycle(cuts)
    while data and not (parser.error or parser.is_held):
        data = data[parser.feed(data[: next(sizes)]) :]
    whole = [each for each in parser.requests if each.has_arrived()]
    return [
        _seen(e.method, e.target, e.raw_headers, e.arrived_body(10**6)) for e in whole
    ], parser.error


def theirs(data):
    found = []
    while data:
        # RFC 9112 lets a server take several spaces for one in a request line, and llhttp does.
        line, newline, rest = data.partition(b"\n")
        data = re.sub(b" +", b" ", line) + newline + rest
        (peer := h11.Connection(h11.SERVER)).receive_data(data)
        try:
            head, body = peer.next_event(), b""
            while isinstance(event := peer.next_event(), h11.Data):
                body += event.data
        except h11.RemoteProtocolError:
            break
        if not isinstance(event, h11.EndOfMessage):
            break
        target = head.target.decode(errors="surrogateescape")
        found.append(_seen(head.method.decode(), target, head.headers.raw_items(), body))
        data = peer.trailing_data[0].lstrip(b"\r\n")  # which a server is to ignore
    return found


def _seen(method, target, headers, body):
    plain = [(n, v.lower() if n.lower() == b"transfer-encoding" else v) for n, v in headers]
    return method, target, plain, body


@given(CONVERSATIONS, CUTS)
def test_requests_are_read_as_h11_reads_them_however_they_are_cut(data, cuts):
    assert theirs(data)
    assert ours(data, cuts) == (theirs(data), "")


@given(CONVERSATIONS, st.data(), CUTS)
def test_no_damaged_request_is_served_that_h11_would_read_otherwise(data, draws, cuts):
    line_starts = [at + 1 for at, byte in enumerate(data) if byte == ord("\n")]
    places = st.integers(1, len(data)) | st.sampled_from(line_starts)
    for at, cut, splice in draws.draw(
        st.lists(st.tuples(places, st.integers(0, 2), SPLICES), min_size=1, max_size=2)
    ):
        data = data[:at] + splice + data[at + cut :]
    served, _ = ours(data, cuts)
    assert served == ours(data)[0]
    assert served == theirs(data.lstrip(b"\r\n"))[: len(served)]


REPLIES = st.tuples(
    st.sampled_from(["GET", "HEAD"]),
    st.sampled_from([200, 204, 304, 404, 599]),
    st.lists(st.binary(max_size=20), max_size=3),
    st.sampled_from(["whole", "stream", "stream with a length"]),
)


@given(st.lists(REPLIES, min_size=1, max_size=4), st.booleans())
def test_h11_reads_each_reply_as_it_was_meant(replies, half_closes):
    async def answer(request):
        _, status, pieces, kind = replies[int(request.path[1:])]
        await asyncio.sleep(0)
        if kind == "whole":
            return request.respond(status, "", b"".join(pieces))
        length = f"Content-Length: {len(b''.join(pieces))}\r\n" * (kind != "stream")
        output = await request.begin_reply(status, length)
        for piece in pieces:
            await asyncio.sleep(0)
            await output.write(piece)
        return output.end()

    async def converse():
        near, far = socket.socketpair()
        connection = FunctionServer(answer, 30).connection(keep_alive=True)
        await asyncio.get_running_loop().connect_accepted_socket(lambda: connection, far)
        reader, writer = await asyncio.open_connection(sock=near)
        for number, (method, *_) in enumerate(replies):
            last = "Connection: close\r\n" * (number + 1 == len(replies) and not half_closes)
            writer.write(f"{method} /{number} HTTP/1.1\r\nHost: x\r\n{last}\r\n".encode())
        if half_closes:
            writer.write_eof()
        try:
            return await reader.read()
        finally:
            writer.close()

    data = uvloop.run(converse())
    for method, status, pieces, _ in replies:
        peer, body = h11.Connection(h11.CLIENT), b""
        peer.send(h11.Request(method=method, target="/", headers=[("Host", "x")]))
        peer.receive_data(data)
        assert peer.next_event().status_code == status
        while isinstance(event := peer.next_event(), h11.Data):
            body += event.data
        assert isinstance(event, h11.EndOfMessage)
        assert body == b"".join(pieces) * (method == "GET" and status not in (204, 304))
        data = peer.trailing_data[0]
    assert data == b""
