"""Reaching the server from a sandbox that has a network of its own."""

from __future__ import annotations

import socket
import struct


def through_gateway(url: str) -> str:
    """In such a network, the default route's gateway stands for the host's loopback."""
    with open("/proc/net/route") as table:
        routes = [line.split() for line in table]
    for _, destination, gateway, *_ in routes:
        if destination == "00000000":
            address = socket.inet_ntoa(struct.pack("=L", int(gateway, 16)))
            return url.replace("//127.0.0.1:", f"//{address}:", 1)
    return url
