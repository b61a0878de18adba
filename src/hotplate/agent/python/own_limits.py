"""Limits that a process can put on itself, for where there are no cgroups."""

from __future__ import annotations

import contextlib
import os
import resource
import sys
import threading
from collections.abc import Iterator
from typing import Any

_THREAD_STACK = 8 * 1024 * 1024
_MOST_THREADS = 1024

_limit_for_threads: list[int] = []
"""The memory limit and its ceiling, once set. A parent's fork replaces them."""


def apply(limits: dict[str, Any]) -> None:
    if "processes" in limits:
        _lower(resource.RLIMIT_NPROC, limits["processes"], limits["processes"])
    if "cores" in limits:
        os.sched_setaffinity(0, limits["cores"])
    if "memory" in limits:
        _limit_memory(_data_size() + limits["memory"])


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


def _limit_memory(limit: int) -> None:
    start, most_threads, is_patched = threading.Thread.start, 0, bool(_limit_for_threads)
    _limit_for_threads[:] = limit, limit + _MOST_THREADS * _THREAD_STACK

    def start_with_room(thread: threading.Thread) -> None:
        """A thread's whole stack counts against the limit, however little of it is used."""
        nonlocal most_threads
        most_threads = max(most_threads, threading.active_count())
        limit, ceiling = _limit_for_threads
        _lower(resource.RLIMIT_DATA, limit + most_threads * _THREAD_STACK, ceiling)
        start(thread)

    _lower(resource.RLIMIT_DATA, *_limit_for_threads)
    if not is_patched:
        threading.Thread.start = start_with_room  # type: ignore[method-assign,assignment]


def _lower(limit: int, soft: int, hard: int) -> None:
    hard = _within(hard, resource.getrlimit(limit)[1])
    resource.setrlimit(limit, (min(soft, hard), hard))


def _within(value: int, ceiling: int) -> int:
    return value if ceiling == resource.RLIM_INFINITY else min(value, ceiling)
