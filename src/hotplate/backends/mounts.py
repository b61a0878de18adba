"""Where a sandbox of any backend has its mounts.

Nothing is ever mounted in the code folder, which has symbolic links to the mounts instead. So a
pool's sandbox can have its mounts before its code, and removing code cannot reach a volume.
"""

import posixpath
from collections.abc import Iterator
from typing import NamedTuple

from hotplate.model.function import Environment
from hotplate.model.mounts import Mount

MOUNTS = "/.hotplate/mounts"


class MountPoint(NamedTuple):
    mount: Mount
    target: str
    """Where the exposed part of the volume is mounted, if the mount's own path is a link."""

    @property
    def is_linked(self) -> bool:
        return self.mount.path[0] != "/" or self.mount.is_writable_file

    @property
    def link(self) -> str:
        """What a link at the mount's own path leads to."""
        name = posixpath.basename(self.mount.part)
        return f"{self.target}/{name}" if self.mount.is_writable_file else self.target


class InCode(NamedTuple):
    """What an environment changes in its functions' code folder, by relative paths."""

    links: tuple[tuple[str, str], ...]
    writable: tuple[str, ...]


def mount_points(environment: Environment) -> Iterator[MountPoint]:
    for number, mount in enumerate(environment.mounts):
        target = f"{MOUNTS}/{number}"
        if not mount.is_folder and not mount.is_writable_file:
            target += f"/{posixpath.basename(mount.part)}"  # some programs go by the real name
        yield MountPoint(mount, target)


def in_code(environment: Environment) -> InCode:
    points = (each for each in mount_points(environment) if each.mount.path[0] != "/")
    folders = [each for each in environment.writable if each[0] != "/"]
    outermost = (each for each in folders if not any(each.startswith(f"{it}/") for it in folders))
    return InCode(tuple((each.mount.path, each.link) for each in points), tuple(outermost))


def writable_outside_code(environment: Environment) -> list[str]:
    return [each for each in environment.writable if each[0] == "/"]
