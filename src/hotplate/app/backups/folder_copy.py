"""Copies a state folder that a server may be using, apart from its volumes. Everything blocks.

The order matters. Background calls and release marks come before the volumes, so whatever a copy
counts as done has had its effect there.
"""

import contextlib
import os
import shutil
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from zipfile import BadZipFile

from hotplate.app.backups.contents import BUILT, DATABASES, VOLUMES, check_database, listed_uploads
from hotplate.app.backups.live_sqlite import copy_database, last_change
from hotplate.artifacts import zips
from hotplate.artifacts.trees import remove_tree
from hotplate.model.errors import SetupError

_MOST_TRIES = 100
_WITH_DEPLOYS = ("secrets.db", "uploads")
_MARKS = (".unlisted", ".redeployed")


def copy_folder(source: Path, copy: Path, names: Collection[str]) -> list[str]:
    """Copies the named entries, with hard links where it can. Returns warnings."""
    copier = _Copier(source, copy)
    for name in names:
        if name == "deploys.db":
            copier.copy_deploys()
        elif name not in (*_WITH_DEPLOYS, VOLUMES) and (source / name).exists():
            copier.copy_entry(name)
    return copier.warnings


def lost_upload(digest: str) -> str:
    return f"the upload {digest}.zip is missing or damaged, so its versions cannot run"


@dataclass
class _Copier:
    source: Path
    copy: Path
    warnings: list[str] = field(default_factory=list)

    def copy_entry(self, name: str) -> None:
        source, target = self.source / name, self.copy / name
        if name in DATABASES:
            self._copy_database(name)
        elif name in BUILT:
            target.mkdir(0o700)
            for each in source.iterdir():
                if not each.suffix:  # one with a suffix is being made or removed
                    _link_tree(each, target / each.name)
        elif source.is_dir():
            _link_tree(source, target)
        else:
            shutil.copy2(source, target)

    def copy_deploys(self) -> None:
        """Copies the versions with their uploads and the secrets of the same moment."""
        for _ in range(_MOST_TRIES):
            secrets, deploys = self._last_change("secrets.db"), self._last_change("deploys.db")
            self._copy_database("secrets.db")
            self._copy_database("deploys.db")
            if self._last_change("secrets.db") != secrets:
                continue
            lost = self._link_uploads()
            # An upload is removed only after its last version, so one that went meanwhile shows.
            if not lost or self._last_change("deploys.db") == deploys:
                self.warnings += map(lost_upload, sorted(lost))
                return
        raise SetupError("the deploys and secrets change too often to be copied; try again")

    def _link_uploads(self) -> set[str]:
        """Returns those that are listed, and not there."""
        source, target = self.source / "uploads", self.copy / "uploads"
        remove_tree(target)
        target.mkdir(0o700)
        listed = listed_uploads(self.copy)
        entries = list(source.glob("*.*"))
        wanted = listed | {each.stem for each in entries if each.suffix in _MARKS}
        for each in entries:
            if each.stem in wanted and each.suffix == ".files":
                _link_tree(each, target / each.name)
            elif each.stem in wanted and each.suffix in (".zip", *_MARKS):
                with contextlib.suppress(FileNotFoundError):
                    _link(str(each), str(target / each.name))
        return {digest for digest in listed if not _is_whole(target / f"{digest}.zip")}

    def _copy_database(self, name: str) -> None:
        if (self.source / name).exists():
            real = (self.source / name).resolve()  # an operator may have linked it to another disk
            folder = os.open(real.parent, os.O_RDONLY)
            try:
                copy_database(folder, real.name, self.copy / name)
            finally:
                os.close(folder)
            check_database(self.copy / name, self.source / name)

    def _last_change(self, name: str) -> object:
        return last_change(None, str((self.source / name).resolve()))


def _is_whole(archive: Path) -> bool:
    try:
        large = zips.references(archive).values()
    except (OSError, ValueError, BadZipFile):
        return False
    return all((archive.with_suffix(".files") / digest).exists() for digest in large)


def _link_tree(source: Path, target: Path) -> None:
    """Copies all of a tree, or none of one that is removed meanwhile."""
    for tries_left in reversed(range(3)):
        try:
            before = source.stat()
            shutil.copytree(source, target, symlinks=True, copy_function=_link)
            # The server renames a tree before it empties it.
            if os.path.samestat(before, source.stat()):
                return
        except OSError:
            if not tries_left and source.exists():
                raise
        remove_tree(target)


def _link(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:  # another file system, or one without links
        shutil.copy2(source, target)
