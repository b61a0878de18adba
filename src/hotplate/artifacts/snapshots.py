"""Read-only copies of source folders, so that an edit never reaches a running sandbox."""

import contextlib
import errno
import fcntl
import hashlib
import io
import os
import shutil
import stat
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from hotplate.artifacts.source import SourceFile
from hotplate.artifacts.trees import (
    FolderLock,
    folders_of,
    make_folder,
    remove_tree,
    scratch_folder,
)
from hotplate.model.function import Code
from hotplate.model.units import KIB

_SHARED = "large-files"
"""Holds a hard link to each large file, by which the next snapshot finds it."""


def digest(files: Sequence[SourceFile]) -> str:
    return _combine(files, map(_part, files))


def is_large(file: SourceFile) -> bool:
    """Whether a file is worth sending and storing only once."""
    return file.size >= 256 * KIB and file.link is None


class Snapshots:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def take(self, files: Sequence[SourceFile]) -> Code:
        parts = list(map(_part, files))
        name = _combine(files, parts)
        if not (self._folder / name).exists():
            try:
                name = self._copy(files, parts)
            except OSError as error:
                if error.errno in (errno.ENOSPC, errno.EDQUOT):
                    advice = f"the disk of {self._folder} is full; free some space, and reload"
                    raise OSError(error.errno, advice, "the code") from None
                raise
        folders = sum(1 for _ in folders_of(file.name for file in files)) + bool(files)
        return Code(name, str(self._folder / name), folders + sum(not f.is_folder for f in files))

    def prune(self, keep: Collection[Code]) -> None:
        """Removes all other snapshots. Running sandboxes have hard links, and so miss nothing.

        It does nothing while the folder has a shared lock, as it has throughout a takeover.
        """
        unless_shared = fcntl.LOCK_EX | fcntl.LOCK_NB
        with contextlib.suppress(OSError), FolderLock(self._folder, unless_shared):
            self._prune(keep)

    def _prune(self, keep: Collection[Code]) -> None:
        wanted = {_SHARED, *(code.digest for code in keep)}
        for snapshot in self._folder.glob("*"):
            if snapshot.name not in wanted:
                # Out of the way first: half a snapshot must never be found under its digest.
                with contextlib.suppress(OSError):  # the next time may do
                    remove_tree(snapshot.rename(snapshot.with_suffix(".old")))
        for file in self._folder.glob(f"{_SHARED}/*"):
            with contextlib.suppress(OSError):
                if file.stat().st_nlink == 1:
                    file.unlink()

    def _copy(self, files: Sequence[SourceFile], parts: Sequence[bytes]) -> str:
        self._folder.mkdir(0o700, parents=True, exist_ok=True)
        with scratch_folder(self._folder, suffix=".partial") as partial:
            partial.chmod(0o755)
            for folder in folders_of(file.name for file in files):
                make_folder(partial / folder, 0o755)
            copies = [SourceFile(f.name, str(partial / f.name), f.size, link=f.link) for f in files]
            # Of the copies, since the originals may have changed in the meantime.
            name = _combine(copies, list(map(self._place, files, parts, copies)))
            if not (self._folder / name).exists():
                partial.rename(self._folder / name)
            return name

    def _place(self, file: SourceFile, part: bytes, copy: SourceFile) -> bytes:
        """Copies a file, or links to an earlier copy of a large one. Returns the copy's hash."""
        path = Path(copy.path)
        if not is_large(file):
            _copy_file(file, path)
            return _part(copy)
        mode = _mode(file)
        shared = self._folder / _SHARED / f"{part.hex()}-{mode:o}"
        with contextlib.suppress(OSError):  # there is none, or the file system has no links
            os.link(shared, path)
            if _part(copy) == part and stat.S_IMODE(path.stat().st_mode) == mode:
                return part
        path.unlink(missing_ok=True)
        _copy_file(file, path)
        with contextlib.suppress(OSError):
            shared.parent.mkdir(exist_ok=True)
            shared.unlink(missing_ok=True)
            os.link(path, shared)
        return _part(copy)


def _combine(files: Iterable[SourceFile], parts: Iterable[bytes]) -> str:
    whole = hashlib.sha256()
    for file, part in zip(files, parts, strict=True):
        whole.update(b"%b\0%o\0%b" % (os.fsencode(file.name), _mode(file), part))
    return whole.hexdigest()[:32]


def _part(file: SourceFile) -> bytes:
    with _content(file) as content:
        return hashlib.file_digest(content, "sha256").digest()


def _copy_file(file: SourceFile, copy: Path) -> None:
    if file.link is not None:
        copy.symlink_to(file.link)
    elif not file.is_folder:
        if file.content is None:
            shutil.copyfile(file.path, copy)
        else:
            copy.write_bytes(file.content)
        copy.chmod(_mode(file))


def _content(file: SourceFile) -> io.BufferedIOBase:
    if file.is_folder or file.link is not None:
        return io.BytesIO(os.fsencode(file.link or ""))
    return open(file.path, "rb") if file.content is None else io.BytesIO(file.content)


def _mode(file: SourceFile) -> int:
    if file.is_folder or file.link is not None:
        return stat.S_IFDIR if file.is_folder else stat.S_IFLNK
    # Readable by all, because a sandbox may be another user. The folder above is private.
    return 0o555 if os.stat(file.path).st_mode & 0o100 else 0o444
