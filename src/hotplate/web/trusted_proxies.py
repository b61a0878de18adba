"""The proxies of `--trusted-proxy`, and finding the caller behind a chain of them."""

import ipaddress
import re
from collections.abc import Iterable

_LOOPBACK = ("127.0.0.1", "::1")
_WITH_PORT = re.compile(r"\[(.+)\](?::\d+)?|([\d.]+):\d+")
_MOST_HOPS = 32


def parse_network(text: str) -> str:
    """An address or a CIDR range, in its usual spelling. Raises `ValueError`."""
    try:
        return str(ipaddress.ip_network(text.strip(), strict=False))
    except ValueError:
        raise ValueError(f"{text!r} is not an address, or a range like 10.0.0.0/8") from None


class TrustedProxies:
    def __init__(self, networks: Iterable[str]) -> None:
        """Loopback is always among them."""
        self._networks = [ipaddress.ip_network(parse_network(n)) for n in (*networks, *_LOOPBACK)]

    def trusts(self, hop: str) -> bool:
        address = _address(hop)
        return address is not None and any(address in each for each in self._networks)

    def caller(self, chain: str, peer: str) -> str:
        """The nearest address that is not a trusted proxy's. All before it are its own claims.

        `chain` is X-Forwarded-For, as the trusted `peer` has sent it.
        """
        caller = peer
        for hop in chain.split(",")[: -_MOST_HOPS - 1 : -1]:
            if (address := _address(hop)) is None:
                break
            caller = str(address)
            if not self.trusts(caller):
                break
        return caller


def _address(hop: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    if found := _WITH_PORT.fullmatch(hop := hop.strip()):  # as Azure's gateways write it
        hop = found[1] or found[2]
    try:
        address = ipaddress.ip_address(hop.partition("%")[0])
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address
