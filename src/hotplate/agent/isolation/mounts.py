"""Puts volumes and other files in a sandbox's view. `backends/process/mounts.py` describes them."""

from __future__ import annotations

import os
import stat
from io import FileIO
from typing import Any

from . import linux

SAFE = linux.NO_SETUID | linux.NO_DEVICES


def bind(source: str, target: str) -> None:
    if os.path.isdir(source):
        os.makedirs(target, exist_ok=True)
    elif not os.path.exists(target):
        os.makedirs(os.path.dirname(target), exist_ok=True)
        os.close(os.open(target, os.O_CREAT))
    linux.mount(source, target, flags=linux.BIND | linux.RECURSIVE)


def open_source(volume: dict[str, Any]) -> int:
    """Opens what the server has checked, and nothing that a function has put at its path since."""
    source = volume["source"]
    try:
        descriptor = os.open(source["path"], getattr(os, "O_PATH", os.O_RDONLY))
    except OSError as error:
        raise OSError(f"{volume['name']} cannot use {source['path']}: {error.strerror}") from None
    status = os.fstat(descriptor)
    if (status.st_dev, status.st_ino) != (source["device"], source["inode"]):
        raise OSError(f"{volume['name']} was replaced while it was being mounted")
    return descriptor


def place(volume: dict[str, Any], path: str) -> None:
    """Shows a volume, which is at its `target`, at a free path too."""
    if volume["link"]:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        os.symlink(volume["link"], path)
    else:
        bind(volume["target"], path)


def copy_tree(source: str, target: str, device: int) -> None:
    """Copies a tree's files, folders and links into `target`, but nothing that is mounted in it."""
    for name in os.listdir(source):
        old, new = f"{source}/{name}", f"{target}/{name}"
        status = os.lstat(old)
        if status.st_dev != device:
            continue
        if stat.S_ISDIR(status.st_mode):
            os.makedirs(new, exist_ok=True)
            copy_tree(old, new, device)
        elif stat.S_ISREG(status.st_mode):
            with FileIO(old) as file, FileIO(new, "w") as copy:
                while os.sendfile(copy.fileno(), file.fileno(), None, status.st_size):
                    pass
        else:
            if stat.S_ISLNK(status.st_mode) and not os.path.lexists(new):
                os.symlink(os.readlink(old), new)
            continue
        os.chmod(new, stat.S_IMODE(status.st_mode))
        os.utime(new, ns=(status.st_atime_ns, status.st_mtime_ns))


def make_room(path: str, own: set[int]) -> None:
    """Frees a path, and lets it be made, with no change to the host's files.

    `own` are the devices that are ours to write to. If the path lies on another, the nearest folder
    is covered by a new one that shows all its other entries.
    """
    folder, name = os.path.split(path)
    while not os.path.isdir(folder):
        folder, name = os.path.split(folder)
    if os.stat(folder).st_dev in own and not os.path.lexists(os.path.join(folder, name)):
        return
    if folder == "/":
        raise OSError(f"{path} is the system's own, so nothing can be mounted there")
    old = os.open(folder, os.O_RDONLY)
    linux.mount("tmpfs", folder, "tmpfs", SAFE, f"mode={os.fstat(old).st_mode & 0o755:o}")
    own.add(os.stat(folder).st_dev)
    for each in set(os.listdir(old)) - {name}:
        source, target = f"/proc/self/fd/{old}/{each}", f"{folder}/{each}"
        if os.path.islink(source):
            os.symlink(os.readlink(source), target)
        else:
            bind(source, target)
    os.close(old)
