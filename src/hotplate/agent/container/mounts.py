"""The agent's part in a container's mounts."""

from __future__ import annotations

import contextlib
import json
import os
import sys
from typing import Any

from ..python.failures import Failure
from ..volumes import MountError, locate


def finish(settings: dict[str, Any]) -> None:
    """Checks that the engine has mounted what the server meant, and makes the links to files."""
    for target, inode in settings.get("inodes", {}).items():
        if os.stat(target).st_ino != inode:
            raise Failure(f"what is mounted at {target} is not the server's folder or file")
    for path, target in settings.get("links", {}).items():
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)  # from before the container was restarted
        os.symlink(target, path)


def prepare(described: str) -> None:
    """In a pod's init container, checks each mount and makes its folders.

    The kubelet would make them root's, and keeps a link that leads out from starting the pod with
    no cause in its status.
    """
    for mount in json.loads(described):
        name = mount.pop("name")
        try:
            locate(**mount)
        except MountError as error:
            sys.exit(f"{name} {error}".replace(f"{mount['root']}/", ""))
