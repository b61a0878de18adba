"""The release history of a single server, which is one file in its state folder."""

import asyncio
import logging
import os
import time
from collections.abc import Collection
from pathlib import Path

import msgspec

from hotplate.aio.tasks import finish_in_thread
from hotplate.model.function import Function
from hotplate.model.release_history import History, Record, Served
from hotplate.store.durable import flush_to_disk

log = logging.getLogger(__name__)

_REWRITE_AFTER = 60.0
"""During a takeover two servers write the file, and the one that stays may not have been last."""


class HistoryFile:
    def __init__(self, file: Path, alone: asyncio.Event) -> None:
        """Until `alone` is set, the server that wrote the file is still serving."""
        self._file, self._alone = file, alone
        self._written: Record | None = None
        self._written_at = 0.0
        self._has_warned = False

    async def read(self, names: Collection[str]) -> History:
        has_others = not self._alone.is_set()
        try:
            text = await finish_in_thread(self._file.read_bytes)
            record = msgspec.json.decode(text, type=dict[str, Served])
        except (OSError, msgspec.DecodeError) as error:
            if not isinstance(error, FileNotFoundError):
                self._warn("cannot read", error)
            return History(warm=None, has_others=has_others)
        warm = {name: each.warm for name, each in record.items()}
        return History([record], warm, has_others, is_only_server=not has_others)

    async def write(self, record: Record) -> None:
        if record == self._written and time.monotonic() - self._written_at < _REWRITE_AFTER:
            return
        try:
            await finish_in_thread(self._replace, msgspec.json.encode(record))
            self._written, self._written_at = record, time.monotonic()
        except OSError as error:
            self._warn("cannot write", error)

    async def leave(self) -> None:
        pass

    def running(self, function: Function) -> int:
        return 0

    def _replace(self, text: bytes) -> None:
        partial = self._file.with_name(f"{self._file.name}.{os.getpid()}.partial")
        try:
            partial.touch(0o600)
            with partial.open("wb") as file:
                file.write(text)
                file.flush()
                flush_to_disk(file.fileno())
            partial.replace(self._file)
        finally:
            partial.unlink(missing_ok=True)

    def _warn(self, what: str, error: Exception) -> None:
        if not self._has_warned:
            self._has_warned = True
            log.warning("%s %s, so a restart looks like a release: %s", what, self._file, error)
