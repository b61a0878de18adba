"""The `request` that a handler is given. Nothing is parsed until it is asked for."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Union
from urllib.parse import parse_qsl, quote, unquote, urlencode

Fields = Union[Mapping[str, object], Iterable[tuple[str, object]]]
Pairs = list[tuple[str, str]]

_MADE_UP_TIMEOUT = 60.0
"""Seconds to the deadline of a request that a test has made."""


class InvalidJSON(json.JSONDecodeError):
    """The body is not JSON. Left uncaught, this is the caller's fault, not the function's."""


class MultiDict(Mapping[str, str]):
    """A key may have several values: `[key]` and `get` give the first, and `getall` gives all."""

    def __init__(self, pairs: Iterable[tuple[str, str]]) -> None:
        self._values: dict[str, list[str]] = {}
        for key, value in pairs:
            self._values.setdefault(self._fold(key), []).append(value)

    @staticmethod
    def _fold(key: str) -> str:
        return key

    def getall(self, key: str) -> list[str]:
        return list(self._values.get(self._fold(key), ()))

    def __getitem__(self, key: str) -> str:
        return self._values[self._fold(key)][0]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._values})"


class Headers(MultiDict):
    @staticmethod
    def _fold(key: str) -> str:
        return key.lower()


class Request:
    """What a handler is called with. A test makes one by keyword, as `Request(json={"n": 1})`.

    The method is POST with a body, and GET without. The agent gives `meta` instead, which is the
    lines of a CALL frame.
    """

    def __init__(
        self,
        meta: bytes | None = None,
        body: bytes | str | None = None,
        *,
        json: object = None,
        method: str | None = None,
        path: str = "/",
        query: Fields | None = None,
        headers: Fields | None = None,
    ) -> None:
        if meta is None:
            method = method or ("GET" if body is None and json is None else "POST")
            body, fields = encode_body(body, json, pairs(headers))
            meta = _encode_meta(method, path, pairs(query), fields)
        self.body: bytes = body  # type: ignore[assignment]
        self._meta = meta
        self._fields: list[str] | None = None
        self._query: MultiDict | None = None
        self._headers: Headers | None = None

    def _lines(self) -> list[str]:
        if self._fields is None:
            self._fields = self._meta.decode("utf-8", "replace").split("\n")
        return self._fields

    @property
    def id(self) -> str:
        return self._lines()[0]

    @property
    def deadline(self) -> float:
        """When the reply stops being of use, on the clock of `time.time()`."""
        return int(self._lines()[1]) / 1000

    @property
    def method(self) -> str:
        return self._lines()[2]

    @property
    def path(self) -> str:
        return unquote(self.raw_path)

    @property
    def raw_path(self) -> str:
        return self._lines()[3]

    @property
    def query_string(self) -> str:
        return self._lines()[4]

    @property
    def query(self) -> MultiDict:
        if self._query is None:
            self._query = MultiDict(parse_qsl(self.query_string, keep_blank_values=True))
        return self._query

    @property
    def headers(self) -> Headers:
        if self._headers is None:
            # With escapes, so that a value which is put in a reply has the bytes that came.
            lines = self._meta.decode("utf-8", "surrogateescape").split("\n")[5:]
            self._headers = Headers(line.partition(":")[::2] for line in lines)
        return self._headers

    @property
    def raw_headers(self) -> list[tuple[bytes, bytes]]:
        return [line.partition(b":")[::2] for line in self._meta.split(b"\n")[5:]]

    @property
    def text(self) -> str:
        return body_text(self.body, self.headers)

    def json(self) -> Any:
        try:
            return json.loads(self.body)
        except json.JSONDecodeError as error:
            raise InvalidJSON(error.msg, error.doc, error.pos) from None
        except (ValueError, RecursionError) as error:
            raise InvalidJSON(str(error), "", 0) from None

    def __repr__(self) -> str:
        return f"<Request {self.method} {self.path}>"


class WebRequest:
    """What WSGI and ASGI need to know of a request, partly from the server's forwarding headers."""

    def __init__(self, meta: bytes) -> None:
        _, _, method, path, query, *lines = meta.split(b"\n")
        self.method = method.decode("utf-8", "replace")
        self.raw_path = path if path.isascii() else _as_utf8(path)
        self.raw_query = query if query.isascii() else _as_utf8(query)
        parts = [line.partition(b":") for line in lines]
        self.headers = [(name.lower(), value) for name, _, value in parts]
        """With names in lower case."""
        self.first_values = first = dict(reversed(self.headers))
        self.raw_root = first.get(b"x-forwarded-prefix", b"")
        self.secure = first.get(b"x-forwarded-proto") == b"https"
        forwarded_for = first.get(b"x-forwarded-for", b"").decode("utf-8", "surrogateescape")
        self.client = forwarded_for.rpartition(",")[2].strip()
        authority = first.get(b"host", b"localhost").decode("utf-8", "surrogateescape")
        host, _, port = authority.rpartition(":")
        if host and port.isdecimal():
            self.server = host, int(port)
        else:
            self.server = authority, 443 if self.secure else 80

    def header(self, name: bytes) -> str:
        """All of a header's values, with commas between them."""
        values = (value for each, value in self.headers if each == name)
        return b",".join(values).decode("utf-8", "surrogateescape")


