"""Judges a connection by its address, its port and the names that led to the address."""

from __future__ import annotations

import ipaddress
from collections.abc import Collection
from typing import Any, NamedTuple, Union

Address = Union[ipaddress.IPv4Address, ipaddress.IPv6Address]

_NAT64 = ipaddress.IPv6Network("64:ff9b::/96")
_PRIVATE_DOMAINS = ("internal", "local", "localdomain", "lan", "corp", "home", "arpa", "svc")
"""Top-level domains in which no stranger can register a name."""


class Target(NamedTuple):
    address: Address
    port: int
    answered: Collection[str] = ()
    """The names for which DNS gave this address."""
    listed: Collection[str] = ()
    """The address's names in the hosts file."""
    is_own: bool = False
    """Whether the address is one of this machine's."""

    @property
    def names(self) -> list[str]:
        return [*self.answered, *self.listed]


class Policy:
    def __init__(self, settings: dict[str, Any]) -> None:
        entries = [(host, range(first, last + 1)) for host, first, last in settings["allow"]]
        self._ranges = [(ipaddress.ip_network(h), ports) for h, ports in entries if "/" in h]
        self._public = [ports for host, ports in entries if host == "public"]
        self._names = [(h, ports) for h, ports in entries if "/" not in h and h != "public"]
        self._not_public = list(map(ipaddress.ip_network, settings["not_public"]))
        self._local = list(map(ipaddress.ip_network, settings["local"]))
        self._advice: str = settings["advice"]

    def may_look_up(self, spellings: Collection[str]) -> bool:
        """Any name may lead into a range. With names alone, a query could only carry data out."""
        listed = (_matches(pattern, name) for pattern, _ in self._names for name in spellings)
        return bool(self._ranges or self._public) or any(listed)

    def allows(self, target: Target) -> bool:
        address, port = target.address, target.port
        if address in _NAT64:
            address = ipaddress.IPv4Address(address.packed[-4:])
        if any(port in ports and address in block for block, ports in self._ranges):
            return True
        is_local = any(address in block for block in self._local)
        is_public = not (target.is_own or any(address in block for block in self._not_public))
        if is_public and any(port in ports for ports in self._public):
            return True
        for pattern in (pattern for pattern, ports in self._names if port in ports):
            if pattern in target.listed:
                return True
            # Under a public wildcard, a stranger may have a name and point it anywhere.
            may_be_private = pattern[0] != "*" or pattern.rpartition(".")[2] in _PRIVATE_DOMAINS
            is_credible = is_public or (may_be_private and not is_local)
            if is_credible and any(_matches(pattern, name) for name in target.names):
                return True
        return False

    def refusal_of_connection(self, target: Target) -> str:
        address = f"[{target.address}]" if target.address.version == 6 else str(target.address)
        names = target.names
        what = (
            f"{names[0]}:{target.port} ({target.address})" if names else f"{address}:{target.port}"
        )
        is_local = any(target.address in each for each in self._local)
        wanted = next(iter(target.listed if is_local else names), address)
        return self._refusal(f"a connection to {what}", f"{wanted}:{target.port}")

    def refusal_of_look_up(self, name: str) -> str:
        return self._refusal(f"to look up {name}", name)

    def _refusal(self, what: str, wanted: str) -> str:
        advice = self._advice.replace("DESTINATION", f'"{wanted}"')
        return f"hotplate refused {what}; to allow it, {advice}"


def _matches(pattern: str, name: str) -> bool:
    return name.endswith(pattern[1:]) if pattern[0] == "*" else name == pattern
