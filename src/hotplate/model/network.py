"""What a function may connect to."""

import ipaddress
import re
from dataclasses import dataclass, field
from enum import StrEnum

Range = ipaddress.IPv4Network | ipaddress.IPv6Network

ALL_PORTS = (1, 65535)
MOST_DESTINATIONS = 1000

LOCAL = (
    *("0.0.0.0/8", "127.0.0.0/8", "169.254.0.0/16", "224.0.0.0/3"),
    *("::/127", "fe80::/10", "ff00::/8"),
    # The metadata services of Alibaba, Azure, AWS and Google that are not link-local.
    *("100.100.100.200/32", "168.63.129.16/32", "fd00:ec2::/32", "fd20:ce::254/128"),
)
"""Loopback, link-local, multicast and metadata addresses. No answer from DNS opens these."""

NOT_PUBLIC = (
    *("0.0.0.0/8", "10.0.0.0/8", "100.64.0.0/10", "127.0.0.0/8", "168.63.129.16/32"),
    *("169.254.0.0/16", "172.16.0.0/12", "192.0.0.0/24", "192.168.0.0/16", "198.18.0.0/15"),
    "224.0.0.0/3",
    # All but global unicast, and within that the two tunnels that lead to any IPv4 address.
    *("::/3", "4000::/2", "8000::/1", "2001::/32", "2002::/16"),
)

_LONGEST = 300
_NAME = re.compile(r"(\*\.)?([a-z0-9_-]{1,63}\.)*[a-z_][a-z0-9_-]{0,62}")
_EXAMPLES = "like api.example.com, '*.example.org', db.internal:5432 or 10.0.0.0/8"


class Network(StrEnum):
    OUTBOUND = "outbound"
    NONE = "none"
    PUBLIC = "public"


@dataclass(frozen=True, slots=True, order=True)
class Destination:
    host: str
    """A name, `*.` and a name, an address range in CIDR form, or `public`."""
    ports: tuple[int, int] = ALL_PORTS
    """The first and the last."""

    @classmethod
    def parse(cls, text: str) -> "Destination":
        """Reads `HOST`, `HOST:PORT` or `HOST:FIRST-LAST`. Raises `ValueError` with advice."""
        if len(text := text.strip()) > _LONGEST:
            raise ValueError(f"a destination can have at most {_LONGEST} characters")
        if "://" in text:
            raise ValueError(f"{text!r} is a URL; write only its host, or HOST:PORT")
        if match := re.fullmatch(r"\[(.*)\](?::(.*))?|([^:]*):([^:]*)", text):
            host, ports = (match[1], match[2]) if match[3] is None else (match[3], match[4])
        else:
            host, ports = text, None
        return cls(_host(host.strip()), ALL_PORTS if ports is None else _ports(ports))

    @property
    def is_public(self) -> bool:
        return self.host == Network.PUBLIC

    @property
    def range(self) -> Range | None:
        return ipaddress.ip_network(self.host) if "/" in self.host else None

    @property
    def is_name(self) -> bool:
        return not (self.is_public or self.range)

    def __str__(self) -> str:
        host = self.host.removesuffix("/128" if ":" in self.host else "/32")
        if self.ports == ALL_PORTS:
            return host
        ports = "-".join(map(str, dict.fromkeys(self.ports)))
        return f"[{host}]:{ports}" if ":" in host else f"{host}:{ports}"


@dataclass(frozen=True, slots=True)
class AllowList:
    destinations: tuple[Destination, ...]
    flag: str | None = field(default=None, repr=False)
    """The server's flag that gave the list, if hotplate.yaml did not."""

    @property
    def value(self) -> str:
        """The list as hotplate.yaml has it, as a `Network`'s value is."""
        return f"{{allow: [{', '.join(map(str, self.destinations))}]}}"

    def __str__(self) -> str:
        return self.value


NetworkAccess = Network | AllowList


def allowed(access: NetworkAccess) -> tuple[Destination, ...] | None:
    """The destinations that a setting lists. `outbound` and `none` need no list."""
    if isinstance(access, AllowList):
        return access.destinations
    return (Destination(access.value),) if access is Network.PUBLIC else None


def _host(text: str) -> str:
    if ":" in text or re.fullmatch(r"[0-9.]+(/[0-9.]*)?", text):
        return str(_range(text))
    try:
        name = text.removesuffix(".").encode("idna").decode().lower()
    except UnicodeError:
        name = ""
    if name in (Network.OUTBOUND, Network.NONE):
        raise ValueError(f"{name} is no destination, but a value of `network` itself")
    if name == "*":
        raise ValueError("for every host on the internet, write `public` in place of `*`")
    if not _NAME.fullmatch(name):
        raise ValueError(f"expected a name or a range, {_EXAMPLES}, not {text!r}")
    return name


def _range(text: str) -> Range:
    try:
        written = ipaddress.ip_interface(text)
    except ValueError:
        example = "2001:db8::/32 or [2001:db8::1]:443" if ":" in text else "10.0.0.0/8"
        raise ValueError(f"expected an address or a range, like {example}, not {text!r}") from None
    network = written.network
    if written.ip != network.network_address:
        raise ValueError(f"{text} is ambiguous; write {written.ip} alone, or the range {network}")
    if isinstance(written, ipaddress.IPv6Interface) and (mapped := written.ipv4_mapped):
        return ipaddress.IPv4Network((mapped, network.prefixlen - 96))
    return network


def _ports(text: str) -> tuple[int, int]:
    if match := re.fullmatch(r"\s*([0-9]{1,5})(?:\s*-\s*([0-9]{1,5}))?", text):
        first, last = int(match[1]), int(match[2] or match[1])
        if ALL_PORTS[0] <= first <= last <= ALL_PORTS[1]:
            return first, last
    raise ValueError(f"expected a port from 1 to 65535, or ports like 8000-8100, not {text!r}")
