"""What a server and a pod both do with a package's archive. It imports no HTTP library."""

from pathlib import Path

from hotplate.artifacts import zips
from hotplate.model.limits import Limits

STORAGE_PATH = "/v1/archive"
"""The path of Fission's storage service, whose requests are signed."""


def check_sum(actual: str, wanted: str) -> None:
    if wanted and wanted.lower() != actual:
        raise ValueError(f"its checksum is {actual}, not {wanted}")


def unpack_or_keep(file: Path, folder: Path, limits: Limits, *, keep: bool) -> Path:
    """Returns the new folder, or else the file. Raises `ValueError` and `OSError`."""
    if zips.is_zip(file) and not keep:
        zips.unpack(file, folder, limits, links=False)
        return folder
    file.chmod(0o755)  # it may be a program
    return file
