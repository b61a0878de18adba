"""Guards the admin port against cross-site requests and DNS rebinding in a local browser."""

import ipaddress
import socket
from collections.abc import Iterable
from urllib.parse import urlsplit

from aiohttp import web

from hotplate.model.errors import CallError, Reason

_UNREGISTRABLE = (".localhost", ".local", ".internal", ".svc", ".home.arpa")


class Origins:
    def __init__(self, names: Iterable[str]) -> None:
        self._names = {name.lower().rstrip(".") for name in (*names, socket.gethostname())}

    def check(self, request: web.BaseRequest) -> None:
        """Raises `CallError` for a request under a foreign name, or from another site's page."""
        host = request.headers.get("Host", "")
        # With TLS, a name that has been pointed at us fails on the certificate.
        if not request.secure and not self._is_ours(name := _name(f"//{host}")):
            message = f"the admin port is not known as {name!r}; allow that with --admin-name"
            raise CallError(Reason.FORBIDDEN, message)
        if self._is_cross_site(request, host):
            raise CallError(Reason.FORBIDDEN, "the admin port answers no other site's pages")

    def _is_ours(self, name: str) -> bool:
        """Whether a host is allowed, or is not a public DNS name, which rebinding needs."""
        if name in self._names or "." not in name or name.endswith(_UNREGISTRABLE):
            return True
        try:
            ipaddress.ip_address(name)
        except ValueError:
            return False
        return True

    def _is_cross_site(self, request: web.BaseRequest, host: str) -> bool:
        headers = request.headers
        if site := headers.get("Sec-Fetch-Site"):
            is_a_link = headers.get("Sec-Fetch-Dest") == "document" and request.method == "GET"
            return site not in ("same-origin", "none") and not is_a_link
        origin = headers.get("Origin")
        return origin is not None and origin.partition("://")[2].lower() != host.lower()


def _name(url: str) -> str:
    try:
        return (urlsplit(url).hostname or "").rstrip(".")
    except ValueError:
        raise CallError(Reason.BAD_REQUEST, "the Host header is malformed") from None
