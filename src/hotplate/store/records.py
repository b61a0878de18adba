"""Keeps records and logs. They are written in batches, on a thread, off the request path."""

import asyncio
import logging
import math
import sqlite3
import sys
import time
from bisect import bisect_right
from collections import Counter
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from operator import attrgetter
from pathlib import Path
from typing import Generic, Self, TypeVar

from hotplate.aio.tasks import within
from hotplate.aio.work_queue import Requeue
from hotplate.model.budget import Budget
from hotplate.model.record import OK, Output, Record, SandboxEvent
from hotplate.model.units import MIB
from hotplate.store.database import Database, RecordDatabase, Which
from hotplate.store.sqlite import ThreadedStore
from hotplate.store.trimming import Retention

log = logging.getLogger(__name__)

T = TypeVar("T")
Row = TypeVar("Row", Record, Output)

_ROW_OVERHEAD = 400
_LOGS_SHARE = 8
_SHED_SHARE = 32
"""A function with less than this part of `shed_past` waiting is not why writing is behind."""
_MAX_GAPS = 1000
_ADMITTED_TOGETHER = 1024
_REPORT_EVERY = 60.0
_LINGER = 0.1
_TRIM_AT_LEAST_EVERY = 3600.0
_LARGEST_BATCH = 2 * MIB
"""The thread holds the GIL while it prepares a batch, and the event loop waits meanwhile."""

_function_of = attrgetter("function")


