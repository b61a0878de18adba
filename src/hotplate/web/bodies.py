"""Reads a request's body, within the stated limits."""

import asyncio
import contextlib
import io
from collections.abc import AsyncIterator

from hotplate.aio import deadlines
from hotplate.model.budget import NEGLIGIBLE, Budget, Claim
from hotplate.model.errors import CallError, Reason
from hotplate.model.limits import Limits
from hotplate.model.units import KIB, format_duration, format_size
from hotplate.web.aiohttp_request import AnyRequest, as_request
from hotplate.web.request import Request

_READ_AHEAD = 640 * KIB
"""About what a server takes in of a body that nobody reads yet."""


def arrived_body(request: AnyRequest, limits: Limits) -> bytes | None:
    """The body, if all of it came with the head, as a small one does."""
    return as_request(request).arrived_body(limits.request_size)


def claim_arrived_body(request: Request, limits: Limits, claim: Claim) -> bytes | None:
    """Like `arrived_body`, and adds it to the claim. Raises `CallError`."""
    body = request.arrived_body(limits.request_size)
    if body and len(body) > NEGLIGIBLE:
        claim.need(len(body))
    return body


def body_budget(limits: Limits) -> Budget:
    return Budget(max(limits.buffered_size, limits.request_size), "requests and replies")


def count_head(request: Request, claim: Claim) -> None:
    """Adds the request's head to the claim. Raises `CallError` if the function has no room."""
    size = request.head_size
    claim.need(2 * size if size > NEGLIGIBLE else 0)  # it is kept as bytes and as text


async def read_body(request: AnyRequest, limits: Limits, claim: Claim) -> bytes:
    """The whole body, which is added to the claim. Raises `CallError`."""
    request = as_request(request)
    if (body := claim_arrived_body(request, limits, claim)) is not None:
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
    request: AnyRequest, limits: Limits, claim: Claim | None = None
) -> AsyncIterator[bytes]:
    """The body as it comes. Raises `CallError`, at once if its declared length is too much."""
    request = as_request(request)
    _check_length(request, limits)
    if claim:
        claim.need(min(request.content_length or _READ_AHEAD, _READ_AHEAD))
    request.send_continue()  # not at the first read, which may come after the reply has begun
    return _pieces(request, limits)


async def _pieces(request: Request, limits: Limits) -> AsyncIterator[bytes]:
    size = 0
    while piece := await _next_piece(request, limits):
        size += len(piece)
        if size > limits.request_size:
            raise _too_large(limits)
        yield piece


@contextlib.asynccontextmanager
async def discarding_body(request: Request) -> AsyncIterator[None]:
    """Drops the rest of a body meanwhile, since many clients read nothing until it is sent."""

    async def discard() -> None:
        with contextlib.suppress(ConnectionError):
            while await request.read():
                pass

    task = asyncio.create_task(discard(), name="discard a body")
    try:
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])


async def _next_piece(request: Request, limits: Limits) -> bytes:
    try:
        async with deadlines.timeout(limits.stall_timeout):
            return await request.read()
    except TimeoutError:
        silence = format_duration(limits.stall_timeout)
        raise CallError(Reason.STALLED, f"no more of the request came for {silence}") from None
    except ConnectionError:
        raise CallError(Reason.BAD_REQUEST, "the request's body was cut off or malformed") from None


def _check_length(request: Request, limits: Limits) -> None:
    if (request.content_length or 0) > limits.request_size:
        raise _too_large(limits)


def _too_large(limits: Limits) -> CallError:
    limit = format_size(limits.request_size)
    return CallError(Reason.TOO_LARGE, f"the request is over the limit of {limit}")
