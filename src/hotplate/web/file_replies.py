"""Sends a file, or one range of it, without waiting for the disk on the event loop."""

import asyncio
import io
import os
from collections.abc import AsyncIterator

from aiohttp import web

from hotplate.aio.tasks import finish_in_thread
from hotplate.model.errors import CallError, Reason
from hotplate.web.problems import problem
from hotplate.web.replies import send_stream
from hotplate.web.request import Request

_PIECE = 128 * 1024


async def send_file(
    request: Request, path: str, wanted: str | None, lines: str, stall_timeout: float
) -> web.StreamResponse:
    """`wanted` is from `wanted_range`. `lines` are the headers that describe the file."""
    try:
        file = await asyncio.to_thread(io.FileIO, path)
    except (FileNotFoundError, PermissionError):  # its snapshot has just been replaced
        return problem(CallError(Reason.NOT_FOUND, "the file is no longer there"))
    with file:
        size = os.fstat(file.fileno()).st_size
        part = _span(wanted, size) if wanted else range(size)
        lines += "Accept-Ranges: bytes\r\n"
        if wanted and not part:
            return request.respond(416, f"{lines}Content-Range: bytes */{size}\r\n", b"")
        if wanted:
            lines += f"Content-Range: bytes {part[0]}-{part[-1]}/{size}\r\n"
        lines += f"Content-Length: {len(part)}\r\n"
        status = 206 if wanted else 200
        return await send_stream(request, status, lines, _pieces(file, part), stall_timeout)


def _span(wanted: str, size: int) -> range:
    first, _, last = wanted.removeprefix("bytes=").partition("-")
    if first:
        return range(int(first), min(int(last) + 1, size) if last else size)
    return range(max(size - int(last or 0), 0), size)


async def _pieces(file: io.FileIO, part: range) -> AsyncIterator[bytes]:
    for start in part[::_PIECE]:
        yield await finish_in_thread(os.pread, file.fileno(), min(_PIECE, part.stop - start), start)
