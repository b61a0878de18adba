"""The old server's side of a takeover."""

import asyncio
import contextlib
import hmac
import logging
import os
import socket
from collections.abc import Callable

from hotplate.aio.tasks import Tasks, within
from hotplate.app.takeover.channel import Channel, proof, short_name, until_readable
from hotplate.model.errors import SetupError
from hotplate.store.state_folder import StateFolder
from hotplate.web.ports import Ports

log = logging.getLogger(__name__)

_HELLO_TIMEOUT = 5.0
_SEND_TIMEOUT = 5.0


class Offer:
    """Offers the ports and the state folder to new servers, until one has taken them."""

    def __init__(
        self,
        state: StateFolder,
        ports: Ports,
        inherited: socket.socket | None,
        on_replaced: Callable[[int], None],
    ) -> None:
        """A new server may connect from now on, and waits until `begin`.

        `on_replaced` gets the pid of the one that has taken over.
        """
        self._state, self._ports, self._on_replaced = state, ports, on_replaced
        self._socket = inherited or self._bind()
        self._channel: Channel | None = None
        self._is_stopping = False
        self._listening, self._sending = Tasks(), Tasks()

    def begin(self) -> None:
        if self._socket and not self._state.takeover_socket.exists():  # the last server removed it
            self._socket.close()
            self._socket = self._bind()
        if self._socket:
            self._proof = proof(self._state)
            self._listening.keep(self._run, "offer a takeover")

    def stopping(self) -> None:
        """Tells a new server that it need not wait to be ready, since nobody else is serving."""
        self._is_stopping = True
        self._tell("stopping")

    async def close(self) -> None:
        await self._listening.cancel()
        await within(_SEND_TIMEOUT, self._sending.join())
        await self._sending.cancel()
        if self._channel:
            self._channel.close()
        if self._socket:
            self._socket.close()

    def _bind(self) -> socket.socket | None:
        path, listening = self._state.takeover_socket, socket.socket(socket.AF_UNIX)
        try:
            path.unlink(missing_ok=True)
            with short_name(path) as name:
                listening.bind(name)
            path.chmod(0o600)
            listening.listen()
        except OSError as error:
            log.warning("no server can take over from this one: cannot make %s: %s", path, error)
            listening.close()
            return None
        return listening

    async def _run(self) -> None:
        assert self._socket is not None
        self._socket.setblocking(False)
        while True:
            await until_readable(self._socket)
            try:
                channel = Channel(self._socket.accept()[0])
            except (BlockingIOError, ConnectionError):
                continue
            with contextlib.ExitStack() as unless_replaced:
                unless_replaced.callback(channel.close)
                if (pid := await self._greet(channel)) and await self._hand_over(channel, pid):
                    unless_replaced.pop_all()
                    return

    async def _greet(self, channel: Channel) -> int | None:
        """The pid of a new server, if that is what has connected."""
        with contextlib.suppress(OSError, KeyError, TypeError, ValueError):
            async with asyncio.timeout(_HELLO_TIMEOUT):
                hello, descriptors = await channel.receive()
            for each in descriptors:
                os.close(each)
            if hmac.compare_digest(hello["proof"], self._proof):
                return int(hello["pid"])
            await channel.send("refusal")
        return None

    async def _hand_over(self, channel: Channel, pid: int) -> bool:
        assert self._socket is not None
        log.info("the server with pid %d is starting, to take over", pid)
        try:
            ports = self._ports.open_sockets()
            sockets = [each.fileno() for each in (self._socket, *ports.values())]
            about = {"pid": os.getpid(), "ports": list(ports), "chosen": self._ports.chosen}
            await channel.send("offer", [self._state.lock, *sockets], **about)
            self._channel = channel
            if self._is_stopping:
                self._tell("stopping")
            while (await channel.receive())[0]["kind"] != "serving":
                pass
        except OSError:
            self._channel = None
            log.warning("the server with pid %d did not take over", pid)
            with contextlib.suppress(SetupError):
                self._state.announce_again()
            return False
        self._ports.give_up(self._pass_on)
        self._on_replaced(pid)
        self._tell("retired")
        return True

    def _pass_on(self, flag: str, connection: socket.socket) -> None:
        sending = self._send("connection", connection.fileno(), port=flag)
        self._sending.spawn(sending, "pass on").add_done_callback(lambda _: connection.close())

    def _tell(self, kind: str) -> None:
        self._sending.spawn(self._send(kind), f"say {kind}")

    async def _send(self, kind: str, *descriptors: int, **fields: object) -> None:
        with contextlib.suppress(OSError):  # the new server has ended
            if self._channel:
                await self._channel.send(kind, descriptors, **fields)
