"""Lets a function ask for lines from the terminal of `hotplate run`, as a debugger does."""

import asyncio
from collections.abc import Awaitable, Callable, Collection

from hotplate.engine.runtime import Exchange

Terminal = Callable[[str], Awaitable[bytes]]
"""Shows a prompt, and returns the line that is typed, or nothing at the end of the input."""

_RENEW_EVERY = 0.01


async def ask(terminal: Terminal, prompt: bytes, calls: Collection[Exchange]) -> bytes:
    """Returns the line. None of the sandbox's `calls` times out meanwhile."""
    typing = asyncio.ensure_future(terminal(prompt.decode(errors="replace")))
    try:
        while not typing.done():
            for call in list(calls):
                call.progressed()
            await asyncio.wait([typing], timeout=_RENEW_EVERY)
        return typing.result()
    finally:
        typing.cancel()
