"""What a reverse proxy owes the app behind it: forwarding headers, and WebSockets."""

import asyncio
from collections.abc import Mapping
from typing import Any

from aiohttp import StreamReader, web

from hotplate.model.invocation import Invocation, RawHeaders

_TUNNEL_BUFFER = 64 * 1024
_LOOPBACK = ("127.0.0.1", "::1", "::ffff:127.0.0.1")


def wants_websocket(request: web.BaseRequest) -> bool:
    is_upgrade = request.message.upgrade and request.method == "GET"
    return is_upgrade and request.headers.get("Upgrade", "").lower() == "websocket"


def forwarded_headers(request: web.BaseRequest, sent: Invocation) -> RawHeaders:
    """The headers of `sent`, with X-Forwarded ones. Only a proxy on this machine is believed."""
    whole, path = request.rel_url.raw_path, sent.path
    own = {
        "for": request.remote or "",
        "host": request.host,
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


def with_headers(request: web.BaseRequest, headers: Mapping[str, str]) -> web.BaseRequest:
    """Like `request.clone`, which fails on a value that is not UTF-8."""
    return request.clone(headers=[(name, _Escaped(value)) for name, value in headers.items()])


class _Escaped(str):
    def encode(self, encoding: str = "utf-8", errors: str = "surrogateescape") -> bytes:
        return super().encode(encoding, errors)


class Tunnel:
    """Takes a connection over from aiohttp, once the app has agreed to an upgrade."""

    def __init__(self, request: web.BaseRequest) -> None:
        self._request = request
        loop = asyncio.get_running_loop()
        self._reader = StreamReader(request.protocol, _TUNNEL_BUFFER, loop=loop)
        self.incoming = self._reader.iter_any()

    def open(self, header_lines: str) -> None:
        if (transport := self._request.transport) is None:
            raise ConnectionResetError
        head = "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n"
        transport.write(f"{head}{header_lines}\r\n".encode(errors="surrogateescape"))
        parser: Any = self
        self._request.protocol.set_parser(parser)

    def feed_data(self, data: bytes) -> tuple[bool, bytes]:
        self._reader.feed_data(data)
        return False, b""

    def feed_eof(self) -> None:
        self._reader.feed_eof()