def _as_utf8(text: bytes) -> bytes:
    return text.decode("utf-8", "replace").encode()


def body_text(body: bytes, headers: Headers) -> str:
    """The body in the charset of its Content-Type, or else in UTF-8."""
    _, _, charset = headers.get("content-type", "").lower().partition("charset=")
    try:
        return body.decode(charset.split(";")[0].strip('" ') or "utf-8", "replace")
    except (LookupError, ValueError):
        return body.decode("utf-8", "replace")


# The client encodes with the following too, so a request that a test makes is what a call delivers.


def pairs(fields: Fields | None) -> Pairs:
    """Query parameters or headers as text. A list repeats its name, and None leaves it out."""
    if isinstance(fields, (str, bytes)):
        raise TypeError(f"give a query or headers as a dict or as pairs, not as {fields!r}")
    if isinstance(fields, MultiDict):
        fields = {name: fields.getall(name) for name in fields}
    return [
        (name, value.decode(errors="surrogateescape") if isinstance(value, bytes) else str(value))
        for name, values in (fields.items() if isinstance(fields, Mapping) else fields or ())
        for value in (values if isinstance(values, (list, tuple)) else [values])
        if value is not None
    ]


def encode_body(body: object, value: object, headers: Pairs) -> tuple[bytes, Pairs]:
    """The bytes of a body or of a JSON value, and the headers with a Content-Type to suit."""
    if value is not None:
        if body is not None:
            raise TypeError("give either body or json, not both")
        data, kind = json.dumps(value, allow_nan=False).encode(), "application/json"
    elif isinstance(body, str):
        data, kind = body.encode(errors="surrogateescape"), "text/plain; charset=utf-8"
    elif body is None or isinstance(body, (bytes, bytearray, memoryview)):
        return bytes(body or b""), headers
    else:
        raise TypeError(f"body takes bytes or text; give a {type(body).__name__} as json")
    has_type = "content-type" in Headers(headers)
    return data, headers if has_type else [*headers, ("Content-Type", kind)]


def encode_target(path: str, query: Pairs) -> tuple[str, str]:
    """A path and a query string, escaped so that a handler reads the given text."""
    path = quote("/" + path.removeprefix("/"), "/:@!$&'()*+,;=", errors="surrogateescape")
    return path, urlencode(query, errors="surrogateescape")


def _encode_meta(method: str, path: str, query: Pairs, headers: Pairs) -> bytes:
    deadline = int((time.time() + _MADE_UP_TIMEOUT) * 1000)
    lines = [os.urandom(10).hex(), str(deadline), method.upper(), *encode_target(path, query)]
    lines += [f"{name}:{value}" for name, value in headers]
    if any("\n" in line or "\r" in line for line in lines):
        raise ValueError("neither a method nor a header can hold a line break")
    return "\n".join(lines).encode(errors="surrogateescape")
