"""Files that outlast a sandbox, and where a function sees them."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Volume:
    """A host folder, a Kubernetes claim, or with neither a folder that the backend keeps."""

    name: str
    path: str | None = None
    claim: str | None = None
    read_only: bool = False
    project: str = ""
    """The deployed project that it belongs to, so that two projects' `data` stay apart."""


@dataclass(frozen=True, slots=True)
class Mount:
    path: str
    """Where the function sees it. A relative path is in the code folder."""
    volume: Volume
    part: str = ""
    """The file or folder within the volume, if not the whole."""
    is_folder: bool = True
