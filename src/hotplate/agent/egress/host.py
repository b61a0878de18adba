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
from ..isolation import handover, landlock, linux
from . import system_names
from .connector import Site
from .guard import Guard, Log

_NETNS_COOKIE = 71


def main(descriptor: str, user: str) -> NoReturn:
    """`user` is the one that sandboxes run as. The guard ends when the server hangs up."""
    gc.enable()
    for number in (signal.SIGTERM, signal.SIGHUP):  # systemd sends the server's to every process
        signal.signal(number, signal.SIG_IGN)
    control = Control(int(descriptor))
    # Its own user owns the sandboxes' namespaces, which is all the privilege that it needs.
    if os.getuid() == 0:  # or root's groups would open socket files to a sandbox
        with contextlib.suppress(PermissionError):
            os.setgroups([])
        linux.libc.setfsgid(int(user))
    linux.libc.setfsuid(int(user))
    linux.drop_capabilities()
    guard = Guard(_site())
    with contextlib.suppress(ConnectionError):
        while True:
            for request in control.receive():
                sandbox, stderr = control.descriptors.pop(0), control.descriptors.pop(0)
                arguments = guard, request["policy"], socket.socket(fileno=sandbox), Log(stderr)
                threading.Thread(target=_serve, args=arguments, daemon=True).start()
                del arguments
    os._exit(0)


def _site() -> Site:
    with socket.socket() as trial:
        hosts = _network_of(trial)
    names = system_names.following_changes()
    return Site(
        names,
        socket.socket,
        lambda each: _network_of(each) == hosts,
        locks_sockets=False,  # which many kernels let only an administrator do
        has_hosts_loopback=True,
        connects_every_socket=landlock.version() < landlock.TCP_RULES_SINCE,
    )


def _network_of(connection: socket.socket) -> bytes:
    return connection.getsockopt(socket.SOL_SOCKET, _NETNS_COOKIE, 8)


def _serve(guard: Guard, policy: dict[str, Any] | None, sandbox: socket.socket, log: Log) -> None:
    with contextlib.suppress(OSError, IndexError), sandbox, handover.take(sandbox) as given:
        guard.serve(policy, given, log)
