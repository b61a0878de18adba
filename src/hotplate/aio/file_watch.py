"""Tells when files change."""

import asyncio
import os
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path

from hotplate.aio.tasks import Tasks

_QUIET_MILLISECONDS = 15
_LONGEST_BURST_MILLISECONDS = 1000
_WATCHING_WITHIN = 0.5


class FileWatch:
    def __init__(self, private: Collection[Path], on_change: Callable[[], None]) -> None:
        self._private = tuple(map(os.path.realpath, private))
        self._on_change = on_change
        self._watched: tuple[set[Path], set[Path]] = set(), set()
        self._tasks = Tasks()
        self._has_failed = False

    async def follow(self, paths: Collection[Path], folders: Collection[Path] = ()) -> None:
        """Files and whole trees, and folders without what lies deeper, in place of any before."""
        wanted = {path.resolve() for path in paths}, {path.resolve() for path in folders}
        if wanted != self._watched:
            self._watched = wanted
            await self._tasks.cancel()
            for each, recursive in zip(wanted, (True, False), strict=True):
                self._tasks.keep(partial(self._watch, each, recursive=recursive), "watch files")

    async def close(self) -> None:
        self._watched = set(), set()
        await self._tasks.cancel()

    async def _watch(self, paths: set[Path], *, recursive: bool) -> None:
        import watchfiles

        usual = watchfiles.DefaultFilter()

        def matters(change: watchfiles.Change, path: str) -> bool:
            near = [each for each in paths if Path(path).is_relative_to(each)]
            is_ours = any(
                Path(path).is_relative_to(each) for each in self._private if Path(each) not in paths
            )
            # By its path within the project, which may itself lie in a folder that is ignored.
            return not is_ours and any(usual(change, os.path.relpath(path, each)) for each in near)

        # A file's folder, because saving often replaces the file itself.
        folders = {path if path.is_dir() or not recursive else path.parent for path in paths}
        if not (folders := set(filter(Path.is_dir, folders))):
            return
        if self._has_failed:  # and may have missed a change
            self._has_failed = False
            asyncio.get_running_loop().call_later(_WATCHING_WITHIN, self._on_change)
        try:
            async for _ in watchfiles.awatch(
                *folders,
                watch_filter=matters,
                step=_QUIET_MILLISECONDS,
                debounce=_LONGEST_BURST_MILLISECONDS,
                recursive=recursive,
                ignore_permission_denied=True,
            ):
                self._on_change()
        except Exception:
            self._has_failed = True
            raise
