"""Keeps records and logs. They are written in batches, on a thread, off the request path."""

import asyncio
import logging
import sqlite3
import time
from collections.abc import AsyncGenerator
from pathlib import Path
from typing import Self

from hotplate.aio.tasks import within
from hotplate.aio.work_queue import Requeue
from hotplate.model.record import Output, Record, SandboxEvent
from hotplate.model.units import MIB
from hotplate.store.database import Database, Retention, Which
from hotplate.store.record_buffer import Batch, RecordBuffer
from hotplate.store.sqlite import ThreadedStore

log = logging.getLogger(__name__)

_LINGER = 0.1
_TRIM_AT_LEAST_EVERY = 3600.0
_LARGEST_BATCH = 2 * MIB
"""The thread holds the GIL while it prepares a batch, and the event loop waits meanwhile."""


class RecordStore(ThreadedStore[Database]):
    """The history of calls and their logs. It is an observer of the engine."""

    _trim_timer: asyncio.TimerHandle

    def __init__(
        self,
        path: Path,
        retention: Retention | None = None,
        shed_past: int = 32 * MIB,
        lose_past: int = 512 * MIB,
    ) -> None:
        """Past `shed_past` bytes of buffer, quiet successes are dropped; past `lose_past`, any."""
        super().__init__(path)
        self._retention = retention or Retention()
        self._buffer = RecordBuffer(shed_past, lose_past)
        self._batch_size = min(self._retention.step, _LARGEST_BATCH)
        self._is_failing = False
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
        return await self._run(self._db.call, call_id)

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
            after, through = await self._run(find, function, call, after, limit, size)
            left = deadline - time.monotonic()
            if after < through or left <= 0 or not await within(left, logged.wait()):
                return after, through

    async def pages_of_logs(
        self, function: str | None, call: str | None, after: int, through: int
    ) -> AsyncGenerator[list[Output], None]:
        read = self._db.page_of_logs
        while after < through:
            page, after = await self._run(read, function, call, after, through)
            yield page

    async def pages_of_calls(
        self, function: str | None, which: Which, limit: int
    ) -> AsyncGenerator[list[Record], None]:
        """Pages of the latest calls, newest first."""
        await self.flush()
        before, read = None, self._db.page_of_calls
        while limit > 0:
            page, before = await self._run(read, function, which, before, limit)
            if not page:
                return
            limit -= len(page)
            yield page

    def _open(self) -> Database:
        return Database(self.path, self._retention)

    def _trim_regularly(self) -> None:
        self._writer.wake()
        loop = asyncio.get_running_loop()
        self._trim_timer = loop.call_later(_TRIM_AT_LEAST_EVERY, self._trim_regularly)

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
        batch = self._buffer.oldest(self._batch_size)
        try:
            await self._run(self._store, batch)
        except sqlite3.Error as error:
            if not self._is_failing:
                log.error("cannot write records, and will retry: %s", error)
            self._is_failing = True
            raise Requeue from None
        self._is_failing = False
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
