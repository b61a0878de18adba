"""The folders through which code reaches sandboxes.

A fork cannot mount anything once it is confined. So each has an empty folder, its slot, and at
specialization the code is put there from outside, as a tree of hard links to the snapshot.
"""

import asyncio
import contextlib
import itertools
import os
import tempfile
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from hotplate.artifacts.trees import link_contents, link_tree, make_folder, remove_tree
from hotplate.engine.tasks import Tasks, finish_in_thread
from hotplate.model.function import Code

_SMALL_TREE = 16
_SPARE_DELAY = 0.01
_OUTSIDE = "outside"


@dataclass(frozen=True, slots=True)
class ZygoteFolders:
    base: Path

    @property
    def root(self) -> Path:
        return self.base / "root"

    @property
    def slots(self) -> Path:
        return self.base / "slots"

    @property
    def scratch(self) -> Path:
        """Stands in for a private /tmp where there are no namespaces."""
        return self.base / "scratch"


class Workspace:
    """`folder` is this server's alone. Whatever is in it at the start is a leftover."""

    def __init__(self, folder: Path) -> None:
        self._own = self._folder = folder
        self._numbers = itertools.count(1)
        self._spares: dict[Code, Path | None] = {}
        self._tasks = Tasks()

    def open(self) -> None:
        self._clear()
        self._own.mkdir(0o700, parents=True)

    def move_outside(self) -> None:
        """Without mounts, a sandbox needs a path to its slot that is not in a private folder."""
        self._folder = Path(tempfile.mkdtemp(prefix="hotplate-")).resolve()
        (self._own / _OUTSIDE).symlink_to(self._folder)
        self._folder.chmod(0o711)

    async def close(self) -> None:
        await self._tasks.join()
        await asyncio.to_thread(self._clear)

    def zygote_folders(self) -> ZygoteFolders:
        folders = ZygoteFolders(self._folder / f"zygote-{next(self._numbers)}")
        for folder in (folders.base, folders.root, folders.slots):
            make_folder(folder, 0o711)
        make_folder(folders.scratch, 0o1733)
        return folders

    async def keep_spares(self, codes: Collection[Code]) -> None:
        """Keeps a linked tree ready for each large snapshot, so that placing it is one rename."""
        unwanted = [self._spares.pop(code) for code in self._spares.keys() - set(codes)]
        for code in codes:
            if code.entries > _SMALL_TREE and code not in self._spares:
                self._spares[code] = None
                self._tasks.spawn(self._make_spare(code), "link a spare tree")
        for spare in filter(None, unwanted):
            await asyncio.to_thread(remove_tree, spare)
        await self._tasks.join()

    async def place(self, code: Code, target: Path) -> None:
        """`target` is an empty folder, made ahead because that takes longer than the rest."""
        if spare := self._spares.get(code):
            spare.rename(target)
            self._spares[code] = None
            self._tasks.spawn(self._make_spare(code), "link a spare tree")
        elif code.entries <= _SMALL_TREE:
            link_contents(code.path, str(target))
        else:
            await finish_in_thread(link_contents, code.path, str(target))

    async def _make_spare(self, code: Code) -> None:
        await asyncio.sleep(_SPARE_DELAY)  # the call that took the last one goes first
        spare = self._folder / f"spare-{next(self._numbers)}"
        with contextlib.suppress(OSError):  # `place` meets the error itself
            await asyncio.to_thread(link_tree, code.path, str(spare))
            if self._spares.get(code, spare) is None:
                self._spares[code] = spare
                return
        await asyncio.to_thread(remove_tree, spare)

    def _clear(self) -> None:
        with contextlib.suppress(OSError):
            outside = (self._own / _OUTSIDE).readlink()
            if outside.lstat().st_uid == os.getuid():
                remove_tree(outside)
        remove_tree(self._own)
