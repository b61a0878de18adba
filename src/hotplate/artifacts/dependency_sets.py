"""Installed sets of dependencies. Servers and single runs share the folder, so use is by lock."""

import contextlib
import fcntl
import os
import shutil
from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path

from hotplate.artifacts.bake import is_baked
from hotplate.artifacts.pins import Pins
from hotplate.artifacts.supplier import Supplier
from hotplate.artifacts.targets import Artifact
from hotplate.artifacts.trees import FolderLock, remove_tree
from hotplate.model.function import Dependencies

_SHARED, _EXCLUSIVE = (how | fcntl.LOCK_NB for how in (fcntl.LOCK_SH, fcntl.LOCK_EX))
_SPARE = 4
"""How many sets to keep that nothing uses, for a return to the served folder's last release."""
_BAKES = 3
"""Each fresh bake of a manifest is a set of its own. One that is needed is unpacked again."""


class DependencySets:
    """A folder of installed sets, each named only once it is whole. Its methods block."""

    def __init__(
        self, folder: Path, supplier: Supplier | None = None, pins: Pins | None = None
    ) -> None:
        self._folder, self._pins = folder, pins
        self.supplier = supplier or Supplier(folder)

    def acquire(self, artifact: Artifact) -> FolderLock | None:
        """Keeps the set from being pruned until the lock is released. None if it is not built."""
        try:
            lock = FolderLock(self.supplier.path_of(artifact), _SHARED)
        except (FileNotFoundError, BlockingIOError):
            return None
        self.supplier.on_use(artifact, lock.path)
        return lock

    @contextlib.contextmanager
    def locking_all(self, built_before: float) -> Iterator[None]:
        """Locks every older set, for when it is not known which ones the functions need."""
        with contextlib.ExitStack() as stack:
            for path in self._folder.glob("*"):
                with contextlib.suppress(OSError):  # it is being removed
                    if not path.suffix and path.stat().st_mtime <= built_before:
                        stack.enter_context(FolderLock(path, _SHARED))
            yield

    def add(self, artifact: Artifact, built: Path) -> None:
        with self.supplier.staging() as partial:
            # The build made this, and a link would have us mount whatever it pleased.
            if built.is_symlink() or not built.is_dir():
                raise NotADirectoryError(0, "the build left no folder of packages")
            try:
                moved = Path(shutil.move(built, partial))
            except RecursionError:  # in copying to another file system
                raise OSError(0, "the build's folders are nested too deeply") from None
            moved.chmod(0o755)
            self.supplier.place(moved, artifact.name)

    def prune(self, keep: Collection[Dependencies]) -> None:
        """Removes all but a few of the sets that neither `keep` nor a kept version names."""
        try:
            pinned = self._pins.digests() if self._pins else set()
        except OSError:
            return
        wanted = pinned | {each.digest for each in keep}
        spare: list[Path] = []
        baked: defaultdict[str, list[Path]] = defaultdict(list)
        for path in self._folder.glob("*"):
            if path.suffix:
                _remove(path)
            elif (digest := path.name.partition("-")[0]) not in wanted:
                spare.append(path)
            else:
                _note_wanted(path)
                baked[digest] += [path] * is_baked(path.name)
        with contextlib.suppress(OSError):  # another process is pruning
            extra = sorted(spare, key=os.path.getctime)[:-_SPARE]
            for paths in baked.values():
                extra += sorted(paths, key=os.path.getmtime)[:-_BAKES]
            for path in extra:
                _remove(path)


def _remove(path: Path) -> None:
    # The lock is refused for a set that is in use.
    with contextlib.suppress(OSError), FolderLock(path, _EXCLUSIVE):
        remove_tree(path.rename(path.with_suffix(".old")))


def _note_wanted(path: Path) -> None:
    """Moves its ctime alone, since its mtime says when it was built."""
    with contextlib.suppress(OSError):
        status = path.stat()
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
