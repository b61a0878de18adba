"""Puts a call in the background queue at each time that a function's schedule names."""

import asyncio
import logging
import math
import sqlite3
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import UTC, datetime

from hotplate.aio.pacing import in_steps
from hotplate.aio.retry import retry
from hotplate.aio.tasks import within
from hotplate.background.base import BaseQueue
from hotplate.model.background import JobRequest
from hotplate.model.backoff import Backoff
from hotplate.model.errors import CallError
from hotplate.model.function import Function
from hotplate.model.schedule import Schedule
from hotplate.store.jobs import Idempotency, JobStore

log = logging.getLogger(__name__)

_LONGEST_SLEEP = 15.0
"""Sleeps are short, because the wall clock may be set or the machine suspended."""
_RETRY_AFTER = 1.0
_ASK_EVERY = 0.1
_DISK_BACKOFF = Backoff(_RETRY_AFTER, 5.0)


@dataclass(frozen=True, slots=True)
class Sharing:
    """How a server fires the schedules that others fire too."""

    late_by: float
    since: float
    """A missed time after `since` gets a call of its own, if that is at most `late_by` late."""
    is_current: Callable[[], bool]
    """Whether this server is sure that its functions are the installation's."""


class Cron:
    """Fires schedules. Times missed while the server was down or the queue full make one call."""

    def __init__(
        self,
        queue: BaseQueue,
        store: JobStore,
        is_incomplete: Callable[[], bool],
        sharing: Sharing | None = None,
    ) -> None:
        """While `is_incomplete`, functions may be missing for now, so no schedule is deleted."""
        self._is_incomplete, self._sharing = is_incomplete, sharing
        self._queue = queue
        self._store = store
        self._schedules: dict[str, Schedule] = {}
        self._due: dict[str, tuple[Schedule, float | None]] = {}
        self._delayed: set[str] = set()
        self._changed = asyncio.Event()

    @property
    def is_in_use(self) -> bool:
        return bool(self._schedules)

    def follow(self, functions: Iterable[Function]) -> None:
        self._schedules = {each.name: each.schedule for each in functions if each.schedule}
        self._changed.set()

    async def run(self) -> None:
        if self._due or self._schedules:  # it may be begun again, after a failure in planning
            self._changed.set()
        while True:
            pause = await retry(self._tick, sqlite3.Error, _DISK_BACKOFF, report=self._report)
            await within(pause, self._changed.wait())

    def _report(self, error: Exception) -> None:
        log.error("schedules cannot be stored: %s", error)
        self._changed.set()

    async def _plan(self) -> None:
        wanted, fired = self._schedules, await self._store.last_fired()
        if not self._is_incomplete():
            await asyncio.gather(*map(self._store.delete_schedule, fired.keys() - wanted.keys()))
        now = time.time()
        new = [name for name in wanted if fired.get(name, ("",))[0] != str(wanted[name])]
        starts = (self._store.set_last_fired(name, str(wanted[name]), now) for name in new)
        await asyncio.gather(*starts)
        since = {name: last for name, (_, last) in fired.items()} | dict.fromkeys(new, now)
        self._due = {
            name: (each, each.after(since[name])) async for name, each in in_steps(wanted.items())
        }

    async def _tick(self) -> float:
        """Fires the schedules that are due, and returns how long to sleep."""
        if self._sharing and not self._sharing.is_current():
            await asyncio.sleep(_ASK_EVERY)
            return 0.0
        if self._changed.is_set():
            self._changed.clear()
            await self._plan()
        now = time.time()
        moments = [
            (name, schedule, self._moment(schedule, due, now))
            async for name, (schedule, due) in in_steps(self._due.items())
            if due is not None and due <= now
        ]
        fired = await asyncio.gather(*(self._fire(*each) for each in moments))
        self._delayed = {each[0] for each, ok in zip(moments, fired, strict=True) if not ok}
        ahead = (due for name, (_, due) in self._due.items() if due and name not in self._delayed)
        longest = _RETRY_AFTER if self._delayed else _LONGEST_SLEEP
        return min(longest, min(ahead, default=math.inf) - time.time())

    def _moment(self, schedule: Schedule, due: float, now: float) -> float:
        """The time to fire for, which also stands for those between `due` and it."""
        through = max(now - self._sharing.late_by, self._sharing.since) if self._sharing else now
        return max(schedule.latest(through) or due, due)

    async def _fire(self, name: str, schedule: Schedule, moment: float) -> bool:
        stamp = datetime.fromtimestamp(moment, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        request = JobRequest("POST", "/", b"", [(b"Hotplate-Scheduled", stamp.encode())], b"")
        try:
            # The key covers a crash between these two writes.
            once = Idempotency(f"schedule {name} {stamp}", "", moment)
            await self._queue.accept(name, request, once)
        except CallError as error:
            if name not in self._delayed:
                log.error("%s's call for %s is delayed: %s", name, stamp, error.message)
            return False
        await self._store.set_last_fired(name, str(schedule), moment)
        self._due[name] = schedule, schedule.after(moment)
        return True
