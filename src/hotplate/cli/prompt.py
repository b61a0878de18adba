"""The terminal of `hotplate run`, as a function's debugger reads it."""

import asyncio
import os
import sys
from functools import partial

from hotplate.engine.prompts import Terminal
from hotplate.terminal import printable_lines

_LONGEST_LINE = 64 * 1024


def find_terminal() -> Terminal | None:
    """The terminal is stderr's if the request's body is piped in."""
    descriptor = next(filter(os.isatty, (0, 2)), None)
    return None if descriptor is None else partial(_read_line, descriptor)


async def _read_line(descriptor: int, prompt: str) -> bytes:
    print("\n".join(printable_lines(prompt)), end="", file=sys.stderr, flush=True)
    loop, typed = asyncio.get_running_loop(), asyncio.Event()
    was_blocking = os.get_blocking(descriptor)
    loop.add_reader(descriptor, typed.set)
    # The loop makes it non-blocking, which the shell and our own output would share.
    os.set_blocking(descriptor, was_blocking)
    try:
        await typed.wait()
    finally:
        loop.remove_reader(descriptor)
    try:
        return os.read(descriptor, _LONGEST_LINE)
    except OSError:  # the terminal has closed, or is open only for writing
        return b""
