"""Counts the records that are not stored yet, and holds back actions that have too many."""

import asyncio

from hotplate.aio.tasks import within
from hotplate.model.budget import Budget
from hotplate.model.units import GIB, MIB

USUAL_SPOOL_SIZE = 1 * GIB

_IN_MEMORY = 64 * MIB
_SHORT_WAIT = 10.0


class RecordBacklog:
    """The budgets of unstored records. Whoever releases bytes from one then calls `changed`.

    A record cannot be refused, so it is charged, and its action's next activation waits.
    """

    def __init__(self, spool_size: int = USUAL_SPOOL_SIZE) -> None:
        self.in_memory = Budget(_IN_MEMORY, "unwritten records")
        self.on_disk = Budget(spool_size, "spooled records")
        self.is_store_down = False
        """Whether the store is unreachable, so that room may not come back for a long time."""
        self._is_closed = False
        self._waiting: dict[str, asyncio.Event] = {}

    @property
    def is_blocking(self) -> bool:
        return self.is_store_down and bool(self._waiting)

    def has_room(self, action: str) -> bool:
        memory, disk = self.in_memory, self.on_disk
        unwritten = memory.held(action)
        # What is in memory may have to go to the disk, so it counts there too.
        return self._is_closed or (
            unwritten < memory.capacity - memory.used
            and unwritten + disk.held(action) < disk.capacity - disk.used - memory.used
        )

    def refuses(self, action: str) -> bool:
        """Whether to refuse the action's activations, where the caller can go elsewhere."""
        return self.is_store_down and not self.has_room(action)

    async def until_room(self, action: str) -> None:
        if not self.has_room(action):
            await self._waiting.setdefault(action, asyncio.Event()).wait()

    async def has_room_soon(self, action: str) -> bool:
        """Waits briefly for room, for an activation that holds a sandbox and cannot wait long."""
        if not self.is_store_down and not self.has_room(action):
            await within(_SHORT_WAIT, self.until_room(action))
        return self.has_room(action)

    def changed(self) -> None:
        for action in list(filter(self.has_room, self._waiting)):
            self._waiting.pop(action).set()

    def close(self) -> None:
        """Releases the activations that wait, and holds back no more."""
        self._is_closed = True
        self.changed()
