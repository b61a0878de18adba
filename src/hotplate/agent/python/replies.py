"""Turns what a handler returns into a status, headers and bytes."""

from __future__ import annotations

import json
from collections.abc import AsyncIterator, Iterator, Mapping
from json.encoder import encode_basestring_ascii
from typing import Any

from .json_values import to_json

TEXT = "text/plain; charset=utf-8"
BINARY = "application/octet-stream"
JSON = "application/json"
JSON_LINES = "application/x-ndjson"

_WHOLE = {bytes, str, dict, list, type(None)}
_PLAIN_HEADS = {
    kind: json.dumps([200, [["Content-Type", kind]]]).encode()
    for kind in (TEXT, BINARY, JSON, JSON_LINES)
}


def split(result: Any) -> tuple[Any, int | None, Any]:
    """The body, and the status and headers if there are any."""
    if not isinstance(result, tuple):
        return result, None, None
    if len(result) not in (2, 3) or not isinstance(result[1], int):
        raise TypeError(
            "a tuple must be (body, status) or (body, status, headers); return a list for JSON"
        )
    if not 200 <= result[1] <= 599:
        raise ValueError(f"the status must be from 200 to 599, not {result[1]}")
    return result[0], result[1], result[2] if len(result) == 3 else None


def is_stream(body: Any) -> bool:
    return type(body) not in _WHOLE and isinstance(body, (Iterator, AsyncIterator))


def encode_body(body: Any) -> tuple[bytes, str | None]:
    """The bytes and their content type."""
    if type(body) is bytes:
        return body, BINARY
    if isinstance(body, str):
        return body.encode("utf-8", "replace"), TEXT
    if isinstance(body, (bytes, bytearray, memoryview)):
        return bytes(body), BINARY
    if body is None:
        return b"", None
    return to_json(body).encode("utf-8", "backslashreplace"), JSON


def encode_chunk(chunk: Any) -> tuple[bytes, str | None]:
    data, kind = encode_body(chunk)
    return (data + b"\n", JSON_LINES) if kind == JSON else (data, kind)


def header_text(value: object) -> str:
    """A header's name or value for the server, which writes it as UTF-8 with surrogate escapes."""
    return value.decode("utf-8", "surrogateescape") if isinstance(value, bytes) else str(value)


def encode_head(status: int | None, headers: Any, content_type: str | None) -> bytes:
    """The head as JSON. It is written here, since `json.dumps` takes longer only to set up."""
    if status is None and content_type:
        return _PLAIN_HEADS[content_type]
    if type(headers) is not list:
        headers = headers.items() if isinstance(headers, Mapping) else headers or ()
    pairs = []
    for name, values in headers:
        quoted = encode_basestring_ascii(header_text(name))
        for value in values if isinstance(values, list) else (values,):
            pairs.append(f"[{quoted},{encode_basestring_ascii(header_text(value))}]")
            if content_type and quoted.lower() == '"content-type"':
                content_type = None
    if content_type:
        pairs.append(f'["Content-Type","{content_type}"]')
    code = status if type(status) is int and status else json.dumps(status or 204)
    return f"[{code},[{','.join(pairs)}]]".encode()
