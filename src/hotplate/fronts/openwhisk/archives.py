"""Unpacks the archive that is an action's code, for a backend that runs no images."""

import base64
import shutil
import stat
import tarfile
import zipfile
import zlib
from pathlib import Path

from hotplate.artifacts import zips
from hotplate.model.limits import Limits

_GZIP = b"\x1f\x8b"
_PROGRAM = "exec"
"""The name that the images give to binary code that is no archive."""


def unpack(code: str, target: Path, limits: Limits) -> None:
    """Unpacks code in base64 into a new folder, and leaves files beside it. Raises `ValueError`."""
    data, file = base64.b64decode(code), target.with_suffix(".code")
    file.write_bytes(data)
    if data.startswith(_GZIP):
        file = _as_zip(file, limits)
    elif not zips.is_zip(file):
        target.mkdir()
        file.rename(target / _PROGRAM)
        return
    # A virtualenv links to the interpreter that made it.
    zips.unpack(file, target, limits, skip_outside_links=True)


def _as_zip(file: Path, limits: Limits) -> Path:
    """Copies a tar.gz into a zip, so that its names and links pass the checks of a zip's."""
    result, size = file.with_suffix(".zip"), 0
    try:
        with tarfile.open(file, "r:gz") as source, zipfile.ZipFile(result, "w") as archive:
            for count, member in enumerate(source, 1):
                # A hard link has the size of its file, which comes earlier.
                original = source.getmember(member.linkname) if member.islnk() else member
                size += original.size
                zips.check_unpacked_size(count, size, limits)
                entry = zipfile.ZipInfo(member.name + "/" * member.isdir())
                entry.external_attr = (
                    stat.S_IFLNK if member.issym() else member.mode & 0o777
                ) << 16
                if member.isdir() or member.issym():
                    archive.writestr(entry, member.linkname)
                elif original.isfile() and (content := source.extractfile(original)):
                    with archive.open(entry, "w", force_zip64=True) as copy:
                        shutil.copyfileobj(content, copy)
    except (tarfile.TarError, zlib.error, EOFError, KeyError) as error:
        raise ValueError(f"it is not a valid tar.gz: {error}") from None
    return result
