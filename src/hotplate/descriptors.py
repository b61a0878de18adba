"""The process's file descriptors, which callers' connections and sandboxes share.

An eighth of the limit is a reserve for the server's own files and for the admin port. Sandboxes
leave another eighth free for new connections, and idle ones are evicted to keep it so.
"""

import asyncio
import contextlib
import os
import resource
from collections.abc import Callable, Iterator
from functools import partial

import psutil

FOR_A_SANDBOX = 4
"""Descriptors that a sandbox takes: its connection, its two pipes, and one to a web server."""
_ENOUGH = 2**16
"""The highest limit to ask for: sandboxes inherit it, and some programs close every descriptor."""

_listeners: list[Callable[[], object]] = []


def raise_limit() -> None:
    """Raises the soft limit, which is usually 1024, towards the far higher hard one."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in (hard, _ENOUGH, 10_240):  # the last is the most that macOS may allow
        if 0 <= soft < wanted <= _ENOUGH:
            with contextlib.suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
                return


def limit() -> int:
    soft = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return _ENOUGH if soft == resource.RLIM_INFINITY else soft


def reserve() -> int:
    return limit() // 8


def shared() -> int:
    """How many descriptors may be in use before idle sandboxes are evicted."""
    return limit() - 2 * reserve()


def most_sandboxes(running: int) -> int:
    """How many sandboxes an engine that has `running` may have. Blocks to count descriptors."""
    try:
        in_use = _count_open()
    except OSError:  # counting takes a descriptor too
        in_use = limit()
    more = (shared() - in_use) // FOR_A_SANDBOX // max(len(_listeners), 1)
    # Connections may take all that is shared, and their calls still need sandboxes.
    return max(running + more, reserve() // 2 // FOR_A_SANDBOX, 1)


def _count_open() -> int:
    # Since Linux 6.2 this is the folder's size. A listing takes the GIL from the event loop once
    # for each descriptor, which slows the calls of a server that has many sandboxes.
    size = os.stat("/proc/self/fd").st_size if psutil.LINUX else 0
    return size or psutil.Process().num_fds()


@contextlib.contextmanager
def on_shortage(listener: Callable[[], None]) -> Iterator[None]:
    """Calls an engine's listener when descriptors run short, ahead of its next count."""
    # On its own loop, since servers that are embedded in one process each have a thread.
    notify = partial(asyncio.get_running_loop().call_soon_threadsafe, listener)
    _listeners.append(notify)
    try:
        yield
    finally:
        _listeners.remove(notify)


def report_shortage() -> None:
    for notify in _listeners.copy():
        with contextlib.suppress(RuntimeError):  # its loop has just closed
            notify()
