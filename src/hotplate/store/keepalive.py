"""What `idle_timeout: auto` has learned: a line of JSON for the format, then one per function."""

import logging
import time
from collections.abc import Sequence
from pathlib import Path

import msgspec

from hotplate.model.lesson import LONGEST_GAP, KeepAliveSnapshot
from hotplate.store.durable import flush_to_disk
from hotplate.store.failures import with_remedy

log = logging.getLogger(__name__)

FORMAT = 1


class _Header(msgspec.Struct):
    format: int


class KeepAliveFile:
    """The engine's `KeepAliveStore`, in a file. A failure is logged, and never raised."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lines: dict[str, tuple[float, bytes]] = {}
        """Each function's line of the file, with its time."""
        self._is_newer = False
        self._is_unread = False
        """A file that could not be read is not written over."""
        self._is_failing = False

    def read(self) -> list[KeepAliveSnapshot]:
        try:
            return self._read()
        except OSError as error:
            log.warning("cannot read %s, and will retry: %s", self._path, with_remedy(error))
            self._is_unread = True
            return []

    def _read(self) -> list[KeepAliveSnapshot]:
        try:
            lines = self._path.read_bytes().splitlines()
        except FileNotFoundError:
            return []
        snapshots, damaged = [], 0
        for number, line in enumerate(filter(bytes.strip, lines)):
            try:
                if number:
                    snapshots.append(msgspec.json.decode(line, type=KeepAliveSnapshot))
                elif msgspec.json.decode(line, type=_Header).format > FORMAT:
                    log.warning("%s is from a newer hotplate, and is left as it is", self._path)
                    self._is_newer = True
                    return []
            except (ValueError, msgspec.DecodeError, RecursionError):
                damaged += 1
        if damaged:
            log.warning("%s is damaged; lines left out: %d", self._path, damaged)
        self._merge(snapshots)
        return sorted((e for e in snapshots if e.function in self._lines), key=lambda e: e.time)

    def write(self, snapshots: Sequence[KeepAliveSnapshot]) -> None:
        self._merge(snapshots)
        partial = self._path.with_suffix(".partial")
        try:
            if self._is_unread:
                learned_since = dict(self._lines)
                self._read()
                self._lines |= learned_since
                self._is_unread = False
            if self._is_newer:
                return
            self._path.parent.mkdir(0o700, exist_ok=True)
            with partial.open("wb") as file:
                file.write(msgspec.json.encode(_Header(FORMAT)) + b"\n")
                file.writelines(line for _, line in self._lines.values())
                file.flush()
                flush_to_disk(file.fileno())
            partial.replace(self._path)
        except OSError as error:
            if not self._is_failing:
                log.warning("cannot write %s, and will retry: %s", self._path, with_remedy(error))
            self._is_failing = True
        else:
            self._is_failing = False

    def _merge(self, snapshots: Sequence[KeepAliveSnapshot]) -> None:
        for snapshot in snapshots:
            self._lines[snapshot.function] = snapshot.time, msgspec.json.encode(snapshot) + b"\n"
        too_old = time.time() - LONGEST_GAP
        self._lines = {name: each for name, each in self._lines.items() if each[0] > too_old}
