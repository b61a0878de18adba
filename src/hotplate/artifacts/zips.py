"""Zip archives: unpacking one that cannot be trusted, and making one that is always the same."""

import io
import itertools
import os
import re
import shutil
import stat
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path, PurePosixPath

from hotplate.artifacts.source import SourceFile, file_digest
from hotplate.artifacts.trees import DEEPEST, folders_of
from hotplate.model.limits import Limits
from hotplate.model.units import MIB, format_size

_MEMBER = b"PK\x01\x02"
_MIN_ENTRY_LIMIT = Limits().source_files
"""The least limit on members and folders. The exact one is checked once their list is read."""
_LONGEST_LINK = 1023
_REFERENCE = re.compile(rb"hotplate-sha256:([0-9a-f]{64})")
"""The comment of an empty member that stands for a file which is kept elsewhere."""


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


def unpack(
    file: Path,
    target: Path,
    limits: Limits,
    *,
    links: bool = True,
    skip_outside_links: bool = False,
) -> None:
    """Unpacks an untrusted zip into a new folder. Raises `ValueError` and `OSError`.

    It keeps executable bits, empty folders, and symbolic links that stay within the folder. Any
    other link is an error, unless `skip_outside_links`. Without `links`, every link is an error.
    """
    max_members = max(limits.source_files, _MIN_ENTRY_LIMIT)
    try:
        with _LimitedReader(file, max_members) as content, zipfile.ZipFile(content) as archive:
            content.max_members = None  # the list has been read
            members = archive.infolist()
            _check(members, limits, links)
            target.mkdir()
            # Folders first and links last, so that nothing is ever written through a link.
            for folder in _folders(members):
                (target / folder).mkdir(exist_ok=True)
            for member in sorted(itertools.filterfalse(_is_folder, members), key=_is_link):
                if not _is_link(member):
                    _extract(archive, member, target / member.filename)
                elif destination := _destination(archive, member):
                    (target / member.filename).symlink_to(destination)
                elif not skip_outside_links:
                    name = member.filename
                    raise ValueError(
                        f"{name!r} is a symbolic link that may lead outside its folder"
                    )
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise ValueError(f"it is not a valid zip: {error}") from None
    except (FileExistsError, IsADirectoryError, NotADirectoryError):
        raise ValueError("it has a file and a folder, or a link, of the same name") from None


def pack(
    files: Iterable[SourceFile],
    target: Path,
    *,
    compress: bool = False,
    references: Mapping[str, str] | None = None,
) -> None:
    """`references` has the SHA-256 of each file, by name, whose content is to be left out."""
    with zipfile.ZipFile(target, "w") as archive:
        for file in files:
            member = zipfile.ZipInfo(file.name)
            member.compress_type = zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED
            mode = os.stat(file.path, follow_symlinks=file.link is None).st_mode
            member.external_attr, member.file_size = mode << 16, file.size
            if digest := (references or {}).get(file.name):
                member.comment = f"hotplate-sha256:{digest}".encode()
            if digest or file.is_folder or file.link is not None:
                archive.writestr(member, os.fsencode(file.link or ""))
                continue
            with open(file.path, "rb") as source, archive.open(member, "w") as copy:
                shutil.copyfileobj(source, copy)


def references(file: Path) -> dict[str, str]:
    """What `pack` was given as `references`. It is for a zip that `unpack` has accepted."""
    with zipfile.ZipFile(file) as archive:
        members = archive.infolist()
    return {str(PurePosixPath(m.filename)): digest for m in members if (digest := _reference(m))}


def _reference(member: zipfile.ZipInfo) -> str | None:
    is_empty_file = not (member.file_size or _is_folder(member) or _is_link(member))
    found = _REFERENCE.fullmatch(member.comment)
    return found[1].decode() if found and is_empty_file else None


def check_unpacked_size(files: int, size: int, limits: Limits) -> None:
    """Raises `ValueError` if an archive of any format holds more than a source may."""
    if files > limits.source_files or size > limits.source_size:
        most = format_size(limits.source_size)
        raise ValueError(f"unpacked, it has over {limits.source_files:,} files or {most}")


def _check(members: list[zipfile.ZipInfo], limits: Limits, links: bool) -> None:
    # Reading stops at the size that a member declares, so the sum can be trusted.
    check_unpacked_size(len(members), sum(each.file_size for each in members), limits)
    for member in members:
        name = PurePosixPath(member.filename)
        if name.is_absolute() or ".." in name.parts or not member.filename:
            raise ValueError(f"{member.filename!r} would lie outside its folder")
        if len(name.parts) - 1 > DEEPEST:
            raise ValueError(f"{name.parts[0]!r} has folders nested more than {DEEPEST} deep")
        if _is_link(member) and not links:
            raise ValueError(f"{member.filename!r} is a symbolic link")
        # With the others, zipfile would hold in memory all that a few bytes expand to.
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ValueError(f"{member.filename!r} must be stored or compressed with deflate")
        if member.header_offset < 0:
            raise zipfile.BadZipFile(f"{member.filename!r} lies before its start")
    room = max(limits.source_files, _MIN_ENTRY_LIMIT)
    if next(itertools.islice(_folders(members), room, None), None):
        raise ValueError(f"unpacked, it has over {room:,} folders")


def _is_folder(member: zipfile.ZipInfo) -> bool:
    return member.is_dir() or stat.S_ISDIR(member.external_attr >> 16)


def _is_link(member: zipfile.ZipInfo) -> bool:
    return not member.is_dir() and stat.S_ISLNK(member.external_attr >> 16)


def _folders(members: list[zipfile.ZipInfo]) -> Iterator[str]:
    return folders_of(f"{PurePosixPath(m.filename)}{'/' * _is_folder(m)}" for m in members)


def _destination(archive: zipfile.ZipFile, link: zipfile.ZipInfo) -> str | None:
    """Where a link points, or None if that may be outside the folder."""
    with archive.open(link) as content:
        data = content.read(_LONGEST_LINK + 1)
    if not 0 < len(data) <= _LONGEST_LINK or b"\0" in data:
        raise ValueError(f"{link.filename!r} is a symbolic link to no valid path")
    path = PurePosixPath(destination := os.fsdecode(data))
    ups, depth = path.parts.count(".."), len(PurePosixPath(link.filename).parts) - 1
    # It may go up only at its start, since a later part may be another link.
    return None if path.is_absolute() or ups > depth or ".." in path.parts[ups:] else destination


def _extract(archive: zipfile.ZipFile, member: zipfile.ZipInfo, path: Path) -> None:
    with archive.open(member) as source, path.open("wb") as copy:
        shutil.copyfileobj(source, copy)
    path.chmod(0o755 if member.external_attr >> 16 & 0o111 else 0o644)


def is_unpacked(file: Path, folder: Path) -> bool:
    """Whether the folder holds every file of the zip, unchanged."""
    try:
        with zipfile.ZipFile(file) as archive:
            members = archive.infolist()
            return folder.is_dir() and all(_matches(m, folder / m.filename) for m in members)
    except (OSError, ValueError, zipfile.BadZipFile, RuntimeError):
        return False


def _matches(member: zipfile.ZipInfo, path: Path) -> bool:
    if _is_folder(member):
        return path.is_dir()
    if digest := _reference(member):
        return file_digest(path) == digest
    crc = zlib.crc32(os.fsencode(os.readlink(path))) if _is_link(member) else _crc(path)
    return crc == member.CRC


def _crc(file: Path) -> int:
    crc = 0
    with file.open("rb") as content:
        while piece := content.read(MIB):
            crc = zlib.crc32(piece, crc)
    return crc
