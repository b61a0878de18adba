"""Tar archives of files that are to be unpacked in a container."""

import io
import tarfile
from collections.abc import Collection, Mapping
from functools import partial
from pathlib import Path, PurePosixPath

from hotplate.artifacts.trees import atomic_write


def pack(
    target: Path,
    entries: Mapping[str, str | bytes],
    links: Mapping[str, str] | None = None,
    *,
    follow_links: bool = True,
    writable: Collection[str] = (),
) -> Path:
    """Writes an archive. An entry is the path of a file or folder, or a script's text.

    A link takes the place of whatever has its name. All is read-only but the `writable` folders,
    which are added if they are missing.
    """
    links, missing = links or {}, set(writable)

    def adjusted(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
        # No hard links, since one name of a file may be left out, or be the only writable one.
        archive.inodes.clear()  # type: ignore[attr-defined]
        if member.name in links or (member.name in writable and not member.isdir()):
            return None
        missing.discard(member.name)
        member = _normalized(member)
        if any(PurePosixPath(member.name).is_relative_to(each) for each in writable):
            member.mode |= 0o222
        return member

    # In the GNU format, because the agent reads its headers twice as fast as PAX's.
    open_tar = partial(tarfile.open, mode="w", format=tarfile.GNU_FORMAT, dereference=follow_links)
    with atomic_write(target) as file, open_tar(fileobj=file) as archive:
        for name, source in entries.items():
            if isinstance(source, bytes):
                script = tarfile.TarInfo(name)
                script.size, script.mode = len(source), 0o555
                archive.addfile(script, io.BytesIO(source))
            else:
                archive.add(source, name, filter=adjusted)
        for name in sorted(missing):
            folder = tarfile.TarInfo(name)
            folder.type, folder.mode = tarfile.DIRTYPE, 0o777
            archive.addfile(folder)
        for name, destination in links.items():
            link = tarfile.TarInfo(name)
            link.type, link.linkname = tarfile.SYMTYPE, destination
            archive.addfile(link)
    return target


def _normalized(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.mode = 0o555 if member.mode & 0o100 else 0o444
    member.uid = member.gid = 0
    member.uname = member.gname = ""
    return member


def world_writable_folder(name: str = "/") -> io.BytesIO:
    """An archive of a folder that anyone may write to: by default, the one it is unpacked in."""
    folder = tarfile.TarInfo(name)  # every Docker would pass over "."
    folder.type, folder.mode = tarfile.DIRTYPE, 0o1777
    return io.BytesIO(folder.tobuf() + bytes(2 * tarfile.BLOCKSIZE))
