"""At most one task for each pod."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any

from hotplate.aio.tasks import Tasks
from hotplate.clients.kubernetes.api import Object


class PodTasks:
    def __init__(self, name: str, work: Callable[[Object], Coroutine[Any, Any, None]]) -> None:
        self._name = name
        self._work = work
        self._by_uid: dict[str, asyncio.Task[None]] = {}
        self._tasks = Tasks()

    def begin(self, pod: Object) -> None:
        if (uid := pod["metadata"]["uid"]) not in self._by_uid:
            self._by_uid[uid] = self._tasks.keep(lambda: self._work(pod), self._name)

    def end(self, pod: Object) -> None:
        if task := self._by_uid.pop(pod["metadata"]["uid"], None):
            task.cancel()

    async def close(self) -> None:
        await self._tasks.cancel()
