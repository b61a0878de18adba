"""Zip archives: unpacking one that cannot be trusted, and making one that is always the same."""

import io
import itertools
import os
import shutil
import stat
import zipfile
import zlib
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from hotplate.artifacts.source import SourceFile
from hotplate.artifacts.trees import DEEPEST, folders_of
from hotplate.model.limits import Limits
from hotplate.model.units import MIB, format_size

_MEMBER = b"PK\x01\x02"
_MIN_ENTRY_LIMIT = Limits().source_files
"""The least limit on members and folders. The exact one is checked once their list is read."""


class _LimitedReader(io.BufferedReader):
    """Refuses too long a member list, which would take zipfile ten times its size in memory."""

    def __init__(self, file: Path, max_members: int) -> None:
        super().__init__(io.FileIO(file))
        self.max_members: int | None = max_members

    def read(self, size: int | None = -1, /) -> bytes:
        data = super().read(size)
        if self.max_members and data.count(_MEMBER) > self.max_members:
            raise ValueError(f"unpacked, it has over {self.max_members:,} files")
        return data


def is_zip(file: Path) -> bool:
    """Whether a file begins as a zip does, since a program may have one appended."""
    with file.open("rb") as content:
        return content.read(4) in (b"PK\x03\x04", b"PK\x05\x06")


def unpack(file: Path, target: Path, limits: Limits) -> None:
    """Unpacks an untrusted zip into a new folder. Raises `ValueError` and `OSError`."""
    max_members = max(limits.source_files, _MIN_ENTRY_LIMIT)
    try:
        with _LimitedReader(file, max_members) as content, zipfile.ZipFile(content) as archive:
            content.max_members = None  # the list has been read
            _check(archive.infolist(), limits)
            target.mkdir()
            for member in archive.infolist():
                if not member.is_dir():
                    _extract(archive, member, target / member.filename)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise ValueError(f"it is not a valid zip: {error}") from None
    except (FileExistsError, IsADirectoryError, NotADirectoryError):
        raise ValueError("it has a file and a folder of the same name") from None


def pack(files: Iterable[SourceFile], target: Path, *, compress: bool = False) -> None:
    with zipfile.ZipFile(target, "w") as archive:
        for file in files:
            member = zipfile.ZipInfo(file.name)
            member.compress_type = zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED
            member.external_attr, member.file_size = os.stat(file.path).st_mode << 16, file.size
            with open(file.path, "rb") as source, archive.open(member, "w") as copy:
                shutil.copyfileobj(source, copy)


def _check(members: list[zipfile.ZipInfo], limits: Limits) -> None:
    # Reading stops at the size that a member declares, so the sum can be trusted.
    if len(members) > limits.source_files or sum(m.file_size for m in members) > limits.source_size:
        most = format_size(limits.source_size)
        raise ValueError(f"unpacked, it has over {limits.source_files:,} files or {most}")
    for member in members:
        name = PurePosixPath(member.filename)
        if name.is_absolute() or ".." in name.parts or not member.filename:
            raise ValueError(f"{member.filename!r} would lie outside its folder")
        if len(name.parts) - 1 > DEEPEST:
            raise ValueError(f"{name.parts[0]!r} has folders nested more than {DEEPEST} deep")
        if stat.S_ISLNK(member.external_attr >> 16):
            raise ValueError(f"{member.filename!r} is a symbolic link")
        # With the others, zipfile would hold in memory all that a few bytes expand to.
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ValueError(f"{member.filename!r} must be stored or compressed with deflate")
        if member.header_offset < 0:
            raise zipfile.BadZipFile(f"{member.filename!r} lies before its start")
    folders = folders_of(str(PurePosixPath(member.filename)) for member in members)
    room = max(limits.source_files, _MIN_ENTRY_LIMIT)
    if next(itertools.islice(folders, room, None), None):
        raise ValueError(f"unpacked, it has over {room:,} folders")


def _extract(archive: zipfile.ZipFile, member: zipfile.ZipInfo, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with archive.open(member) as source, path.open("wb") as copy:
        shutil.copyfileobj(source, copy)
    path.chmod(0o755 if member.external_attr >> 16 & 0o111 else 0o644)


def is_unpacked(file: Path, folder: Path) -> bool:
    """Whether the folder holds every file of the zip, unchanged."""
    try:
        with zipfile.ZipFile(file) as archive:
            members = (each for each in archive.infolist() if not each.is_dir())
            return folder.is_dir() and all(_crc(folder / m.filename) == m.CRC for m in members)
    except (OSError, ValueError, zipfile.BadZipFile, RuntimeError):
        return False


def _crc(file: Path) -> int:
    crc = 0
    with file.open("rb") as content:
        while piece := content.read(MIB):
            crc = zlib.crc32(piece, crc)
    return crc
