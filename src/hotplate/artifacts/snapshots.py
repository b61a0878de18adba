"""Read-only copies of source folders, so that an edit never reaches a running sandbox."""

import hashlib
import io
import os
import shutil
import tempfile
from collections.abc import Collection, Sequence
from pathlib import Path

from hotplate.artifacts.source import SourceFile
from hotplate.model.function import Code


def digest(files: Sequence[SourceFile]) -> str:
    whole = hashlib.sha256()
    for file in files:
        with open(file.path, "rb") if file.content is None else io.BytesIO(file.content) as content:
            part = hashlib.file_digest(content, "sha256").digest()
        whole.update(b"%b\0%o\0%b" % (os.fsencode(file.name), _mode(file), part))
    return whole.hexdigest()[:32]


class Snapshots:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def take(self, files: Sequence[SourceFile]) -> Code:
        name = digest(files)
        if not (self._folder / name).exists():
            name = self._copy(files)
        folders = {parent for file in files for parent in Path(file.name).parents}
        return Code(name, str(self._folder / name), len(files) + len(folders))

    def prune(self, keep: Collection[Code]) -> None:
        """Running sandboxes hold links of their own, so they do not miss what is removed."""
        wanted = {code.digest for code in keep}
        for snapshot in self._folder.glob("*"):
            if snapshot.name not in wanted:
                # Out of the way first: half a snapshot must never be found under its digest.
                doomed = snapshot.rename(snapshot.with_suffix(".old"))
                shutil.rmtree(doomed, ignore_errors=True)

    def _copy(self, files: Sequence[SourceFile]) -> str:
        self._folder.mkdir(0o700, parents=True, exist_ok=True)
        partial = Path(tempfile.mkdtemp(suffix=".partial", dir=self._folder))
        try:
            copies = []
            for file in files:
                copy = partial / file.name
                copy.parent.mkdir(parents=True, exist_ok=True)
                if file.content is None:
                    shutil.copyfile(file.path, copy)
                else:
                    copy.write_bytes(file.content)
                copy.chmod(_mode(file))
                copies.append(SourceFile(file.name, str(copy), file.size))
            for folder, _, _ in os.walk(partial):
                os.chmod(folder, 0o755)
            # Of the copy, since the originals may have changed in the meantime.
            name = digest(copies)
            if not (self._folder / name).exists():
                partial.rename(self._folder / name)
            return name
        finally:
            shutil.rmtree(partial, ignore_errors=True)


def _mode(file: SourceFile) -> int:
    # Readable by all, because a sandbox may be another user. The folder above is private.
    return 0o555 if os.stat(file.path).st_mode & 0o100 else 0o444
