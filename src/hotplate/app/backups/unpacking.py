"""Reads a backup, and trusts nothing in it. Everything blocks, and raises `SetupError`."""

import gzip
import json
import os
import shutil
import tarfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import IO, TypeVar

import msgspec

from hotplate.app.backups.contents import (
    BUILT,
    DATABASES,
    LOCAL,
    MARKER,
    SHARED,
    VOLUMES,
    check_database,
    check_format,
)
from hotplate.app.backups.packing import BACKUP_FORMAT, HEADING, WARNINGS
from hotplate.artifacts.trees import link_file
from hotplate.model.errors import SetupError
from hotplate.model.units import KIB, MIB

T = TypeVar("T")

Take = Callable[[tarfile.TarInfo, IO[bytes] | None], None]

_DAMAGE = (tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError, msgspec.DecodeError)
_FOLDERS = ("uploads", "releases", "learned", VOLUMES, *BUILT)


class _Heading(msgspec.Struct):
    format: int


def read_backup(source: IO[bytes], take: Take = lambda *_: None) -> list[str]:
    """Gives `take` each member and its content, checks the whole, and returns its warnings."""
    problem = "this is not a backup that `hotplate backup` wrote"
    try:
        with (
            gzip.GzipFile(fileobj=source, mode="rb") as data,
            tarfile.open(fileobj=data, mode="r|", bufsize=64 * KIB) as tar,
        ):
            if not (first := tar.next()) or first.name != HEADING:
                raise SetupError(problem)
            problem = "the backup is damaged or cut short"
            if _decode(tar, first, _Heading).format > BACKUP_FORMAT:
                raise SetupError("the backup was written by a newer hotplate; upgrade to open it")
            while (member := tar.next()) and member.name != WARNINGS:
                take(member, tar.extractfile(member) if member.isreg() else None)
                tar.members.clear()  # type: ignore[attr-defined]
            if not member:
                raise SetupError(problem)
            warnings = _decode(tar, member, list[str])
            while data.read(MIB):  # gzip's checksum is at the very end
                pass
    except (*_DAMAGE, ValueError, OverflowError):
        raise SetupError(problem) from None
    return warnings


def unpack(source: IO[bytes], copy: Path, owner: os.stat_result) -> list[str]:
    """Fills an empty folder, for a server whose folder is `owner`. Returns the warnings."""
    unpacker = _Unpacker(copy, owner)
    warnings = read_backup(source, unpacker.take)
    try:
        check_format(copy)
    except SetupError:
        raise SetupError("the backup is damaged, or was written by a newer hotplate") from None
    for name in DATABASES:
        if (copy / name).exists():
            check_database(copy / name, f"the backup's {name}")
    unpacker.finish()
    return warnings


def _decode(tar: tarfile.TarFile, member: tarfile.TarInfo, kind: type[T]) -> T:
    content = tar.extractfile(member) if member.isreg() else None
    # Not msgspec's own parser, which refuses a file name that is not UTF-8.
    return msgspec.convert(json.loads(content.read(4 * MIB) if content else b""), kind)


class _Unpacker:
    """Writes only into folders that it has made, and over nothing, so it follows no link."""

    def __init__(self, copy: Path, owner: os.stat_result) -> None:
        self._copy, self._owner = copy, owner
        self._folders: dict[str, tarfile.TarInfo] = {}
        self._uploaded: set[str] = set()

    def take(self, member: tarfile.TarInfo, content: IO[bytes] | None) -> None:
        path = self._copy / member.name
        if not self._is_safe(member) or os.path.lexists(path):
            raise SetupError(f"the backup holds {member.name!r}, which is not safe to unpack")
        if member.isdir():
            path.mkdir(0o700)
            self._folders[member.name] = member
            return
        if content:
            with path.open("xb") as file:
                shutil.copyfileobj(content, file, 64 * KIB)
            if member.name.startswith("uploads/"):
                self._uploaded.add(member.name)
        elif member.islnk():
            link_file(str(self._copy / member.linkname), str(path))
        else:
            path.symlink_to(member.linkname)
        self._set_attributes(member)

    def finish(self) -> None:
        """Last, since a folder may be read-only, and writing in one changes its time."""
        for member in reversed(self._folders.values()):
            self._set_attributes(member)

    def _is_safe(self, member: tarfile.TarInfo) -> bool:
        parts = member.name.split("/")
        parent = "/".join(parts[:-1])
        if parts[0] not in (MARKER, *SHARED, *LOCAL) or parts[-1] in ("", ".", ".."):
            return False
        if not parent:
            return member.isdir() if member.name in _FOLDERS else member.isreg()
        if parent not in self._folders:
            return False
        if member.issym():  # only where a sandbox, and not the server, would follow it
            return parts[0] in (VOLUMES, *BUILT) and "/" in parent
        if member.islnk():
            return parts[0] == "uploads" and member.linkname in self._uploaded
        return member.isdir() or member.isreg()

    def _set_attributes(self, member: tarfile.TarInfo) -> None:
        path, owner = self._copy / member.name, self._owner
        if os.geteuid() == 0:
            # Only a server that is root runs functions as other users.
            is_kept = member.name.startswith(f"{VOLUMES}/") and owner.st_uid == 0
            ids = (member.uid, member.gid) if is_kept else (owner.st_uid, owner.st_gid)
            os.chown(path, *ids, follow_symlinks=False)
        if not member.issym():
            path.chmod(member.mode & 0o1777)
            os.utime(path, (member.mtime, member.mtime))
