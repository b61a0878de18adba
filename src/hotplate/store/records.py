"""Keeps records and logs. They are written in batches, on a thread, off the request path."""

import asyncio
import contextlib
import logging
import sqlite3
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from hotplate.model.record import OK, Output, Record, SandboxEvent
from hotplate.model.units import MIB
from hotplate.store.database import Database, Retention

log = logging.getLogger(__name__)

T = TypeVar("T")

_GATHER_FOR = 0.1
_RETRY_AFTER = 1.0
_TRIM_AT_LEAST_EVERY = 3600.0
_ROW_OVERHEAD = 400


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
        self.shed = 0
        """Successes without logs that were dropped because writing had fallen behind."""
        self.lost = 0
        """Anything else that was dropped, because the alternative was to run out of memory."""
        self._path = path
        self._retention = retention or Retention()
        self._shed_past = shed_past
        self._lose_past = lose_past
        self._thread = ThreadPoolExecutor(1, "store")
        self._records: list[Record] = []
        self._outputs: list[Output] = []
        self._backlog = 0
        self._failing = False
        self._closing = False
        self._writing = asyncio.Lock()
        self._arrived = asyncio.Event()
        self._logged = asyncio.Event()

    async def __aenter__(self) -> "RecordStore":
        self._database = await self._run(Database, self._path, self._retention)
        self._writer = asyncio.create_task(self._write_continually(), name="write records")
        return self

    async def __aexit__(self, *_: object) -> None:
        self._closing = True
        self._arrived.set()
        await self._writer
        await self.flush()
        await self._run(self._database.close)
        self._thread.shutdown()

    def call_ended(self, record: Record) -> None:
        if self._backlog > self._shed_past and record.outcome == OK and not record.log_size:
            self.shed += 1
        elif self._admit(len(record.detail)):
            self._records.append(record)

    def function_wrote(self, output: Output) -> None:
        if self._admit(len(output.text)):
            self._outputs.append(output)

    def sandbox_changed(self, event: SandboxEvent) -> None:
        """Not stored."""

    async def flush(self) -> None:
        """Writes what has arrived so far. If that fails, it is kept for the next time."""
        if self._records or self._outputs or self._writing.locked():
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
        await self.flush()
        give_up = time.monotonic() + wait
        while True:
            logged = self._logged
            outputs, after = await self._run(self._database.logs, function, call, after, limit)
            if outputs or not await _set_within(logged, give_up - time.monotonic()):
                return outputs, after

    def _admit(self, size: int) -> bool:
        if self._backlog > self._lose_past:
            self.lost += 1
            return False
        self._backlog += size + _ROW_OVERHEAD
        self._arrived.set()
        return True

    async def _write_continually(self) -> None:
        while not self._closing:
            await self._write()
            await _set_within(self._arrived, _TRIM_AT_LEAST_EVERY)
            if not self._closing:
                await asyncio.sleep(_RETRY_AFTER if self._failing else _GATHER_FOR)

    async def _write(self) -> None:
        async with self._writing:
            self._arrived.clear()
            records, outputs, size = self._records, self._outputs, self._backlog
            self._records, self._outputs = [], []
            try:
                await self._run(self._database.write, records, outputs, time.time())
            except sqlite3.Error as error:
                if not self._failing:
                    log.error("cannot write records to %s, and will retry: %s", self._path, error)
                self._failing = True
                self._records[:0], self._outputs[:0] = records, outputs
                self._arrived.set()
                return
            self._failing = False
            self._backlog -= size
            if outputs:
                logged, self._logged = self._logged, asyncio.Event()
                logged.set()

    async def _run(self, work: Callable[..., T], *arguments: object) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, work, *arguments)


async def _set_within(event: asyncio.Event, seconds: float) -> bool:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    return event.is_set() and seconds > 0
