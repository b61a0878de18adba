"""Making, linking and removing trees of files."""

import contextlib
import fcntl
import os
import shutil
import stat
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO, Self

DEEPEST = 500
"""How deep a function's folders may nest. Parts of the standard library recurse once for each."""

_OPEN_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


class FolderLock:
    """An `flock` on a folder, held until `release` or the end of a `with` block."""

    def __init__(self, path: Path, how: int) -> None:
        self.path = path
        self._descriptor = os.open(path, os.O_RDONLY)
        try:
            fcntl.flock(self._descriptor, how)
        except OSError:
            self.release()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    def release(self) -> None:
        os.close(self._descriptor)


@contextlib.contextmanager
def scratch_folder(
    parent: Path | None = None, *, prefix: str | None = None, suffix: str | None = None
) -> Iterator[Path]:
    """Like `TemporaryDirectory`, but removed by `remove_tree`, which copes with any depth."""
    folder = Path(tempfile.mkdtemp(suffix, prefix, parent))
    try:
        yield folder
    finally:
        remove_tree(folder)


def make_folder(path: Path | str, mode: int) -> None:
    os.mkdir(path)
    os.chmod(path, mode)  # whatever the umask: the sandbox may be another user


def folders_of(names: Iterable[str]) -> Iterator[str]:
    """Each folder that the files of these relative names lie in, once, and parents first."""
    seen = {""}
    for name in names:
        new = []
        while (name := name.rpartition("/")[0]) not in seen:
            seen.add(name)
            new.append(name)
        yield from reversed(new)


def remove_tree(path: Path) -> None:
    """Removes what it can of a tree. It follows no link, and needs two descriptors at any depth."""
    try:
        here = _enter(str(path), None)
    except OSError:
        return
    try:
        # For each level: the folder's identity, and those in it that are still to be emptied.
        levels = [(os.fstat(here), _remove_files(here))]
        while len(levels) > 1 or levels[0][1]:
            if inner := levels[-1][1]:
                try:
                    below = _enter(inner[-1], here)
                except OSError:
                    _remove_folder(inner.pop(), here)
                    continue
                os.close(here)
                here = below
                levels.append((os.fstat(here), _remove_files(here)))
            else:
                above = os.open("..", _OPEN_FOLDER, dir_fd=here)
                os.close(here)
                here = above
                levels.pop()
                if not os.path.samestat(os.fstat(here), levels[-1][0]):
                    return  # it was moved meanwhile, so this is no longer inside the tree
                _remove_folder(levels[-1][1].pop(), here)
        os.rmdir(path)
    except OSError:
        return
    finally:
        os.close(here)


def _enter(name: str, parent: int | None) -> int:
    """Opens a folder, unlocking it first: a function may make one that its owner cannot use."""
    mode = os.stat(name, dir_fd=parent, follow_symlinks=False).st_mode
    if stat.S_ISDIR(mode) and mode & stat.S_IRWXU != stat.S_IRWXU:
        with contextlib.suppress(OSError):
            os.chmod(name, stat.S_IRWXU, dir_fd=parent)
    return os.open(name, _OPEN_FOLDER, dir_fd=parent)


def _remove_files(folder: int) -> list[str]:
    """Removes the files in a folder, and returns the names of the folders in it."""
    folders = []
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        for entry in list(entries):
            with contextlib.suppress(OSError):
                if entry.is_dir(follow_symlinks=False):
                    folders.append(entry.name)
                else:
                    os.unlink(entry.name, dir_fd=folder)
    return folders


def _remove_folder(name: str, parent: int) -> None:
    with contextlib.suppress(OSError):
        os.rmdir(name, dir_fd=parent)


def link_tree(source: str, target: str) -> None:
    make_folder(target, 0o755)
    link_contents(source, target)


def link_contents(source: str, target: str) -> None:
    waiting = [(source, target)]
    while waiting:
        source, target = waiting.pop()
        with os.scandir(source) as entries:
            for entry in entries:
                copy = f"{target}/{entry.name}"
                if entry.is_symlink():
                    os.symlink(os.readlink(entry.path), copy)
                elif entry.is_dir():
                    make_folder(copy, 0o755)
                    waiting.append((entry.path, copy))
                elif entry.is_file():
                    link_file(entry.path, copy)


def link_file(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:  # another file system, or one without links
        shutil.copy(source, target)


@contextlib.contextmanager
def atomic_write(target: Path) -> Iterator[BinaryIO]:
    """Opens a file for writing that gets its name only once it is complete."""
    target.parent.mkdir(0o700, parents=True, exist_ok=True)
    descriptor, partial = tempfile.mkstemp(suffix=".partial", dir=target.parent)
    try:
        with open(descriptor, "wb") as file:
            yield file
        os.replace(partial, target)
    finally:
        Path(partial).unlink(missing_ok=True)
