"""What process 1 and the worker both need. It imports little, to keep process 1 small."""

from __future__ import annotations

import socket

SETTINGS = "HOTPLATE_AGENT"
"""The variable that holds the agent's settings, as JSON."""


def listen(port: int) -> socket.socket:
    if socket.has_dualstack_ipv6():
        return socket.create_server(("", port), family=socket.AF_INET6, dualstack_ipv6=True)
    return socket.create_server(("", port))
