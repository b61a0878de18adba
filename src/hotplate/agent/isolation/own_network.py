"""Sets up a network namespace that has only a loopback."""

from __future__ import annotations

import contextlib
import fcntl
import os
import socket
import struct
from typing import Any

from . import handover, landlock, linux

_SET_FLAGS, _SET_ADDRESS, _UP = 0x8914, 0x8916, 0x1
_LOOPBACK_INDEX = 1


def bring_up_loopback() -> None:
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, _SET_FLAGS, struct.pack("16sH22x", b"lo", _UP))


def use_resolver(address: str) -> None:
    """Sets the DNS server. The host's may be on a loopback that this network cannot reach."""
    with contextlib.suppress(FileNotFoundError):
        with open("/etc/resolv.conf") as host, open("/tmp/resolv.conf", "w") as own:
            own.write(handover.with_resolver(host.read(), address))
        linux.mount("/tmp/resolv.conf", "/etc/resolv.conf", flags=linux.BIND)
        os.remove("/tmp/resolv.conf")


def use_guard(guard: int, settings: dict[str, Any], *, inherited: bool = False) -> None:
    """Has the guard make this network's connections. A parent's fork has `inherited` most of it."""
    _add_addresses(ipv6=settings["ipv6"])
    restricted = settings["restricted"]
    if restricted and not inherited:
        use_resolver(handover.RESOLVER)
        if landlock.version() >= landlock.TCP_RULES_SINCE:
            landlock.refuse_tcp_connections()
    calls = ["connect", "listen", *([] if restricted else ["socket", "bind"])]
    handover.give(guard, [] if inherited else calls, dns=restricted)


def _add_addresses(*, ipv6: bool) -> None:
    """With AI_ADDRCONFIG, glibc looks up only families that have an address besides localhost's."""
    with socket.socket() as any_socket:
        alias = struct.pack("16sH2x4s16x", b"lo:1", socket.AF_INET, socket.inet_aton("127.0.0.2"))
        fcntl.ioctl(any_socket, _SET_ADDRESS, alias)
    if ipv6:
        with contextlib.suppress(OSError), socket.socket(socket.AF_INET6) as any_socket:
            address = socket.inet_pton(socket.AF_INET6, "fe80::1")
            fcntl.ioctl(
                any_socket, _SET_ADDRESS, struct.pack("16sIi", address, 128, _LOOPBACK_INDEX)
            )
