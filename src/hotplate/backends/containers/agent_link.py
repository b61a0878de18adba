"""Connections to the agent in a container, and requests to it. See `agent/container/rpc.py`."""

import asyncio
import contextlib
import hmac
import json
import os
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Any, Protocol

import msgspec

from hotplate.agent import frames, handshake
from hotplate.aio.pacing import Pacer
from hotplate.backends.sandbox import connect_to
from hotplate.engine.backend import ClaimLost, Instance
from hotplate.model.errors import CallError, NoExecutableError, Reason

_CONNECT_TIMEOUT = 5.0
_CHUNK_SIZE = 256 * 1024
_WANTS_INPUT: dict[str, Any] = {}
_decode_failure = msgspec.json.Decoder(tuple[str, str, str]).decode


class AgentAuthError(OSError):
    """The peer at an agent's address does not know the sandbox's secret."""


class AgentLink:
    """An agent's client. It raises `OSError` if that is unreachable, `CallError` if it refuses."""

    def __init__(self, host: str, port: int, secret: str, *, direct: bool) -> None:
        """`direct` says that the sandbox's other ports can be reached at `host` as well."""
        self.address = host, port
        self._secret = secret
        self._direct = direct

    async def serve(self) -> socket.socket:
        """A connection for frames, once the agent is ready."""
        return await self._open("serve")

    async def dial(self, port: int) -> socket.socket:
        if self._direct:
            with contextlib.suppress(ConnectionRefusedError):  # it may listen on loopback alone
                return await connect(self.address[0], port)
        try:
            tunnel = await self._open("tunnel", port=port)
        except CallError as error:
            raise ConnectionRefusedError(error.message) from None
        self._direct = False
        return tunnel

    async def unpack(
        self, archive: AbstractAsyncContextManager[Path], folder: str, claim: str = ""
    ) -> None:
        """Fills a folder in the sandbox. `archive` is entered only if it is not filled yet.

        Raises `ClaimLost` if the folder has been asked for with another `claim`.
        """
        loop, more = asyncio.get_running_loop(), {"claim": claim} if claim else {}
        async with self._rpc("unpack", folder=folder, **more) as connection:
            if (result := await _read_result(connection)).get("taken"):
                raise ClaimLost
            if result is not _WANTS_INPUT:
                return
            async with archive as path:
                with path.open("rb") as file:
                    size = os.fstat(file.fileno()).st_size
                    await loop.sock_sendall(connection, size.to_bytes(8) + file.read(_CHUNK_SIZE))
                    while chunk := file.read(_CHUNK_SIZE):
                        await loop.sock_sendall(connection, chunk)
            await _read_result(connection)

    async def pack(self, folder: str, write: Callable[[bytes], object]) -> None:
        async with self._rpc("pack", folder=folder) as connection:
            await _read_result(connection, write)

    async def run(
        self, argv: list[str], variables: dict[str, str], output: Callable[[bytes], object]
    ) -> object:
        """Runs a program in the sandbox, and returns its exit code."""
        async with self._rpc("run", argv=argv, variables=variables) as connection:
            return (await _read_result(connection, output, Pacer())).get("code")

    async def has_callers(self, port: int) -> bool:
        async with self._rpc("count_callers", port=port) as connection:
            return bool((await _read_result(connection)).get("count"))

    async def request_exit(self) -> None:
        """Asks the agent to exit, which it does unless it has a function or a server."""
        async with self._rpc("dismiss") as connection:
            await _read_result(connection)

    async def _open(self, method: str, **arguments: object) -> socket.socket:
        async with self._rpc(method, **arguments) as connection:
            await _read_result(connection)
            return connection.dup()

    @contextlib.asynccontextmanager
    async def _rpc(self, method: str, **arguments: object) -> AsyncIterator[socket.socket]:
        loop = asyncio.get_running_loop()
        with await connect(*self.address) as connection:
            theirs = await _read(connection, handshake.NONCE_SIZE)
            ours = os.urandom(handshake.NONCE_SIZE)
            proof = handshake.proof(self._secret, "server", theirs, ours)
            await loop.sock_sendall(connection, ours + proof)
            given = await _read(connection, handshake.PROOF_SIZE)
            if not hmac.compare_digest(given, handshake.proof(self._secret, "agent", theirs, ours)):
                raise AgentAuthError(f"{self.address[0]} does not know the sandbox's secret")
            request = json.dumps({"errand": method, **arguments}).encode()
            await loop.sock_sendall(connection, frames.encode(frames.RPC, 0, request))
            yield connection


class Linked(Instance, Protocol):
    """A sandbox in a container, which is reached through its agent."""

    output_delay: float = 0.25
    id: str
    link: AgentLink

    async def dial(self, port: int) -> socket.socket:
        return await self.link.dial(port)


def has_hung_up(connection: socket.socket) -> bool:
    try:
        return not connection.recv(1, socket.MSG_PEEK)
    except BlockingIOError:
        return False
    except OSError:
        return True


async def _read_result(
    connection: socket.socket, sink: Callable[[bytes], object] = len, pacer: Pacer | None = None
) -> dict[str, Any]:
    """Reads an RPC's frames, and not a byte past the last. Their bodies go to `sink`."""
    while True:
        kind, _, meta_size, size = frames.HEADER.unpack(await _read(connection, frames.HEADER.size))
        if max(meta_size, size) > frames.LARGEST_META:
            raise ConnectionAbortedError("the agent sent a frame that is too large")
        meta, body = await _read(connection, meta_size), await _read(connection, size)
        if kind == frames.WANT_INPUT:
            return _WANTS_INPUT
        try:
            if kind == frames.END:
                return msgspec.json.decode(meta, type=dict[str, Any])
            if kind == frames.FAILED:
                error_type = NoExecutableError if body == frames.NO_EXECUTABLE else CallError
                raise error_type(Reason.LOAD_FAILED, *_decode_failure(meta)[1:])
        except ValueError:
            raise ConnectionAbortedError("the agent sent a frame that cannot be read") from None
        sink(body)
        # Even for no time, since a read need not yield while data is waiting.
        await asyncio.sleep(pacer.count() if pacer else 0)


async def _read(connection: socket.socket, size: int) -> bytes:
    data, loop = b"", asyncio.get_running_loop()
    while len(data) < size:
        if not (chunk := await loop.sock_recv(connection, size - len(data))):
            raise ConnectionResetError("the agent hung up")
        data += chunk
    return data


async def connect(host: str, port: int) -> socket.socket:
    loop = asyncio.get_running_loop()
    async with asyncio.timeout(_CONNECT_TIMEOUT):
        family, _, _, _, address = (await loop.getaddrinfo(host, port, type=socket.SOCK_STREAM))[0]
        connection = await connect_to(family, address)
    with contextlib.suppress(OSError):  # it has been reset already, which its first read reports
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    return connection
