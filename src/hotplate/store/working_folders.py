"""Keeps apart the working files of servers that overlap in one state folder, as in a takeover.

Each server locks the folder with the lowest free number. Number 0 is `sandboxes/` itself, and
number N is `sandboxes/server-N/`. A folder that nobody has locked is that of a server that has
ended, however it did.
"""

import contextlib
import fcntl
import itertools
import os
from collections.abc import Iterator
from pathlib import Path

_PREFIX = "server-"


class WorkingFolders:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.number = 0
        """This server's."""

    @property
    def own(self) -> Path:
        return self._folder(self.number)

    @contextlib.contextmanager
    def claim(self) -> Iterator[None]:
        for self.number in itertools.count():
            self.own.mkdir(exist_ok=True)
            with _locked(self.own, fcntl.LOCK_EX) as is_ours:
                if is_ours:
                    yield
                    return

    def is_another_s(self, number: int) -> bool:
        """Whether a server other than this one is running with that number."""
        if number == self.number:
            return False
        try:
            with _locked(self._folder(number), fcntl.LOCK_SH) as is_free:
                return not is_free
        except FileNotFoundError:
            return False

    def are_others_running(self) -> bool:
        return any(map(self.is_another_s, (0, *self._later_numbers())))

    def abandoned(self) -> Iterator[Path]:
        """The numbered folders that nobody uses. Each is locked while it is yielded."""
        for folder in map(self._folder, self._later_numbers()):
            with _locked(folder, fcntl.LOCK_EX) as is_free:
                if is_free:
                    yield folder

    def _folder(self, number: int) -> Path:
        return self.root / f"{_PREFIX}{number}" if number else self.root

    def _later_numbers(self) -> list[int]:
        endings = (each.name.removeprefix(_PREFIX) for each in self.root.glob(f"{_PREFIX}*"))
        return [int(each) for each in endings if each.isdecimal()]


@contextlib.contextmanager
def _locked(folder: Path, how: int) -> Iterator[bool]:
    """Says whether the lock was free, and so is held for the block."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, how | fcntl.LOCK_NB)
        except BlockingIOError:
            is_held = False
        else:
            is_held = True
        yield is_held
    finally:
        os.close(descriptor)
