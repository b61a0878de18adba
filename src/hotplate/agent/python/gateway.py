"""Reaching the server from a sandbox that has a network of its own."""

from __future__ import annotations

import socket
import struct

from ..isolation.handover import HOSTS_LOOPBACK


def through_gateway(url: str, own_port: int | None = None) -> str:
    """In such a network, the default route's gateway stands for the host's loopback.

    With no route, a guard leads to the host's loopback, but not at the sandbox's `own_port`.
    """
    with open("/proc/net/route") as table:
        routes = [line.split() for line in table]
    for _, destination, gateway, *_ in routes:
        if destination == "00000000":
            address = socket.inet_ntoa(struct.pack("=L", int(gateway, 16)))
            return url.replace("//127.0.0.1:", f"//{address}:", 1)
    shadowed = f"//127.0.0.1:{own_port}"
    return url.replace("127.0.0.1", HOSTS_LOOPBACK, 1) if url.endswith(shadowed) else url
