"""Runs the Node.js agent as a child, and passes frames between it and the multiplexer."""

from __future__ import annotations

import os
import shutil
import socket
import subprocess
import threading
from typing import Callable, NoReturn

from .. import frames
from ..python.commands import exit_with
from ..python.failures import Failure
from .mux import Multiplexer

_AGENT = os.path.join(os.path.dirname(os.path.dirname(__file__)), "node", "main.cjs")


def start(mux: Multiplexer, preload: list[str]) -> Callable[[], NoReturn]:
    """Starts Node.js, waits until it is ready, and returns the loop that relays its frames."""
    if shutil.which("node") is None:
        raise Failure("its image has no node on its PATH")
    ours, theirs = socket.socketpair()
    with theirs:
        node = subprocess.Popen(
            ["node", _AGENT, str(theirs.fileno())],
            env={**os.environ, "HOTPLATE_PRELOAD": ",".join(preload)},
            pass_fds=[theirs.fileno()],
        )
    if not ours.recv(32):
        raise Failure(f"node exited with code {node.wait()} before it was ready")

    def from_node() -> NoReturn:
        decoder = frames.Decoder()
        try:
            while data := ours.recv(65536):
                for frame in decoder.feed(data):
                    mux.send(*frame)
        finally:
            exit_with(node)

    def to_node() -> NoReturn:
        threading.Thread(target=from_node, daemon=True).start()
        while True:
            received = mux.receive()
            if any(frame[0] == frames.STOP for frame in received):
                os._exit(0)
            try:
                ours.sendall(b"".join(frames.encode(*frame) for frame in received))
            except OSError:
                exit_with(node)

    return to_node
