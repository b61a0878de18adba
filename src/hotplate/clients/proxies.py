"""Which proxy a request goes through, by `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY`."""

import ipaddress
import re
from collections.abc import Mapping
from fnmatch import fnmatchcase
from urllib.parse import urlsplit

from hotplate.model.errors import SetupError

_DEFAULT_PORTS = {"http": 80, "https": 443}
_WITH_PORT = re.compile(r"(\[.*\]|[^:]*):(\d+)")


def proxy_for(url: str, variables: Mapping[str, str]) -> str | None:
    """The proxy's URL, or None to connect directly, as to loopback. Raises `SetupError`."""
    parts, name = urlsplit(url), f"{urlsplit(url).scheme.upper()}_PROXY"
    host, port = (parts.hostname or "").rstrip("."), parts.port or _DEFAULT_PORTS.get(parts.scheme)
    if not (proxy := _variable(variables, name)) or is_loopback(host):
        return None
    exempt = _variable(variables, "NO_PROXY").lower().replace(",", " ").split()
    return None if any(_covers(each, host, port) for each in exempt) else proxy_url(proxy, name)


def proxy_url(given: str, setting: str) -> str:
    """A proxy's address as a URL. Raises `SetupError`, which leaves out any password."""
    url = given if "://" in given else f"http://{given}"
    try:
        parts = urlsplit(url)
        if parts.scheme in _DEFAULT_PORTS and parts.hostname and parts.port != 0:
            return url
    except ValueError:
        pass
    raise SetupError(f"{setting} must be HOST:PORT, or an http:// or https:// URL")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _variable(variables: Mapping[str, str], name: str) -> str:
    return (variables.get(name) or variables.get(name.lower()) or "").strip()


def _covers(entry: str, host: str, port: int | None) -> bool:
    if with_port := _WITH_PORT.fullmatch(entry):
        if int(with_port[2]) != port:
            return False
        entry = with_port[1]
    entry = entry.replace("[", "").replace("]", "").strip(".")
    try:
        network = ipaddress.ip_network(entry, strict=False)
    except ValueError:
        return bool(entry) and (fnmatchcase(host, entry) or host.endswith(f".{entry}"))
    try:
        return ipaddress.ip_address(host) in network
    except ValueError:
        return False
