"""Remembers which functions gain from preloading, so that a restarted server need not find out."""

import contextlib
import logging
from pathlib import Path

import msgspec

log = logging.getLogger(__name__)

_INDEX_FORMAT = 1
_MAX_NAMES = 256


class _Stored(msgspec.Struct):
    format: int
    functions: tuple[str, ...] = ()


class PreloadIndex:
    """The names of the functions that have had imports preloaded, kept across restarts.

    It keeps no imports, which go stale. `load` and `add` block.
    """

    def __init__(self, file: Path | None) -> None:
        self._file = file
        self._names: tuple[str, ...] = ()

    def __contains__(self, name: str) -> bool:
        return name in self._names

    def load(self) -> None:
        if self._file:
            with contextlib.suppress(OSError, ValueError, msgspec.DecodeError):
                stored = msgspec.json.decode(self._file.read_bytes(), type=_Stored)
                if stored.format == _INDEX_FORMAT:
                    self._names = stored.functions[-_MAX_NAMES:]
                else:
                    self._file = None  # it is a newer release's

    def add(self, name: str) -> None:
        if name in self:
            return
        self._names = (*self._names, name)[-_MAX_NAMES:]
        if self._file:
            try:
                self._file.write_bytes(msgspec.json.encode(_Stored(_INDEX_FORMAT, self._names)))
            except OSError as error:
                log.warning("cannot write %s: %s", self._file, error.strerror)
