"""Limits that a process can put on itself, for where there are no cgroups."""

from __future__ import annotations

import os
import resource
import threading
from typing import Any

_THREAD_STACK = 8 * 1024 * 1024
_MOST_THREADS = 1024


def apply(limits: dict[str, Any]) -> None:
    if "processes" in limits:
        _lower(resource.RLIMIT_NPROC, limits["processes"], limits["processes"])
    if "cores" in limits:
        os.sched_setaffinity(0, limits["cores"])
    if "memory" in limits:
        # On top of what the zygote had, since those pages are shared.
        with open("/proc/self/statm", "rb") as pages:
            _limit_memory(int(pages.read().split()[5]) * resource.getpagesize() + limits["memory"])


def _limit_memory(limit: int) -> None:
    start, ceiling, most_threads = threading.Thread.start, limit + _MOST_THREADS * _THREAD_STACK, 0

    def start_with_room(thread: threading.Thread) -> None:
        """A thread's whole stack counts against the limit, however little of it is used."""
        nonlocal most_threads
        most_threads = max(most_threads, threading.active_count())
        _lower(resource.RLIMIT_DATA, limit + most_threads * _THREAD_STACK, ceiling)
        start(thread)

    _lower(resource.RLIMIT_DATA, limit, ceiling)
    threading.Thread.start = start_with_room  # type: ignore[method-assign,assignment]


def _lower(limit: int, soft: int, hard: int) -> None:
    ceiling = resource.getrlimit(limit)[1]
    if ceiling != resource.RLIM_INFINITY:
        hard = min(hard, ceiling)
    resource.setrlimit(limit, (min(soft, hard), hard))
