"""One call and its reply, in terms that no protocol owns."""

import re
from collections.abc import AsyncIterator, Iterable, Sequence
from enum import StrEnum
from typing import Protocol

from msgspec import Struct

from hotplate.model.budget import Claim

Headers = tuple[tuple[str, str], ...]
"""A reply's headers. They are sent as UTF-8, and a surrogate escape stands for any other byte."""
RawHeaders = Sequence[tuple[bytes, bytes]]
"""Headers as they came. Like a method, a path and a query, they never hold a line break."""

RAW_BYTE = re.compile(r"[\udc80-\udcff]")
"""Finds such an escape in `Headers`."""

BODILESS_STATUSES = (204, 304)

_TRACE_HEADERS = ("traceparent", "tracestate", "baggage")


def reply_has_body(method: str, status: int) -> bool:
    return method != "HEAD" and status not in BODILESS_STATUSES


def trace_headers(carrier: Iterable[tuple[str, object]]) -> RawHeaders:
    """The W3C trace context in a protocol's metadata, less any value that no header could hold."""
    return [
        (name.lower().encode(), value.encode())
        for name, value in carrier
        if name.lower() in _TRACE_HEADERS
        and isinstance(value, str)
        and value.isascii()
        and value.isprintable()
    ]


class StartKind(StrEnum):
    """What had to happen before a call could run."""

    WARM = "warm"
    POOL = "pool"
    COLD = "cold"


class Invocation(Struct):
    function: str
    body: bytes = b""
    method: str = "POST"
    path: str = "/"
    """The path, which like `query` is still percent-encoded."""
    query: str = ""
    headers: RawHeaders = ()
    patience: float | None = None
    """Seconds until the caller's deadline. Passing it cancels the call and retires nothing."""
    sharing_key: str | None = None
    """Calls with different keys never share a sandbox."""
    incoming: AsyncIterator[bytes] | None = None
    """A stream in place of `body`, for a web app. It raises `CallError` if the caller fails."""
    resends: int = 0
    """How often a pure call may be sent again after its sandbox has died with it."""
    upgrade: bool = False
    """The caller wants a WebSocket. After a 101 reply, `incoming` is the connection's bytes."""
    extra: object = None
    """Whatever a runtime needs besides the request."""
    claim: Claim | None = None
    """Counts what is held of the reply. A large reply that does not fit it comes as a stream."""


class BodyStream(Protocol):
    """A reply's bytes as they come. It must be read to its end or closed."""

    def __aiter__(self) -> "BodyStream": ...

    async def __anext__(self) -> bytes:
        """Raises `CallError` if the function fails part of the way through."""

    def close(self) -> None:
        """Cancels the call if it is still running. Closing twice does no harm."""


class Reply(Struct):
    status: int
    headers: Headers
    body: bytes = b""
    stream: BodyStream | None = None
