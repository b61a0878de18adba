"""What a container needs for its mounts, on Docker and Kubernetes alike."""

import posixpath
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Any

from hotplate.backends.mounts import mount_points, writable_outside_code
from hotplate.model.function import Environment
from hotplate.model.mounts import Mount


def targets(environment: Environment) -> Iterator[tuple[Mount, str]]:
    """Each mount, and where in the container its exposed part is mounted."""
    for point in mount_points(environment):
        yield point.mount, point.target if point.is_linked else point.mount.path


def scratch_folders(environment: Environment) -> list[str]:
    """The folders that get a volume of their own: the writable ones, and those with a link."""
    folders = writable_outside_code(environment)
    for path in _links(environment):
        if not any(PurePosixPath(path).is_relative_to(each) for each in ("/tmp", *folders)):
            folders.append(posixpath.dirname(path))
    return folders


def agent_settings(environment: Environment) -> dict[str, Any]:
    """Settings for `agent/container/mounts.py`. None without links, so that pods stay the same."""
    return {"links": links} if (links := _links(environment)) else {}


def unmountable(environment: Environment) -> str | None:
    for mount in environment.mounts:
        if mount.is_writable_file and posixpath.dirname(mount.path) == "/":
            return f"{mount} needs a folder in a container, as in /data{mount.path}"
    return None


def _links(environment: Environment) -> dict[str, str]:
    points = (each for each in mount_points(environment) if each.is_linked)
    return {each.mount.path: each.link for each in points if each.mount.path[0] == "/"}
