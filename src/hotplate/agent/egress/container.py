"""The guard of one container, as process 1 of another that lends it its network and its pids."""

from __future__ import annotations

import gc
import json
import os
import signal
import socket
import sys

from ..isolation import handover
from . import firewall, system_names
from .connector import Site
from .guard import Guard, Log

_SANDBOX_TIMEOUT = 120.0


def main(agent_port: str) -> None:
    """Prints a line once the sandbox may start, and ends when that does."""
    gc.enable()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # the kernel then reaps the sandbox's orphans
    policy = json.loads(os.environ["HOTPLATE_POLICY"])
    names = system_names.read()  # only now, since a sandbox that runs as root can change the files
    try:
        firewall.install(int(agent_port), embedded_dns=firewall.EMBEDDED_DNS in names.servers)
    except OSError as error:
        sys.exit(f"nftables cannot be used: {error.strerror or error}")
    dns = handover.dns_sockets()
    with open(system_names.RESOLV_CONF, "r+") as shared:
        text = handover.with_resolver(shared.read(), handover.RESOLVER)
        shared.seek(0)
        shared.truncate(shared.write(text))
    with socket.create_server(handover.IN_A_CONTAINER, family=socket.AF_UNIX) as server:
        server.settimeout(_SANDBOX_TIMEOUT)
        print("ready", flush=True)
        sandbox, _ = server.accept()
    with handover.take(sandbox) as given:
        assert given.stderr is not None
        guard = Guard(
            Site(
                lambda: names,
                _marked_socket,
                _is_marked,
                locks_sockets=True,
                has_hosts_loopback=False,
            )
        )
        guard.serve(policy, given._replace(dns=dns), Log(os.dup(given.stderr)))


def _marked_socket(family: int, kind: int) -> socket.socket:
    made = socket.socket(family, kind)
    made.setsockopt(socket.SOL_SOCKET, socket.SO_MARK, firewall.MARK)
    return made


def _is_marked(connection: socket.socket) -> bool:
    return connection.getsockopt(socket.SOL_SOCKET, socket.SO_MARK) == firewall.MARK
