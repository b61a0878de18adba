"""The background calls of one server, which holds the unfinished ones in memory.

Each status of a job is on the disk before it is reported, except for `running`.
"""

import asyncio
import contextlib
import itertools
import time
from collections.abc import AsyncGenerator
from copy import copy
from functools import partial
from weakref import WeakValueDictionary

from hotplate.background import listing
from hotplate.background.attempt import AttemptOutcome
from hotplate.background.backlog import Backlog
from hotplate.background.base import BaseQueue, check_cancellable, not_a_dead_letter
from hotplate.model.background import Job, JobRequest, JobResult, JobStatus
from hotplate.model.errors import CallError, Reason
from hotplate.store.jobs import Idempotency


class BackgroundQueue(BaseQueue):
    def __post_init__(self) -> None:
        super().__post_init__()
        self._backlog = Backlog(self.settings)
        self._numbers = itertools.count(time.time_ns())
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._has_adopted = asyncio.Event()
        self._own: set[str] = set()
        """Until the stored jobs are adopted, the ids of those that this server has accepted."""

    async def open(self, alone: asyncio.Event | None = None) -> None:
        await super().open()
        if alone and not alone.is_set():  # the earlier server may be running the stored jobs
            self._tasks.keep(partial(self._adopt_later, alone), "adopt background calls")
        else:
            self._adopt(await self.store.unfinished())

    async def close(self) -> None:
        for timer in self._timers.values():
            timer.cancel()
        await super().close()

    def functions_changed(self) -> None:
        """Makes the jobs of a removed function dead letters at once, and not when they fall due."""
        gone = {name for name in self._backlog.counts if self.engine.function(name) is None}
        for job in [self._backlog.jobs[job_id] for job_id in self._timers] if gone else ():
            if job.function in gone:
                self._timers[job.id].cancel()
                self._enqueue(job)

    async def job(self, job_id: str) -> Job:
        return self._backlog.jobs.get(job_id) or await super().job(job_id)

    async def pages_of_jobs(
        self, function: str | None, status: JobStatus | None, limit: int
    ) -> AsyncGenerator[list[Job], None]:
        def matches(job: Job) -> bool:
            return function in (None, job.function) and status in (None, job.status)

        async def read(count: int, before: str | None) -> list[Job]:
            if status not in (None, JobStatus.SUCCEEDED, JobStatus.CANCELLED):
                return []
            return await self._on_disk(self.store.finished(function, status, count, before))

        jobs = list(self._backlog.jobs.values())
        if not self._has_adopted.is_set():
            stored = await self._on_disk(self.store.unfinished())
            jobs = [self._backlog.jobs.get(each.id, each) for each in stored]
        unfinished = listing.from_memory(jobs, matches)
        async for page in listing.merged(unfinished, listing.from_disk(read, limit), limit):
            yield page

    async def _adopt_later(self, alone: asyncio.Event) -> None:
        await alone.wait()
        self._adopt(await self._retry_on_disk(self.store.unfinished))

    def _adopt(self, stored: list[Job]) -> None:
        for job in (each for each in stored if each.id not in self._own):
            self._backlog.add(job)
            if job.is_pending:
                self._schedule(job)
        if self._own:
            self._backlog.jobs = dict(sorted(self._backlog.jobs.items()))
        self._own.clear()
        self._has_adopted.set()

    def _next_number(self) -> int:
        return next(self._numbers)

    async def _add(
        self, job: Job, request: JobRequest, once: Idempotency | None
    ) -> tuple[Job, str] | None:
        if refusal := self._backlog.refusal(job):
            earlier = await self._on_disk(self.store.by_key(once.key)) if once else None
            if not earlier:
                raise refusal
        elif not (earlier := await self._store_new(job, request, once)):
            return None
        return self._backlog.jobs.get(earlier[0].id, earlier[0]), earlier[1]

    async def _store_new(
        self, job: Job, request: JobRequest, once: Idempotency | None
    ) -> tuple[Job, str] | None:
        self._backlog.add(job)  # now, so that the limits hold among those being written
        if not self._has_adopted.is_set():
            self._own.add(job.id)
        with contextlib.ExitStack() as unless_stored:
            unless_stored.callback(self._backlog.remove, job)
            if earlier := await self._on_disk(self.store.add(job, request, once)):
                return earlier
            unless_stored.pop_all()
        self._schedule(job)
        return None

    async def _cancel(self, job_id: str) -> Job:
        async with self._lock_of(job_id):
            check_cancellable(job := await self._to_change(job_id))
            if job.status is not JobStatus.CANCELLED:
                job.status, job.ended = JobStatus.CANCELLED, time.time()
                await self._on_disk(self._save(job))
                self._abandon(job_id)
            return job

    async def _send_again(self, job_id: str) -> Job:
        async with self._lock_of(job_id):
            if (job := await self._to_change(job_id)).status is not JobStatus.DEAD:
                raise not_a_dead_letter(job)
            job.status, job.attempts, job.due, job.ended = JobStatus.QUEUED, 0, time.time(), None
            await self._on_disk(self._save(job))
            self._schedule(job)
            return job

    async def _to_change(self, job_id: str) -> Job:
        job = await self.job(job_id)
        is_adoptable = job.status in (JobStatus.QUEUED, JobStatus.DEAD)
        if is_adoptable and job_id not in self._backlog.jobs and not self._has_adopted.is_set():
            message = "the server that this one takes over from still has the call; try again"
            raise CallError(Reason.NOT_STORED, message, retry_after=1.0)
        return copy(job)

    def _lock_of(self, job_id: str) -> asyncio.Lock:
        return self._locks.setdefault(job_id, asyncio.Lock())

    async def _save(self, job: Job, result: JobResult | None = None) -> None:
        """Stores a changed copy of a job, which then takes the place of the one in the backlog."""
        await self.store.save(job, result)
        self._fair_queue.remove(job)
        if timer := self._timers.pop(job.id, None):
            timer.cancel()
        if job.status in (JobStatus.QUEUED, JobStatus.DEAD):
            self._backlog.jobs[job.id] = job
        else:
            self._backlog.remove(job)

    def _schedule(self, job: Job) -> None:
        if (delay := job.due - time.time()) > 0:
            self._timers[job.id] = asyncio.get_running_loop().call_later(delay, self._enqueue, job)
        else:
            self._enqueue(job)

    def _enqueue(self, job: Job) -> None:
        self._timers.pop(job.id, None)
        self._fair_queue.add(job)
        self._begin_attempts()

    def _holds(self, job: Job) -> bool:
        return job.id in self._backlog.jobs

    async def _record(self, job: Job, outcome: AttemptOutcome) -> None:
        async with self._lock_of(job.id):
            if self._holds(job):  # or else it has been cancelled
                await self._save(job, outcome.result)
                self._recorded(job, outcome.result)

    def _attempt_ended(self, job: Job) -> None:
        if job.status is JobStatus.QUEUED and self._backlog.jobs.get(job.id) is job:
            self._schedule(job)
