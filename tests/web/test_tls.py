"""What differs over TLS, which has a buffer of its own and cannot half-close."""

import asyncio
import contextlib
import http.client
import signal
import socket
import ssl
from urllib.parse import urlsplit

import pytest
import trustme
import uvloop
from aiohttp import web

from hotplate.aio.tasks import within
from hotplate.web import idle, tls
from hotplate.web.listener import Listener
from hotplate.web.writer import LONGEST_LINGER
from tests.support.server import Server
from tests.support.takeover import get
from tests.support.waiting import eventually
from tests.web.test_connections import FILES

_AUTHORITY = trustme.CA()


@pytest.fixture(scope="module")
def pem(tmp_path_factory):
    path = tmp_path_factory.mktemp("certificate") / "server.pem"
    _AUTHORITY.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(path)
    return path


@pytest.fixture(scope="module")
def server(tmp_path_factory, pem):
    flags = ("--tls-cert", "--tls-key", "--admin-tls-cert", "--admin-tls-key")
    with Server(tmp_path_factory.mktemp("tls"), FILES, *(f"{e}={pem}" for e in flags)) as running:
        yield running


def exchange(url, *pieces):
    """All that the server sends. It is an error if the server lingers before it closes."""
    _AUTHORITY.configure_trust(context := ssl.create_default_context())
    plain = socket.create_connection(("127.0.0.1", urlsplit(url).port), LONGEST_LINGER * 0.8)
    with context.wrap_socket(plain, server_hostname="127.0.0.1") as caller:
        for piece in pieces:
            caller.sendall(piece)
        with caller.makefile("rb") as file:
            return file.read()


@pytest.mark.parametrize("query", [b"stream&small", b"small", b"stream&small&raw"])
@pytest.mark.parametrize("port", ["function", "admin"])
def test_a_last_reply_ends_once_a_body_that_nobody_reads_has_come(server, port, query):
    url, prefix = (server.admin_url, b"/api/v1/invoke") if port == "admin" else (server.url, b"/fn")
    head = b"POST %b/app?%b HTTP/1.0\r\nContent-Length: 10000000\r\n" % (prefix, query)
    head += b"Authorization: Bearer %b\r\n\r\n" % server.token.encode()
    body = exchange(url, head, bytes(10_000_000)).partition(b"\r\n\r\n")[2]
    assert body == (b"aab" if b"stream" in query else b"ab")


@pytest.mark.parametrize("rest", [b"\r\n", b"junk", b"GET /fn/echo HTTP/1.0\r\n\r\n"])
@pytest.mark.parametrize("asks", [b"", b"Connection: keep-alive\r\n"])
def test_an_http_1_0_stream_ends_whatever_follows_its_request(server, asks, rest):
    reply = exchange(server.url, b"GET /fn/pieces HTTP/1.0\r\n%b\r\n%b" % (asks, rest))
    assert reply.endswith(b"\r\n\r\nonetwo")


@pytest.mark.parametrize("serve", [Listener.serve, Listener.serve_calls])
def test_tls_buffers_no_more_than_one_step_of_a_stream(pem, serve):
    """A stall is a write that has to wait too long. With a larger buffer, a slow reader is one."""

    async def handler(request):
        return web.Response(text=str(request.transport.get_write_buffer_limits()[1]))

    async def ask():
        listener = Listener("127.0.0.1", 0, "--port", tls.server_context(pem, pem))
        async with contextlib.AsyncExitStack() as stack:
            stack.push_async_callback(listener.close)
            await serve(listener, handler, 30)
            return await asyncio.to_thread(exchange, listener.url, b"GET / HTTP/1.0\r\n\r\n")

    assert uvloop.run(ask()).endswith(b"\r\n\r\n65536")


@pytest.mark.parametrize("run", [uvloop.run, asyncio.run], ids=["uvloop", "asyncio"])
@pytest.mark.parametrize("serve", [Listener.serve, Listener.serve_calls])
def test_a_drain_does_not_wait_for_an_idle_caller_to_end_its_tls(pem, serve, run, monkeypatch):
    monkeypatch.setattr(idle, "DRAIN_GRACE", 0.01)
    _AUTHORITY.configure_trust(context := ssl.create_default_context())

    async def handler(request):
        return web.Response(text="ok")

    async def drain():
        listener = Listener("127.0.0.1", 0, "--port", tls.server_context(pem, pem))
        await serve(listener, handler, 30)
        caller = http.client.HTTPSConnection(urlsplit(listener.url).netloc, context=context)
        with contextlib.closing(caller):
            assert await asyncio.to_thread(get, caller, "/") == (200, None, b"ok")
            listener.stop_accepting()
            assert await within(20, listener.until_quiet())  # TLS itself gives up after 30
        await listener.close()

    run(drain())


def issue(path, name):
    certificate = _AUTHORITY.issue_cert("127.0.0.1", common_name=name)
    certificate.private_key_and_cert_chain_pem.write_to_path(path)


def name_at(url):
    _AUTHORITY.configure_trust(context := ssl.create_default_context())
    context.set_alpn_protocols(["h2", "http/1.1"])
    plain = socket.create_connection(("127.0.0.1", urlsplit(url).port))
    with context.wrap_socket(plain, server_hostname="127.0.0.1") as caller:
        return dict(each[0] for each in caller.getpeercert()["subject"])["commonName"]


@pytest.mark.thorough("porch")
@pytest.mark.parametrize("front", ["serve", "porch"])
def test_certificates_are_read_again_and_a_bad_pair_is_not_used(tmp_path, front):
    certificate, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    issue(certificate, "first")
    key.write_bytes(certificate.read_bytes())
    flags = [f"--{port}tls-cert={certificate}" for port in ("", "admin-")]
    flags += [f"--{port}tls-key={key}" for port in ("", "admin-")]
    kind = type("Front", (Server,), {"subcommand": front})
    with kind(tmp_path, {}, *flags, path=None) as server:

        def names():
            return {name_at(server.url), name_at(server.admin_url)}

        issue(certificate, "second")
        server.process.send_signal(signal.SIGHUP)
        eventually(lambda: server.log.count("the certificate in use is kept") >= 2)
        assert names() == {"first"}
        key.write_bytes(certificate.read_bytes())
        eventually(lambda: names() == {"second"})  # with no signal
        reads = server.log.count("read the certificate")
        server.process.send_signal(signal.SIGHUP)
        eventually(lambda: server.log.count("read the certificate") >= max(reads + 1, 4))
