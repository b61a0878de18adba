"""Limits that a process can put on itself, for where there are no cgroups."""

from __future__ import annotations

import os
import resource
from typing import Any

_THREAD_STACK = 8 * 1024 * 1024
_MOST_THREADS = 1024

_memory_limit = 0


def apply(limits: dict[str, Any]) -> None:
    global _memory_limit
    if "processes" in limits:
        _lower(resource.RLIMIT_NPROC, limits["processes"], limits["processes"])
    if "cores" in limits:
        os.sched_setaffinity(0, limits["cores"])
    if "memory" in limits:
        # On top of what the zygote had, since those pages are shared.
        with open("/proc/self/statm", "rb") as pages:
            _memory_limit = int(pages.read().split()[5]) * resource.getpagesize() + limits["memory"]
        _lower(resource.RLIMIT_DATA, _memory_limit, _memory_limit + _MOST_THREADS * _THREAD_STACK)


def allow_for_threads(count: int) -> None:
    """A thread's whole stack counts against the limit, however little of it is used."""
    if _memory_limit:
        hard = resource.getrlimit(resource.RLIMIT_DATA)[1]
        _lower(resource.RLIMIT_DATA, _memory_limit + count * _THREAD_STACK, hard)


def _lower(limit: int, soft: int, hard: int) -> None:
    ceiling = resource.getrlimit(limit)[1]
    if ceiling != resource.RLIM_INFINITY:
        hard = min(hard, ceiling)
    resource.setrlimit(limit, (min(soft, hard), hard))
