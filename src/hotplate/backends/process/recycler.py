"""Passes the slot and the cgroup of a sandbox that has ended to the next one of its kind.

Making and removing them is a third of what a sandbox costs the server, and needs two threads.
"""

import asyncio
from collections.abc import Hashable
from typing import NamedTuple

from hotplate.aio.tasks import Tasks, finish_in_thread
from hotplate.backends.process.cgroups import Cgroup
from hotplate.backends.process.slot import Slot

_KEPT_FOR = 2.0
_MOST = 16


class Used(NamedTuple):
    slot: Slot
    cgroup: Cgroup
    expiry: asyncio.TimerHandle


class Recycler:
    def __init__(self) -> None:
        self._kept: dict[Hashable, list[Used]] = {}
        self._removals = Tasks()

    def keep(self, kind: Hashable, slot: Slot, cgroup: Cgroup) -> bool:
        """Takes both over for a while, unless either cannot be made as good as new."""
        if len(self._kept.get(kind, ())) >= _MOST or not cgroup.is_reusable or not slot.empty():
            return False
        expiry = asyncio.get_running_loop().call_later(_KEPT_FOR, self._expire, kind)
        self._kept.setdefault(kind, []).append(Used(slot, cgroup, expiry))
        return True

    def take(self, kind: Hashable) -> Used | None:
        return self._pop(kind, -1) if kind in self._kept else None

    async def close(self) -> None:
        while self._kept:
            self._expire(next(iter(self._kept)))
        await self._removals.join()

    def _pop(self, kind: Hashable, index: int) -> Used:
        used = self._kept[kind].pop(index)
        used.expiry.cancel()
        if not self._kept[kind]:
            del self._kept[kind]
        return used

    def _expire(self, kind: Hashable) -> None:
        self._removals.spawn(finish_in_thread(_remove, self._pop(kind, 0)), "remove a slot")


def _remove(used: Used) -> None:
    used.cgroup.remove()
    used.slot.remove()
