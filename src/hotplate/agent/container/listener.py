"""Accepts servers that prove the secret. A connection's first frame names one RPC.

On the wire, the RPC's name is under the key `errand`.
"""

from __future__ import annotations

import contextlib
import hmac
import json
import os
import socket
import threading
from typing import Any

from .. import frames, handshake
from ..python import failures
from . import rpc
from .mux import Multiplexer

_HANDSHAKE_TIMEOUT = 10.0
_MOST_HANDSHAKES = 32
_SILENCE_MILLISECONDS = 60_000


class AgentListener:
    def __init__(self, listener: socket.socket, secret: str, mux: Multiplexer) -> None:
        self.was_used = threading.Event()
        self._listener = listener
        self._secret = secret
        self._mux = mux
        self._handshakes = threading.Semaphore(_MOST_HANDSHAKES)
        self._ready = threading.Event()
        self._failure: bytes | None = None
        os.register_at_fork(after_in_child=listener.close)
        threading.Thread(target=self._accept, daemon=True).start()

    def open(self, failure: bytes | None) -> None:
        """Servers wait until this is called. They are then served, or sent the `failure` frame."""
        self._failure = failure
        self._ready.set()

    def _accept(self) -> None:
        while True:
            self._handshakes.acquire()
            try:
                connection, _ = self._listener.accept()
                threading.Thread(target=self._handle, args=(connection,), daemon=True).start()
            except (OSError, RuntimeError):  # the function has used up its descriptors or threads
                self._handshakes.release()
                threading.Event().wait(0.1)

    def _handle(self, connection: socket.socket) -> None:
        with connection, contextlib.suppress(OSError):
            try:
                request = self._authenticate(connection)
            finally:
                self._handshakes.release()
            self.was_used.set()
            if (name := request.pop("errand")) == "serve":
                self._serve(connection)
            elif name == "dismiss":
                rpc.succeed(connection)
                self._mux.exit_if_unused()
            else:
                try:
                    getattr(rpc, name)(connection, **request)
                except Exception as error:
                    failure = failures.describe(failures.Failure(error), "load_failed")
                    connection.sendall(frames.encode(frames.FAILED, frames.NO_CALL, failure))

    def _authenticate(self, connection: socket.socket) -> dict[str, Any]:
        connection.settimeout(_HANDSHAKE_TIMEOUT)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        ours = os.urandom(handshake.NONCE_SIZE)
        connection.sendall(ours)
        theirs = rpc.read_exactly(connection, handshake.NONCE_SIZE)
        given = rpc.read_exactly(connection, handshake.PROOF_SIZE)
        if not hmac.compare_digest(given, handshake.proof(self._secret, "server", ours, theirs)):
            raise PermissionError
        connection.sendall(handshake.proof(self._secret, "agent", ours, theirs))
        _, _, size, _ = frames.HEADER.unpack(rpc.read_exactly(connection, frames.HEADER.size))
        request = dict(json.loads(rpc.read_exactly(connection, size)))
        connection.settimeout(None)
        return request

    def _serve(self, connection: socket.socket) -> None:
        self._ready.wait()
        if self._failure:
            connection.sendall(self._failure)
            return
        # A server whose machine has gone never hangs up.
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        with contextlib.suppress(OSError):
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 30)
            if self._mux.shared:
                option = socket.TCP_USER_TIMEOUT
                connection.setsockopt(socket.IPPROTO_TCP, option, _SILENCE_MILLISECONDS)
        rpc.succeed(connection)
        self._mux.add(socket.socket(fileno=connection.detach()))
