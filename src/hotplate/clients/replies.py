"""Reads a service's reply without trusting it to end."""

import contextlib
import io
import json

import aiohttp

from hotplate.model.units import KIB, MIB, format_size

LARGEST_REPLY = 64 * MIB

_MAX_ERROR_SIZE = 64 * KIB


class ReplyTooLarge(ValueError):
    pass


async def read_reply(response: aiohttp.ClientResponse, limit: int = LARGEST_REPLY) -> bytes:
    """Reads a whole body. Raises `ReplyTooLarge` once it is past the limit."""
    body = io.BytesIO()
    async for piece in response.content.iter_any():
        if body.tell() + len(piece) > limit:
            raise ReplyTooLarge(f"its reply is over {format_size(limit)}")
        body.write(piece)
    return body.getvalue()


async def read_error_message(response: aiohttp.ClientResponse, *, plain: bool = False) -> str:
    """The `message` of an error reply or, if `plain`, its text. Failing that, its status."""
    body = b""
    with contextlib.suppress(ValueError, LookupError, TypeError):
        body = await read_reply(response, _MAX_ERROR_SIZE)
        return str(json.loads(body)["message"]) or f"status {response.status}"
    text = body.decode(errors="replace").strip() if plain else ""
    return text or f"status {response.status}"
