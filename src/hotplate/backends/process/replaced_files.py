"""Notices when the host replaces a file that a zygote's view holds by its inode."""

import os
from collections.abc import Iterable

from hotplate.agent.paths import REPLACEABLE


class ReplacedFiles:
    def __init__(self) -> None:
        """Make it before the zygote starts, so that no replacement falls between the two."""
        self._inodes = {path: _inode(path) for path in REPLACEABLE}
        self._targets = {path: os.path.realpath(path) for path in REPLACEABLE}
        self._held: set[str] = set()

    def hold(self, paths: Iterable[str]) -> None:
        """Names files that the view shows singly. It shows the others through their folders."""
        self._held.update(path for path in paths if path in REPLACEABLE)

    def first(self) -> str | None:
        """A file that the zygote's forks would not see as the host does, if there is one."""
        for path, known in self._inodes.items():
            if (inode := _inode(path)) != known:
                if path in self._held or os.path.realpath(path) != self._targets[path]:
                    return path
                self._inodes[path] = inode
        return None


def _inode(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino
