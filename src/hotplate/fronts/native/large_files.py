"""The large files of uploads, each of which is stored once.

An upload's large files lie in a folder beside its zip, named by their SHA-256. Uploads that have
the same file have hard links to it, so it goes when the last of them does. Every method blocks.
"""

import contextlib
import os
from collections.abc import Mapping
from pathlib import Path

from hotplate.artifacts.source import file_digest
from hotplate.artifacts.trees import link_file
from hotplate.store.durable import flush_to_disk

SUFFIX = ".files"


class LargeFiles:
    def __init__(self, uploads: Path) -> None:
        self._uploads = uploads

    def folder(self, upload: str) -> Path:
        return self._uploads / f"{upload}{SUFFIX}"

    def find(self, digest: str) -> Path | None:
        """An undamaged copy of a file, from any upload."""
        damaged = set()
        for file in self._uploads.glob(f"*{SUFFIX}/{digest}"):
            with contextlib.suppress(FileNotFoundError):  # its upload has just been removed
                if (inode := file.stat().st_ino) not in damaged and file_digest(file) == digest:
                    return file
                damaged.add(inode)
        return None

    def keep(self, upload: str, files: Mapping[str, Path]) -> None:
        """Gives an upload its files, by digest, in place of any copies that may be damaged."""
        folder = self.folder(upload)
        folder.mkdir(exist_ok=True)
        for digest, file in files.items():
            kept, partial = folder / digest, folder / "partial"
            if not (kept.exists() and kept.samefile(file)):
                partial.unlink(missing_ok=True)
                link_file(str(file), str(partial))
                sync(partial)
                partial.replace(kept)
        sync(folder)


def sync(path: Path) -> None:
    """Returns once a file, or a folder's list of files, would survive a power cut."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        flush_to_disk(descriptor)
    finally:
        os.close(descriptor)
