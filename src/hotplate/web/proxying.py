"""What a reverse proxy owes the app behind it: forwarding headers, and WebSockets."""

import asyncio
from collections.abc import AsyncIterator

from aiohttp import web

from hotplate.model.invocation import Invocation, RawHeaders
from hotplate.web.aiohttp_request import AnyRequest, as_request
from hotplate.web.request import Request
from hotplate.web.trusted_proxies import TrustedProxies
from hotplate.web.wrappers import Takeover

_TUNNEL_BUFFER = 64 * 1024
_LOOPBACK = ("127.0.0.1", "::1")
_FORWARDED = (b"X-Forwarded-For", b"X-Forwarded-Host", b"X-Forwarded-Proto", b"X-Forwarded-Prefix")
_REPLACED = frozenset(name.lower() for name in _FORWARDED)
_NOT_BELIEVED = _REPLACED | {b"forwarded", b"x-forwarded-port", b"x-real-ip"}


def wants_websocket(request: AnyRequest) -> bool:
    """For fronts from other packages, whose hooks are given aiohttp's requests."""
    return as_request(request).wants_websocket


def forwarded_headers(
    request: AnyRequest, sent: Invocation, proxies: TrustedProxies | None = None
) -> RawHeaders:
    """The headers of `sent`, with X-Forwarded ones. Only loopback and `proxies` are believed.

    The usual proxy passes on a caller's own X-Real-IP, Forwarded and X-Forwarded-Port. So with
    `proxies` the first is replaced, and the others are dropped.
    """
    request = as_request(request)
    given, whole, path = request.fields, request.path, sent.path
    callers, scheme = request.remote.encode(), request.scheme.encode()
    host = given.get(b"host") or _own_address(request).encode()
    prefix = whole.removesuffix(path).encode("utf-8", "surrogateescape")
    is_believed = proxies.trusts(request.remote) if proxies else request.remote in _LOOPBACK
    dropped = _REPLACED if is_believed and not proxies else _NOT_BELIEVED
    if is_believed and not _REPLACED.isdisjoint(given):
        host = given.get(b"x-forwarded-host") or host
        scheme = given.get(b"x-forwarded-proto") or scheme
        prefix = given.get(b"x-forwarded-prefix", b"").rstrip(b"/") + prefix
        if proxies:
            chain = ",".join(request.headers.getall("X-Forwarded-For", ()))
            callers = proxies.caller(chain, request.remote).encode()
            # Where each proxy adds its own, the first is what the caller used.
            host, scheme = (each.partition(b",")[0].strip() for each in (host, scheme.lower()))
        else:
            callers = b", ".join(filter(None, (given.get(b"x-forwarded-for"), callers)))
    if b"upgrade" in given and not sent.upgrade:
        dropped = dropped | {b"upgrade"}
    headers = [each for each in sent.headers if each[0].lower() not in dropped]
    own = list(zip(_FORWARDED, (callers, host, scheme, prefix), strict=True))
    if proxies:
        own.append((b"X-Real-IP", callers))
    return headers + [each for each in own if each[1]]


def _own_address(request: Request) -> str:
    """The host of a request that names none, as HTTP/1.0 allows."""
    if not (address := request.transport and request.transport.get_extra_info("sockname")):
        return ""
    host, port = address[:2]
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


class Tunnel:
    """Takes a connection over from its server, once the app has agreed to an upgrade."""

    def __init__(self, request: AnyRequest) -> None:
        self._request = as_request(request)
        self._reader = asyncio.StreamReader(_TUNNEL_BUFFER)
        self.incoming = self._pieces()

    def open(self, header_lines: str) -> None:
        """Raises `ConnectionError`."""
        early = self._request.early_bytes()
        self._writer = _Upgraded(self._request.transport, self._reader).writer
        head = "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n"
        self._writer.begin_raw(f"{head}{header_lines}\r\n")
        self._reader.set_transport(self._writer.transport)
        self._reader.feed_data(early)

    async def write(self, data: bytes) -> None:
        await self._writer.write(data)

    def end(self) -> web.StreamResponse:
        self._writer.transport.close()
        return web.Response(status=101)  # of which a closed connection sends nothing

    cut_off = end

    async def _pieces(self) -> AsyncIterator[bytes]:
        while piece := await self._reader.read(_TUNNEL_BUFFER):
            yield piece


class _Upgraded(Takeover):
    def __init__(self, transport: asyncio.Transport | None, reader: asyncio.StreamReader) -> None:
        super().__init__(transport)
        self._reader = reader

    def data_received(self, data: bytes) -> None:
        self._reader.feed_data(data)

    def eof_received(self) -> bool:
        return False

    def connection_lost(self, error: Exception | None) -> None:
        self._reader.feed_eof()
        super().connection_lost(error)
