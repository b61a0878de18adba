"""Keeps records and logs. They are written in batches, on a thread, off the request path."""

import asyncio
import contextlib
import logging
import sqlite3
import time
from collections.abc import AsyncGenerator, Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from hotplate.aio.supervision import keep_running
from hotplate.model.record import Output, Record, SandboxEvent
from hotplate.model.units import MIB
from hotplate.store.database import Database, Retention, Which
from hotplate.store.failures import explaining
from hotplate.store.unwritten import Batch, Unwritten

log = logging.getLogger(__name__)

T = TypeVar("T")

_GATHER_FOR = 0.1
_RETRY_AFTER = 1.0
_TRIM_AT_LEAST_EVERY = 3600.0
_LARGEST_BATCH = 2 * MIB
"""The thread holds the GIL while it prepares a batch, and the event loop waits meanwhile."""


class RecordStore:
    """An observer of the engine, and an async context manager."""

    _database: Database

    def __init__(
        self,
        path: Path,
        retention: Retention | None = None,
        shed_past: int = 32 * MIB,
        lose_past: int = 512 * MIB,
    ) -> None:
        """The last two are sizes of the backlog in memory."""
        self._path = path
        self._retention = retention or Retention()
        self._thread = ThreadPoolExecutor(1, "store")
        self._unwritten = Unwritten(shed_past, lose_past)
        self._batch_size = min(self._retention.step, _LARGEST_BATCH)
        self._failing = False
        self._closing = False
        self._writing = asyncio.Lock()
        self._arrived = asyncio.Event()
        self._logged = asyncio.Event()

    @property
    def shed(self) -> int:
        """Successes without logs that were dropped because writing had fallen behind."""
        return self._unwritten.shed

    @property
    def lost(self) -> int:
        """Anything else that was dropped, because its function had used up its share of memory."""
        return self._unwritten.lost

    async def __aenter__(self) -> "RecordStore":
        self._database = await self._run(Database, self._path, self._retention)
        writing = keep_running(self._write_continually, "write records")
        self._writer = asyncio.create_task(writing, name="write records")
        return self

    async def __aexit__(self, *_: object) -> None:
        self._closing = True
        self._arrived.set()
        await self._writer
        await self.flush()
        await self.flush()  # the notes of what was lost, which the first may have added
        await self._run(self._database.close)
        self._thread.shutdown()

    def call_ended(self, record: Record) -> None:
        self._unwritten.add_record(record)
        self._arrived.set()

    def function_wrote(self, output: Output) -> None:
        self._unwritten.add_output(output)
        self._arrived.set()

    def sandbox_changed(self, event: SandboxEvent) -> None:
        """Not stored."""

    async def flush(self) -> None:
        """Writes what has arrived so far. If that fails, it is kept for the next time."""
        if self._unwritten.size:
            # Shielded, because a reader that gives up must not take a batch with it.
            await asyncio.shield(self._write())

    async def calls(
        self, function: str | None = None, *, failed: bool = False, limit: int = 20
    ) -> list[Record]:
        await self.flush()
        return await self._run(self._database.calls, function, failed, limit)

    async def errors(self, function: str | None = None, *, limit: int = 20) -> list[Record]:
        await self.flush()
        return await self._run(self._database.errors, function, limit)

    async def call(self, call_id: str) -> Record | None:
        await self.flush()
        return await self._run(self._database.call, call_id)

    async def logs(
        self,
        function: str | None = None,
        call: str | None = None,
        *,
        after: int | None = None,
        limit: int = 100,
        wait: float = 0.0,
    ) -> tuple[list[Output], int]:
        """See `Database.logs`. If there are none, it waits up to `wait` seconds for some."""
        after, through = await self.span_of_logs(function, call, after, limit, wait)
        pages = self.pages_of_logs(function, call, after, through)
        return [output async for page in pages for output in page], through

    async def span_of_logs(
        self,
        function: str | None,
        call: str | None,
        after: int | None,
        limit: int,
        wait: float = 0.0,
        size: int = 0,
    ) -> tuple[int, int]:
        """See `Database.span_of_logs`. It waits as `logs` does."""
        await self.flush()
        give_up, find = time.monotonic() + wait, self._database.span_of_logs
        while True:
            logged = self._logged
            after, through = await self._run(find, function, call, after, limit, size)
            if after < through or not await _set_within(logged, give_up - time.monotonic()):
                return after, through

    async def pages_of_logs(
        self, function: str | None, call: str | None, after: int, through: int
    ) -> AsyncGenerator[list[Output], None]:
        read = self._database.page_of_logs
        while after < through:
            page, after = await self._run(read, function, call, after, through)
            yield page

    async def pages_of_calls(
        self, function: str | None, which: Which, limit: int
    ) -> AsyncGenerator[list[Record], None]:
        """The latest, newest first."""
        await self.flush()
        before, read = None, self._database.page_of_calls
        while limit > 0:
            page, before = await self._run(read, function, which, before, limit)
            if not page:
                return
            limit -= len(page)
            yield page

    async def _write_continually(self) -> None:
        while not self._closing:
            self._arrived.clear()
            await self._write()
            await _set_within(self._arrived, _TRIM_AT_LEAST_EVERY)
            if self._failing and not self._closing:
                await asyncio.sleep(_RETRY_AFTER)
            elif self._unwritten.size < self._batch_size and not self._closing:
                await asyncio.sleep(_GATHER_FOR)

    async def _write(self) -> None:
        """All that has arrived so far. With nothing to write, it still trims."""
        mark = self._unwritten.mark()
        while await self._write_a_batch() and self._unwritten.has_any_before(mark):
            pass

    async def _write_a_batch(self) -> bool:
        async with self._writing:
            batch = self._unwritten.oldest(self._batch_size)
            try:
                await self._run(self._store, batch)
            except sqlite3.Error as error:
                if not self._failing:
                    log.error("cannot write records, and will retry: %s", error)
                self._failing = True
                self._arrived.set()
                return False
            self._failing = False
            self._unwritten.remove(batch)
            self._unwritten.note_gaps()
            if self._unwritten.size:
                self._arrived.set()
            if batch.outputs:
                logged, self._logged = self._logged, asyncio.Event()
                logged.set()
            return True

    def _store(self, batch: Batch) -> None:
        """A row that SQLite can never take is left out, or it would hold up all the others."""
        try:
            self._database.write(batch.records, batch.outputs, time.time())
        except (UnicodeEncodeError, OverflowError, sqlite3.DataError) as error:
            if len(batch.records) + len(batch.outputs) <= 1:
                self._unwritten.lost += 1
                log.warning("a record or a log entry cannot be stored: %s", type(error).__name__)
                return
            for record in batch.records:
                self._store(Batch([record], ()))
            for output in batch.outputs:
                self._store(Batch((), [output]))

    async def _run(self, work: Callable[..., T], *arguments: object) -> T:
        with explaining(self._path):
            return await asyncio.get_running_loop().run_in_executor(self._thread, work, *arguments)


async def _set_within(event: asyncio.Event, seconds: float) -> bool:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    return event.is_set() and seconds > 0
