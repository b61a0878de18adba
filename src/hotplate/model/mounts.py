"""Files that outlast a sandbox, and where a function sees them."""

import posixpath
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
    allowed_in: str | None = None
    """For a deployed host folder, the folder above it that the server allows."""
    is_in_project: bool = False
    """Whether `path` was given relative to the project, and so is made if it is missing."""

    @property
    def is_named(self) -> bool:
        return not (self.path or self.claim)


@dataclass(frozen=True, slots=True)
class Mount:
    path: str
    """Where the function sees it. A relative path is in the code folder."""
    volume: Volume
    part: str = ""
    """The file or folder within the volume, if not the whole."""
    is_folder: bool = True

    @property
    def is_writable_file(self) -> bool:
        return not self.is_folder and not self.volume.read_only

    @property
    def exposed(self) -> str:
        """The part of the volume that the function can reach.

        For a file that it may write, that is the file's folder: SQLite keeps its journal there.
        """
        return posixpath.dirname(self.part) if self.is_writable_file else self.part

    def spelled(self) -> tuple[str, str]:
        """The key and the value, as in hotplate.yaml."""
        end = "/" if self.is_folder else ""
        return self.path + end, self.volume.name + (f"/{self.part}{end}" if self.part else "")

    def __str__(self) -> str:
        return "the mount `{}: {}`".format(*self.spelled())
