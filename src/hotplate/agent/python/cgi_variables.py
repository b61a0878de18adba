"""A request's details as a command's variables, under CGI's names (RFC 3875)."""

from __future__ import annotations

import re
from urllib.parse import unquote_to_bytes

from .failures import BadRequest

_PLAIN_NAME = re.compile(rb"[A-Za-z0-9-]+")
"""X_User must not pass for X-User."""
_TRACE_CONTEXT = (b"TRACEPARENT", b"TRACESTATE", b"BAGGAGE")
_LONGEST_VARIABLE = 128 * 1024
"""Linux's limit on a name and its value."""


def of_request(meta: bytes, body: bytes) -> dict[bytes, bytes]:
    """`meta` is a CALL frame's. Raises `BadRequest`."""
    call_id, deadline, method, path, query, *headers = meta.replace(b"\0", b"%00").split(b"\n")
    variables = {
        **_of_headers(headers),
        b"REQUEST_METHOD": method,
        b"PATH_INFO": unquote_to_bytes(path).replace(b"\0", b"%00"),  # no variable can hold a NUL
        b"QUERY_STRING": query,
        b"REQUEST_URI": path + b"?" + query if query else path,
        b"CONTENT_LENGTH": b"%d" % len(body),
        b"HOTPLATE_CALL_ID": call_id,
        b"HOTPLATE_DEADLINE": b"%.3f" % (int(deadline) / 1000),
    }
    for name, value in variables.items():
        if len(name) + len(value) + 2 > _LONGEST_VARIABLE:
            raise BadRequest(f"{name.decode()} would be over 128 KiB, which no variable can be")
    return variables


def _of_headers(lines: list[bytes]) -> dict[bytes, bytes]:
    values: dict[bytes, list[bytes]] = {}
    for line in lines:
        name, _, value = line.partition(b":")
        if _PLAIN_NAME.fullmatch(name):
            values.setdefault(name.upper().replace(b"-", b"_"), []).append(value)
    variables = {}
    for name, parts in values.items():
        value = (b"; " if name == b"COOKIE" else b",").join(parts)
        if name == b"CONTENT_TYPE" or name in _TRACE_CONTEXT:
            variables[name] = value
        # HTTP_PROXY would send the command's own requests wherever the caller likes (httpoxy).
        if name.partition(b"_")[0] != b"PROXY" and name not in (b"CONTENT_TYPE", b"CONTENT_LENGTH"):
            variables[b"HTTP_" + name] = value
    return variables
