"""The process's file descriptors, which callers' connections and sandboxes share.

An eighth of the limit is a reserve for the server's own files and for the admin port. Sandboxes
leave another eighth free for new connections, and idle ones are evicted to keep it so.
"""

import contextlib
import resource
from collections.abc import Callable, Iterator

import psutil

FOR_A_SANDBOX = 4
"""Its connection, its two pipes, and one to a web server."""
_ENOUGH = 2**16
"""Not more, since sandboxes inherit it, and some programs close every possible descriptor."""

_listeners: list[Callable[[], None]] = []


def raise_limit() -> None:
    """The usual soft limit is 1024, and the hard one far higher."""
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
    """How many may be in use before idle sandboxes have to go."""
    return limit() - 2 * reserve()


def most_sandboxes(running: int) -> int:
    """For an engine that has so many now. It blocks, for longer the more descriptors are open."""
    try:
        in_use = psutil.Process().num_fds()
    except OSError:  # counting takes a descriptor too
        in_use = limit()
    more = (shared() - in_use) // FOR_A_SANDBOX // max(len(_listeners), 1)
    # Connections may take all that is shared, and their calls still need sandboxes.
    return max(running + more, reserve() // 2 // FOR_A_SANDBOX, 1)


@contextlib.contextmanager
def on_shortage(listener: Callable[[], None]) -> Iterator[None]:
    """For each engine, so that it need not wait for its next count."""
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.remove(listener)


def report_shortage() -> None:
    for listener in _listeners:
        listener()
