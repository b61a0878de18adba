"""Keeps the records and logs of all servers in PostgreSQL."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from hotplate.aio.daemon_thread import DaemonThread
from hotplate.aio.tasks import within
from hotplate.model.record import Output, Record
from hotplate.store.failures import DatabaseError
from hotplate.store.postgres.address import Address
from hotplate.store.postgres.connection import Connection
from hotplate.store.postgres.record_reading import SharedRecordReader
from hotplate.store.postgres.record_trimming import SharedTrimmer
from hotplate.store.postgres.record_writing import BatchInserter
from hotplate.store.records import RecordBuffer, RecordStore
from hotplate.store.trimming import Retention

log = logging.getLogger(__name__)

T = TypeVar("T")

_PATIENCE = 3.0
"""Seconds without an answer, after which a reader or a stopping server gives the database up."""
_POLL_EVERY = 0.25
_TRIM_AGAIN_AFTER = 0.5


class SharedDatabase(SharedRecordReader):
    """The counterpart of `Database`. It writes on a second connection, for another thread."""

    def __init__(self, address: Address, retention: Retention) -> None:
        super().__init__(Connection(address))
        self.writing = Connection(address)
        self.is_trimmed = True
        self._inserter = BatchInserter(self.writing)
        self._trimmer = SharedTrimmer(self.writing, retention)
        self._cannot_trim = False

    def write(self, records: Sequence[Record], outputs: Sequence[Output], now: float) -> None:
        if records or outputs:
            self._inserter.insert(records, outputs)
        self.is_trimmed = False
        try:
            self.is_trimmed, self._cannot_trim = self._trimmer.trim(now), False
        except DatabaseError as error:  # the rows are written, so the caller must not try again
            if not (error.is_away or self._cannot_trim):
                self._cannot_trim = True
                log.error("cannot delete old records, and will retry: %s", error)


class SharedRecordStore(RecordStore):
    """The database has to have its tables, which `open_shared_state` sees to."""

    _db: SharedDatabase
    _poll_every = _POLL_EVERY

    def __init__(
        self,
        address: Address,
        retention: Retention | None = None,
        buffer: RecordBuffer | None = None,
    ) -> None:
        super().__init__(Path("records"), retention, buffer)
        self._address = address
        self._writing, self._reading = DaemonThread("write records"), DaemonThread("read records")
        self._batches = 0

    async def __aexit__(self, *_: object) -> None:
        closing = asyncio.create_task(self._writer.close(), name="write the last records")
        await self._while_writing_advances(closing)
        closing.cancel()
        await self._writer.cancel()
        self._trim_timer.cancel()
        if self._buffer.size:
            log.warning("the latest records and logs are lost, as the database has not taken them")
        for thread, close in (
            (self._writing, self._db.writing.close),
            (self._reading, self._db.close),
        ):
            thread.submit(close)
            thread.shutdown(wait=False)

    async def flush(self) -> None:
        flushing = asyncio.create_task(super().flush(), name="flush records")
        try:
            await self._while_writing_advances(flushing)
        finally:
            flushing.cancel()

    async def _while_writing_advances(self, task: asyncio.Task[None]) -> None:
        batches = None
        while not task.done() and batches != self._batches:
            batches = self._batches
            await asyncio.wait([task], timeout=_PATIENCE)

    def _open(self) -> SharedDatabase:
        return SharedDatabase(self._address, self._retention)

    def _run(self, work: Callable[..., T], *arguments: object) -> asyncio.Future[T]:
        return asyncio.get_running_loop().run_in_executor(self._writing, work, *arguments)

    async def _read(self, read: Callable[..., T], *arguments: object) -> T:
        reading = asyncio.get_running_loop().run_in_executor(self._reading, read, *arguments)
        if not await within(_PATIENCE, reading):
            raise DatabaseError(str(self._address), "it does not answer", is_away=True)
        return reading.result()

    async def _write_batch(self) -> None:
        await super()._write_batch()
        self._batches += 1
        if not self._db.is_trimmed:
            self._trim_after(_TRIM_AGAIN_AFTER)
