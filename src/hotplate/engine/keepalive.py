"""Carries what the scheduler has learned from one server to the next."""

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
"""Lessons that are taken before calls get their turn on the loop."""


class KeepAliveStore(Protocol):
    """Both methods may block, and neither fails: a server can do without what it had learned."""

    def read(self) -> Sequence[KeepAliveSnapshot]:
        """The oldest first."""

    def write(self, lessons: Sequence[KeepAliveSnapshot]) -> None:
        """Each replaces the last one of its function."""


class KeepAliveSaver:
    def __init__(self, foresight: Predictor, notebook: KeepAliveStore) -> None:
        self._foresight = foresight
        self._notebook = notebook
        self._unwritten: list[KeepAliveSnapshot] = []

    async def recall(self) -> None:
        lessons = await finish_in_thread(self._notebook.read)
        self._foresight.recall(lessons, now(), time.time())

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_SAVE_EVERY)
            await self.save()

    async def save(self) -> None:
        # Counted first, or busy functions could keep this going for ever.
        for number in range(1, self._foresight.unsaved + 1):
            if lesson := self._foresight.next_lesson(now(), time.time()):
                self._unwritten.append(lesson)
            if not number % _AT_A_TIME:
                await asyncio.sleep(0)
        if lessons := self._unwritten:
            self._unwritten = []
            await finish_in_thread(self._notebook.write, lessons)
