"""What the queues of background calls share: running attempts, and reading results."""

import asyncio
import contextlib
import itertools
import logging
import sqlite3
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Awaitable, Callable
from copy import copy
from dataclasses import dataclass
from typing import TypeVar
from weakref import WeakValueDictionary

from hotplate.aio.retry import retry
from hotplate.aio.tasks import Tasks, finish, within
from hotplate.background import attempt
from hotplate.background.attempt import AttemptOutcome
from hotplate.background.backlog import BackgroundSettings
from hotplate.background.completions import Completions
from hotplate.background.fair_queue import FairQueue
from hotplate.engine.call import Call
from hotplate.engine.core import Engine
from hotplate.model.background import Job, JobRequest, JobResult, JobStatus
from hotplate.model.backoff import Backoff
from hotplate.model.budget import Budget, Claim
from hotplate.model.errors import CallError, Reason
from hotplate.model.limits import Limits
from hotplate.store.failures import StoreError
from hotplate.store.jobs import Idempotency, JobStore

log = logging.getLogger(__name__)

T = TypeVar("T")

_TRIM_EVERY = 10.0
_TRIM_SHARE = 16
"""Results are also trimmed whenever this part of the backlog's size has been written."""
_DISK_BACKOFF = Backoff(0.25, 1.0)
_MEMORY_RETRY = 0.25
_LOST_REQUEST = "its request is missing from {}, or damaged; send the call again"


