"""Writes a backup: a gzipped tar of a state folder, between a heading and a list of warnings."""

import contextlib
import errno
import io
import json
import os
import stat
import tarfile
import time
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

from hotplate import __version__
from hotplate.app.backups.contents import MARKER, VOLUMES
from hotplate.app.backups.live_sqlite import INDEX, JOURNALS, copy_database, is_database, open_file
from hotplate.model.units import MIB
from hotplate.store.state_folder import FORMAT

BACKUP_FORMAT = 1
HEADING, WARNINGS = "hotplate-backup.json", "hotplate-backup-warnings.json"

_GZIP = 31
_LONGEST_PATH = 3000
_DEEPEST = 200
_MOST_WARNINGS = 100
_READ_AT_ONCE = 4 * MIB
_OPEN_FOLDER = os.O_RDONLY | os.O_DIRECTORY


class Packer:
    """Its methods block, and raise `OSError`. Until `finish`, what it has written is cut short."""

    def __init__(self, write: Callable[[bytes], object], warnings: list[str]) -> None:
        self._write = write
        self.warnings = warnings
        self._compressor = zlib.compressobj(1, wbits=_GZIP)
        self._uploaded: dict[int, str] = {}
        """The names of uploads' files by inode, since uploads share their large files."""
        self._server_user: int | None = None
        self._scratch: Path | None = None
        heading = {"format": BACKUP_FORMAT, "hotplate": __version__, "time": time.time()}
        self._add_text(HEADING, json.dumps(heading))
        self._add_text(MARKER, f"{FORMAT}\n")

    def add_copy(self, copy: Path) -> None:
        with _opened(copy) as folder:
            self._add_entries(folder, "")

    def add_volumes(self, volumes: Path, scratch: Path) -> None:
        """Functions go on changing these, so it follows no link within one."""
        self._server_user, self._scratch = volumes.parent.stat().st_uid, scratch
        self._add_header(_member(VOLUMES, tarfile.DIRTYPE, 0o700))
        for volume in sorted(filter(Path.is_dir, volumes.iterdir())):
            with _opened(volume) as folder:
                self._add_folder(folder, f"{VOLUMES}/{volume.name}")

    def finish(self) -> None:
        self._add_text(WARNINGS, json.dumps(self.warnings))
        self._add(bytes(2 * tarfile.BLOCKSIZE))
        self._write(self._compressor.flush())

    def _add_folder(self, folder: int, path: str) -> None:
        self._add_header(self._described(path, tarfile.DIRTYPE, os.fstat(folder)))
        self._add_entries(folder, f"{path}/")

    def _add_entries(self, folder: int, prefix: str) -> None:
        journals: set[str] = set()
        for name in sorted(os.listdir(folder)):  # so a database comes before its journals
            path = prefix + name
            if len(os.fsencode(path)) > _LONGEST_PATH or path.count("/") > _DEEPEST:
                self._warn(f"{path[:200]}... is left out, as its path is too long")
            elif name not in journals:
                with _naming(path):
                    if self._add_entry(folder, name, path):
                        journals |= {name + ending for ending in (*JOURNALS, INDEX)}

    def _add_entry(self, folder: int, name: str, path: str) -> bool:
        """Says whether it is a function's database. Sockets and pipes are left out."""
        with contextlib.ExitStack() as stack:
            try:
                status = os.stat(name, dir_fd=folder, follow_symlinks=False)
                target = os.readlink(name, dir_fd=folder) if stat.S_ISLNK(status.st_mode) else ""
                is_folder = stat.S_ISDIR(status.st_mode)
                inner = stack.enter_context(_opened(name, folder)) if is_folder else None
            except OSError as error:
                if error.errno in (errno.ENOENT, errno.EINVAL, errno.ENOTDIR, errno.ELOOP):
                    return False  # it has just been removed or replaced
                raise
            if inner is not None:
                self._add_folder(inner, path)
            elif target:
                self._add_header(self._described(path, tarfile.SYMTYPE, status), target)
            elif stat.S_ISREG(status.st_mode) and (file := open_file(folder, name)):
                stack.enter_context(file)
                if self._scratch and is_database(file):
                    self._add_database(folder, name, path, status, self._scratch / "database")
                    return True
                self._add_file(file, path, status)
        return False

    def _add_database(
        self, folder: int, name: str, path: str, status: os.stat_result, copy: Path
    ) -> None:
        """By way of a copy, so that its writers do not wait for a slow reader of the backup."""
        copy_database(folder, name, copy)
        for ending in ("", *JOURNALS):
            if (part := Path(f"{copy}{ending}")).exists():
                with part.open("rb") as file:
                    self._add_file(file, path + ending, status)

    def _add_file(self, file: BinaryIO, path: str, status: os.stat_result) -> None:
        member = self._described(path, tarfile.REGTYPE, status)
        is_upload = path.startswith("uploads/")
        if is_upload and (first := self._uploaded.setdefault(status.st_ino, path)) != path:
            member.type = tarfile.LNKTYPE
            self._add_header(member, first)
            return
        before = os.fstat(file.fileno())
        if before.st_size <= _READ_AT_ONCE:
            data = file.read(_READ_AT_ONCE)
            after = os.fstat(file.fileno())
            self._add_data(member, io.BytesIO(data), len(data))
        else:
            self._add_data(member, file, before.st_size)
            after = os.fstat(file.fileno())
        if (before.st_mtime_ns, before.st_size) != (after.st_mtime_ns, after.st_size):
            self._warn(f"{path} changed while it was read")

    def _add_text(self, path: str, text: str) -> None:
        data = text.encode()
        self._add_data(_member(path, tarfile.REGTYPE, 0o600), io.BytesIO(data), len(data))

    def _add_data(self, member: tarfile.TarInfo, source: BinaryIO, size: int) -> None:
        member.size = left = size
        self._add_header(member)
        while wanted := min(left, MIB):
            self._add(source.read(wanted).ljust(wanted, b"\0"))  # it may have shrunk
            left -= wanted
        self._add(bytes(-size % tarfile.BLOCKSIZE))

    def _add_header(self, member: tarfile.TarInfo, link: str = "") -> None:
        member.linkname = link
        self._add(member.tobuf())

    def _add(self, data: bytes) -> None:
        if compressed := self._compressor.compress(data):
            self._write(compressed)

    def _described(self, path: str, kind: bytes, status: os.stat_result) -> tarfile.TarInfo:
        """The server's own user is written as root, since the next server may be another."""
        member = _member(path, kind, stat.S_IMODE(status.st_mode))
        member.mtime = int(status.st_mtime)
        if self._server_user not in (None, status.st_uid):
            member.uid, member.gid = status.st_uid, status.st_gid
        return member

    def _warn(self, warning: str) -> None:
        if len(self.warnings) < _MOST_WARNINGS:
            self.warnings.append(warning)


def _member(path: str, kind: bytes, mode: int) -> tarfile.TarInfo:
    member = tarfile.TarInfo(path)
    member.type, member.mode, member.mtime = kind, mode, int(time.time())
    return member


@contextlib.contextmanager
def _opened(name: Path | str, parent: int | None = None) -> Iterator[int]:
    flags = _OPEN_FOLDER if parent is None else _OPEN_FOLDER | os.O_NOFOLLOW
    folder = os.open(name, flags, dir_fd=parent)
    try:
        yield folder
    finally:
        os.close(folder)


@contextlib.contextmanager
def _naming(path: str) -> Iterator[None]:
    """Gives an error the whole path of a file that was opened by its last part."""
    try:
        yield
    except OSError as error:
        if error.filename == path.rpartition("/")[2]:
            error.filename = path
        raise
