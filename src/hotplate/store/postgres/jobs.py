"""Background calls in PostgreSQL, which any server may claim.

A claim raises the job's epoch and has a lease. An outcome is stored only under the latest epoch, so
a server that has stalled past its lease cannot decide one.
"""

import time
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

from msgspec import msgpack
from msgspec.structs import astuple

from hotplate.model.background import Job, JobRequest, JobResult
from hotplate.model.errors import CallError
from hotplate.model.units import KIB
from hotplate.store.jobs import (
    COLUMNS,
    LONGEST_HEAD,
    Idempotency,
    JobStore,
    encode_result,
    without_long_body,
)
from hotplate.store.postgres import job_statements as statements
from hotplate.store.postgres import job_trimming
from hotplate.store.postgres.connection import Connection
from hotplate.store.postgres.shared import SharedState
from hotplate.store.postgres.store import SharedStore
from hotplate.store.sqlite import Sql

Totals = Mapping[str, tuple[int, int]]
"""By function, the number and the size of its unfinished jobs."""

_LONGEST_READ = 120.0
_LARGEST_IN_A_SET = 256 * KIB


class Waiting(NamedTuple):
    """A function's queued jobs."""

    due: float
    """When the first is due."""
    is_known: bool
    """Whether the function is deployed, or some server can run it."""
    runs_elsewhere: bool


class _New(NamedTuple):
    job: Job
    request: bytes
    once: Idempotency | None
    check: Callable[[Totals], None]


