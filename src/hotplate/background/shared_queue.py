"""The background calls of several servers, which wait in PostgreSQL until one has room for them."""

import asyncio
import contextlib
import logging
import math
import secrets
import time
from collections import Counter
from collections.abc import AsyncGenerator
from dataclasses import dataclass
from functools import partial

from hotplate.aio.tasks import Tasks, within
from hotplate.background import listing
from hotplate.background.attempt import AttemptOutcome
from hotplate.background.backlog import Backlog
from hotplate.background.base import BaseQueue, check_cancellable, not_a_dead_letter
from hotplate.background.fair_queue import share_of
from hotplate.model.background import Job, JobRequest, JobStatus
from hotplate.store.failures import DatabaseError
from hotplate.store.jobs import Idempotency
from hotplate.store.postgres.jobs import SharedJobStore, Totals, Waiting
from hotplate.store.postgres.store import CLOSE_WITHIN

log = logging.getLogger(__name__)

_SERVER_BITS = 10
"""A job's number is its time in nanoseconds, but ends in bits that differ between servers."""
_SHORTEST_PAUSE = 0.01


@dataclass(slots=True)
class _Claimed:
    job: Job
    epoch: int
    stands: bool = True


class SharedQueue(BaseQueue):
    store: SharedJobStore

    def __post_init__(self) -> None:
        super().__post_init__()
        self._replicas = self.store.replicas
        self._claimed: dict[str, _Claimed] = {}
        """Each stays until its attempt has ended, so that this server does not claim it twice."""
        self._last_claimed: dict[str, float] = {}
        self._may_claim = self._replicas.notifications.event("queued")
        self._should_renew = self._replicas.notifications.event("cancelled")
        self._failing: set[str] = set()
        """Of the functions with queued jobs, those that cannot start on this server."""
        self._claiming = Tasks()
        self._number = secrets.randbits(_SERVER_BITS)

    async def open(self, alone: asyncio.Event | None = None) -> None:
        await super().open()
        self._claiming.keep(self._keep_claiming, "claim background calls")
        self._tasks.keep(self._keep_renewing, "renew claims")

    def pause(self) -> None:
        super().pause()
        self._may_claim.set()
        self._should_renew.set()

    async def close(self) -> None:
        self.pause()
        await within(CLOSE_WITHIN, self._claiming.join())
        await self._claiming.cancel()
        claimed = self._epochs()
        await super().close()
        claimed, self._claimed = claimed | self._epochs(), {}
        if claimed and not self._replicas.failure:
            with contextlib.suppress(DatabaseError):  # their leases run out instead
                await within(CLOSE_WITHIN, self.store.release(claimed))

    def functions_changed(self) -> None:
        working = (each.name for each in self.engine.functions() if not each.defect)
        self._replicas.set_functions([name for name in working if name not in self._failing])
        self._may_claim.set()

    def pages_of_jobs(
        self, function: str | None, status: JobStatus | None, limit: int
    ) -> AsyncGenerator[list[Job], None]:
        async def read(count: int, before: str | None) -> list[Job]:
            return await self._on_disk(self.store.latest(function, status, count, before))

        none = listing.from_memory([], bool)
        return listing.merged(none, listing.from_disk(read, limit), limit)

    def _next_number(self) -> int:
        behind = max((time.time_ns() - self._number) >> _SERVER_BITS, 1)
        self._number += behind << _SERVER_BITS
        return self._number

    async def _add(
        self, job: Job, request: JobRequest, once: Idempotency | None
    ) -> tuple[Job, str] | None:
        check = partial(self._check_backlog, job)
        earlier = await self._on_disk(self.store.add(job, request, once, check))
        self._may_claim.set()
        return earlier

    def _check_backlog(self, job: Job, totals: Totals) -> None:
        backlog = Backlog(self.settings)
        for function, (count, size) in totals.items():
            backlog.count(function, count, size)
        if refusal := backlog.refusal(job):
            raise refusal

    async def _cancel(self, job_id: str) -> Job:
        job = await self._on_disk(self.store.cancel(job_id)) or await self.job(job_id)
        check_cancellable(job)
        self._lose(job_id, "the background call was cancelled")
        return job

    async def _send_again(self, job_id: str) -> Job:
        if not (job := await self._on_disk(self.store.send_again(job_id))):
            raise not_a_dead_letter(await self.job(job_id))
        self._may_claim.set()
        return job

    # Claiming

    async def _keep_claiming(self) -> None:
        while self._is_open:
            self._may_claim.clear()
            pause = self._replicas.interval
            with contextlib.suppress(DatabaseError):  # `Replicas` reports it
                pause = min(pause, await self._claim())
            if pause:
                await within(pause, self._may_claim.wait())

    async def _claim(self) -> float:
        """Claims due jobs that there is room for, and returns how long until more may be due."""
        if self._fair_queue.room <= 0:
            return math.inf
        next_due, now = await self.store.next_due(), time.time()
        self._last_claimed = {name: self._last_claimed.get(name, 0.0) for name in next_due}
        if (failing := set(filter(self.engine.status.failure, next_due))) != self._failing:
            self._failing = failing
            self.functions_changed()
        counts = self._counts(next_due, now)
        claimed = await self.store.claim(counts, now, self._claimed) if counts else []
        for job, epoch in claimed:
            self._claimed[job.id] = _Claimed(job, epoch)
            self._last_claimed[job.function] = now
            job.status = JobStatus.QUEUED  # until its attempt begins
            self._fair_queue.add(job)
        self._begin_attempts()
        if claimed:
            return 0.0
        soonest = min((each.due for each in next_due.values() if each.due > now), default=math.inf)
        return max(soonest - time.time(), _SHORTEST_PAUSE)

    def _counts(self, next_due: dict[str, Waiting], now: float) -> dict[str, int]:
        """Divides this server's room among the functions that have due jobs, which take turns."""
        held = Counter(each.job.function for each in self._claimed.values())
        rooms = {
            name: room
            for name in sorted(next_due, key=self._last_claimed.__getitem__)
            if not self._fair_queue.would_wait(name)
            if (room := self._share(name, now, next_due[name]) - held[name]) > 0
        }
        total = self._fair_queue.room
        each = max(total // max(len(rooms), 1), 1)
        return {name: min(rooms[name], each) for name in list(rooms)[:total]}

    def _share(self, name: str, now: float, waiting: Waiting) -> int:
        due, is_known, runs_elsewhere = waiting
        if due > now or (runs_elsewhere and name in self._failing):
            return 0
        if function := self.engine.function(name):
            # Servers that share sandboxes also share the slots that background calls may take.
            return max(share_of(function) // (1 + self.engine.replicas()), 1)
        # Its jobs become dead letters, once it is sure that no server has the function.
        is_gone = not is_known and self._replicas.is_steady and now - due > self._replicas.lease
        return self.settings.concurrency if is_gone else 0

    # Holding

    async def _keep_renewing(self) -> None:
        while True:
            await within(self._replicas.interval, self._should_renew.wait())
            self._should_renew.clear()
            with contextlib.suppress(DatabaseError):
                await self._renew()

    async def _renew(self) -> None:
        if not self._is_open:
            await self._release_waiting()
        if epochs := self._epochs():
            for job_id in await self.store.renew(epochs):
                if (claimed := self._claimed.get(job_id)) and claimed.epoch == epochs[job_id]:
                    self._lose(job_id, "the background call was cancelled, or is another server's")
        if self._replicas.is_steady and (count := await self.store.release_expired()):
            log.warning("background calls of a silent server are queued again: %d", count)
            self._may_claim.set()

    async def _release_waiting(self) -> None:
        waiting = [each for each in self._claimed.values() if each.job.status is JobStatus.QUEUED]
        for each in waiting:
            self._lose(each.job.id, "")
        if waiting:
            await self.store.release({each.job.id: each.epoch for each in waiting})

    def _epochs(self) -> dict[str, int]:
        return {job_id: each.epoch for job_id, each in self._claimed.items() if each.stands}

    def _lose(self, job_id: str, why: str) -> None:
        if claimed := self._claimed.get(job_id):
            claimed.stands = False
            self._abandon(job_id, why)
            if claimed.job.status is JobStatus.QUEUED:
                self._fair_queue.remove(self._claimed.pop(job_id).job)

    def _holds(self, job: Job) -> bool:
        return self._claimed[job.id].stands

    async def _record(self, job: Job, outcome: AttemptOutcome) -> None:
        claimed = self._claimed[job.id]
        if claimed.stands and await self.store.settle(job, outcome.result, claimed.epoch):
            self._recorded(job, outcome.result)
        claimed.stands = False

    def _attempt_ended(self, job: Job) -> None:
        del self._claimed[job.id]
        self._may_claim.set()
