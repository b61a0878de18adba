"""The new server's side of a takeover."""

import asyncio
import contextlib
import os
import socket
import time
from collections.abc import Sequence

from hotplate.aio.tasks import Tasks, within
from hotplate.app.takeover.channel import Channel, Message, proof, short_name
from hotplate.engine.core import Engine
from hotplate.fronts.base import FrontInfo
from hotplate.model.errors import SetupError
from hotplate.model.units import format_duration
from hotplate.store.state_folder import StateFolder
from hotplate.web.ports import Ports

_POLL_INTERVAL = 0.02
_OFFERS_WITHIN = 2.0
"""Seconds between a server's locking the state folder and its making the socket."""
_BROKEN_FOR = 3.0
"""Seconds for which a function has to stay broken, so that it gets a second try."""
_RETIRES_WITHIN = 5.0


class Predecessor:
    """The server that is being taken over from."""

    def __init__(
        self, channel: Channel, offer: Message, descriptors: list[int], ports: Ports
    ) -> None:
        self.pid = offer["pid"]
        self.lock, listening, *sockets = descriptors
        """The state folder's, which is open until `close`."""
        self.takeover_socket = socket.socket(fileno=listening)
        self._channel, self._ports = channel, ports
        ports.close_unused()
        for flag, each in zip(offer["ports"], sockets, strict=False):
            ports.inherited[flag] = socket.socket(fileno=each)
        ports.is_taking_over, ports.chosen = True, offer.get("chosen", {})
        self._has_retired, self._is_serving = asyncio.Event(), True
        self._reading = Tasks()
        self._reading.spawn(self._read(), "hear from the old server")

    @classmethod
    async def find(cls, state: StateFolder, ports: Ports, timeout: float) -> "Predecessor | None":
        """Gives `ports` the sockets of the running server, if there is one. Raises `SetupError`."""
        try:
            async with asyncio.timeout(timeout):
                while connection := await _connect(state):
                    if found := await cls._ask(Channel(connection), state, ports):
                        return found
                    await asyncio.sleep(_POLL_INTERVAL)
        except TimeoutError:
            raise SetupError(
                f"the server that uses {state.path} did not hand over within the "
                f"--takeover-timeout of {format_duration(timeout)}"
            ) from None
        return None

    @classmethod
    async def _ask(cls, channel: Channel, state: StateFolder, ports: Ports) -> "Predecessor | None":
        """None if the server has ended meanwhile."""
        with contextlib.suppress(OSError), contextlib.ExitStack() as on_failure:
            on_failure.callback(channel.close)
            await channel.send("hello", pid=os.getpid(), proof=proof(state))
            offer, descriptors = await channel.receive()
            if offer["kind"] != "offer":
                raise SetupError(f"the running server has another key than {state.path} has")
            on_failure.pop_all()
            return cls(channel, offer, descriptors, ports)
        return None

    async def until_replaceable(
        self, engines: Sequence[Engine], info: FrontInfo, timeout: float
    ) -> None:
        """Waits for this server to be warm and ready. Raises `SetupError` if it will not be."""
        warming, works_at = Tasks(), time.monotonic()
        give_up = time.monotonic() + timeout
        for engine in engines:
            warming.spawn(engine.warm_up(), "warm up")
        try:
            while self._is_serving and ((reasons := info.why_not_ready()) or warming):
                now = time.monotonic()
                works_at = works_at if reasons and info.is_broken() else now
                if now > works_at + _BROKEN_FOR:
                    raise self._failure("this one has a broken function", reasons)
                if now > give_up:
                    late = f"the --takeover-timeout of {format_duration(timeout)} has passed"
                    raise self._failure(late, reasons or ["its pools are still filling"])
                await asyncio.sleep(_POLL_INTERVAL)
        finally:
            await warming.cancel()

    async def replace(self) -> None:
        """Begins to accept, and has the old server drain."""
        self._ports.release()
        with contextlib.suppress(OSError):
            await self._channel.send("serving")
            await within(_RETIRES_WITHIN, self._has_retired.wait())

    async def close(self) -> None:
        await self._reading.cancel()
        self._channel.close()
        self.takeover_socket.close()
        os.close(self.lock)

    def _failure(self, cause: str, reasons: Sequence[str]) -> SetupError:
        lines = "".join(f"\n  {each}" for each in reasons)
        return SetupError(f"the server with pid {self.pid} serves on, since {cause}:{lines}")

    async def _read(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                message, descriptors = await self._channel.receive()
                if message["kind"] == "connection" and descriptors:
                    self._ports.adopt(message["port"], socket.socket(fileno=descriptors.pop()))
                elif message["kind"] == "stopping":
                    self._is_serving = False
                elif message["kind"] == "retired":
                    self._has_retired.set()
                for each in descriptors:
                    os.close(each)
        self._is_serving = False
        self._has_retired.set()


async def _connect(state: StateFolder) -> socket.socket | None:
    """A connection to the running server, or None if there is none. Raises `SetupError`."""
    give_up = time.monotonic() + _OFFERS_WITHIN
    while state.is_locked():
        connection = socket.socket(socket.AF_UNIX)
        connection.setblocking(False)
        with contextlib.suppress(OSError), short_name(state.takeover_socket) as name:
            connection.connect(name)
            return connection
        connection.close()
        if time.monotonic() > give_up:
            pid = (state.server() or {}).get("pid", "unknown")
            raise SetupError(
                f"the hotplate (pid {pid}) that uses {state.path} cannot hand over: it is of an "
                "earlier release, or is not `hotplate serve`. Stop it, and then start this one"
            )
        await asyncio.sleep(_POLL_INTERVAL)
    return None
