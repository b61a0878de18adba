"""Reads a service's reply without trusting it to end."""

import io

import aiohttp

from hotplate.model.units import KIB, MIB, format_size

LARGEST_REPLY = 64 * MIB

_LARGEST_COMPLAINT = 64 * KIB


class TooLarge(ValueError):
    pass


async def read_reply(response: aiohttp.ClientResponse, limit: int = LARGEST_REPLY) -> bytes:
    """Raises `TooLarge`."""
    body = io.BytesIO()
    async for piece in response.content.iter_any():
        if body.tell() + len(piece) > limit:
            raise TooLarge(f"its reply is over {format_size(limit)}")
        body.write(piece)
    return body.getvalue()


async def read_complaint(response: aiohttp.ClientResponse) -> bytes:
    """The body of an error. One that is too large is left out, since the status still counts."""
    try:
        return await read_reply(response, _LARGEST_COMPLAINT)
    except TooLarge:
        return b""
