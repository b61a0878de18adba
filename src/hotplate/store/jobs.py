"""Background calls, their requests and their results."""

import contextlib
import os
import re
import sqlite3
from collections import Counter
from functools import partial
from operator import itemgetter
from typing import Any

from msgspec import Struct, convert, msgpack
from msgspec.structs import astuple

from hotplate.model.background import Job, JobRequest, JobResult, JobStatus
from hotplate.model.invocation import RAW_BYTE
from hotplate.model.units import KIB, MIB
from hotplate.store.failures import StoreError, disk_full
from hotplate.store.sqlite import Sql, Store, up_to_size, used_size

COLUMNS = ", ".join(Job.__struct_fields__)
_PLACEHOLDERS = ", ".join("?" * len(Job.__struct_fields__))
_RESERVE = 64 * MIB
_RESERVED_SHARE = 0.05
_TRIMMED_AT_ONCE = 1000
_TRIMMED_SIZE_AT_ONCE = 8 * MIB
FINISHED = "status IN ('succeeded', 'cancelled')"
SIZES = f"coalesce(length(result), 0) + {KIB // 2}"
"""SQL for the size of a finished job: its result, and about what its rows take."""
LONGEST_HEAD = 256 * KIB
_LONG_BODY = re.compile(rb"\xa4body\xc6(....)", re.DOTALL)
"""In MessagePack: the last key of a result, and the length of its value."""
_NO_BODY = b"\xa4body\xc4\x00"
_BYTES = "\0"
"""Marks a header's value that is stored as Latin-1, since MessagePack's text has to be UTF-8."""


class Idempotency(Struct, frozen=True):
    key: str
    fingerprint: str
    """A digest of the request, to tell a repeat from a key that was used again by mistake."""
    scheduled: float | None = None
    """For a schedule's call, its time."""


def encode_result(result: JobResult) -> bytes:
    headers = tuple(
        (name, _BYTES + _as_latin1(value) if RAW_BYTE.search(value) else value)
        for name, value in result.headers
    )
    return msgpack.encode(JobResult(result.status, headers, result.body))


def _decode(data: bytes) -> JobResult:
    result = msgpack.decode(data, type=JobResult)
    result.headers = tuple(
        (name, _from_latin1(value[1:]) if value.startswith(_BYTES) else value)
        for name, value in result.headers
    )
    return result


def without_long_body(start: bytes, length: int) -> tuple[bytes, int] | None:
    """Takes the start of a stored result. If its body is long, gives the rest and that size."""
    for found in _LONG_BODY.finditer(start):
        if found.end() + (size := int.from_bytes(found[1])) == length:
            return start[: found.start()] + _NO_BODY, size
    return None


def _as_latin1(value: str) -> str:
    return value.encode(errors="surrogateescape").decode("latin-1")


def _from_latin1(value: str) -> str:
    return value.encode("latin-1").decode(errors="surrogateescape")


