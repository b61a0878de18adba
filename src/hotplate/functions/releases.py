"""Remembers which revisions have had their release command, as one empty file for each."""

import fcntl
import os
from pathlib import Path

from hotplate.artifacts.trees import FolderLock

_MOST_KEPT = 1000


class Releases:
    """Its methods block, and raise `OSError`."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def has(self, function: str, revision: str) -> bool:
        return (self._folder / function / revision).exists()

    def all(self) -> list[tuple[str, str]]:
        """Each function and revision, oldest first."""
        files = sorted(self._folder.glob("*/*"), key=os.path.getmtime)
        return [(each.parent.name, each.name) for each in files]

    def try_lock(self) -> FolderLock | None:
        """The right to run a release command, which servers and single runs take in turn."""
        self._folder.mkdir(0o700, parents=True, exist_ok=True)
        try:
            return FolderLock(self._folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return None

    def add(self, function: str, revision: str) -> None:
        (own := self._folder / function).mkdir(0o700, parents=True, exist_ok=True)
        (own / revision).touch(0o600)
        for old in sorted(own.iterdir(), key=os.path.getmtime)[:-_MOST_KEPT]:
            old.unlink(missing_ok=True)
