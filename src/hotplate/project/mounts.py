"""The keys `volumes` and `mounts`."""

import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, TypedDict

from hotplate.model.function import Function
from hotplate.project.readers import Flag, Word, words
from hotplate.project.sections import Section, Settings

_RESERVED_FOLDERS = ("proc", "sys", "dev", "function", ".hotplate")


def _folders(value: object) -> tuple[str, ...]:
    folders = tuple(dict.fromkeys(map(posixpath.normpath, words(value))))
    for folder in folders:
        if not re.fullmatch(r"(/[^/]+)+", folder) or folder.split("/")[1] in _RESERVED_FOLDERS:
            raise ValueError(f"expected folders of the image, like [/var/cache], not {folder!r}")
    return tuple(folder for folder in folders if not f"{folder}/".startswith("/tmp/"))


Writable = Annotated[tuple[str, ...], _folders]


class VolumeKeys(TypedDict, total=False):
    path: Word
    claim: Word
    read_only: Flag


class MountKeys(TypedDict, total=False):
    mounts: dict[str, Word]


@dataclass(frozen=True, slots=True)
class Volumes:
    declared: dict[str, Section]
    folder: Path
    project: str
    mountable: Sequence[Path] | None

    def host_paths(self) -> list[Path]:
        """The host folders, which are no part of any source."""
        return []

    def mount(self, function: Function, settings: Settings, section: Section) -> Function:
        """Gives a function its `mounts` and `writable` folders. Raises `SetupError`."""
        return function
