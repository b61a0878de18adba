"""The guard of all a server's process sandboxes. It runs on the host's network."""

from __future__ import annotations

import contextlib
import gc
import os
import signal
import socket
import threading
import traceback  # noqa: F401 (as nobody, it may be unable to import this when a thread fails)
from typing import Any, NoReturn

from ..control import Control
from ..isolation import linux
from . import handover, system_names
from .connector import Site
from .guard import Guard, Log


def main(descriptor: str, user: str) -> NoReturn:
    """`user` is the one that sandboxes run as. The guard ends when the server hangs up."""
    gc.enable()
    for number in (signal.SIGTERM, signal.SIGHUP):  # systemd sends the server's to every process
        signal.signal(number, signal.SIG_IGN)
    control = Control(int(descriptor))
    # Its own user owns the sandboxes' namespaces, which is all the privilege that it needs.
    linux.libc.setfsuid(int(user))
    linux.drop_capabilities()
    guard = Guard(Site(system_names.following_changes(), socket.socket, has_hosts_loopback=True))
    with contextlib.suppress(ConnectionError):
        while True:
            for request in control.receive():
                sandbox, stderr = control.descriptors.pop(0), control.descriptors.pop(0)
                arguments = guard, request["policy"], socket.socket(fileno=sandbox), Log(stderr)
                threading.Thread(target=_serve, args=arguments, daemon=True).start()
                del arguments
    os._exit(0)


def _serve(guard: Guard, policy: dict[str, Any] | None, sandbox: socket.socket, log: Log) -> None:
    with contextlib.suppress(OSError, IndexError), sandbox, handover.take(sandbox) as given:
        guard.serve(policy, given, log)