@dataclass(eq=False, repr=False)
class BaseQueue(ABC):
    """A durable queue of background calls. Its methods raise `CallError`."""

    engine: Engine
    store: JobStore
    settings: BackgroundSettings
    limits: Limits
    bodies: Budget
    """Counts the requests and results in memory."""
    completions: Completions
    """One of the engine's observers."""

    def __post_init__(self) -> None:
        concurrency, memory = self.settings.concurrency, self.engine.status.memory_budget
        self._fair_queue = FairQueue(self.engine.function, concurrency, memory, self._claim_memory)
        self._claims: dict[str, Claim] = {}
        self._short_of_memory: set[str] = set()
        self._overdrafts: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._untrimmed = 0
        self._trim_now = asyncio.Event()
        self._calls: dict[str, Call] = {}
        self._attempts = Tasks()
        self._tasks = Tasks()
        self._is_open = False
        self._disk_is_failing = False

    async def open(self, alone: asyncio.Event | None = None) -> None:
        """Begins to run jobs. `alone` is set once no earlier server uses the state folder."""
        self._is_open = True
        self._tasks.keep(self._trim, "trim results")

    def pause(self) -> None:
        """Starts no more attempts. The other jobs wait in the store for another server."""
        self._is_open = False

    async def drain(self) -> None:
        await self._attempts.join()

    async def close(self) -> None:
        self._is_open = False
        await self._tasks.cancel()
        await self._attempts.cancel()

    async def accept(
        self, function: str, request: JobRequest, once: Idempotency | None = None
    ) -> Job:
        """Returns a new job once it is stored, or the earlier job if the key is known."""
        parts = (request.path, request.query, request.body, *itertools.chain(*request.headers))
        size = sum(map(len, parts)) + attempt.LARGEST_FAILURE
        now = time.time()
        job = Job(f"bg{self._next_number():x}", function, now, size, now)
        # Once it is stored it has to run, whether or not the caller has stayed to hear.
        earlier = await finish(self._add(job, request, once))
        if not (earlier and once):
            return job
        if earlier[1] != once.fingerprint:
            raise CallError(Reason.KEY_REUSED, "that Idempotency-Key came with another request")
        return earlier[0]

    async def job(self, job_id: str) -> Job:
        if (job := await self._on_disk(self.store.job(job_id))) is None:
            raise CallError(Reason.NOT_FOUND, "there is no such background call, or it has expired")
        return job

    async def result(self, job: Job) -> JobResult | None:
        return None if job.is_pending else await self._on_disk(self.store.result(job.id))

    async def result_head(self, job: Job) -> tuple[JobResult, int] | None:
        """See `JobStore.result_head`."""
        return None if job.is_pending else await self._on_disk(self.store.result_head(job.id))

    def claim_for_reading(self, function: str) -> Claim:
        """A claim for reading results. It has a share of its own, apart from running calls'."""
        return Claim(self.bodies, f"the reading of {function}'s results")

    def need(self, claim: Claim, size: int) -> None:
        """Claims room for a stored body, which has to be readable even if it is over the budget."""
        claim.need(min(size, self.bodies.capacity // 2))
        claim.charge(size - claim.size)

    async def cancel(self, job_id: str) -> Job:
        """Cancels a job, or discards a dead letter. Cancelling twice does no harm."""
        return await finish(self._cancel(job_id))

    async def send_again(self, job_id: str) -> Job:
        """Queues a dead letter again, with its count of attempts reset."""
        return await finish(self._send_again(job_id))

    @abstractmethod
    def functions_changed(self) -> None: ...

    @abstractmethod
    def pages_of_jobs(
        self, function: str | None, status: JobStatus | None, limit: int
    ) -> AsyncGenerator[list[Job], None]: ...

    @abstractmethod
    def _next_number(self) -> int:
        """A new job's number. Listings are in this order."""

    @abstractmethod
    async def _add(
        self, job: Job, request: JobRequest, once: Idempotency | None
    ) -> tuple[Job, str] | None:
        """Like `JobStore.add`, within the backlog's limits."""

    @abstractmethod
    async def _cancel(self, job_id: str) -> Job: ...

    @abstractmethod
    async def _send_again(self, job_id: str) -> Job: ...

    @abstractmethod
    def _holds(self, job: Job) -> bool:
        """Whether a job that has been taken from the fair queue is still this server's to run."""

    @abstractmethod
    async def _record(self, job: Job, outcome: AttemptOutcome) -> None:
        """Stores how an attempt has left its job, if the job is still held."""

    @abstractmethod
    def _attempt_ended(self, job: Job) -> None:
        """Hears that an attempt has let go of its slot."""

    def _recorded(self, job: Job, result: JobResult | None) -> None:
        self._untrimmed += len(result.body) if result else 0
        if self._untrimmed > self.settings.backlog_size // _TRIM_SHARE:
            self._trim_now.set()
        if job.status is JobStatus.DEAD:
            log.warning("%s of %s is a dead letter: %s", job.id, job.function, job.cause)

    def _abandon(self, job_id: str, why: str = "the background call was cancelled") -> None:
        if call := self._calls.get(job_id):
            call.abandon(CallError(Reason.CANCELLED, why))

    def _resume(self, function: str) -> None:
        self._fair_queue.resume(function)
        self._begin_attempts()

    def _claim_memory(self, job: Job) -> bool:
        # Under a name apart, so that the function's direct calls keep their share.
        claim = Claim(self.bodies, f"{job.function} in the background")
        with contextlib.suppress(CallError):
            self.need(claim, job.size)
            self._claims[job.id] = claim
            return True
        if not self._short_of_memory:
            asyncio.get_running_loop().call_later(_MEMORY_RETRY, self._retry_claims)
        self._short_of_memory.add(job.function)
        return False

    def _retry_claims(self) -> None:
        while self._short_of_memory:
            self._fair_queue.wake(self._short_of_memory.pop())
        self._begin_attempts()

    def _begin_attempts(self) -> None:
        while self._is_open and (job := self._fair_queue.take()):
            job.status = JobStatus.RUNNING
            self._attempts.spawn(self._attempt(job), f"attempt {job.id}")

    async def _attempt(self, job: Job) -> None:
        after = copy(job)
        try:
            with self._claims.pop(job.id) as claim:
                await self._run_and_record(after, claim)
                await self.completions.until_ended(after.call)
        finally:
            self._fair_queue.done(job)
            self._attempt_ended(after)
            self._begin_attempts()

    async def _run_and_record(self, job: Job, claim: Claim) -> None:
        try:
            request = await self._retry_on_disk(lambda: self.store.request(job.id))
            if not self._holds(job):
                return
            outcome, retries = await self._run(job, request, claim)
        except Exception:
            # Or it would be said to be running until the next start.
            log.exception("an attempt at %s failed", job.id)
            message = "the server failed to make the call; its log says why"
            outcome, retries = AttemptOutcome(error=CallError(Reason.START_FAILED, message)), 0
        attempt.apply_outcome(job, outcome, retries)
        if not outcome.counts and self._fair_queue.pause(job.function):
            loop = asyncio.get_running_loop()
            loop.call_later(job.due - time.time(), self._resume, job.function)
        # Its place is held meanwhile, or on a full disk results would pile up in memory.
        await self._retry_on_disk(lambda: self._record(job, outcome))

    async def _run(
        self, job: Job, request: JobRequest | None, claim: Claim
    ) -> tuple[AttemptOutcome, int]:
        if request is None:
            message = _LOST_REQUEST.format(self.store.name)
            return AttemptOutcome(error=CallError(Reason.NOT_STORED, message)), 0
        if (function := self.engine.function(job.function)) is None:
            return AttemptOutcome(error=CallError(Reason.NOT_FOUND, "its function is gone")), 0
        invocation = attempt.invocation_of(job, request)
        invocation.claim = claim
        call = self._calls[job.id] = self.engine.submit(invocation)
        job.call = call.id
        self.completions.watch(call)
        overdraft = self._overdrafts.setdefault(job.function, asyncio.Lock())
        try:
            largest = self.limits.reply_size
            outcome = await attempt.outcome_of(call, self.engine.status, largest, overdraft)
        finally:
            del self._calls[job.id]
        return outcome, function.retries

    async def _on_disk(self, work: Awaitable[T]) -> T:
        try:
            return await work
        except (sqlite3.Error, OSError) as error:
            if not self._disk_is_failing:
                log.error("background calls cannot be stored: %s", error)
            self._disk_is_failing = True
            cause = error.public if isinstance(error, StoreError) else error
            message = f"background calls cannot be stored just now: {cause}"
            raise CallError(Reason.NOT_STORED, message, retry_after=_TRIM_EVERY) from None

    async def _retry_on_disk(self, work: Callable[[], Awaitable[T]]) -> T:
        return await retry(lambda: self._on_disk(work()), CallError, _DISK_BACKOFF)

    async def _trim(self) -> None:
        settings = self.settings
        while True:
            self._disk_is_failing = False  # so that it is said again, but not for every call
            self._untrimmed = 0
            self._trim_now.clear()
            with contextlib.suppress(CallError):
                before = time.time() - settings.keep_results
                await self._on_disk(self.store.trim(before, 2 * settings.backlog_size))
            await within(min(_TRIM_EVERY, settings.keep_results), self._trim_now.wait())


def check_cancellable(job: Job) -> None:
    if job.status is JobStatus.SUCCEEDED:
        raise CallError(Reason.CONFLICT, "it has succeeded already")


def not_a_dead_letter(job: Job) -> CallError:
    return CallError(Reason.CONFLICT, f"it is {job.status}, and not a dead letter")
