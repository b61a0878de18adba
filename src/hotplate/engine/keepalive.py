"""Carries the keep-alive predictor's histories from one server to the next."""

import asyncio
import time
from collections.abc import Sequence
from typing import Protocol

from hotplate.aio.tasks import finish_in_thread
from hotplate.engine.driver import now
from hotplate.model.lesson import KeepAliveSnapshot
from hotplate.scheduler.keepalive.predictor import Predictor

_SAVE_EVERY = 30.0
_AT_A_TIME = 50
"""How many snapshots are taken before the saver yields to calls."""


class KeepAliveStore(Protocol):
    """Where snapshots are kept. Both methods may block, and neither raises."""

    def read(self) -> Sequence[KeepAliveSnapshot]:
        """The saved snapshots, the oldest first."""

    def write(self, snapshots: Sequence[KeepAliveSnapshot]) -> None:
        """Saves snapshots. Each replaces the last one of its function."""


class KeepAliveSaver:
    def __init__(self, predictor: Predictor, store: KeepAliveStore) -> None:
        self._predictor = predictor
        self._store = store
        self._unwritten: list[KeepAliveSnapshot] = []

    async def restore(self) -> None:
        snapshots = await finish_in_thread(self._store.read)
        self._predictor.restore(snapshots, now(), time.time())

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_SAVE_EVERY)
            await self.save()

    async def save(self) -> None:
        # Counted first, or busy functions could keep this going for ever.
        for number in range(1, self._predictor.unsaved + 1):
            if snapshot := self._predictor.next_snapshot(now(), time.time()):
                self._unwritten.append(snapshot)
            if not number % _AT_A_TIME:
                await asyncio.sleep(0)
        if snapshots := self._unwritten:
            self._unwritten = []
            await finish_in_thread(self._store.write, snapshots)
