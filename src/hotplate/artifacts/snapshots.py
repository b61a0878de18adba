"""Read-only copies of source folders, so that an edit never reaches a running sandbox."""

import contextlib
import errno
import hashlib
import io
import os
import shutil
import stat
from collections.abc import Collection, Sequence
from pathlib import Path

from hotplate.artifacts.source import SourceFile
from hotplate.artifacts.trees import folders_of, make_folder, remove_tree, scratch_folder
from hotplate.model.function import Code


def digest(files: Sequence[SourceFile]) -> str:
    whole = hashlib.sha256()
    for file in files:
        with _content(file) as content:
            part = hashlib.file_digest(content, "sha256").digest()
        whole.update(b"%b\0%o\0%b" % (os.fsencode(file.name), _mode(file), part))
    return whole.hexdigest()[:32]


class Snapshots:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def take(self, files: Sequence[SourceFile]) -> Code:
        name = digest(files)
        if not (self._folder / name).exists():
            try:
                name = self._copy(files)
            except OSError as error:
                if error.errno in (errno.ENOSPC, errno.EDQUOT):
                    advice = f"the disk of {self._folder} is full; free some space, and reload"
                    raise OSError(error.errno, advice, "the code") from None
                raise
        folders = sum(1 for _ in folders_of(file.name for file in files)) + bool(files)
        return Code(name, str(self._folder / name), folders + sum(not f.is_folder for f in files))

    def prune(self, keep: Collection[Code]) -> None:
        """Removes all other snapshots. Running sandboxes have hard links, and so miss nothing."""
        wanted = {code.digest for code in keep}
        for snapshot in self._folder.glob("*"):
            if snapshot.name not in wanted:
                # Out of the way first: half a snapshot must never be found under its digest.
                with contextlib.suppress(OSError):  # the next time may do
                    remove_tree(snapshot.rename(snapshot.with_suffix(".old")))

    def _copy(self, files: Sequence[SourceFile]) -> str:
        self._folder.mkdir(0o700, parents=True, exist_ok=True)
        with scratch_folder(self._folder, suffix=".partial") as partial:
            partial.chmod(0o755)
            for folder in folders_of(file.name for file in files):
                make_folder(partial / folder, 0o755)
            copies = [_copy_file(file, partial / file.name) for file in files]
            # Of the copy, since the originals may have changed in the meantime.
            name = digest(copies)
            if not (self._folder / name).exists():
                partial.rename(self._folder / name)
            return name


def _copy_file(file: SourceFile, copy: Path) -> SourceFile:
    if file.link is not None:
        copy.symlink_to(file.link)
    elif not file.is_folder:
        if file.content is None:
            shutil.copyfile(file.path, copy)
        else:
            copy.write_bytes(file.content)
        copy.chmod(_mode(file))
    return SourceFile(file.name, str(copy), file.size, link=file.link)


def _content(file: SourceFile) -> io.BufferedIOBase:
    if file.is_folder or file.link is not None:
        return io.BytesIO(os.fsencode(file.link or ""))
    return open(file.path, "rb") if file.content is None else io.BytesIO(file.content)


def _mode(file: SourceFile) -> int:
    if file.is_folder or file.link is not None:
        return stat.S_IFDIR if file.is_folder else stat.S_IFLNK
    # Readable by all, because a sandbox may be another user. The folder above is private.
    return 0o555 if os.stat(file.path).st_mode & 0o100 else 0o444
