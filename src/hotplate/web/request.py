"""A request, with the means to read its body and to answer it, whichever server has parsed it."""

import asyncio
from functools import cached_property
from typing import Protocol

from aiohttp import web
from multidict import CIMultiDict

from hotplate.model.invocation import RawHeaders


class Output(Protocol):
    """The body of a reply whose head has been sent."""

    async def write(self, data: bytes) -> None:
        """Waits while the caller is behind. Raises `ConnectionError`."""

    def end(self) -> web.StreamResponse:
        """Returns what the handler is to return."""

    def cut_off(self) -> web.StreamResponse:
        """Like `end`, but leaves the body unfinished, which is how HTTP says that it failed."""


class Request:
    """`ParsedRequest` on the function port, and `AiohttpRequest` on the others."""

    method: str
    target: str
    """The path and the query, as they were sent."""
    path: str
    """The path, which like `query` is still percent-encoded."""
    query: str
    raw_headers: RawHeaders
    fields: dict[bytes, bytes]
    """Each header's first value, by its name in lower case. The warm path uses this alone."""
    head_size: int
    """The bytes of the target and the headers. It may be 0 if they are `NEGLIGIBLE`."""
    is_http_1_0: bool
    keep_alive: bool
    wants_websocket: bool
    remote: str
    scheme: str
    transport: asyncio.Transport | None

    @cached_property
    def headers(self) -> CIMultiDict[str]:
        pairs = self.raw_headers
        return CIMultiDict([(n.decode(), v.decode(errors="surrogateescape")) for n, v in pairs])

    @property
    def content_length(self) -> int | None:
        length = self.fields.get(b"content-length")
        return None if length is None else int(length.lstrip(b"0") or 0)

    def header(self, name: bytes) -> str:
        """A value from `fields` as text, which is empty if there is none."""
        return self.fields.get(name, b"").decode("utf-8", "surrogateescape")

    def has_arrived(self) -> bool:
        """Whether the server has received all of the body."""
        raise NotImplementedError

    def arrived_body(self, limit: int) -> bytes | None:
        """Takes the body, if all of it has arrived and it is within the limit."""
        raise NotImplementedError

    async def read(self) -> bytes:
        """The next piece of the body, or nothing at its end. Raises `ConnectionError`."""
        raise NotImplementedError

    def send_continue(self) -> None:
        """Tells a caller that waits for it to send the body."""
        raise NotImplementedError

    def expects_continue(self) -> bool:
        return not self.is_http_1_0 and self.header(b"expect").lower() == "100-continue"

    def respond(self, status: int, lines: str, body: bytes) -> web.StreamResponse:
        """Sends a whole reply, and returns what the handler is to return.

        `lines` is from `header_lines`. It has no Date, and a Content-Length only for HEAD.
        """
        raise NotImplementedError

    async def begin_reply(self, status: int, lines: str) -> Output:
        """Sends the head of a reply. `lines` may have a Content-Length."""
        raise NotImplementedError

    def early_bytes(self) -> bytes:
        """Takes what the caller has sent after asking for a WebSocket."""
        return b""
