"""A reply's headers as lines of text, which is how they travel to the connection."""

import re
from collections.abc import Iterable

from aiohttp import web

WRITTEN = web.StreamResponse()
"""What a handler on the function port returns when it has sent the reply itself."""

_LENGTH = re.compile(r"^content-length: ([0-9]+)", re.IGNORECASE | re.MULTILINE | re.ASCII)


def header_lines(headers: Iterable[tuple[str, str]]) -> str:
    """Headers as the lines of a response. No name or value may hold a line break."""
    return "".join([f"{name}: {value}\r\n" for name, value in headers])


def header_pairs(lines: str) -> list[tuple[str, str]]:
    return [line.partition(": ")[::2] for line in lines.split("\r\n")[:-1]]


def stream_response(status: int, lines: str) -> web.StreamResponse:
    """For aiohttp to send. Unlike `Request.begin_reply`, it takes only headers that are UTF-8."""
    return web.StreamResponse(status=status, headers=header_pairs(lines))


def with_lines(response: web.Response, lines: str) -> web.Response:
    response.headers.extend(header_pairs(lines))
    return response


def declared_length(lines: str) -> int | None:
    return int(found[1]) if (found := _LENGTH.search(lines)) else None
