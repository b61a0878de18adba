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
from collections.abc import Callable
from functools import partial

from hotplate import descriptors
from hotplate.aio.tasks import Tasks, within
from hotplate.model.errors import SetupError
from hotplate.web.connection import RequestHandler
from hotplate.web.idle import DRAIN_GRACE
from hotplate.web.servers import AiohttpServer, FunctionServer
from hotplate.web.servers import Handler as Handler

_BACKLOG = 4096
_ACCEPT_BATCH = 32
_POLL_INTERVAL = 0.02
_MOST_UNSENT = 128 * 1024
_WRITE_BUFFER = 64 * 1024


class Listener:
    def __init__(
        self,
        host: str,
        port: int,
        flag: str,
        tls: ssl.SSLContext | None = None,
        *,
        inherited: socket.socket | None = None,
        keep_alive: float | None = None,
    ) -> None:
        """Binds the port, unless it is `inherited`. Raises `SetupError`.

        `flag` is how the user would choose another. `keep_alive` is how long a connection may be
        idle between requests, by default as long as a caller may stall.
        """
        self.listening = inherited or _bind(host, port, flag)
        """Closed once the listener has stopped accepting."""
        self.is_held = False
        """Whether `serve` leaves the callers to another server, until `release`."""
        bound, port = self.listening.getsockname()[:2]
        self.is_loopback = ipaddress.ip_address(bound.partition("%")[0]).is_loopback
        bound = "127.0.0.1" if bound in ("0.0.0.0", "::") else bound  # ::1 may be turned off
        bound = f"[{bound}]" if ":" in bound else bound
        self.url = f"{'https' if tls else 'http'}://{bound}:{port}"
        self._tls, self._keep_alive = tls, keep_alive
        self._opening = Tasks()
        self._timer: asyncio.TimerHandle | None = None
        self._server: AiohttpServer | FunctionServer | None = None

    async def serve(
        self, handler: Handler, stall_timeout: float, *, uses_reserve: bool = False
    ) -> None:
        """Begins to accept, with aiohttp. With `uses_reserve`, also when descriptors run short."""
        self._begin(AiohttpServer(handler, stall_timeout, self._keep_alive), uses_reserve)

    async def serve_calls(self, handler: RequestHandler, stall_timeout: float) -> None:
        """Begins to accept, with hotplate's own server, which is several times quicker."""
        self._begin(FunctionServer(handler, stall_timeout, self._keep_alive), uses_reserve=False)

    def release(self) -> None:
        """Begins to accept on a port that was held."""
        was_held, self.is_held = self.is_held, False
        if was_held and self._server:
            self._begin(self._server, self._uses_reserve)

    def adopt(self, connection: socket.socket) -> None:
        """Serves an idle connection, without TLS, that another server has accepted."""
        if self._server and not self._tls:
            self._spawn_opening(connection)
        else:
            connection.close()

    def drain(self, pass_on: Callable[[socket.socket], None] | None = None) -> None:
        """From now on each reply closes its connection. Idle ones are soon closed, or passed on."""
        if self._server:
            self._server.pass_on = pass_on or self._server.pass_on
            self._server.drain()

    def stop_accepting(self) -> None:
        """Drains, and closes the port. The callers that wait in its backlog are served first."""
        self.drain()
        if self._server and not self.is_held and self.listening.fileno() >= 0:
            self._accept(_BACKLOG)
            self._loop.remove_reader(self.listening.fileno())
        if self._timer:
            self._timer.cancel()
        self.listening.close()

    async def until_quiet(self) -> None:
        """After `drain`, waits until the connections that are open can bring no further call."""
        if self._server:
            await within(DRAIN_GRACE, self._opening.join())
            await self._server.until_quiet()

    async def close(self, timeout: float = 0.1) -> None:
        """Closes the port, and gives replies that are being written `timeout` to finish."""
        self.stop_accepting()
        if self._server:
            await self._server.close(timeout)

    def _begin(self, server: AiohttpServer | FunctionServer, uses_reserve: bool) -> None:
        self._server, self._uses_reserve = server, uses_reserve
        self._loop = asyncio.get_running_loop()
        if self.is_held:
            return
        if hasattr(socket, "TCP_USER_TIMEOUT"):
            # Drops a caller that has stopped reading. Accepted sockets inherit it.
            milliseconds = min(int(server.timeouts.stall * 1000), 2**31 - 1)
            self.listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, milliseconds)
        if hasattr(socket, "TCP_NOTSENT_LOWAT"):
            # Otherwise the kernel takes megabytes at a time, which hides a slow reader's progress.
            self.listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, _MOST_UNSENT)
        self.listening.setblocking(False)
        self._loop.add_reader(self.listening.fileno(), self._accept)

    def _accept(self, most: int = _ACCEPT_BATCH) -> None:
        for _ in range(most):
            try:
                connection, _address = self.listening.accept()
            except (BlockingIOError, ConnectionError):
                return
            except OSError:
                self._pause()
                return
            self._spawn_opening(connection)
            if connection.fileno() >= max(descriptors.shared(), self._ceiling()):
                self._pause()
                return

    def _spawn_opening(self, connection: socket.socket) -> None:
        # The kernel gives out the lowest free number, so all those below it are in use.
        if is_short := connection.fileno() >= descriptors.shared():
            descriptors.report_shortage()
        self._opening.spawn(self._open(connection, is_short), "open a connection")

    async def _open(self, accepted: socket.socket, is_short: bool) -> None:
        assert self._server is not None
        # When descriptors are short, it closes after one request and leaves its own to the next.
        connection = partial(self._server.connection, keep_alive=not is_short)
        handshake_timeout = self._server.timeouts.stall if self._tls else None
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
        if self._timer:
            self._timer.cancel()
        self._loop.remove_reader(self.listening.fileno())
        self._timer = self._loop.call_later(_POLL_INTERVAL, self._resume_if_there_is_room)

    def _resume_if_there_is_room(self) -> None:
        with contextlib.suppress(OSError):
            os.close(lowest_free := os.dup(self.listening.fileno()))
            if lowest_free < self._ceiling():
                self._loop.add_reader(self.listening.fileno(), self._accept)
                return
        self._pause()


def _bind(host: str, port: int, flag: str) -> socket.socket:
    if host == "::" and not socket.has_dualstack_ipv6():
        host = "0.0.0.0"  # so that one setting suits machines with IPv6 and without
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE)
        family, *_, address = min(found, key=lambda each: each[0] != socket.AF_INET)
        both = address[0] == "::" and socket.has_dualstack_ipv6()
        return socket.create_server(address, family=family, backlog=_BACKLOG, dualstack_ipv6=both)
    except (OSError, UnicodeError) as error:
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            message = f"port {port} on {host} is already in use; choose another with {flag}"
        else:
            message = f"cannot listen on {host}, port {port}: {error}"
        raise SetupError(message) from None
