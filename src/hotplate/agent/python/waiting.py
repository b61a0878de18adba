"""Lets a busy sandbox wait for its next call in a way that does not interrupt the server.

Linux tends to run a process that a write has woken on the writer's core, and at once. The server
then waits for one handler, while it has calls for many. A thread under SCHED_BATCH preempts nobody
when it wakes, so it has that policy only while it waits. Handlers run under the usual one, but a
signal handler that interrupts the wait runs under SCHED_BATCH, and what it starts inherits that.
"""

from __future__ import annotations

import os
from typing import Callable, TypeVar

T = TypeVar("T")


def without_preempting(wait: Callable[[], T]) -> Callable[[], T]:
    """Wraps a call that blocks, unless the system has no such policy or one has been chosen."""
    if not hasattr(os, "SCHED_BATCH") or os.sched_getscheduler(0) != os.SCHED_OTHER:
        return wait
    priority = os.sched_param(0)

    def wait_as_batch() -> T:
        try:
            os.sched_setscheduler(0, os.SCHED_BATCH, priority)
        except OSError:  # as under gVisor
            return wait()
        try:
            return wait()
        finally:
            os.sched_setscheduler(0, os.SCHED_OTHER, priority)

    return wait_as_batch
