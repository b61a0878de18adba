"""OOM kills, as the container's own cgroup counts them."""

from __future__ import annotations

import contextlib
from typing import Callable

_KILL_COUNTS = ("/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control")


def memory_kills() -> Callable[[], bool]:
    """Returns a check for new OOM kills. The engine reports them too late, or never."""
    seen = 0

    def had_another() -> bool:
        nonlocal seen
        before = seen
        for path in _KILL_COUNTS:
            with contextlib.suppress(OSError, ValueError), open(path) as file:
                seen = int(dict(line.split() for line in file).get("oom_kill", 0))
        return seen > before

    return had_another
