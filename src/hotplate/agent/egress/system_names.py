"""What /etc/resolv.conf and /etc/hosts say."""

from __future__ import annotations

import contextlib
import ipaddress
import os
from typing import Callable, NamedTuple

from .policy import Address

RESOLV_CONF, HOSTS = "/etc/resolv.conf", "/etc/hosts"


class SystemNames(NamedTuple):
    servers: list[str]
    search: list[str]
    hosts: dict[Address, list[str]]

    def spellings(self, name: str) -> list[str]:
        """The names that a resolver may have been given, if it asks for this. Shortest first."""
        ends = [f".{domain}" for domain in self.search]
        return [*sorted((name[: -len(end)] for end in ends if name.endswith(end)), key=len), name]


def read() -> SystemNames:
    servers, search = [], []
    for key, *values in _rows(RESOLV_CONF):
        if key == "nameserver":
            servers += values[:1]
        elif key in ("search", "domain"):
            search = [each.strip(".").lower() for each in values]
    hosts: dict[Address, list[str]] = {}
    for address, *names in _rows(HOSTS):
        with contextlib.suppress(ValueError):
            hosts.setdefault(ipaddress.ip_address(address), []).extend(map(str.lower, names))
    return SystemNames(servers or ["127.0.0.1"], search, hosts)


def following_changes() -> Callable[[], SystemNames]:
    """Like `read`, but it reads again only once a file has changed."""
    latest = _versions(), read()

    def current() -> SystemNames:
        nonlocal latest
        if (versions := _versions()) != latest[0]:
            latest = versions, read()
        return latest[1]

    return current


def _versions() -> list[tuple[int, int, int]]:
    versions = []
    for path in (RESOLV_CONF, HOSTS):
        with contextlib.suppress(OSError):
            status = os.stat(path)
            versions.append((status.st_ino, status.st_size, status.st_ctime_ns))
    return versions


def _rows(path: str) -> list[list[str]]:
    with contextlib.suppress(OSError), open(path, errors="replace") as file:
        return [row for line in file if (row := line.partition("#")[0].split())]
    return []
