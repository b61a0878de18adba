"""A server's copies of the uploads that are in the database. Every method blocks."""

import contextlib
import zipfile
from collections.abc import Collection
from pathlib import Path

from hotplate.artifacts import zips
from hotplate.artifacts.trees import remove_tree, scratch_folder
from hotplate.fronts.native.uploads import UploadStore
from hotplate.store.postgres import files, uploads
from hotplate.store.postgres.connection import Connection

_FOR_STAGING = "incoming"
"""In place of an upload's digest, for the large files that a deploy has left out."""


class UploadCache(UploadStore):
    def has(self, digest: str) -> bool:
        return self._archive(digest).exists()

    def publish(self, digest: str, sql: Connection) -> None:
        large = {each.name: each for each in self.large_files.folder(digest).glob("*")}
        uploads.put(sql, digest, self._archive(digest), large)

    def download(self, digest: str, sql: Connection) -> None:
        """An upload that the database lacks stays missing, which reading it then reports."""
        self.folder.mkdir(0o700, exist_ok=True)
        with scratch_folder(self.folder, suffix=".unpacking") as scratch:
            if files.get(sql, uploads.zip_name(digest), archive := scratch / "zip"):
                self._download_large_files(archive, digest, sql)
                archive.rename(self._archive(digest))

    def download_left_out(self, received: Path, sql: Connection) -> None:
        """Gets the large files that a deploy refers to, which may have come to another server."""
        self._download_large_files(received, _FOR_STAGING, sql)

    def keep_only(self, digests: Collection[str]) -> None:
        for path in list(self.folder.glob("*")):
            if path.suffix != ".partial" and path.name.partition(".")[0] not in digests:
                remove_tree(path)
                path.unlink(missing_ok=True)

    def _download_large_files(self, archive: Path, upload: str, sql: Connection) -> None:
        wanted: set[str] = set()
        with contextlib.suppress(zipfile.BadZipFile, ValueError, NotImplementedError):
            wanted = set(zips.references(archive).values())  # unpacking it gives the cause
        with scratch_folder(self.folder, suffix=".unpacking") as scratch:
            found = {}
            for each in uploads.known(sql, wanted):
                if file := self.large_files.find(each):
                    found[each] = file
                elif files.get(sql, uploads.large_name(each), scratch / each):
                    found[each] = scratch / each
            if found:
                self.large_files.keep(upload, found)
