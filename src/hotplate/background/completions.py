"""Tells when a call has let go of its slot, which a cancelled one may do long after its answer."""

import asyncio

from hotplate.engine.call import Call
from hotplate.engine.observer import Observer
from hotplate.model.record import Record


class Completions(Observer):
    """An observer of the engine that wakes those who wait for a call to end."""

    def __init__(self) -> None:
        self._running: dict[str, asyncio.Event] = {}

    def watch(self, call: Call) -> None:
        """Follows a call that has just been submitted. One that was refused has ended already."""
        if not call.answer.done():
            self._running[call.id] = asyncio.Event()

    async def until_ended(self, call_id: str) -> None:
        if ended := self._running.get(call_id):
            await ended.wait()

    def call_ended(self, record: Record) -> None:
        if ended := self._running.pop(record.id, None):
            ended.set()
