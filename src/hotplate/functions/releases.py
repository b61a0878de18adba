"""Remembers which revisions have had their release command, as one empty file for each."""

import os
from pathlib import Path

_MOST_KEPT = 1000


class Releases:
    """Its methods block, and raise `OSError`."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def has(self, function: str, revision: str) -> bool:
        return (self._folder / function / revision).exists()

    def add(self, function: str, revision: str) -> None:
        for folder in (self._folder.parent, self._folder, own := self._folder / function):
            folder.mkdir(0o700, parents=True, exist_ok=True)
        (own / revision).touch(0o600)
        for old in sorted(own.iterdir(), key=os.path.getmtime)[:-_MOST_KEPT]:
            old.unlink(missing_ok=True)