class SharedJobStore(SharedStore, JobStore):
    """Its methods raise `DatabaseError`. `epochs` are those of claimed jobs, by id."""

    def __init__(self, shared: SharedState) -> None:
        super().__init__(shared.address)
        self.replicas, self._files = shared.replicas, shared.files

    async def add(
        self,
        job: Job,
        request: JobRequest,
        once: Idempotency | None,
        check: Callable[[Totals], None] = lambda _: None,
    ) -> tuple[Job, str] | None:
        """`check` may raise `CallError`, to refuse a new job. It runs on the store's thread."""
        new = _New(job, msgpack.encode(request), once, check)
        outcome = await self._in_set(self._add_all, new, is_apart=job.size > _LARGEST_IN_A_SET)
        if isinstance(outcome, CallError):
            raise outcome
        return outcome

    async def next_due(self) -> dict[str, Waiting]:
        """The functions that have queued jobs."""
        query, values = statements.NEXT_DUE, [self.replicas.id]
        rows = await self._group_commit(lambda sql: sql.execute(query, values).fetchall())
        return {function: Waiting(*rest) for function, *rest in rows}

    async def claim(
        self, counts: Mapping[str, int], due_by: float, but: Collection[str]
    ) -> list[tuple[Job, int]]:
        """Claims up to a count of each function's due jobs, and returns them with their epochs."""
        values = self.replicas.lease, list(counts), list(counts.values()), due_by, list(but)
        rows = await self._group_commit(
            lambda sql: sql.execute(statements.CLAIM, values).fetchall()
        )
        return sorted(((self._job(row[1:]), row[0]) for row in rows), key=lambda e: e[0].due)

    async def settle(self, job: Job, result: JobResult | None, epoch: int) -> bool:
        """Stores an attempt's outcome, unless the job has been cancelled or claimed again."""
        data = encode_result(result) if result else None
        row = job.due, job.status, job.attempts, job.ended, job.call, job.reason, job.cause, data
        is_large = len(data or b"") > _LARGEST_IN_A_SET
        return await self._in_set(_settle_all, (job.id, epoch, *row), is_apart=is_large)

    async def renew(self, epochs: Mapping[str, int]) -> set[str]:
        """Renews the leases of claims, and returns the jobs whose claims no longer stand."""
        claimed = list(epochs), list(epochs.values())
        # A row that is locked is being settled, and waiting for it could end in a deadlock.
        query = f"""
            WITH renewed AS (
                UPDATE jobs SET status = 'running', lease = now() + ? * interval '1s'
                WHERE id = ANY(ARRAY(
                    SELECT id FROM jobs WHERE {statements.CLAIMED} FOR UPDATE SKIP LOCKED
                ))
            )
            SELECT id FROM jobs WHERE {statements.CLAIMED}
        """
        values = self.replicas.lease, *claimed, *claimed
        standing = await self.replicas.transact(lambda sql: sql.execute(query, values).fetchall())
        return epochs.keys() - {job_id for (job_id,) in standing}

    async def release(self, epochs: Mapping[str, int]) -> None:
        await self._requeue(statements.CLAIMED, list(epochs), list(epochs.values()))

    async def release_expired(self) -> int:
        """Queues the jobs whose leases have run out, and says how many they were."""
        return await self._requeue("lease < now()")

    async def cancel(self, job_id: str) -> Job | None:
        """None if the job is missing, or has succeeded or been cancelled."""
        row = await self._row(statements.CANCEL, time.time(), job_id)
        return self._job(row[1:]) if row else None

    async def send_again(self, job_id: str) -> Job | None:
        """None unless the job is a dead letter."""
        row = await self._row(statements.SEND_AGAIN, time.time(), job_id)
        return self._job(row[1:]) if row else None

    async def latest(
        self, function: str | None, status: str | None, limit: int, before: str | None
    ) -> list[Job]:
        """Like `finished`, for jobs of any status."""
        query = (
            f"SELECT {COLUMNS} FROM jobs WHERE id < ? AND function = coalesce(?, function)"
            " AND status = coalesce(?, status) ORDER BY id DESC LIMIT ?"
        )
        return list(map(self._job, await self._rows(query, before or "~", function, status, limit)))

    async def trim(self, before: float, max_size: int) -> None:
        await self._transact(job_trimming.merge_totals)
        while await self._transact(lambda sql: job_trimming.expire(sql, before)):
            pass
        if await self._transact(job_trimming.size_on_disk) > max_size:
            await self._files.transact(lambda sql: job_trimming.shrink(sql, max_size))

    async def set_last_fired(self, function: str, schedule: str, moment: float) -> None:
        query = (
            "INSERT INTO schedules VALUES (?, ?, ?) ON CONFLICT (function) DO UPDATE"
            " SET schedule = excluded.schedule, last = greatest(schedules.last, excluded.last)"
        )
        await self._group_commit(lambda sql: sql.execute(query, [function, schedule, moment]))

    def _add_all(self, sql: Sql, all_new: list[_New]) -> list[tuple[Job, str] | CallError | None]:
        totals = {
            function: (count, size) for function, count, size in sql.execute(statements.TOTALS)
        }
        outcomes: dict[str, tuple[Job, str] | CallError | None] = {}
        rows = []
        for job, request, once, check in all_new:
            try:
                if not (earlier := self._earlier(sql, job, once)):
                    check(totals)
                    count, size = totals.get(job.function, (0, 0))
                    totals[job.function] = count + 1, size + job.size
                    keyed = (once.key, once.fingerprint) if once else (None, None)
                    rows.append((*astuple(job), *keyed, request))
                outcomes[job.id] = earlier
            except CallError as refusal:
                outcomes[job.id] = refusal
        added = {row[0] for row in sql.execute(statements.ADD, _columns(rows))} if rows else set()
        # One that was not added has lost a race for its key, or repeats one that was.
        return [
            None if job.id in added else self._earlier(sql, job, once) or outcomes[job.id]
            for job, _, once, _ in all_new
        ]

    def _earlier(self, sql: Sql, job: Job, once: Idempotency | None) -> tuple[Job, str] | None:
        if once is None:
            return None
        if once.scheduled is not None:
            # The earlier job may have expired, and its key with it.
            query = "SELECT 1 FROM schedules WHERE function = ? AND last >= ?"
            if sql.execute(query, [job.function, once.scheduled]).fetchone():
                return job, once.fingerprint
        return self._by_key(sql, once.key)

    async def _requeue(self, which: str, *values: object) -> int:
        query = statements.REQUEUE.format(which=which)
        return await self.replicas.transact(lambda sql: int(sql.execute(query, values).rowcount))

    async def _row(self, query: str, *values: object) -> Any:
        def first(sql: Sql) -> Any:
            cursor = sql.execute(query, values)
            return cursor.fetchone() if cursor.description else None

        return await self._group_commit(first)

    async def _large_row(self, query: str, job_id: str) -> Any:
        def read(sql: Sql) -> Any:
            assert isinstance(sql, Connection)
            return sql.execute(query, [job_id], timeout=_LONGEST_READ).fetchone()

        return await self._group_commit(read)

    def _read_head(self, job_id: str, sql: Sql) -> tuple[bytes, int] | None:
        query = "SELECT substring(result FOR ?::integer), length(result) FROM results WHERE id = ?"
        if (row := sql.execute(query, [LONGEST_HEAD, job_id]).fetchone()) is None:
            return None
        if head := without_long_body(*row):
            return head
        start, length = row
        if length > len(start):
            start, _ = sql.execute(query, [length, job_id]).fetchone() or row
        return start, 0


def _settle_all(sql: Sql, rows: list[tuple[Any, ...]]) -> list[bool]:
    settled = set(sql.execute(statements.SETTLE, _columns(rows)))
    return [row[:2] in settled for row in rows]


def _columns(rows: list[tuple[Any, ...]]) -> list[list[Any]]:
    return list(map(list, zip(*rows, strict=True)))
