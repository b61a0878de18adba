"""What WSGI and ASGI need to know of a request, from the server's forwarding headers."""

from __future__ import annotations

from urllib.parse import unquote

from .jobs import CallJob
from .request import Request


class WebRequest(Request):
    def __init__(self, job: CallJob) -> None:
        super().__init__(job.meta, job.body)
        self.raw_root = self.headers.get("x-forwarded-prefix", "")
        self.root = unquote(self.raw_root)
        self.secure = self.headers.get("x-forwarded-proto") == "https"
        self.client = self.headers.get("x-forwarded-for", "").rpartition(",")[2].strip()
        host, _, port = self.headers.get("host", "localhost").rpartition(":")
        if not host or not port.isdecimal():
            host, port = self.headers.get("host", "localhost"), "443" if self.secure else "80"
        self.server = host, int(port)
