"""The address at which a function can call the others."""

from dataclasses import dataclass
from ipaddress import ip_address
from urllib.parse import urlsplit

VARIABLE = "HOTPLATE_BASE_URL"


@dataclass(frozen=True, slots=True)
class BaseUrl:
    url: str
    """The function port, as this machine reaches it."""
    is_reachable: bool = True
    """Whether a sandbox with a network of its own can use `url` too."""
    is_wildcard: bool = False
    """Whether the port is open at every address of this machine."""

    @classmethod
    def of_port(cls, url: str, *, is_loopback: bool) -> "BaseUrl":
        """From a `Listener`, whose URL names loopback in place of a wildcard."""
        is_reachable = not ip_address(urlsplit(url).hostname or "").is_loopback
        return cls(url, is_reachable, is_wildcard=not (is_reachable or is_loopback))

    def seen_from(self, own_address: str | None) -> str | None:
        """The URL for one sandbox, if it has any way to the port.

        `own_address` is our end of the connection to a container, such as its bridge's gateway.
        It is None for a sandbox that is a process on this machine.
        """
        if own_address is None or self.is_reachable:
            return self.url
        if not self.is_wildcard or ip_address(own_address).is_loopback:
            return None
        parts = urlsplit(self.url)
        host = f"[{own_address}]" if ":" in own_address else own_address
        return f"{parts.scheme}://{host}:{parts.port}"


def parse_base_url(text: str) -> str:
    """Raises `ValueError`."""
    parts = urlsplit(text)
    is_plain = text.isprintable() and not any(each in text for each in " ?#")
    if parts.scheme not in ("http", "https") or not parts.hostname or not is_plain:
        raise ValueError("write it like http://functions.example:8080")
    if parts.port == 0:
        raise ValueError("the port must be from 1 to 65535")
    return text.rstrip("/")
