"""Writes records to CouchDB in batches, and spools them on the disk while CouchDB is down."""

import asyncio
import contextlib
import itertools
import logging
import sqlite3
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from hotplate.aio.batching import BatchWriter
from hotplate.aio.work_queue import Requeue
from hotplate.fronts.openwhisk.actions import StoreUnavailable
from hotplate.fronts.openwhisk.backlog import RecordBacklog
from hotplate.fronts.openwhisk.couch import Couch
from hotplate.fronts.openwhisk.message import decode_fields
from hotplate.fronts.openwhisk.records import ActivationRecord, action_of
from hotplate.model.backoff import Backoff
from hotplate.model.units import MIB
from hotplate.store.openwhisk import WhiskStore
from hotplate.store.sqlite import up_to_size

log = logging.getLogger(__name__)

_LINGER = 0.05
_BACKOFF = Backoff(0.5, 2.0)
_MOST_IN_A_BATCH, _LARGEST_BATCH = 500, 5 * MIB
_SAVE_TIMEOUT = 3.0
"""A batch that takes longer goes to the disk, so that little is ever in memory alone."""
_EARLIER_RUN = ""
"""The budget's owner for what was spooled before the start, which is too much to read through."""

_Objects = list[dict[str, object]]


class _Pending(NamedTuple):
    action: str
    body: bytes


class Recorder:
    def __init__(self, couch: Couch, documents: WhiskStore, backlog: RecordBacklog) -> None:
        self._couch, self._documents, self._backlog = couch, documents, backlog
        self._pending: deque[_Pending] = deque()
        """Each record stays here until CouchDB or the disk has it, whatever fails meanwhile."""
        self._is_couch_down = False
        self._writer = BatchWriter(
            "write records", self._write_pending, linger=lambda: _LINGER, backoff=_BACKOFF
        )
        self._unspooler = BatchWriter("write spooled records", self._unspool, backoff=_BACKOFF)

    async def open(self) -> None:
        """Counts what an earlier run has spooled, and begins to send it."""
        try:
            self._backlog.on_disk.charge(_EARLIER_RUN, await self._documents.spool_size())
        except sqlite3.Error as error:
            log.error("cannot count the spooled records: %s", error)
        self._unspooler.wake()

    def add(self, record: ActivationRecord) -> None:
        identity = {"_id": f"{record['namespace']}/{record['activationId']}"}
        pending = _Pending(action_of(record), msgspec.json.encode(identity | record))
        self._pending.append(pending)
        self._backlog.in_memory.charge(pending.action, len(pending.body))
        self._writer.wake()

    async def close(self) -> None:
        await self._writer.close()
        await self._unspooler.cancel()
        if lost := len(self._pending):
            log.error("%d records are lost: neither CouchDB nor the disk took them", lost)

    async def _write_pending(self) -> None:
        left = len(self._pending)
        while left:
            oldest = itertools.islice(self._pending, _MOST_IN_A_BATCH)
            batch = list(up_to_size(oldest, _LARGEST_BATCH, lambda each: len(each.body)))
            saved = [False] * len(batch)
            if not self._is_couch_down:
                saved = await self._save([each.body for each in batch], _SAVE_TIMEOUT)
            unsaved = [each for each, is_saved in zip(batch, saved, strict=True) if not is_saved]
            is_taken = not unsaved or await self._spool(unsaved)
            for each, is_saved in zip(batch, saved, strict=True):
                self._pending.popleft()
                if is_saved or is_taken:
                    self._backlog.in_memory.release(each.action, len(each.body))
            if not is_taken:
                self._pending.extendleft(reversed(unsaved))
                raise Requeue
            self._backlog.changed()
            left = max(left - len(batch), 0)

    async def _spool(self, records: Sequence[_Pending]) -> bool:
        try:
            await self._documents.spool([each.body for each in records])
        except sqlite3.Error as error:
            log.error("cannot spool %d records, which wait in memory: %s", len(records), error)
            self._is_couch_down = False  # so that CouchDB is tried again
            return False
        for each in records:
            self._backlog.on_disk.charge(each.action, len(each.body))
        self._unspooler.wake()
        return True

    async def _unspool(self) -> None:
        while rows := await self._documents.spooled(_MOST_IN_A_BATCH, _LARGEST_BATCH):
            saved = await self._save([body for _, body in rows], None)
            if not (done := list(itertools.compress(rows, saved))):
                raise Requeue
            await self._documents.unspool([seq for seq, _ in done])
            for _, body in done:
                self._release(body)
            self._backlog.changed()

    def _release(self, body: bytes) -> None:
        on_disk, action = self._backlog.on_disk, _EARLIER_RUN
        with contextlib.suppress(ValueError, LookupError):
            annotations = msgspec.json.decode(decode_fields(body)["annotations"], type=_Objects)
            action = action_of({"annotations": annotations})
        # One from an earlier run may be taken for this run's, which the next then makes up for.
        own = min(len(body), on_disk.held(action))
        on_disk.release(action, own)
        on_disk.release(_EARLIER_RUN, min(len(body) - own, on_disk.held(_EARLIER_RUN)))

    async def _save(self, batch: Sequence[bytes], timeout: float | None) -> list[bool]:
        """Sends a batch to CouchDB, and says which of its records need not be sent again."""
        try:
            async with asyncio.timeout(timeout):
                saved = await self._couch.save(batch)
        except (StoreUnavailable, TimeoutError) as error:
            if not self._backlog.is_store_down:
                log.warning("records are spooled for now: %s", str(error) or "CouchDB is slow")
            self._is_couch_down = self._backlog.is_store_down = True
            return [False] * len(batch)
        if self._backlog.is_store_down:
            log.info("CouchDB takes records again")
        self._is_couch_down = self._backlog.is_store_down = False
        return saved
