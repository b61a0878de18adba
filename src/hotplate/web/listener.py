"""A port that is taken at once, served when all is ready, and closed without losing a reply.

It accepts connections itself, for as long as there are descriptors for them. The loop's own server
takes the very last descriptor, and then resets whoever else connects. Here they wait in the
kernel's backlog while idle sandboxes make room.
"""

import asyncio
import contextlib
import errno
import ipaddress
import os
import socket
import ssl
from functools import partial

from hotplate import descriptors
from hotplate.aio.tasks import Tasks
from hotplate.model.errors import SetupError
from hotplate.web.connection import RequestHandler
from hotplate.web.servers import AiohttpServer, FunctionServer
from hotplate.web.servers import Handler as Handler

_BACKLOG = 4096
_ACCEPT_BATCH = 32
_POLL_INTERVAL = 0.02
_MOST_UNSENT = 128 * 1024
_WRITE_BUFFER = 64 * 1024


class Listener:
    def __init__(self, host: str, port: int, flag: str, tls: ssl.SSLContext | None = None) -> None:
        """Binds the port. `flag` is how the user would choose another. Raises `SetupError`."""
        if host == "::" and not socket.has_dualstack_ipv6():
            host = "0.0.0.0"  # so that one setting suits machines with IPv6 and without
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
        bound = "127.0.0.1" if bound in ("0.0.0.0", "::") else bound  # ::1 may be turned off
        bound = f"[{bound}]" if ":" in bound else bound
        self.url = f"{'https' if tls else 'http'}://{bound}:{port}"
        self._tls = tls
        self._opening = Tasks()
        self._timer: asyncio.TimerHandle | None = None
        self._server: AiohttpServer | FunctionServer | None = None

    async def serve(
        self, handler: Handler, stall_timeout: float, *, uses_reserve: bool = False
    ) -> None:
        """Begins to accept, with aiohttp. With `uses_reserve`, also when descriptors run short."""
        self._begin(AiohttpServer(handler, stall_timeout), stall_timeout, uses_reserve)

    async def serve_calls(self, handler: RequestHandler, stall_timeout: float) -> None:
        """Begins to accept, with hotplate's own server, which is several times quicker."""
        self._begin(FunctionServer(handler, stall_timeout), stall_timeout, uses_reserve=False)

    def _begin(
        self, server: AiohttpServer | FunctionServer, stall_timeout: float, uses_reserve: bool
    ) -> None:
        self._server = server
        self._loop = asyncio.get_running_loop()
        self._stall_timeout, self._uses_reserve = stall_timeout, uses_reserve
        if hasattr(socket, "TCP_USER_TIMEOUT"):
            # Drops a caller that has stopped reading. Accepted sockets inherit it.
            milliseconds = min(int(stall_timeout * 1000), 2**31 - 1)
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, milliseconds)
        if hasattr(socket, "TCP_NOTSENT_LOWAT"):
            # Otherwise the kernel takes megabytes at a time, which hides a slow reader's progress.
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, _MOST_UNSENT)
        self._socket.setblocking(False)
        self._loop.add_reader(self._socket.fileno(), self._accept)

    def stop_accepting(self) -> None:
        if self._timer:
            self._timer.cancel()
        if self._server and self._socket.fileno() >= 0:
            self._loop.remove_reader(self._socket.fileno())
        self._socket.close()

    async def close(self, timeout: float = 0.1) -> None:
        """Closes the port, and gives replies that are being written `timeout` to finish."""
        self.stop_accepting()
        if self._server:
            await self._server.close(timeout)

    def _accept(self) -> None:
        shared = descriptors.shared()
        for _ in range(_ACCEPT_BATCH):
            try:
                connection, _address = self._socket.accept()
            except (BlockingIOError, ConnectionError):
                return
            except OSError:
                self._pause()
                return
            # The kernel gives out the lowest free number, so all those below it are in use.
            number = connection.fileno()
            self._opening.spawn(self._open(connection, number >= shared), "open a connection")
            if number >= shared:
                descriptors.report_shortage()
                if number >= self._ceiling():
                    self._pause()
                    return

    async def _open(self, accepted: socket.socket, is_short: bool) -> None:
        assert self._server is not None
        # When descriptors are short, it closes after one request and leaves its own to the next.
        connection = partial(self._server.connection, keep_alive=not is_short)
        handshake_timeout = self._stall_timeout if self._tls else None
        with contextlib.suppress(OSError):  # a caller that has left, or has failed its handshake
            accepted.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            accepted.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            transport, _ = await self._loop.connect_accepted_socket(
                connection, accepted, ssl=self._tls, ssl_handshake_timeout=handshake_timeout
            )
            if self._tls and not transport.is_closing():
                # TLS would buffer 512 KiB, which hides a slow reader's progress.
                transport.set_write_buffer_limits(_WRITE_BUFFER)

    def _ceiling(self) -> int:
        reserve = descriptors.reserve()
        return descriptors.limit() - (reserve // 4 if self._uses_reserve else reserve)

    def _pause(self) -> None:
        descriptors.report_shortage()
        self._loop.remove_reader(self._socket.fileno())
        self._timer = self._loop.call_later(_POLL_INTERVAL, self._resume_if_there_is_room)

    def _resume_if_there_is_room(self) -> None:
        with contextlib.suppress(OSError):
            os.close(lowest_free := os.dup(self._socket.fileno()))
            if lowest_free < self._ceiling():
                self._loop.add_reader(self._socket.fileno(), self._accept)
                return
        self._pause()
