"""Which of the host's files a sandbox may see."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable

from ..paths import REPLACEABLE, SYSTEM

DEVICES = tuple(f"/dev/{name}" for name in ("null", "zero", "full", "random", "urandom"))


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


class View:
    """`shown` is readable, except for what is `hidden` in it, except for what is shown in that."""

    def __init__(self, extra: Iterable[str], private: Iterable[str]) -> None:
        private = {os.path.realpath(path) for path in private} - {"/", *SYSTEM}
        linked = [path for path in map(_behind_links, REPLACEABLE) if not _is_system(path)]
        wanted = {*SYSTEM, *_interpreter(private), *extra, *linked}
        self.shown: list[str] = []
        self.hidden: list[str] = []
        # Parents sort before their children, so each path is judged by what is already decided.
        for path in sorted(path for path in wanted | private if os.path.exists(path)):
            visible = self._is_visible(path)
            if path in wanted and not visible:
                self.shown.append(path)
            elif path not in wanted and visible:
                self.hidden.append(path)

    def _is_visible(self, path: str) -> bool:
        above = [each for each in (*self.shown, *self.hidden) if is_within(path, each)]
        return bool(above) and max(above, key=len) in self.shown

    def as_allow_list(self) -> list[str]:
        """The view as allowed paths alone. A folder with something hidden is listed piecemeal."""
        allowed, pending = [], list(self.shown)
        while pending:
            path = pending.pop()
            if path in self.hidden or (os.path.islink(path) and path not in self.shown):
                continue
            if any(is_within(hidden, path) for hidden in self.hidden):
                pending += [os.path.join(path, name) for name in os.listdir(path)]
            else:
                allowed.append(path)
        return allowed


def mounted_singly() -> list[str]:
    """In a root that has been built, the `REPLACEABLE` files that a rename would not reach."""
    with open("/proc/self/mountinfo", errors="surrogateescape") as mounts:
        points = {line.split()[4] for line in mounts}
    return [
        path for path in REPLACEABLE if not os.path.exists(path) or os.path.realpath(path) in points
    ]


def _behind_links(path: str) -> str:
    """The path by which a file's links leave the system's folders, if they do.

    Not its real path, since the links on the rest of the way would be missing from the view.
    """
    while os.path.exists(path) and os.path.islink(path) and _is_system(path):
        folder = os.path.realpath(os.path.dirname(path))
        path = os.path.normpath(os.path.join(folder, os.readlink(path)))
    return path


def _is_system(path: str) -> bool:
    return any(is_within(path, folder) for folder in SYSTEM)


def _interpreter(private: set[str]) -> set[str]:
    prefixes = {sys.base_prefix, sys.base_exec_prefix}
    environment = os.path.dirname(os.path.dirname(sys.executable))
    if os.path.exists(os.path.join(environment, "pyvenv.cfg")):
        prefixes.add(environment)
    paths = set()
    for prefix in (prefixes | {os.path.realpath(each) for each in prefixes}) - {"/"}:
        # Python can be installed straight into a home folder, or into ~/.local.
        shared = any(is_within(path, prefix) for path in private) or prefix.endswith("/.local")
        parts = ("bin", "lib", "lib64", "pyvenv.cfg")
        paths |= {os.path.join(prefix, part) for part in parts} if shared else {prefix}
    return paths
