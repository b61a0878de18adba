"""Limits that a process can put on itself, for where there are no cgroups.

RLIMIT_DATA refuses Python a large allocation at once. It counts what is only reserved too, so the
programs that a function starts are left to the server, which measures what they use.
"""

from __future__ import annotations

import _posixsubprocess
import contextlib
import functools
import os
import resource
import subprocess
import sys
import threading
from collections.abc import Iterator
from typing import Any, Callable

from .. import fork_hooks
from ..paths import RESERVE

_THREAD_STACK = 8 * 1024 * 1024
_STARTING_PROGRAMS = (
    (subprocess.Popen, "__init__"),
    (_posixsubprocess, "fork_exec"),
    *((os, name) for name in ("system", "posix_spawn", "posix_spawnp", "execv", "execve")),
)


def apply(limits: dict[str, Any]) -> None:
    if "processes" in limits:
        _lower(resource.RLIMIT_NPROC, limits["processes"], limits["processes"])
    if "cores" in limits:
        os.sched_setaffinity(0, limits["cores"])
    if "memory" in limits:
        _data_limit.set(_data_size() + limits["memory"])


@contextlib.contextmanager
def while_importing(memory: int | None) -> Iterator[None]:
    """Limits a zygote's memory for a while. Its forks may have higher limits than it has."""
    before = resource.getrlimit(resource.RLIMIT_DATA)
    if memory and sys.platform == "linux":
        resource.setrlimit(
            resource.RLIMIT_DATA, (_within(_data_size() + memory, before[1]), before[1])
        )
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, before)


def _data_size() -> int:
    """A limit comes on top of this, since these pages are shared with the zygote."""
    with open("/proc/self/statm", "rb") as pages:
        return int(pages.read().split()[5]) * resource.getpagesize()


class _DataLimit:
    def __init__(self) -> None:
        self._limit = self._most_threads = self._starting = 0
        self._lock = threading.RLock()

    def set(self, limit: int) -> None:
        """A parent's fork sets it a second time."""
        if not self._limit:
            self._patch()
        self._limit, self._most_threads = limit, 0
        self._update()

    def _update(self, starting: int = 0) -> None:
        with self._lock:
            self._starting = max(0, self._starting + starting)
            room = RESERVE if self._starting else self._most_threads * _THREAD_STACK
            _lower(resource.RLIMIT_DATA, self._limit + room, self._limit + RESERVE)

    def _patch(self) -> None:
        start = threading.Thread.start

        def start_with_room(thread: threading.Thread) -> None:
            """A thread's whole stack counts against the limit, however little of it is used."""
            self._most_threads = max(self._most_threads, threading.active_count())
            self._update()
            start(thread)

        threading.Thread.start = start_with_room  # type: ignore[method-assign,assignment]
        for owner, name in _STARTING_PROGRAMS:
            setattr(owner, name, self._lifted(getattr(owner, name)))
        fork_hooks.register_skippable(after_in_child=self._forget_other_threads)

    def _lifted(self, start: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(start)
        def start_lifted(*arguments: Any, **keywords: Any) -> Any:
            self._update(starting=1)
            try:
                return start(*arguments, **keywords)
            finally:
                self._update(starting=-1)

        return start_lifted

    def _forget_other_threads(self) -> None:
        self._lock, self._starting = threading.RLock(), 0


_data_limit = _DataLimit()


def _lower(limit: int, soft: int, hard: int) -> None:
    hard = _within(hard, resource.getrlimit(limit)[1])
    resource.setrlimit(limit, (min(soft, hard), hard))


def _within(value: int, ceiling: int) -> int:
    return value if ceiling == resource.RLIM_INFINITY else min(value, ceiling)
