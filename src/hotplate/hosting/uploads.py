"""Folders that were deployed. Each is kept as the zip that it came in, and unpacked for reading.

Every method blocks.
"""

import contextlib
import hashlib
import os
import tempfile
from collections.abc import Collection
from pathlib import Path
from typing import IO

from hotplate.artifacts import zips
from hotplate.artifacts.trees import remove_tree
from hotplate.model.limits import Limits


class Uploads:
    def __init__(self, folder: Path, limits: Limits) -> None:
        self._folder = folder
        self._limits = limits

    def receiving(self) -> IO[bytes]:
        """A file that leaves nothing behind, unless it is given to `keep`."""
        self._folder.mkdir(0o700, exist_ok=True)
        return tempfile.NamedTemporaryFile(suffix=".partial", dir=self._folder)

    def keep(self, received: IO[bytes]) -> str:
        """Returns its digest, once it would survive a power cut."""
        received.flush()
        os.fsync(received.fileno())
        with open(received.name, "rb") as content:
            digest = hashlib.file_digest(content, "sha256").hexdigest()[:32]
        with contextlib.suppress(FileExistsError):
            os.link(received.name, self._archive(digest))
        for folder in (self._folder, self._folder.parent):
            descriptor = os.open(folder, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
        return digest

    def unpacked(self, digest: str) -> Path:
        """It stays, so that a start needs no free space. Raises `ValueError` and `OSError`."""
        archive, folder = self._archive(digest), self._folder / digest
        if not (folder.exists() and zips.is_unpacked(archive, folder)):
            remove_tree(folder)
            zips.unpack(archive, folder, self._limits)
        return folder

    def prune(self, kept: Collection[str], serving: Collection[str], *, partials: bool) -> None:
        """`partials` are those being received, which at the start are a killed server's."""
        for path in self._folder.glob("*"):
            if path.is_dir():
                if path.name not in serving:
                    remove_tree(path)
            elif path.stem not in kept if path.suffix == ".zip" else partials:
                path.unlink()

    def _archive(self, digest: str) -> Path:
        return self._folder / f"{digest}.zip"
