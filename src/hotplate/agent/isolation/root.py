"""Builds the root file system of a zygote, in a mount namespace of its own."""

from __future__ import annotations

import os
import re

from . import linux
from .view import DEVICES, View, is_within

SLOTS = "/function"
"""In the zygote, every fork's folder. In a fork, its own alone."""

_SAFE = linux.NO_SETUID | linux.NO_DEVICES
_LINKS = {
    "/dev/fd": "/proc/self/fd",
    "/dev/stdin": "/proc/self/fd/0",
    "/dev/stdout": "/proc/self/fd/1",
    "/dev/stderr": "/proc/self/fd/2",
    "/dev/shm": "/tmp",
    "/var/tmp": "/tmp",
}


def enter(
    view: View, root: str, mounts: dict[str, str], writable: list[str], own_folders: list[str]
) -> None:
    """Builds a root on the empty folder `root` and enters it, out of reach of the host's tree.

    Each fork has its `own_folders` within its /tmp.
    """
    os.umask(0o022)
    linux.mount("none", "/", flags=linux.RECURSIVE | linux.PRIVATE)
    linux.mount("tmpfs", root, "tmpfs", _SAFE, "mode=755")
    os.mkdir(root + "/tmp")
    linux.mount("tmpfs", root + "/tmp", "tmpfs", _SAFE, "mode=1777,size=64m")
    for path in sorted(view.shown + view.hidden):
        if path in view.hidden:
            _hide(root + path)
        elif os.path.islink(path) and os.path.dirname(path) == "/":
            os.symlink(os.readlink(path), root + path)
        else:
            bind(path, root + path)
    for inside, host in mounts.items():
        bind(host, root + inside)
    links = _LINKS | {path: f"/tmp/.hotplate{path}" for path in own_folders}
    for path, target in links.items():
        if not os.path.lexists(root + path):
            os.makedirs(os.path.dirname(root + path), exist_ok=True)
            os.symlink(target, root + path)
    # The kernel only lets us mount a new /proc while a whole one is in sight.
    for path in (*DEVICES, "/proc"):
        bind(path, root + path)
    linux.switch_root(root)
    _make_read_only(["/tmp", *writable])


def bind(source: str, target: str) -> None:
    if os.path.isdir(source):
        os.makedirs(target, exist_ok=True)
    elif not os.path.exists(target):
        os.makedirs(os.path.dirname(target), exist_ok=True)
        os.close(os.open(target, os.O_CREAT))
    linux.mount(source, target, flags=linux.BIND | linux.RECURSIVE)


def _hide(target: str) -> None:
    if os.path.isdir(target):
        linux.mount("tmpfs", target, "tmpfs", _SAFE, "mode=755")
    else:
        linux.mount(os.devnull, target, flags=linux.BIND)


def _make_read_only(except_for: list[str]) -> None:
    with open("/proc/self/mountinfo", "rb") as mounts:
        escaped = [line.split()[4] for line in mounts]
    for raw in escaped:
        path = os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), raw))
        # A mount that has been covered over cannot be reached, by us or by anyone.
        if path in except_for or is_within(path, "/proc") or not os.path.lexists(path):
            continue
        # Flags that the host set are locked, and a remount that dropped them would be refused.
        locked = os.statvfs(path).f_flag & (linux.NO_DEVICES | linux.NO_EXEC)
        flags = linux.REMOUNT | linux.BIND | linux.READ_ONLY | linux.NO_SETUID | locked
        linux.mount("none", path, flags=flags)
