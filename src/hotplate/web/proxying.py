"""What a reverse proxy owes the app behind it: forwarding headers, and WebSockets."""

import asyncio
from collections.abc import AsyncIterator

from aiohttp import web

from hotplate.model.invocation import Invocation, RawHeaders
from hotplate.web.aiohttp_request import AnyRequest, as_request
from hotplate.web.request import Request
from hotplate.web.wrappers import Takeover

_TUNNEL_BUFFER = 64 * 1024
_LOOPBACK = ("127.0.0.1", "::1", "::ffff:127.0.0.1")


def wants_websocket(request: AnyRequest) -> bool:
    return as_request(request).wants_websocket


def forwarded_headers(request: AnyRequest, sent: Invocation) -> RawHeaders:
    """The headers of `sent`, with X-Forwarded ones. Only a proxy on this machine is believed."""
    request = as_request(request)
    whole, path = request.path, sent.path
    own = {
        "for": request.remote,
        "host": request.headers.get("Host") or _own_address(request),
        "proto": request.scheme,
        "prefix": whole.removesuffix(path) if whole.endswith(path) else whole,
    }
    dropped = {f"x-forwarded-{name}".encode() for name in own}
    if request.remote in _LOOPBACK:
        given = {name: request.headers.get(f"X-Forwarded-{name}") for name in own}
        own |= {name: value for name in ("host", "proto") if (value := given[name])}
        own["for"] = ", ".join(filter(None, (given["for"], own["for"])))
        own["prefix"] = (given["prefix"] or "").rstrip("/") + own["prefix"]
    else:
        dropped |= {b"forwarded", b"x-forwarded-port", b"x-real-ip"}
    if not sent.upgrade:
        dropped.add(b"upgrade")
    return [
        *(each for each in sent.headers if each[0].lower() not in dropped),
        *(
            (f"X-Forwarded-{name.title()}".encode(), value.encode(errors="surrogateescape"))
            for name, value in own.items()
            if value
        ),
    ]


def _own_address(request: Request) -> str:
    """The host of a request that names none, as HTTP/1.0 allows."""
    if not (address := request.transport and request.transport.get_extra_info("sockname")):
        return ""
    host, port = address[:2]
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


class Tunnel:
    """Takes a connection over from its server, once the app has agreed to an upgrade."""

    def __init__(self, request: Request) -> None:
        self._request = request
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
