"""Writes records to CouchDB in batches, by way of the disk while CouchDB is away."""

import asyncio
import contextlib
import logging
import sqlite3
from collections.abc import Sequence
from typing import Any

import msgspec

from hotplate.engine.tasks import Tasks
from hotplate.fronts.openwhisk.actions import Unfetchable
from hotplate.fronts.openwhisk.couch import Couch
from hotplate.model.units import MIB
from hotplate.store.documents import Documents

log = logging.getLogger(__name__)

_GATHER_FOR = 0.05
_RETRY_AFTER = 2.0
_MOST_IN_A_BATCH, _LARGEST_BATCH = 500, 5 * MIB
_SLOW = 3.0
"""A batch that takes longer goes to the disk, so that little is ever in memory alone."""


class Recorder:
    def __init__(self, couch: Couch, documents: Documents) -> None:
        self._couch, self._documents = couch, documents
        self._fresh: list[bytes] = []
        self._is_away = self._is_closing = False
        self._arrived, self._has_spool = asyncio.Event(), asyncio.Event()
        self._has_spool.set()  # perhaps, from an earlier run
        self._tasks = Tasks()
        self._writer = self._tasks.spawn(self._write_fresh(), "write records")
        self._tasks.spawn(self._write_spooled(), "write spooled records")

    def add(self, record: dict[str, Any]) -> None:
        identity = {"_id": f"{record['namespace']}/{record['activationId']}"}
        self._fresh.append(msgspec.json.encode(identity | record))
        self._arrived.set()

    async def close(self) -> None:
        self._is_closing = True
        self._arrived.set()
        await asyncio.wait([self._writer])
        await self._tasks.cancel()
        if self._fresh:
            log.error(
                "%d records are lost: neither CouchDB nor the disk took them", len(self._fresh)
            )

    async def _write_fresh(self) -> None:
        while not self._is_closing:
            await self._arrived.wait()
            await asyncio.sleep(_GATHER_FOR)
            await self._flush()
        await self._flush()

    async def _flush(self) -> None:
        self._arrived.clear()
        left, self._fresh, unsaved = self._fresh, [], list[bytes]()
        while left and not self._is_away:
            batch, left = _split(left)
            saved = await self._save(batch, _SLOW)
            unsaved += [each for each, is_saved in zip(batch, saved, strict=True) if not is_saved]
        if unsaved := unsaved + left:
            try:
                await self._documents.spool(unsaved)
                self._has_spool.set()
            except sqlite3.Error as error:
                log.error("cannot spool %d records: %s", len(unsaved), error)
                self._fresh[:0], self._is_away = unsaved, False
                await asyncio.sleep(0 if self._is_closing else _RETRY_AFTER)
                self._arrived.set()

    async def _write_spooled(self) -> None:
        while await self._has_spool.wait():
            self._has_spool.clear()
            is_done = False
            with contextlib.suppress(sqlite3.Error):
                rows = await self._documents.spooled(_MOST_IN_A_BATCH, _LARGEST_BATCH)
                if not rows:
                    continue
                saved = await self._save([body for _, body in rows], None)
                done = [row[0] for row, is_saved in zip(rows, saved, strict=True) if is_saved]
                await self._documents.unspool(done)
                is_done = bool(done)
            await asyncio.sleep(0 if is_done else _RETRY_AFTER)
            self._has_spool.set()

    async def _save(self, batch: Sequence[bytes], patience: float | None) -> list[bool]:
        """Says which need not be tried again."""
        try:
            async with asyncio.timeout(patience):
                verdicts = await self._couch.save(batch)
        except (Unfetchable, TimeoutError) as error:
            if not self._is_away:
                log.warning("records are spooled for now: %s", str(error) or "CouchDB is slow")
            self._is_away = True
            return [False] * len(batch)
        if self._is_away:
            log.info("CouchDB takes records again")
        self._is_away = False
        for refusal in filter(None, verdicts):
            log.error("CouchDB refused a record: %s", refusal)
        return [each != "" for each in verdicts]


def _split(documents: list[bytes]) -> tuple[list[bytes], list[bytes]]:
    count = size = 0
    while count < min(len(documents), _MOST_IN_A_BATCH) and size < _LARGEST_BATCH:
        size, count = size + len(documents[count]), count + 1
    return documents[:count], documents[count:]
