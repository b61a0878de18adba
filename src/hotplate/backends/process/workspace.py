"""The folders through which code reaches sandboxes.

A fork cannot mount anything once it is confined. So each has an empty folder, its slot, and at
specialization the code is put there from outside, as a tree of hard links to the snapshot.
"""

import asyncio
import contextlib
import itertools
import os
import tempfile
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple
from weakref import WeakValueDictionary

from hotplate.aio.tasks import Tasks, finish
from hotplate.artifacts.trees import link_contents, link_tree, make_folder, remove_tree
from hotplate.model.function import Code

SMALL_TREE = 16
"""The most files and folders that are linked or unlinked without a thread."""
_SPARE_DELAY = 0.01
_OUTSIDE = "outside"
_MAX_THREADS = 16
_PLACING, _PREPARING, _REMOVING = "placing", "sparing", "removing"


class ZygoteFolders(NamedTuple):
    base: Path
    root: Path
    slots: Path
    scratch: Path
    """The folder that stands in for a private /tmp where there are no namespaces."""


class Workspace:
    """A folder that is this server's alone. Whatever is in it at the start is removed."""

    def __init__(self, folder: Path) -> None:
        self._own = self._folder = folder
        self._numbers = itertools.count(1)
        self._spares: dict[Code, Path | None] = {}
        self._tasks = Tasks()
        self._threads = ThreadPoolExecutor(_MAX_THREADS, "trees")
        self._locks: WeakValueDictionary[tuple[str, Code | None], asyncio.Lock]
        self._locks = WeakValueDictionary()

    def open(self) -> None:
        remove_workspace(self._own)
        self._own.mkdir(0o700, parents=True)

    def move_outside(self) -> None:
        """Moves to a temporary folder: without mounts, a slot cannot be in a private one."""
        self._folder = Path(tempfile.mkdtemp(prefix="hotplate-")).resolve()
        (self._own / _OUTSIDE).symlink_to(self._folder)
        self._folder.chmod(0o711)

    async def close(self) -> None:
        await self._tasks.join()
        await asyncio.to_thread(remove_workspace, self._own)
        self._threads.shutdown(wait=False)

    def zygote_folders(self) -> ZygoteFolders:
        base = self._folder / f"zygote-{next(self._numbers)}"
        folders = ZygoteFolders(base, base / "root", base / "slots", base / "scratch")
        for folder in folders:
            make_folder(folder, 0o1733 if folder is folders.scratch else 0o711)
        return folders

    async def keep_spares(self, codes: Collection[Code]) -> None:
        """Keeps a linked tree ready for each large snapshot, so that placing it is one rename."""
        unwanted = [self._spares.pop(code) for code in self._spares.keys() - set(codes)]
        for code in codes:
            if code.entries > SMALL_TREE and code not in self._spares:
                self._spares[code] = None
                self._tasks.spawn(self._make_spare(code), "link a spare tree")
        for spare in filter(None, unwanted):
            await self._run_in_thread(_REMOVING, None, remove_tree, spare)
        await self._tasks.join()

    async def place(self, code: Code, target: Path) -> None:
        """Links the code into `target`, an empty folder made ahead because that is slow."""
        if spare := self._spares.get(code):
            spare.rename(target)
            self._spares[code] = None
            self._tasks.spawn(self._make_spare(code), "link a spare tree")
        elif code.entries <= SMALL_TREE:
            link_contents(code.path, str(target))
        else:
            await self._run_in_thread(_PLACING, code, link_contents, code.path, str(target))

    async def clean_up(self, code: Code | None, work: Callable[[], None]) -> None:
        """Runs the work of removing a slot that holds this code."""
        await self._run_in_thread(_REMOVING, code, work)

    async def _run_in_thread(
        self, kind: str, code: Code | None, work: Callable[..., object], *arguments: object
    ) -> None:
        """Runs work off the default pool, with one thread per large tree and kind of work."""
        is_large = code is not None and code.entries > SMALL_TREE
        lock = self._locks.setdefault((kind, code), asyncio.Lock()) if is_large else None
        async with lock or contextlib.nullcontext():
            await finish(asyncio.wrap_future(self._threads.submit(work, *arguments)))

    async def _make_spare(self, code: Code) -> None:
        await asyncio.sleep(_SPARE_DELAY)  # the call that took the last one goes first
        spare = self._folder / f"spare-{next(self._numbers)}"
        with contextlib.suppress(OSError):  # `place` meets the error itself
            await self._run_in_thread(_PREPARING, code, link_tree, code.path, str(spare))
            if self._spares.get(code, spare) is None:
                self._spares[code] = spare
                return
        await self._run_in_thread(_REMOVING, code, remove_tree, spare)


def remove_workspace(folder: Path) -> None:
    """Removes a workspace's folder, and the temporary one that it may have moved to."""
    with contextlib.suppress(OSError):
        outside = (folder / _OUTSIDE).readlink()
        if outside.lstat().st_uid == os.getuid():
            remove_tree(outside)
    remove_tree(folder)
