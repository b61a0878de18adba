"""Folders that were deployed. Each is kept as a zip, and unpacked for reading.

A zip only refers to its large files, which `LargeFiles` keeps. One from an earlier release has all.

A zip is removed only when `deploys.db` has just dropped its last version. One that the database
merely does not list may be a backup's, so it is marked as unlisted, and stays. Every method blocks.
"""

import contextlib
import math
import os
import shutil
import tempfile
import time
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import IO

from hotplate.artifacts import zips
from hotplate.artifacts.snapshots import is_large
from hotplate.artifacts.source import file_digest, list_tree
from hotplate.artifacts.trees import link_file, remove_tree, scratch_folder
from hotplate.fronts.native.large_files import LargeFiles, sync
from hotplate.model.limits import Limits

_STAGED, _UNPACKING = ".staged", ".unpacking"
_UNLISTED, _REDEPLOYED = ".unlisted", ".redeployed"


class UploadStore:
    def __init__(self, folder: Path, limits: Limits) -> None:
        self.folder = folder
        self.large_files = LargeFiles(folder)
        self._limits = limits

    def receiving(self) -> IO[bytes]:
        """A file that leaves nothing behind, unless it is given to `keep`."""
        self.folder.mkdir(0o700, exist_ok=True)
        return tempfile.NamedTemporaryFile(suffix=".partial", dir=self.folder)

    def stage(self, received: IO[bytes]) -> str:
        """Returns the upload's digest. It can be unpacked until `prune`, or kept by `commit`.

        Raises `ValueError` if it cannot be unpacked.
        """
        received.flush()
        with scratch_folder(self.folder, suffix=_UNPACKING) as scratch:
            zips.unpack(Path(received.name), tree := scratch / "tree", self._limits)
            archive, large = self._take_large_files(Path(received.name), tree)
            sync(archive)
            digest = file_digest(archive)[:32]
            self._staged(digest).unlink(missing_ok=True)
            os.link(archive, self._staged(digest))
            if large:
                self.large_files.keep(digest, large)
            if not (self.folder / digest).exists():
                tree.rename(self.folder / digest)
        return digest

    def keep(self, received: IO[bytes]) -> str:
        """Keeps an upload, and returns its digest once it would survive a power cut."""
        self.commit(digest := self.stage(received))
        return digest

    def commit(self, digest: str) -> None:
        """Keeps a staged upload, in place of any earlier copy, which may be damaged."""
        self._staged(digest).replace(self._archive(digest))
        self._rename_mark(digest, is_listed=True)
        for folder in (self.folder, self.folder.parent):
            sync(folder)

    def unpacked(self, digest: str) -> Path:
        """The folder, kept so that a start needs no space. Raises `ValueError`, `OSError`."""
        archive, folder = self._staged(digest), self.folder / digest
        archive = archive if archive.exists() else self._archive(digest)
        if not (folder.exists() and zips.is_unpacked(archive, folder)):
            # Beside the folder, which is the only copy of the code if the zip is damaged.
            fresh = self.folder / f"{digest}{_UNPACKING}"
            try:
                remove_tree(fresh)
                zips.unpack(archive, fresh, self._limits)
                references = zips.references(archive)
                stored = self._find(references, "is missing or damaged; deploy it again")
                for name, each in references.items():
                    _fill(fresh / name, stored[each])
                remove_tree(folder)
                fresh.rename(folder)
            finally:
                remove_tree(fresh)
        return folder

    def mark_unlisted(self, listed: Mapping[str, float]) -> dict[str, float]:
        """Takes when each upload was first deployed, and returns when each unlisted one was found.

        A mark stays even if its upload is deployed again, until a backup that lists it is put back.
        """
        unlisted = {}
        for digest in (each.stem for each in self.folder.glob("*.zip")):
            mark = self._mark(digest)
            if digest not in listed and not mark.exists():
                unlisted[digest] = time.time()
                with contextlib.suppress(OSError):  # the disk may be full
                    mark.touch(0o600)
            elif mark.exists() and listed.get(digest, math.inf) < mark.stat().st_mtime:
                mark.unlink()
            elif mark.exists():
                unlisted[digest] = mark.stat().st_mtime
                self._rename_mark(digest, is_listed=digest in listed)
        return unlisted

    def remove(self, digests: Collection[str]) -> None:
        for digest in digests:
            if not self._mark(digest).exists():
                remove_tree(self.folder / digest)
                self._archive(digest).unlink(missing_ok=True)
                remove_tree(self.large_files.folder(digest))

    def prune(self, kept: Collection[str], serving: Collection[str], *, partials: bool) -> None:
        """Removes what was only staged, and unpacked copies that are not serving.

        `partials` are those being received, which at the start are a killed server's.
        """
        for path in list(self.folder.glob("*")):
            digest, has_zip = path.stem, self._archive(path.stem).exists()
            if path.suffix == _STAGED:
                if not has_zip and digest not in kept:
                    remove_tree(self.folder / digest)
                    remove_tree(self.large_files.folder(digest))
                path.unlink()
            elif path.suffix == _UNPACKING:
                remove_tree(path)
            elif path.suffix == ".partial" and partials:
                path.unlink()
            elif not path.suffix and has_zip and digest in kept and digest not in serving:
                remove_tree(path)

    def _take_large_files(self, received: Path, tree: Path) -> tuple[Path, dict[str, Path]]:
        """Returns the zip to keep of an unpacked upload, and its large files by their digests."""
        files, references = list_tree(tree, tree), zips.references(received)
        if any((tree / name).stat().st_size for name in references):
            raise ValueError("it has two files of the same name")
        large = self._find(references, "was left out, but is not on the server; deploy again")
        size = sum(large[digest].stat().st_size for digest in references.values())
        zips.check_unpacked_size(len(files), size + sum(f.size for f in files), self._limits)
        for file in filter(is_large, files):
            digest = references[file.name] = file_digest(file.path)
            large[digest] = large.get(digest) or self.large_files.find(digest) or Path(file.path)
        if not references:
            return received, {}
        # Packed afresh, so that it is the same upload whichever files the client left out.
        zips.pack(files, packed := tree.with_suffix(".zip"), compress=True, references=references)
        for name, digest in references.items():
            _fill(tree / name, large[digest])
        return packed, large

    def _find(self, references: Mapping[str, str], problem: str) -> dict[str, Path]:
        found = {}
        for digest, name in {digest: name for name, digest in references.items()}.items():
            if not (file := self.large_files.find(digest)):
                raise ValueError(f"the large file {name!r} {problem}")
            found[digest] = file
        return found

    def _archive(self, digest: str) -> Path:
        return self.folder / f"{digest}.zip"

    def _staged(self, digest: str) -> Path:
        return self.folder / f"{digest}{_STAGED}"

    def _mark(self, digest: str) -> Path:
        redeployed = self.folder / f"{digest}{_REDEPLOYED}"
        return redeployed if redeployed.exists() else self.folder / f"{digest}{_UNLISTED}"

    def _rename_mark(self, digest: str, *, is_listed: bool) -> None:
        """Users are told that they may delete unlisted uploads, so one in use has another mark."""
        mark = self._mark(digest)
        with contextlib.suppress(FileNotFoundError):
            mark.rename(mark.with_suffix(_REDEPLOYED if is_listed else _UNLISTED))


def _fill(member: Path, stored: Path) -> None:
    """Gives an unpacked member the content of a stored file. Links share their mode."""
    if member.stat().st_mode != stored.stat().st_mode:
        shutil.copyfile(stored, member)
    elif not member.samefile(stored):
        member.unlink()
        link_file(str(stored), str(member))
