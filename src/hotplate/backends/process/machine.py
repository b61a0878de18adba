"""This machine's kernel, and how much memory the server and its sandboxes have between them."""

import contextlib
import os
import re
from pathlib import Path

import psutil

from hotplate.backends.process.cgroups import own_cgroups
from hotplate.model.units import MIB

_SHORT_BELOW_SHARE = 0.05
_SHORT_BELOW_AT_MOST = 512 * MIB


def kernel_version() -> tuple[int, ...]:
    return tuple(int(number) for number in re.findall(r"\d+", os.uname().release)[:2])


class MachineMemory:
    """The machine's memory, or less where a cgroup above us (a container's, say) has a limit."""

    def __init__(self) -> None:
        self.usable: int = psutil.virtual_memory().total
        self._limited_by: Path | None = None
        cgroup = own_cgroups().get("memory")
        self._unified = bool(cgroup and cgroup.unified)
        for folder in (cgroup.path, *cgroup.path.parents) if cgroup else ():
            with contextlib.suppress(OSError, ValueError):  # no such file, or "max"
                file = folder / ("memory.max" if self._unified else "memory.limit_in_bytes")
                if (limit := int(file.read_text())) < self.usable:
                    self.usable, self._limited_by = limit, folder

    def available(self) -> int:
        available: int = psutil.virtual_memory().available
        if folder := self._limited_by:
            used = folder / ("memory.current" if self._unified else "memory.usage_in_bytes")
            stats = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
            kinds = ("active_file", "inactive_file")
            cache = sum(int(stats.get(f"total_{kind}") or stats[kind]) for kind in kinds)
            available = min(available, self.usable - int(used.read_text()) + cache)
        return available

    def is_short(self) -> bool:
        return self.available() < min(self.usable * _SHORT_BELOW_SHARE, _SHORT_BELOW_AT_MOST)
