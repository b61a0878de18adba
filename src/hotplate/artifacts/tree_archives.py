"""A whole folder as a compressed tar, in which sets and builds travel between machines.

Packages made the folder, so neither direction follows a link, and only files, folders and links
are carried. Times are kept, since Python checks its bytecode against them.
"""

import gzip
import os
import shutil
import stat
import tarfile
import zlib
from collections.abc import Iterator
from pathlib import Path

from hotplate.artifacts.trees import make_folder
from hotplate.model.units import GIB, MIB, format_size

MAX_SIZE = 17 * GIB
"""Of a tree with its headers. It leaves room for the largest set that a container may give."""


def pack_tree(folder: Path, target: Path) -> None:
    """Raises `OSError`."""
    if folder.is_symlink() or not folder.is_dir():
        raise NotADirectoryError(0, "the build left no folder")
    with (
        gzip.GzipFile(target, "wb", compresslevel=1, mtime=0) as file,
        tarfile.open(fileobj=file, mode="w", format=tarfile.GNU_FORMAT) as archive,
    ):
        for name, entry in _walk(folder):
            member, status = tarfile.TarInfo(name), entry.stat(follow_symlinks=False)
            member.mode, member.mtime = _file_mode(status.st_mode), int(status.st_mtime)
            if stat.S_ISREG(status.st_mode):
                member.size = status.st_size
                _check_size(archive.offset + member.size)
                with open(os.open(entry.path, os.O_RDONLY | os.O_NOFOLLOW), "rb") as content:
                    archive.addfile(member, content)
            elif stat.S_ISLNK(status.st_mode):
                member.type, member.linkname = tarfile.SYMTYPE, os.readlink(entry.path)
                archive.addfile(member)
            elif stat.S_ISDIR(status.st_mode):
                member.type = tarfile.DIRTYPE
                archive.addfile(member)
        _check_size(archive.offset)


def unpack_tree(source: Path, target: Path) -> None:
    """Unpacks into a new folder. Raises `ValueError` if the archive is damaged, and `OSError`."""
    make_folder(target, 0o755)
    folders = {""}
    try:
        with gzip.open(source) as file, tarfile.open(fileobj=file, mode="r:") as archive:
            for member in archive:
                parent, _, name = member.name.rpartition("/")
                # Only into folders that were made here, and so never through a link.
                if parent not in folders or name in ("", ".", "..") or member.name[0] == "/":
                    raise ValueError(f"{member.name!r} would lie outside its folder")
                _check_size(member.offset_data + member.size)
                _extract(archive, member, target / member.name)
                if member.isdir():
                    folders.add(member.name)
            while file.read(MIB):  # gzip checks its sum at the end
                _check_size(file.tell())
    except (tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError, OverflowError) as error:
        raise ValueError(f"it is not a whole archive: {error}") from None
    except FileExistsError:
        raise ValueError("it has two entries of the same name") from None


def _walk(folder: Path) -> Iterator[tuple[str, os.DirEntry[str]]]:
    waiting = [(str(folder), "")]
    while waiting:
        path, prefix = waiting.pop()
        for entry in sorted(os.scandir(path), key=lambda each: each.name):
            yield prefix + entry.name, entry
            if entry.is_dir(follow_symlinks=False):
                waiting.append((entry.path, f"{prefix}{entry.name}/"))


def _extract(archive: tarfile.TarFile, member: tarfile.TarInfo, path: Path) -> None:
    if member.isdir():
        make_folder(path, 0o755)
    elif member.issym():
        path.symlink_to(member.linkname)
    elif member.isreg() and (content := archive.extractfile(member)):
        with content, path.open("xb") as copy:
            shutil.copyfileobj(content, copy)
        path.chmod(_file_mode(member.mode))
        os.utime(path, (member.mtime, member.mtime))
    else:
        raise ValueError(f"{member.name!r} is not a file, a folder or a link")


def _file_mode(mode: int) -> int:
    """Readable by all, since the file changes its owner. Never setuid, nor others' to write."""
    return mode & 0o755 | (0o555 if mode & 0o100 else 0o444)


def _check_size(size: int) -> None:
    if size > MAX_SIZE:
        raise OSError(f"it takes over {format_size(MAX_SIZE)}")
