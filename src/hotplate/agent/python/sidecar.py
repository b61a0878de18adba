"""Does what a general-purpose server expects of the sidecar beside it."""

from __future__ import annotations

import contextlib
import socket
import threading
import time

from .failures import Failure

_LONGEST_MESSAGE = 2000
_OUTPUT_DELAY = 0.1


def ask_to_load(server: socket.socket, path: str, content_type: str, body: str) -> None:
    """Asks the server to load the function, in HTTP/1.0 so that the answer is not chunked."""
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
