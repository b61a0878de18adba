"""A table of JSON endpoints, and reading what is sent to them."""

import re
import sqlite3
from collections.abc import Awaitable, Callable, Mapping
from typing import TypeVar
from urllib.parse import unquote

import msgspec
from aiohttp import web

from hotplate.model.budget import Budget
from hotplate.model.errors import CallError, Reason
from hotplate.model.limits import Limits
from hotplate.model.units import MIB
from hotplate.web.bodies import stream_body
from hotplate.web.problems import wrong_method
from hotplate.web.rows import PAGE_ROWS, Rows, in_pages, send_rows

T = TypeVar("T")

Endpoints = Mapping[str, Callable[..., Awaitable[object]]]
"""Handlers by method and path, like `GET calls/{id}`.

Each takes the request and the parts in braces. It returns a response, `Rows` or a value to send as
JSON, or raises `CallError`.
"""

MOST_ROWS = 100_000

_UNSENT_REPLIES = 128 * MIB
"""As one owner of the budget, the admin port gets half of this."""
_SMALL = Limits(request_size=1024 * 1024)


class EndpointRouter:
    def __init__(self, endpoints: Endpoints) -> None:
        self._replies = Budget(_UNSENT_REPLIES, "long replies of the admin API")
        self._table = [
            (method, re.compile(re.sub(r"\\{\w+\\}", "([^/]+)", re.escape(path))), endpoint)
            for route, endpoint in endpoints.items()
            for method, path in [route.split()]
        ]

    async def answer(self, request: web.BaseRequest, path: str) -> web.StreamResponse | None:
        """The endpoint's response, or None if there is no such path. Raises `CallError`."""
        offered = {
            method: (endpoint, found)
            for method, pattern, endpoint in self._table
            if (found := pattern.fullmatch(path.removesuffix("/")))
        }
        if not offered:
            return None
        if not (chosen := offered.get("GET" if request.method == "HEAD" else request.method)):
            return wrong_method(f"{path} takes only {' and '.join(offered)}", offered)
        endpoint, found = chosen
        try:
            value = await endpoint(request, *map(unquote, found.groups()))
            if isinstance(value, list) and len(value) > PAGE_ROWS:
                value = Rows(in_pages(value))
            if isinstance(value, Rows):
                return await send_rows(request, value, self._replies)
        except sqlite3.Error as error:
            raise CallError(Reason.NOT_STORED, str(error)) from None
        if isinstance(value, web.StreamResponse):
            return value
        return web.Response(body=msgspec.json.encode(value), content_type="application/json")


def number(request: web.BaseRequest, name: str, most: int, default: int) -> int:
    text = request.query.get(name, str(default))
    if not re.fullmatch(r"[0-9]{1,19}", text) or int(text) > most:
        raise CallError(Reason.BAD_REQUEST, f"{name} must be a whole number from 0 to {most}")
    return int(text)


async def small_body(request: web.BaseRequest) -> bytes:
    return b"".join([piece async for piece in stream_body(request, _SMALL)])


async def json_body(request: web.BaseRequest, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(await small_body(request) or b"{}", type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise CallError(Reason.BAD_REQUEST, f"the body is not as expected: {error}") from None
