"""Finds out from inside pods whether NetworkPolicies are in force.

A function's policy lets it reach one UDP port of the probe pod, and not a second. No setting of
`network` allows UDP, so the second answers only while the policy is not enforced.
"""

from __future__ import annotations

import os
import select
import socket
import sys
import time
from typing import NoReturn

OPEN_PORT, CLOSED_PORT = 19449, 19450
REACHED = 3
"""The exit code of `knock` if it kept getting through."""

_PATIENCE = 10.0
"""Seconds that a network plug-in may take to apply a policy to a new pod."""
_ROUNDS = 3
_PAUSE = 0.02
_REPLY_TIMEOUT = 0.25
_NOT_ENFORCED = (
    "the cluster does not enforce its NetworkPolicy, so the function's `network` cannot be kept "
    "to; use a network plug-in that does, such as Calico or Cilium, or set `network: outbound`"
)
_NO_ANSWER = (
    "the probe at {} does not answer on UDP port {}, so it is not known whether the function's "
    "`network` is enforced; let functions' pods reach that Service"
)


def main(task: str, *arguments: str) -> None:
    if task == "answer":
        _answer()
    elif task == "knock":
        _knock(arguments[0], int(arguments[1]))
    else:
        _wait_for_policy(arguments[0])
        os.execv(arguments[1], arguments[1:])


def _answer() -> NoReturn:
    """Answers on both ports, with the name servers that pods are given."""
    with open("/etc/resolv.conf") as file:
        lines = [line.split() for line in file]
    reply = " ".join(each[1] for each in lines if each[1:] and each[0] == "nameserver").encode()
    family = socket.AF_INET6 if socket.has_dualstack_ipv6() else socket.AF_INET
    ports = []
    for number in (CLOSED_PORT, OPEN_PORT):
        ports.append(port := socket.socket(family, socket.SOCK_DGRAM))
        if family == socket.AF_INET6:
            port.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        port.bind(("", number))
    while True:
        for port in select.select(ports, [], [])[0]:
            try:
                port.sendto(reply, port.recvfrom(1)[1])
            except OSError:
                continue


def _wait_for_policy(host: str) -> None:
    """Returns once the closed port has been silent between several answers of the open one."""
    deadline, is_open = time.monotonic() + _PATIENCE, False
    while time.monotonic() < deadline:
        # New sockets each time, since a flow that has once been let through stays open.
        with _socket_for(host) as closed:
            if _is_answered(host):
                for _ in range(_ROUNDS):
                    _send(closed, host, CLOSED_PORT)
                    if not _is_answered(host):
                        break
                else:
                    if not select.select([closed], [], [], _PAUSE)[0]:
                        return
                    is_open = True
        time.sleep(_PAUSE)
    sys.exit(_NOT_ENFORCED if is_open else _NO_ANSWER.format(host, OPEN_PORT))


def _socket_for(host: str) -> socket.socket:
    return socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, socket.SOCK_DGRAM)


def _send(through: socket.socket, host: str, port: int) -> bool:
    try:
        return bool(through.sendto(b"?", (host, port)))
    except OSError:  # some plug-ins refuse at the socket
        return False


def _is_answered(host: str) -> bool:
    with _socket_for(host) as asking:
        is_sent = _send(asking, host, OPEN_PORT)
        return is_sent and bool(select.select([asking], [], [], _REPLY_TIMEOUT)[0])


def _knock(host: str, port: int) -> None:
    """Exits with `REACHED` if a TCP port that ought to be closed to this pod stays open."""
    deadline = time.monotonic() + _PATIENCE
    while time.monotonic() < deadline:
        try:
            socket.create_connection((host, port), timeout=3).close()
        except OSError:
            return
        time.sleep(_REPLY_TIMEOUT)
    sys.exit(REACHED)
