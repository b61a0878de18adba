"""Gives a process its mounts and its writable folders."""

import os
from pathlib import Path
from typing import Any

from hotplate.agent.paths import OWN_FOLDERS, SYSTEM
from hotplate.artifacts.trees import folders_of, make_folder
from hotplate.backends.host_volumes import Located, needs_a_cluster
from hotplate.backends.mounts import in_code, mount_points, writable_outside_code
from hotplate.backends.sandbox import CODE, SLOT
from hotplate.model.function import Environment

_COVERED = "covered"


def unmountable(environment: Environment, *, namespaces: bool, landlock: bool) -> str | None:
    """Why the environment's mounts cannot be had here, if so."""
    for mount in () if namespaces else environment.mounts:
        if mount.path[0] == "/":
            advice = "or --backend docker; a relative path works without. See `hotplate doctor`"
            return f"{mount} needs namespaces, {advice}"
        if mount.volume.read_only and not landlock:
            return (
                f"{mount} cannot be read-only without namespaces or Landlock; see `hotplate doctor`"
            )
    return needs_a_cluster(environment)


def unwritable(environment: Environment, *, namespaces: bool) -> str | None:
    """Why a `writable` folder will stay read-only, if one will. Its function may not mind."""
    # A front that lays out its own files has its own way to do without.
    for folder in () if environment.code_at else writable_outside_code(environment):
        if not namespaces:
            return f"{folder} is not writable without namespaces; a relative folder would be"
        if os.path.lexists(folder) and any(map(Path(folder).is_relative_to, SYSTEM)):
            return f"{folder} is this machine's own, so a process cannot write to it"
    return None


def zygote_volumes(environment: Environment, located: list[Located]) -> list[dict[str, Any]]:
    """The mounts, for `agent/isolation/mounts.py`."""
    return [
        {
            "name": str(point.mount),
            "source": source._asdict(),
            "target": point.target,
            "read_only": point.mount.volume.read_only,
            "path": point.mount.path,
            "link": point.link if point.is_linked else None,
        }
        for point, source in zip(mount_points(environment), located, strict=True)
    ]


def link_into_code(
    environment: Environment, located: list[Located], slot: Path, scratch: Path | None
) -> dict[str, str]:
    """Puts links in a slot's code, and returns the folders that the agent is to copy.

    `scratch` is the sandbox's own folder where it has no namespaces, and so sees the host's paths.
    """
    for point, source in zip(mount_points(environment), located, strict=True):
        if point.mount.path[0] != "/":
            link = point._replace(target=source.path).link if scratch else point.link
            _cover(slot, point.mount.path, link)
    copies = {}
    for folder in in_code(environment).writable:
        own = f"{scratch or OWN_FOLDERS}{SLOT}/{folder}"
        if (covered := _cover(slot, folder, own)).is_symlink() or not covered.is_dir():
            covered.unlink(missing_ok=True)
            make_folder(covered, 0o755)
        copies[f"{slot if scratch else SLOT}/{covered.name}"] = own
    return copies


def _cover(slot: Path, path: str, link: str) -> Path:
    """Puts a link at a path of the code. Returns where what was there, if anything, has gone."""
    for name in folders_of([path]):
        if not os.path.lexists(folder := slot / CODE / name):
            make_folder(folder, 0o755)
        elif folder.is_symlink() or not folder.is_dir():
            raise NotADirectoryError(f"{path} cannot be made, since {name} is not a folder")
    place = slot / CODE / path
    covered = slot / f"{_COVERED}-{len(os.listdir(slot))}"
    if os.path.lexists(place):
        place.rename(covered)
    place.symlink_to(link)
    return covered
