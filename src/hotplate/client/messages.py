"""A call's request as it is sent to the admin port, and its reply."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from http.client import HTTPResponse
from typing import Any, NamedTuple, TypedDict

from hotplate.agent.python.request import (
    Fields,
    Headers,
    body_text,
    encode_body,
    encode_target,
    pairs,
)
from hotplate.client.admin import target

_TOKEN = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_ADMIN_HEADERS = ("authorization", "host", "origin")
"""The admin port reads these itself, and passes on those with `Hotplate-` before their names."""
_FRAMING_HEADERS = ("content-length", "transfer-encoding")
_LONGEST_TIMEOUT = 365 * 86400.0

Body = bytes | bytearray | memoryview | str


class CallOptions(TypedDict, total=False):
    """The keywords that `call`, `submit` and `map` share."""

    method: str | None
    """By default POST with a body, and GET without."""
    path: str
    """As the function is to read it. It is escaped here, `?` and `%` included."""
    query: Fields | None
    headers: Fields | None
    timeout: float | None
    """Seconds, after which the server cancels the call."""


@dataclass(frozen=True, slots=True)
class Reply:
    """What a function answered, whatever its status."""

    status: int
    headers: Headers
    body: bytes

    @classmethod
    def read(cls, response: HTTPResponse) -> "Reply":
        # http.client has decoded the headers as Latin-1, and the server writes UTF-8.
        headers = Headers(
            (name, value.encode("latin-1").decode(errors="surrogateescape"))
            for name, value in response.getheaders()
        )
        return cls(response.status, headers, response.read())

    @property
    def call_id(self) -> str | None:
        """The call's record, for `hotplate history` and `hotplate logs`."""
        return self.headers.get("Hotplate-Id")

    @property
    def text(self) -> str:
        return body_text(self.body, self.headers)

    def json(self) -> Any:
        return json.loads(self.body)

    def __repr__(self) -> str:
        return f"<Reply {self.status} {self.body[:80]!r}{'...' * (len(self.body) > 80)}>"


class EncodedCall(NamedTuple):
    method: str
    target: str
    headers: list[tuple[str, str]]
    body: bytes
    timeout: float | None


def encode_call(
    name: str,
    body: Body | None,
    json: object,
    *,
    method: str | None = None,
    path: str = "/",
    query: Fields | None = None,
    headers: Fields | None = None,
    timeout: float | None = None,
) -> EncodedCall:
    """Raises `ValueError` or `TypeError` for what HTTP cannot carry."""
    method = method or ("GET" if body is None and json is None else "POST")
    if not _TOKEN.fullmatch(method):
        raise ValueError(f"{method!r} is not an HTTP method")
    data, fields = encode_body(body, json, pairs(headers))
    if timeout is not None:
        if not timeout > 0:
            raise ValueError(f"timeout must be more than zero, not {timeout}")
        timeout = min(timeout, _LONGEST_TIMEOUT)
        fields.insert(0, ("Hotplate-Timeout", f"{timeout:.6f}"))
    address = call_target(name, *encode_target(path, pairs(query)))
    return EncodedCall(method.upper(), address, for_function(fields), data, timeout)


def call_target(name: str, raw_path: str, query_string: str) -> str:
    return target("invoke", name) + raw_path + (f"?{query_string}" if query_string else "")


def for_function(headers: Iterable[tuple[str, str]]) -> list[tuple[str, str]]:
    """The headers to send to the admin port, so that a function gets the given ones."""
    sent = []
    for name, value in headers:
        if not _TOKEN.fullmatch(name) or re.search(r"[\r\n\0]", value):
            raise ValueError(f"the header {name!r} holds a character that HTTP does not allow")
        if name.lower() not in _FRAMING_HEADERS:
            sent.append((f"Hotplate-{name}" if name.lower() in _ADMIN_HEADERS else name, value))
    return sent
