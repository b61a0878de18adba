"""Runs a command that serves HTTP. Calls go straight to it, and the sandbox ends when it does."""

from __future__ import annotations

import contextlib
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from typing import NoReturn

from .commands import check_program, describe_exit, follow_out
from .failures import Failure
from .jobs import Jobs

_HINT_AFTER = 5.0


class WebServer:
    """Making one starts the command, and waits until it listens."""

    def __init__(self, argv: list[str], port: int, jobs: Jobs, dialler: int | None) -> None:
        self._port, self._jobs, self._dialler = port, jobs, dialler
        check_program(argv[0])
        if self._is_listening():
            raise Failure(f"something else is listening on port {port} already")
        os.environ["PORT"] = str(port)
        os.environ.setdefault("PYTHONUNBUFFERED", "1")
        self._process = subprocess.Popen(argv, stdin=subprocess.DEVNULL)
        began, hinted = time.monotonic(), False
        while not self._is_listening():
            if (code := self._process.poll()) is not None:
                raise Failure(f"{describe_exit(argv[0], code, b'')} before it listened on {port}")
            waited = time.monotonic() - began
            if waited > _HINT_AFTER and not hinted:
                hinted = True
                print(f"still waiting for {argv[0]} to listen on $PORT ({port})", file=sys.stderr)
            time.sleep(min(0.002 + waited / 50, 0.1))
        jobs.on_stop = self._ask_to_stop

    def serve(self) -> NoReturn:
        threading.Thread(target=follow_out, args=(self._process,), daemon=True).start()
        if self._dialler is not None:
            threading.Thread(target=self._dial_on_request, daemon=True).start()
        while True:
            self._jobs.receive()

    def _is_listening(self) -> bool:
        with contextlib.suppress(OSError), connect_locally(self._port) as connection:
            # With nothing listening, a connection from the very same port reaches itself.
            return bool(connection.getsockname() != connection.getpeername())
        return False

    def _dial_on_request(self) -> None:
        """Hands over connected sockets, so that no byte has to pass through here."""
        with socket.socket(fileno=self._dialler) as server:
            while server.recv(1):
                try:
                    with connect_locally(self._port) as connection:
                        socket.send_fds(server, [b"+"], [connection.fileno()])
                except OSError:
                    server.sendall(b"-")

    def _ask_to_stop(self) -> None:
        # The whole group, since a shell or npm would not pass it on.
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        os.killpg(0, signal.SIGTERM)


def connect_locally(port: int) -> socket.socket:
    try:
        return socket.create_connection(("127.0.0.1", port))
    except OSError:
        return socket.create_connection(("::1", port))
