"""Runs a command that serves HTTP. Calls go straight to it, and the sandbox ends when it does."""

from __future__ import annotations

import contextlib
import math
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from typing import Any, NoReturn

from .commands import check_program, describe_exit, exit_with
from .failures import Failure
from .jobs import Jobs
from .listening import listening_ports

_HINT_AFTER = 5.0
_LOOK_EVERY = 0.5
_LONGEST_MESSAGE = 2000
_OUTPUT_DELAY = 0.1


class ServerProcess:
    """A command that serves HTTP. Making one starts the command."""

    def __init__(
        self,
        argv: list[str],
        port: int,
        variables: dict[str, str] | None = None,
        folder: str | None = None,
    ) -> None:
        self._name, self._port = argv[0], port
        self._has_listened = False
        os.environ.update(variables or {})
        check_program(argv[0])
        if self._is_listening():
            raise Failure(f"something else is listening on port {port} already")
        os.environ["PORT"] = str(port)
        os.environ.setdefault("PYTHONUNBUFFERED", "1")
        if folder:
            is_file = [
                os.path.isfile(each) and (n > 0 or "/" in each) for n, each in enumerate(argv)
            ]
            argv = [os.path.abspath(each) if is_file[n] else each for n, each in enumerate(argv)]
        self._process = subprocess.Popen(argv, stdin=subprocess.DEVNULL, cwd=folder)

    def wait_until_listening(self) -> None:
        if self._has_listened:
            return
        name, port, began, hinted = self._name, self._port, time.monotonic(), False
        look_at = _LOOK_EVERY
        while not self._is_listening():
            if (code := self._process.poll()) is not None:
                raise Failure(f"{describe_exit(name, code, b'')} before it listened on {port}")
            waited = time.monotonic() - began
            if waited > look_at:
                look_at = math.inf if self._report_other_port() else waited + _LOOK_EVERY
            if waited > _HINT_AFTER and not hinted:
                hinted = True
                print(f"still waiting for {name} to listen on $PORT ({port})", file=sys.stderr)
            time.sleep(min(0.002 + waited / 50, 0.1))
        self._has_listened = True
        threading.Thread(target=exit_with, args=(self._process,), daemon=True).start()

    def _report_other_port(self) -> bool:
        """It is no failure, since a port for a debugger or for metrics may open first."""
        ports = listening_ports(self._process.pid)
        if not ports or self._port in ports:
            return False
        print(
            f"{self._name} listens on {ports[0]}, not on $PORT ({self._port}); "
            f"if that is its port, write `port: {ports[0]}` in hotplate.yaml, "
            "under `defaults` if the function is discovered",
            file=sys.stderr,
        )
        return True

    def load(self, settings: dict[str, Any]) -> None:
        self.wait_until_listening()
        if settings["report_port"]:
            acknowledge_reports(settings["report_port"])
        if settings["load"]:
            with connect_locally(self._port) as connection:
                ask_to_load(connection, **settings["load"])

    def serve(self, jobs: Jobs, dialler: int | None) -> NoReturn:
        jobs.on_stop = self._ask_to_stop
        if dialler is not None:
            threading.Thread(target=self._dial_on_request, args=(dialler,), daemon=True).start()
        while True:
            jobs.receive()

    def _is_listening(self) -> bool:
        with contextlib.suppress(OSError), connect_locally(self._port) as connection:
            # With nothing listening, a connection from the very same port reaches itself.
            return bool(connection.getsockname() != connection.getpeername())
        return False

    def _dial_on_request(self, dialler: int) -> None:
        """Hands over connected sockets, so that no byte has to pass through here."""
        with socket.socket(fileno=dialler) as server:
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
        return _connect(socket.AF_INET, "127.0.0.1", port)
    except OSError:
        return _connect(socket.AF_INET6, "::1", port)


def _connect(family: int, host: str, port: int) -> socket.socket:
    connection = socket.socket(family)
    try:
        # By this a network guard knows that the host's loopback is not meant.
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_DONTROUTE, 1)
        connection.connect((host, port))
    except OSError:
        connection.close()
        raise
    return connection


def ask_to_load(server: socket.socket, path: str, content_type: str, body: str) -> None:
    """Asks for the function to be loaded, as a sidecar would. In HTTP/1.0, nothing is chunked."""
    data = body.encode()
    head = f"Host: localhost\r\nContent-Type: {content_type}\r\nContent-Length: {len(data)}"
    server.sendall(f"POST {path} HTTP/1.0\r\n{head}\r\n\r\n".encode() + data)
    with server.makefile("rb") as answer:
        status, said = b"", b""
        with contextlib.suppress(OSError):
            status = answer.readline(200)[9:12]
            if status.isdigit() and int(status) < 300:
                return
            server.settimeout(1.0)
            said = answer.read(8 * _LONGEST_MESSAGE).partition(b"\r\n\r\n")[2]
    time.sleep(_OUTPUT_DELAY)  # what it has printed, or its exit, usually says more
    if not status.isdigit():
        raise Failure(f"the server hung up on {path}")
    is_useful = said.strip() not in (b"", b"{}") and not said.lstrip().startswith(b"<")
    message = said.decode(errors="replace").strip()[:_LONGEST_MESSAGE] if is_useful else ""
    raise Failure(f"the server answered {path} with {int(status)} {message}".strip())


def acknowledge_reports(port: int) -> None:
    """Answers every request to the port with 200, unless a real sidecar has the port."""

    def answer(listener: socket.socket) -> None:
        while True:
            with contextlib.suppress(OSError), listener.accept()[0] as connection:
                connection.settimeout(1.0)
                connection.recv(65536)
                connection.sendall(b"HTTP/1.0 200 OK\r\nContent-Length: 0\r\n\r\n")

    with contextlib.suppress(OSError):
        listener = socket.create_server(("127.0.0.1", port))
        threading.Thread(target=answer, args=(listener,), daemon=True).start()
