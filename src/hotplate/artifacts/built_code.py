"""Code as builds have left it, kept by the hash of what went into each build."""

import contextlib
import fcntl
import os
import tempfile
import time
from collections.abc import Collection
from pathlib import Path
from typing import IO

from hotplate.agent.frames import DELETED
from hotplate.artifacts import zips
from hotplate.artifacts.pins import Pins
from hotplate.artifacts.supplier import Supplier
from hotplate.artifacts.targets import Artifact
from hotplate.artifacts.trees import FolderLock, link_file, make_folder, remove_tree
from hotplate.model.function import Code
from hotplate.model.limits import Limits

_SPARE = 4
"""How many builds to keep that nothing uses, for a rollback or an edit that is undone."""
_ABANDONED_AFTER = 3600.0
"""The age past which a partial build is a killed process's. Single runs share the folder."""


class BuiltCode:
    """A folder of built trees, each named only once it is whole. Its methods block."""

    def __init__(
        self,
        folder: Path,
        limits: Limits,
        supplier: Supplier | None = None,
        pins: Pins | None = None,
    ) -> None:
        self._folder, self.limits, self.pins = folder, limits, pins
        self.supplier = supplier or Supplier(folder)
        self._entries: dict[str, int] = {}

    def find(self, artifact: Artifact, former: str = "") -> Code | None:
        """`former` is the name that an earlier hotplate gave the same build."""
        with contextlib.suppress(OSError):  # it is built again instead
            self.supplier.adopt(artifact, former)
        path = self.supplier.path_of(artifact)
        try:
            os.utime(path)  # which `prune` goes by
        except FileNotFoundError:
            return None
        if (key := path.name) not in self._entries:
            self._entries[key] = 1 + sum(len(dirs + files) for _, dirs, files in os.walk(path))
        self.supplier.on_use(artifact, path)
        return Code(key, str(path), self._entries[key])

    def receiving(self) -> IO[bytes]:
        self._folder.parent.mkdir(0o700, parents=True, exist_ok=True)
        self._folder.mkdir(0o700, exist_ok=True)
        return tempfile.NamedTemporaryFile(suffix=".partial", dir=self._folder)

    def assemble(self, source: Code, changes: IO[bytes], built: Path) -> None:
        """Lays an untrusted zip of changes over `source`. Raises `ValueError` and `OSError`."""
        changes.flush()
        zips.unpack(Path(changes.name), built, self.limits)
        deleted = os.fsdecode((built / DELETED).read_bytes()).split("\0")
        (built / DELETED).unlink()
        _make_read_only(built)
        _link_missing(source.path, str(built), {f"{source.path}/{name}" for name in deleted})

    def prune(self, keep: Collection[str]) -> None:
        """`keep` has names, or digests that stand for every target's."""
        # A takeover holds a shared lock. After that or any other failure, the next time may do.
        with contextlib.suppress(OSError), FolderLock(self._folder, fcntl.LOCK_EX | fcntl.LOCK_NB):
            wanted = {*keep, *(self.pins.digests() if self.pins else ())}
            unused = [
                each
                for each in sorted(self._folder.iterdir(), key=os.path.getmtime)
                if not each.suffix and wanted.isdisjoint({each.name, each.name.partition("-")[0]})
            ]
            for path in unused[:-_SPARE]:
                self._entries.pop(path.name, None)
                remove_tree(path.rename(path.with_suffix(".old")))
            for path in self._folder.glob("*.*"):
                if path.stat().st_mtime < time.time() - _ABANDONED_AFTER:
                    remove_tree(path)
                    path.unlink(missing_ok=True)


def _make_read_only(tree: Path) -> None:
    """Gives a tree a snapshot's modes, since sandboxes share its files and may be another user."""
    for folder, _, files in os.walk(tree):
        os.chmod(folder, 0o755)
        for path in (os.path.join(folder, name) for name in files):
            if not os.path.islink(path):
                os.chmod(path, 0o555 if os.stat(path).st_mode & 0o100 else 0o444)


def _link_missing(source: str, target: str, deleted: Collection[str]) -> None:
    """Links in the files that the build left alone. It follows none of the build's links."""
    waiting = [(source, target)]
    while waiting:
        source, target = waiting.pop()
        with os.scandir(source) as entries:
            for entry in (each for each in entries if each.path not in deleted):
                copy = f"{target}/{entry.name}"
                if entry.is_dir(follow_symlinks=False):
                    if not os.path.lexists(copy):
                        make_folder(copy, 0o755)
                    if os.path.isdir(copy) and not os.path.islink(copy):
                        waiting.append((entry.path, copy))
                elif os.path.lexists(copy):
                    continue
                elif entry.is_symlink():
                    os.symlink(os.readlink(entry.path), copy)
                else:
                    link_file(entry.path, copy)
