"""Installed sets of dependencies. Servers and single runs share the folder, so use is by lock."""

import contextlib
import fcntl
import os
import shutil
import tempfile
from collections.abc import Collection, Iterator
from pathlib import Path

from hotplate.artifacts.trees import remove_tree
from hotplate.model.function import Dependencies


class HeldFolder:
    """It is not pruned until this is released."""

    def __init__(self, path: Path, how: int = fcntl.LOCK_SH) -> None:
        self.path = path
        self._lock = os.open(path, os.O_RDONLY)
        try:
            fcntl.flock(self._lock, how | fcntl.LOCK_NB)
        except OSError:
            self.release()
            raise

    def release(self) -> None:
        os.close(self._lock)


class DependencySets:
    """A set's folder has its name only once it is whole. These methods block."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def hold(self, dependencies: Dependencies, platform: str) -> HeldFolder | None:
        try:
            return HeldFolder(self._folder / f"{dependencies.digest}-{platform}")
        except (FileNotFoundError, BlockingIOError):
            return None

    @contextlib.contextmanager
    def holding_all(self, built_before: float) -> Iterator[None]:
        """For when it is not known which functions there are, and so which sets they need."""
        with contextlib.ExitStack() as stack:
            for path in self._folder.glob("*"):
                with contextlib.suppress(OSError):  # it is being removed
                    if not path.suffix and path.stat().st_mtime <= built_before:
                        stack.callback(HeldFolder(path).release)
            yield

    def add(self, dependencies: Dependencies, platform: str, built: Path) -> None:
        self._folder.parent.mkdir(0o700, parents=True, exist_ok=True)
        self._folder.mkdir(0o700, exist_ok=True)
        partial = HeldFolder(Path(tempfile.mkdtemp(suffix=".partial", dir=self._folder)))
        try:
            # The build made this, and a link would have us mount whatever it pleased.
            if built.is_symlink() or not built.is_dir():
                raise NotADirectoryError(0, "the build left no folder of packages")
            try:
                moved = Path(shutil.move(built, partial.path))
            except RecursionError:  # in copying to another file system
                raise OSError(0, "the build's folders are nested too deeply") from None
            moved.chmod(0o755)
            target = self._folder / f"{dependencies.digest}-{platform}"
            with contextlib.suppress(OSError) if target.exists() else contextlib.nullcontext():
                moved.rename(target)  # another process may have built the same
        finally:
            remove_tree(partial.path)
            partial.release()

    def prune(self, keep: Collection[Dependencies]) -> None:
        wanted = {each.digest for each in keep}
        for path in self._folder.glob("*"):
            if path.suffix or path.name.partition("-")[0] not in wanted:
                with contextlib.suppress(OSError):  # it is in use
                    held = HeldFolder(path, fcntl.LOCK_EX)
                    try:
                        remove_tree(path.rename(path.with_suffix(".old")))
                    finally:
                        held.release()
