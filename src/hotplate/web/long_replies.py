"""Text replies that take long to make: written a little at a time, as the caller reads them."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable, Iterator

from aiohttp import web

_STEP = 0.0005


class LongReplies:
    """All the replies under way together take one short step in each turn of the loop."""

    def __init__(self) -> None:
        self._lock = asyncio.Lock()

    def text(self, pieces: Iterable[str], content_type: str) -> web.Response:
        encoded = (each.encode(errors="replace") for each in pieces)
        return web.Response(body=self._in_steps(encoded), headers={"Content-Type": content_type})

    async def _in_steps(self, pieces: Iterator[bytes]) -> AsyncIterator[bytes]:
        is_done = False
        while not is_done:
            async with self._lock:
                await asyncio.sleep(0)
                made, until = [], time.monotonic() + _STEP
                for piece in pieces:
                    made.append(piece)
                    if time.monotonic() > until:
                        break
                else:
                    is_done = True
            if data := b"".join(made):
                yield data
