"""Reads a request's body, within the stated limits."""

import asyncio
import contextlib
import io
import itertools
from collections.abc import AsyncIterator

from aiohttp import HttpVersion11, web
from aiohttp.http_exceptions import HttpProcessingError

from hotplate.aio import deadlines
from hotplate.model.budget import NEGLIGIBLE, Budget, Claim
from hotplate.model.errors import CallError, Reason
from hotplate.model.limits import Limits
from hotplate.model.units import KIB, format_duration, format_size

_READ_AHEAD = 640 * KIB
"""About what aiohttp takes in of a body that nobody reads yet."""

_flat = itertools.chain.from_iterable


def arrived_body(request: web.BaseRequest, limits: Limits) -> bytes | None:
    """The body, if all of it came with the head, as a small one does."""
    content = request.content
    if content.is_eof() and content.total_bytes <= limits.request_size:
        return content.read_nowait()
    return None


def body_budget(limits: Limits) -> Budget:
    return Budget(max(limits.buffered_size, limits.request_size), "requests and replies")


def count_head(request: web.BaseRequest, claim: Claim) -> None:
    """Adds the request's head to the claim. Raises `CallError` if the function has no room."""
    size = len(request.raw_path) + len(b"".join(_flat(request.raw_headers)))
    claim.need(2 * size if size > NEGLIGIBLE else 0)  # it is kept as bytes and as text


async def read_body(request: web.BaseRequest, limits: Limits, claim: Claim) -> bytes:
    """The whole body, which is added to the claim. Raises `CallError`."""
    if (body := arrived_body(request, limits)) is not None:
        if len(body) > NEGLIGIBLE:
            claim.need(len(body))
        return body
    _check_length(request, limits)
    # A body that cannot fit is refused at once. But only what has come is held, or a few callers
    # could keep out all others by promising much.
    claim.need(declared := request.content_length or 0)
    claim.charge(-declared)
    whole = io.BytesIO()  # which, unlike a join, needs no second copy
    async for piece in stream_body(request, limits):
        claim.need(len(piece))
        whole.write(piece)
    return whole.getvalue()


def stream_body(
    request: web.BaseRequest, limits: Limits, claim: Claim | None = None
) -> AsyncIterator[bytes]:
    """The body as it comes. Raises `CallError`, at once if its declared length is too much."""
    _check_length(request, limits)
    if claim:
        claim.need(min(request.content_length or _READ_AHEAD, _READ_AHEAD))
    # Not at the first read, which may come after the reply has begun.
    expected = request.headers.get("Expect", "").lower() == "100-continue"
    if expected and request.version == HttpVersion11 and request.transport:
        request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
    return _pieces(request, limits)


async def _pieces(request: web.BaseRequest, limits: Limits) -> AsyncIterator[bytes]:
    size = 0
    while piece := await _next_piece(request, limits):
        size += len(piece)
        if size > limits.request_size:
            raise _too_large(limits)
        yield piece


@contextlib.asynccontextmanager
async def discarding_body(request: web.BaseRequest) -> AsyncIterator[None]:
    """Drops the rest of a body meanwhile, since many clients read nothing until it is sent."""

    async def discard() -> None:
        with contextlib.suppress(web.RequestPayloadError, HttpProcessingError, ConnectionError):
            while await request.content.readany():
                pass

    task = asyncio.create_task(discard(), name="discard a body")
    try:
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])


async def _next_piece(request: web.BaseRequest, limits: Limits) -> bytes:
    try:
        async with deadlines.timeout(limits.stall_timeout):
            return await request.content.readany()
    except TimeoutError:
        silence = format_duration(limits.stall_timeout)
        raise CallError(Reason.STALLED, f"no more of the request came for {silence}") from None
    except (web.RequestPayloadError, HttpProcessingError, ConnectionError):
        raise CallError(Reason.BAD_REQUEST, "the request's body was cut off or malformed") from None


def _check_length(request: web.BaseRequest, limits: Limits) -> None:
    if (request.content_length or 0) > limits.request_size:
        raise _too_large(limits)


def _too_large(limits: Limits) -> CallError:
    limit = format_size(limits.request_size)
    return CallError(Reason.TOO_LARGE, f"the request is over the limit of {limit}")
