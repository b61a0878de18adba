"""All the ports of one server, which are drained together and can be given to another server."""

import asyncio
import logging
import socket
import ssl
from collections.abc import Callable
from functools import partial

from hotplate.model.errors import SetupError
from hotplate.web.listener import Listener
from hotplate.web.tls import ServerContext

log = logging.getLogger(__name__)

FUNCTION_PORT, ADMIN_PORT = "--port", "--admin-port"


class Ports:
    """A port is known by the flag that chooses it."""

    def __init__(self, keep_alive: float | None = None) -> None:
        self.inherited: dict[str, socket.socket] = {}
        """Sockets to listen on in place of binding, from systemd or from an earlier server."""
        self.is_taking_over = False
        """Whether an earlier server accepts on the ports, until `release`."""
        self.chosen: dict[str, str] = {}
        """The address that each flag had for the first server to listen on its socket."""
        self.certificates: list[ServerContext] = []
        self._keep_alive = keep_alive
        self._listeners: list[tuple[str, Listener]] = []

    def listen(self, host: str, port: int, tls: ssl.SSLContext | None, flag: str) -> Listener:
        """Raises `SetupError`."""
        inherited = self.inherited.pop(flag, None)
        listener = Listener(host, port, flag, tls, inherited=inherited, keep_alive=self._keep_alive)
        listener.is_held = self.is_taking_over
        if not inherited:
            self.chosen.pop(flag, None)
        is_changed = self.chosen.setdefault(flag, address := f"{host}:{port}") != address
        if inherited and is_changed and not _is_at(inherited, host, port):
            log.warning(
                "a takeover keeps the address of %s, which is %s port %d; restart to change it",
                *(flag, *inherited.getsockname()[:2]),
            )
        self._listeners.append((flag, listener))
        if isinstance(tls, ServerContext):
            self.certificates.append(tls)
        return listener

    def check_all_are_used(self) -> None:
        """Raises `SetupError` for an inherited socket whose callers would wait for ever."""
        if self.inherited:
            flags = " and ".join(self.inherited)
            raise SetupError(f"this server cannot listen on the socket that was passed for {flags}")

    def close_unused(self) -> None:
        while self.inherited:
            self.inherited.popitem()[1].close()

    def open_sockets(self) -> dict[str, socket.socket]:
        return {flag: it.listening for flag, it in self._listeners if it.listening.fileno() >= 0}

    def release(self) -> None:
        self.is_taking_over = False
        for _, listener in self._listeners:
            listener.release()

    def adopt(self, flag: str, connection: socket.socket) -> None:
        if listener := dict(self._listeners).get(flag):
            listener.adopt(connection)
        else:
            connection.close()

    def drain(self) -> None:
        for _, listener in self._listeners:
            listener.drain()

    def give_up(self, pass_on: Callable[[str, socket.socket], None]) -> None:
        """Leaves new callers to the server that has taken over, and passes it the idle ones."""
        for flag, listener in self._listeners:
            listener.drain(partial(pass_on, flag))
            listener.stop_accepting()

    async def until_quiet(self) -> None:
        """While draining, waits until the open connections can bring no further call."""
        await asyncio.gather(*(listener.until_quiet() for _, listener in self._listeners))


def _is_at(listening: socket.socket, host: str, port: int) -> bool:
    bound_host, bound_port = listening.getsockname()[:2]
    try:
        hosts = {each[4][0] for each in socket.getaddrinfo(host, port)}
    except (OSError, UnicodeError):
        return False
    return bound_host in hosts and port in (0, bound_port)
