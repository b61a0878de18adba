"""Folders that were deployed. Each is kept as the zip that it came in, and unpacked for reading.

Every method blocks.
"""

import contextlib
import hashlib
import os
import tempfile
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import IO

from hotplate.artifacts import zips
from hotplate.artifacts.trees import remove_tree
from hotplate.model.errors import SetupError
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

    @contextlib.contextmanager
    def unpacked(self, digest: str) -> Iterator[Path]:
        """Raises `SetupError` and `OSError`."""
        # At the same path each time, since a path can find its way into a revision.
        folder = self._folder / f"{digest}.unpacked"
        remove_tree(folder)
        try:
            try:
                zips.unpack(self._archive(digest), folder, self._limits)
            except ValueError as error:
                raise SetupError(f"the upload cannot be unpacked: {error}") from None
            yield folder
        finally:
            remove_tree(folder)

    def prune(self, keep: Collection[str], *, strays: bool = False) -> None:
        """`strays` are what a server that was killed has left."""
        for path in self._folder.glob("*" if strays else "*.zip"):
            if path.is_dir():
                remove_tree(path)
            elif path.suffix != ".zip" or path.stem not in keep:
                path.unlink()

    def _archive(self, digest: str) -> Path:
        return self._folder / f"{digest}.zip"
