"""Installed sets of dependencies. Servers and single runs share the folder, so use is by lock."""

import contextlib
import fcntl
import shutil
from collections.abc import Collection, Iterator
from pathlib import Path

from hotplate.artifacts.trees import FolderLock, remove_tree, scratch_folder
from hotplate.model.function import Dependencies

_SHARED, _EXCLUSIVE = (how | fcntl.LOCK_NB for how in (fcntl.LOCK_SH, fcntl.LOCK_EX))


class DependencySets:
    """A folder of installed sets, each named only once it is whole. Its methods block."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def acquire(self, dependencies: Dependencies, platform: str) -> FolderLock | None:
        """Keeps the set from being pruned until the lock is released. None if it is not built."""
        try:
            return FolderLock(self._folder / f"{dependencies.digest}-{platform}", _SHARED)
        except (FileNotFoundError, BlockingIOError):
            return None

    @contextlib.contextmanager
    def locking_all(self, built_before: float) -> Iterator[None]:
        """Locks every older set, for when it is not known which ones the functions need."""
        with contextlib.ExitStack() as stack:
            for path in self._folder.glob("*"):
                with contextlib.suppress(OSError):  # it is being removed
                    if not path.suffix and path.stat().st_mtime <= built_before:
                        stack.enter_context(FolderLock(path, _SHARED))
            yield

    def add(self, dependencies: Dependencies, platform: str, built: Path) -> None:
        self._folder.parent.mkdir(0o700, parents=True, exist_ok=True)
        self._folder.mkdir(0o700, exist_ok=True)
        with (
            scratch_folder(self._folder, suffix=".partial") as partial,
            FolderLock(partial, _SHARED),
        ):
            # The build made this, and a link would have us mount whatever it pleased.
            if built.is_symlink() or not built.is_dir():
                raise NotADirectoryError(0, "the build left no folder of packages")
            try:
                moved = Path(shutil.move(built, partial))
            except RecursionError:  # in copying to another file system
                raise OSError(0, "the build's folders are nested too deeply") from None
            moved.chmod(0o755)
            target = self._folder / f"{dependencies.digest}-{platform}"
            with contextlib.suppress(OSError) if target.exists() else contextlib.nullcontext():
                moved.rename(target)  # another process may have built the same

    def prune(self, keep: Collection[Dependencies]) -> None:
        wanted = {each.digest for each in keep}
        for path in self._folder.glob("*"):
            if path.suffix or path.name.partition("-")[0] not in wanted:
                # The lock is refused for a set that is in use.
                with contextlib.suppress(OSError), FolderLock(path, _EXCLUSIVE):
                    remove_tree(path.rename(path.with_suffix(".old")))
