"""A port that is taken at once, served when all is ready, and closed without losing a reply."""

import asyncio
import errno
import ipaddress
import socket
import ssl
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from aiohttp import web

from hotplate.model.errors import SetupError
from hotplate.web.acceptor import Acceptor
from hotplate.web.connection import ServerConnection

Handler = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]

_BACKLOG = 4096
_MOST_UNSENT = 128 * 1024
_LONGEST_LINE = 16 * 1024


def _last_request(message: Any, *parts: Any) -> web.BaseRequest:
    """A request after which its connection closes, leaving the descriptor to the next caller."""
    loop = asyncio.get_running_loop()
    return web.BaseRequest(message._replace(should_close=True), *parts, loop=loop)  # type: ignore[misc]


class Listener:
    def __init__(self, host: str, port: int, flag: str, tls: ssl.SSLContext | None = None) -> None:
        """Binds the port. `flag` is how the user would choose another. Raises `SetupError`."""
        try:
            found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE)
            family, *_, address = min(found, key=lambda each: each[0] != socket.AF_INET)
            both = address[0] == "::" and socket.has_dualstack_ipv6()
            self._socket = socket.create_server(
                address, family=family, backlog=_BACKLOG, dualstack_ipv6=both
            )
        except (OSError, UnicodeError) as error:
            if getattr(error, "errno", None) == errno.EADDRINUSE:
                message = f"port {port} on {host} is already in use; choose another with {flag}"
            else:
                message = f"cannot listen on {host}, port {port}: {error}"
            raise SetupError(message) from None
        bound, port = self._socket.getsockname()[:2]
        self.is_loopback = ipaddress.ip_address(bound.partition("%")[0]).is_loopback
        bound = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(bound, bound)
        bound = f"[{bound}]" if ":" in bound else bound
        self.url = f"{'https' if tls else 'http'}://{bound}:{port}"
        self._tls = tls
        self._accepting: Acceptor | None = None
        self._servers: list[web.Server] = []

    async def serve(
        self, handler: Handler, stall_timeout: float, *, uses_reserve: bool = False
    ) -> None:
        """Begins to accept. With `uses_reserve`, it goes on when descriptors run short."""
        loop = asyncio.get_running_loop()
        if hasattr(socket, "TCP_USER_TIMEOUT"):
            # Drops a caller that has stopped reading. Accepted sockets inherit it.
            milliseconds = min(int(stall_timeout * 1000), 2**31 - 1)
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, milliseconds)
        if hasattr(socket, "TCP_NOTSENT_LOWAT"):
            # Otherwise the kernel takes megabytes at a time, which hides a slow reader's progress.
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, _MOST_UNSENT)
        keep_alive = web.Server(handler, handler_cancellation=True)
        closing = web.Server(handler, handler_cancellation=True, request_factory=_last_request)
        self._servers = [keep_alive, closing]

        def connection(server: web.Server) -> ServerConnection:
            return ServerConnection(
                server,
                loop=loop,
                access_log=None,  # type: ignore[arg-type]
                auto_decompress=False,
                keepalive_timeout=stall_timeout,
                max_line_size=_LONGEST_LINE,
                max_field_size=_LONGEST_LINE,
            )

        def accept(accepted: socket.socket, is_short: bool) -> Awaitable[object]:
            accepted.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            return loop.connect_accepted_socket(
                partial(connection, closing if is_short else keep_alive),
                accepted,
                ssl=self._tls,
                ssl_handshake_timeout=stall_timeout if self._tls else None,
            )

        self._accepting = Acceptor(self._socket, accept, uses_reserve=uses_reserve)

    def stop_accepting(self) -> None:
        (self._accepting or self._socket).close()

    async def close(self, timeout: float = 0.1) -> None:
        """Closes the port, and gives replies that are being written `timeout` to finish."""
        self.stop_accepting()
        for server in self._servers:
            server.pre_shutdown()
        await asyncio.gather(*(server.shutdown(timeout) for server in self._servers))
