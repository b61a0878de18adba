"""JSON replies with a long list, which is read and sent a page at a time."""

import asyncio
import contextlib
import itertools
import logging
import sqlite3
from collections.abc import AsyncGenerator, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import msgspec
from aiohttp import web

from hotplate.model.budget import Budget, Claim
from hotplate.model.errors import CallError
from hotplate.model.units import KIB

log = logging.getLogger(__name__)

Pages = AsyncGenerator[Sequence[object], None]

PAGE_ROWS = 250

_PIECE = 64 * KIB
_JSON = "application/json"


@dataclass(frozen=True, slots=True)
class Rows:
    """A list, or with a `name`, an object that has the list under that name."""

    pages: Pages
    name: str = ""
    beside: Callable[[], Mapping[str, object]] = dict
    """Gives the object's other fields, after the last page."""


async def in_pages(rows: Iterable[object]) -> Pages:
    remaining = iter(rows)
    while page := list(itertools.islice(remaining, PAGE_ROWS)):
        yield page


async def send_rows(request: web.BaseRequest, rows: Rows, budget: Budget) -> web.StreamResponse:
    """Sends rows as JSON. Once a long reply has begun, a failure can only cut its connection."""
    response = web.StreamResponse(headers={"Content-Type": _JSON})
    async with contextlib.aclosing(rows.pages), contextlib.aclosing(_encoded(rows)) as parts:
        beginning = bytearray()
        async for part in parts:
            beginning += part
            if len(beginning) > _PIECE:
                break
        else:
            return web.Response(body=bytes(beginning), content_type=_JSON)
        with Claim(budget, "") as claim:
            # A later page is about as large, and is counted when it comes.
            claim.need(min(2 * len(beginning), budget.capacity))
            try:
                await response.prepare(request)
                if request.method != "HEAD":
                    await _write(response, beginning, claim)
                    del beginning
                    async for part in parts:
                        await _write(response, part, claim)
            except ConnectionError:
                pass
            except (sqlite3.Error, CallError) as error:
                log.error("a reply of the admin API is cut off: %s", error)
                if request.transport:
                    request.transport.abort()
    return response


async def _encoded(rows: Rows) -> AsyncGenerator[bytes, None]:
    yield b"{%b:[" % msgspec.json.encode(rows.name) if rows.name else b"["
    separator = b""
    async for page in rows.pages:
        if page:
            yield separator + memoryview(msgspec.json.encode(page))[1:-1]
            separator = b","
        await asyncio.sleep(0)
    if not rows.name:
        yield b"]"
    elif others := rows.beside():
        yield b"]," + msgspec.json.encode(others)[1:]
    else:
        yield b"]}"


async def _write(response: web.StreamResponse, part: bytes | bytearray, claim: Claim) -> None:
    """Writes one page. The claim counts the page's rows as well as their JSON."""
    claim.charge(2 * len(part) - claim.size)
    for start in range(0, len(part), _PIECE):
        await response.write(part[start : start + _PIECE])