class _RowQueue(Generic[Row]):
    """Rows and their sizes. Nothing here loops in Python over each row of a batch."""

    def __init__(self, budget: Budget) -> None:
        self.budget = budget
        self.removed = 0
        self._rows: list[Row] = []
        self._sizes: list[int] = []

    @property
    def added(self) -> int:
        return self.removed + len(self._rows)

    def add(self, row: Row, size: int) -> bool:
        if fits := self.budget.take(row.function, size):
            self._rows.append(row)
            self._sizes.append(size)
        return fits

    def force(self, rows: list[Row], size: int) -> None:
        """Adds rows of one size, without asking whether they fit."""
        for function, count in Counter(map(_function_of, rows)).items():
            self.budget.charge(function, count * size)
        self._rows += rows
        self._sizes += [size] * len(rows)

    def oldest(self, max_size: int) -> list[Row]:
        """The oldest rows that fit in the size, and at least one if there is any."""
        totals = list(accumulate(self._sizes[: max_size // _ROW_OVERHEAD]))
        return self._rows[: max(bisect_right(totals, max_size), 1)]

    def remove(self, count: int) -> None:
        kinds = zip(map(_function_of, self._rows), self._sizes[:count], strict=False)
        for (function, size), alike in Counter(kinds).items():
            self.budget.release(function, size * alike)
        del self._rows[:count], self._sizes[:count]
        self.removed += count


@dataclass(frozen=True, slots=True)
class Batch:
    records: Sequence[Record]
    outputs: Sequence[Output]


class RecordBuffer:
    """Rows that wait for the disk. Logs have their own budget, so a flood costs no record."""

    def __init__(self, shed_past: int = 32 * MIB, lose_past: int = 512 * MIB) -> None:
        """Past `shed_past` bytes, quiet successes are dropped; past `lose_past`, any."""
        self.shed = 0
        self.lost = 0
        self._shed_past = shed_past
        for_logs = lose_past // _LOGS_SHARE
        self._records = _RowQueue[Record](Budget(lose_past - for_logs, "unwritten records"))
        self._outputs = _RowQueue[Output](Budget(for_logs, "unwritten logs"))
        self._recent: list[Record] = []
        """Records with no text, which are cheaper to admit to the queue together."""
        self._roomy_below = min(shed_past, self._records.budget.capacity // 2)
        self._roomy_below -= _ADMITTED_TOGETHER * _ROW_OVERHEAD
        """While the queue holds less, all the recent records are sure to be admitted."""
        self._gaps: Counter[tuple[str, str, str]] = Counter()
        """Characters of lost output, by function, sandbox and call, until its log says so."""
        self._reported_at = -math.inf

    @property
    def size(self) -> int:
        recent = len(self._recent) * _ROW_OVERHEAD
        return recent + self._records.budget.used + self._outputs.budget.used

    def add_record(self, record: Record) -> None:
        budget = self._records.budget
        if budget.used < self._roomy_below and not record.cause and not record.detail:
            self._recent.append(record)
            if len(self._recent) >= _ADMITTED_TOGETHER:
                self._admit_recent()
            return
        self._admit_recent()
        if (
            budget.used > self._shed_past
            and record.outcome == OK
            and not record.log_size
            and budget.held(record.function) > self._shed_past // _SHED_SHARE
        ):
            self.shed += 1
            return
        size = _ROW_OVERHEAD
        if record.cause or record.detail:
            size += sys.getsizeof(record.cause) + sys.getsizeof(record.detail)
        if not self._records.add(record, size):
            self._lose("records", record.function)

    def add_output(self, output: Output) -> None:
        if not self._outputs.add(output, _ROW_OVERHEAD + sys.getsizeof(output.text)):
            self._lose("logs", output.function)
            source = output.function, output.sandbox, output.call
            if source not in self._gaps and len(self._gaps) >= _MAX_GAPS:
                source = output.function, "", ""
            self._gaps[source] += len(output.text)

    def report_gaps(self) -> None:
        """Puts a line in each log that has lost some. Only call it while writing succeeds."""
        for (function, sandbox, call), size in self._gaps.items():
            text = f"{size:,} characters of output were dropped: the disk did not keep up\n"
            note = Output(time.time(), function, sandbox, call, "hotplate", text)
            self._outputs.force([note], _ROW_OVERHEAD)
        self._gaps.clear()

    def mark(self) -> tuple[int, int]:
        """A position after all that has arrived so far, for `has_any_before`."""
        self._admit_recent()
        return self._records.added, self._outputs.added

    def has_any_before(self, mark: tuple[int, int]) -> bool:
        return self._records.removed < mark[0] or self._outputs.removed < mark[1]

    def oldest(self, max_size: int) -> Batch:
        """The next batch to write. Its rows stay here until it is given to `remove`."""
        self._admit_recent()
        return Batch(self._records.oldest(max_size // 2), self._outputs.oldest(max_size // 2))

    def remove(self, batch: Batch) -> None:
        self._records.remove(len(batch.records))
        self._outputs.remove(len(batch.outputs))

    def _admit_recent(self) -> None:
        if self._recent:
            self._records.force(self._recent, _ROW_OVERHEAD)
            self._recent = []

    def _lose(self, what: str, function: str) -> None:
        self.lost += 1
        if time.monotonic() >= self._reported_at + _REPORT_EVERY:
            self._reported_at = time.monotonic()
            message = "some %s of %s are not kept: they come faster than the disk takes them"
            log.warning(message, what, function)


class RecordStore(ThreadedStore[RecordDatabase]):
    """The history of calls and their logs. It is an observer of the engine."""

    _trim_timer: asyncio.TimerHandle
    _poll_every = math.inf
    """Seconds between looks for logs that other servers have written."""

    def __init__(
        self, path: Path, retention: Retention | None = None, buffer: RecordBuffer | None = None
    ) -> None:
        super().__init__(path)
        self._retention = retention or Retention()
        self._buffer = buffer or RecordBuffer()
        self._batch_size = min(self._retention.step, _LARGEST_BATCH)
        self._failed: Batch | None = None
        """It is tried again as it is, since it may have been committed after all."""
        self._logged = asyncio.Event()

    @property
    def shed(self) -> int:
        """Successes without logs that were dropped because writing had fallen behind."""
        return self._buffer.shed

    @property
    def lost(self) -> int:
        """Other rows that were dropped, because their function had used up its share of memory."""
        return self._buffer.lost

    async def __aenter__(self) -> Self:
        await super().__aenter__()
        self._trim_regularly()
        return self

    async def __aexit__(self, *_: object) -> None:
        self._trim_timer.cancel()
        await super().__aexit__()

    def call_ended(self, record: Record) -> None:
        self._buffer.add_record(record)
        self._writer.wake()

    def function_wrote(self, output: Output) -> None:
        self._buffer.add_output(output)
        self._writer.wake()

    def sandbox_changed(self, event: SandboxEvent) -> None:
        """Sandbox events are not stored."""

    async def flush(self) -> None:
        """Writes what has arrived so far. If that fails, it is kept for the next time."""
        await self._writer.flush()

    async def call(self, call_id: str) -> Record | None:
        await self.flush()
        return await self._read(self._db.call, call_id)

    async def span_of_logs(
        self,
        function: str | None,
        call: str | None,
        after: int | None,
        limit: int,
        wait: float = 0.0,
        size: int = 0,
    ) -> tuple[int, int]:
        """See `Database.span_of_logs`. If it is empty, this waits up to `wait` seconds for more."""
        await self.flush()
        deadline, find = time.monotonic() + wait, self._db.span_of_logs
        while True:
            logged = self._logged
            after, through = await self._read(find, function, call, after, limit, size)
            left = deadline - time.monotonic()
            if after < through or left <= 0:
                return after, through
            await within(min(left, self._poll_every), logged.wait())

    async def pages_of_logs(
        self, function: str | None, call: str | None, after: int, through: int
    ) -> AsyncGenerator[list[Output], None]:
        read = self._db.page_of_logs
        while after < through:
            page, after = await self._read(read, function, call, after, through)
            yield page

    async def pages_of_calls(
        self, function: str | None, which: Which, limit: int
    ) -> AsyncGenerator[list[Record], None]:
        """Pages of the latest calls, newest first."""
        await self.flush()
        before, read = None, self._db.page_of_calls
        while limit > 0:
            page, before = await self._read(read, function, which, before, limit)
            if not page:
                return
            limit -= len(page)
            yield page

    def _open(self) -> RecordDatabase:
        return Database(self.path, self._retention)

    def _read(self, read: Callable[..., T], *arguments: object) -> Awaitable[T]:
        return self._run(read, *arguments)

    def _trim_regularly(self) -> None:
        self._writer.wake()
        loop = asyncio.get_running_loop()
        self._trim_timer = loop.call_later(_TRIM_AT_LEAST_EVERY, self._trim_regularly)

    def _trim_after(self, delay: float) -> None:
        self._trim_timer.cancel()
        self._trim_timer = asyncio.get_running_loop().call_later(delay, self._trim_regularly)

    def _linger(self) -> float:
        return _LINGER if 0 < self._buffer.size < self._batch_size else 0.0

    async def _write(self) -> None:
        """Writes all that has arrived so far. With nothing to write, it still trims."""
        mark = self._buffer.mark()
        await self._write_batch()
        while self._buffer.has_any_before(mark):
            await self._write_batch()
        if self._buffer.size:  # notes of lost output are added without a wake
            self._writer.wake()

    async def _write_batch(self) -> None:
        batch = self._failed or self._buffer.oldest(self._batch_size)
        try:
            await self._run(self._store, batch)
        except sqlite3.Error as error:
            if not self._failed:
                log.error("cannot write records, and will retry: %s", error)
            self._failed = batch
            raise Requeue from None
        self._failed = None
        self._buffer.remove(batch)
        self._buffer.report_gaps()
        if batch.outputs:
            logged, self._logged = self._logged, asyncio.Event()
            logged.set()

    def _store(self, batch: Batch) -> None:
        """Writes a batch, without any row that SQLite can never take and would hold up the rest."""
        try:
            self._db.write(batch.records, batch.outputs, time.time())
        except (UnicodeEncodeError, OverflowError, sqlite3.DataError) as error:
            if len(batch.records) + len(batch.outputs) <= 1:
                self._buffer.lost += 1
                log.warning("a record or a log entry cannot be stored: %s", type(error).__name__)
                return
            for record in batch.records:
                self._store(Batch([record], ()))
            for output in batch.outputs:
                self._store(Batch((), [output]))