class JobStore(Store):
    migrations = (
        """
        CREATE TABLE jobs (
            id TEXT PRIMARY KEY, function TEXT NOT NULL, accepted REAL NOT NULL,
            size INTEGER NOT NULL, due REAL NOT NULL, status TEXT NOT NULL,
            attempts INTEGER NOT NULL, ended REAL, call TEXT NOT NULL, reason TEXT NOT NULL,
            cause TEXT NOT NULL, idempotency_key TEXT, fingerprint TEXT
        ) WITHOUT ROWID;
        CREATE UNIQUE INDEX jobs_by_key ON jobs (idempotency_key) WHERE idempotency_key NOT NULL;
        CREATE INDEX jobs_finished ON jobs (ended) WHERE status IN ('succeeded', 'cancelled');
        CREATE TABLE requests (id TEXT PRIMARY KEY, request BLOB NOT NULL);
        CREATE TABLE results (id TEXT PRIMARY KEY, result BLOB NOT NULL);
        CREATE TABLE schedules (
            function TEXT PRIMARY KEY, schedule TEXT NOT NULL, last REAL NOT NULL
        );
        """,
    )

    async def add(
        self, job: Job, request: JobRequest, once: Idempotency | None
    ) -> tuple[Job, str] | None:
        """Stores a job, unless its key is known: then returns the earlier job and fingerprint."""

        def write(sql: Sql) -> tuple[Job, str] | None:
            if once and (earlier := self._by_key(sql, once.key)):
                return earlier
            self._check_free_space(job.size)
            keyed = (once.key, once.fingerprint) if once else (None, None)
            sql.execute(f"INSERT INTO jobs VALUES ({_PLACEHOLDERS}, ?, ?)", (*astuple(job), *keyed))
            sql.execute("INSERT INTO requests VALUES (?, ?)", (job.id, msgpack.encode(request)))
            return None

        return await self._group_commit(write)

    async def by_key(self, key: str) -> tuple[Job, str] | None:
        return await self._group_commit(lambda sql: self._by_key(sql, key))

    async def save(self, job: Job, result: JobResult | None = None) -> None:
        """Stores a job's status and result. Only a job that may run again keeps its request."""
        row = job.due, job.status, job.attempts, job.ended, job.call, job.reason, job.cause, job.id
        is_over = job.status in (JobStatus.SUCCEEDED, JobStatus.CANCELLED)

        def write(sql: Sql) -> None:
            sql.execute(
                "UPDATE jobs SET due = ?, status = ?, attempts = ?, ended = ?, call = ?,"
                " reason = ?, cause = ? WHERE id = ?",
                row,
            )
            if is_over:
                sql.execute("DELETE FROM requests WHERE id = ?", (job.id,))
            if result:
                sql.execute("REPLACE INTO results VALUES (?, ?)", (job.id, encode_result(result)))
            else:
                sql.execute("DELETE FROM results WHERE id = ?", (job.id,))

        await self._group_commit(write)

    async def job(self, job_id: str) -> Job | None:
        row = await self._row(f"SELECT {COLUMNS} FROM jobs WHERE id = ?", job_id)
        return self._job(row) if row else None

    async def request(self, job_id: str) -> JobRequest | None:
        """A job's request, or None if that is missing or damaged."""
        row = await self._large_row("SELECT request FROM requests WHERE id = ?", job_id)
        with contextlib.suppress(StoreError), self._detecting_damage():
            return msgpack.decode(row[0], type=JobRequest) if row else None
        return None

    async def result(self, job_id: str) -> JobResult | None:
        row = await self._large_row("SELECT result FROM results WHERE id = ?", job_id)
        with self._detecting_damage():
            return _decode(row[0]) if row else None

    async def result_head(self, job_id: str) -> tuple[JobResult, int] | None:
        """A job's result and the size of its body. A long body is left out, and is not read."""
        if (head := await self._group_commit(partial(self._read_head, job_id))) is None:
            return None
        with self._detecting_damage():
            result = _decode(head[0])
        return result, head[1] or len(result.body)

    async def unfinished(self) -> list[Job]:
        query = f"SELECT {COLUMNS} FROM jobs WHERE status IN ('queued', 'dead') ORDER BY id"
        return await self._transact(lambda sql: list(map(self._job, sql.execute(query))))

    async def finished(
        self, function: str | None, status: str | None, limit: int, before: str | None = None
    ) -> list[Job]:
        """Finished jobs, the latest to be accepted first, and only those before the id `before`."""
        query = (
            f"SELECT {COLUMNS} FROM jobs WHERE +{FINISHED} AND id < ?"
            " AND function = coalesce(?, function) AND status = coalesce(?, status)"
            " ORDER BY id DESC LIMIT ?"
        )
        return list(map(self._job, await self._rows(query, before or "~", function, status, limit)))

    async def trim(self, before: float, max_size: int) -> None:
        """Forgets finished jobs that are old.

        If the file is still too large, the function whose results take the most loses its oldest.
        """
        while await self._delete_oldest("ended < ?", before, _TRIMMED_SIZE_AT_ONCE):
            pass
        held: Counter[str] | None = None
        while (excess := await self._transact(used_size) - max_size) > 0:
            if held is None:
                query = f"SELECT function, sum({SIZES}) FROM jobs LEFT JOIN results USING (id)"
                held = Counter(dict(await self._rows(f"{query} WHERE {FINISHED} GROUP BY 1")))
            if not held:
                return
            function, size = held.most_common(1)[0]
            wanted = min(excess, size // 4, _TRIMMED_SIZE_AT_ONCE)
            held[function] -= await self._delete_oldest("function = ?", function, wanted) or size
            if held[function] <= 0:
                del held[function]

    async def _delete_oldest(self, which: str, value: object, wanted: int) -> int:
        """Deletes the oldest finished jobs that match, about `wanted` bytes. Returns the bytes."""
        query = (
            f"SELECT id, {SIZES} FROM jobs LEFT JOIN results USING (id)"
            f" WHERE {FINISHED} AND {which} ORDER BY ended LIMIT {_TRIMMED_AT_ONCE}"
        )

        def write(sql: Sql) -> int:
            sizes = dict(up_to_size(sql.execute(query, (value,)).fetchall(), wanted, itemgetter(1)))
            for table in ("jobs", "results"):
                sql.executemany(f"DELETE FROM {table} WHERE id = ?", zip(sizes))
            return sum(sizes.values())

        return await self._transact(write)

    async def last_fired(self) -> dict[str, tuple[str, float]]:
        """By function: its schedule, and the time up to which that has been carried out."""
        rows = await self._rows("SELECT * FROM schedules")
        return {function: (schedule, last) for function, schedule, last in rows}

    async def set_last_fired(self, function: str, schedule: str, moment: float) -> None:
        await self._row("REPLACE INTO schedules VALUES (?, ?, ?)", function, schedule, moment)

    async def delete_schedule(self, function: str) -> None:
        await self._row("DELETE FROM schedules WHERE function = ?", function)

    async def _row(self, query: str, *values: object) -> Any:
        return await self._group_commit(lambda sql: sql.execute(query, values).fetchone())

    async def _large_row(self, query: str, job_id: str) -> Any:
        return await self._row(query, job_id)

    def _read_head(self, job_id: str, sql: Sql) -> tuple[bytes, int] | None:
        assert isinstance(sql, sqlite3.Connection)
        row = sql.execute("SELECT rowid FROM results WHERE id = ?", (job_id,)).fetchone()
        if row is None:
            return None
        with sql.blobopen("results", "result", row[0], readonly=True) as blob:
            start = blob.read(LONGEST_HEAD)
            return without_long_body(start, len(blob)) or (start + blob.read(), 0)

    def _check_free_space(self, size: int) -> None:
        """Refuses a job that would leave too little disk for results, records and sandboxes."""
        disk = os.statvfs(self.path.parent)
        reserve = min(_RESERVE, disk.f_blocks * disk.f_frsize * _RESERVED_SHARE)
        # It is written twice: to the log, and from there to the database.
        if disk.f_blocks and disk.f_bavail * disk.f_frsize - 2 * size < reserve:
            raise disk_full(self.path)

    def _by_key(self, sql: Sql, key: str) -> tuple[Job, str] | None:
        query = f"SELECT fingerprint, {COLUMNS} FROM jobs WHERE idempotency_key = ?"
        row = sql.execute(query, (key,)).fetchone()
        return (self._job(row[1:]), row[0]) if row else None

    def _job(self, row: tuple[Any, ...]) -> Job:
        with self._detecting_damage():
            return convert(dict(zip(Job.__struct_fields__, row, strict=True)), Job)
