"""The writable copy of a function's code that a build runs in, and what the build changed in it."""

from __future__ import annotations

import os
import shutil
import stat
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from zipfile import ZipFile

_PACKAGES = "node_modules"


class WorkingCopy:
    def __init__(self, work: str, code: str, packages_at: str | None, packages_within: str) -> None:
        """Copies `code` into `work`, and the Node.js packages to `packages_at` from there."""
        ups = (packages_at or "").split("/").count("..")
        self.folder = os.path.join(work, *["code"] * (ups + 1))
        self._code = code
        self._copied: dict[str, tuple[int, ...]] = {}
        if packages_at is not None:
            # Copied, since bundlers write there, and refuse a link that leads out of the project.
            installed = os.environ["NODE_PATH"].split(os.pathsep)[0][: -len(packages_within) - 1]
            target = os.path.normpath(os.path.join(self.folder, packages_at))
            self._copy(installed, target)
            for name in ("PATH", "NODE_PATH"):
                os.environ[name] = os.environ[name].replace(installed, target)
        self._copy(code, self.folder, leave_out="" if packages_at is None else _PACKAGES)

    def add_changes(self, archive: ZipFile, folder: str = "") -> None:
        """Adds what is new or changed, apart from installed packages."""
        for inner in sorted(os.listdir(os.path.join(self.folder, folder))):
            name = os.path.join(folder, inner)
            path = os.path.join(self.folder, name)
            is_changed = self._copied.get(path) != _stamp(path)
            if self._is_installed(name) or (os.path.islink(path) and not is_changed):
                continue
            if os.path.islink(path) and (target := self._target_in_code(name)):
                archive.writestr(name, os.path.relpath(target, folder or "."))
                archive.getinfo(name).external_attr = (stat.S_IFLNK | 0o777) << 16
                continue
            if is_changed and (os.path.isfile(path) or os.path.isdir(path)):
                archive.write(path, name)
            if os.path.isdir(path):
                self.add_changes(archive, name)

    def deleted(self) -> list[str]:
        """The names of what was copied and is gone, apart from installed packages."""
        own = (path for path in self._copied if _PACKAGES not in path.split("/"))
        return [os.path.relpath(path, self.folder) for path in own if not os.path.lexists(path)]

    def _copy(self, source: str, target: str, leave_out: str = "") -> None:
        os.makedirs(target, exist_ok=True)
        self._copied[target] = _stamp(target)
        for entry in os.scandir(source):
            copy = os.path.join(target, entry.name)
            if entry.name == leave_out:
                continue
            if entry.is_dir(follow_symlinks=False):
                self._copy(entry.path, copy, leave_out)
                continue
            if os.path.lexists(copy):
                os.unlink(copy)
            shutil.copy2(entry.path, copy, follow_symlinks=False)
            if not entry.is_symlink():
                os.chmod(copy, entry.stat().st_mode | stat.S_IWUSR)
            self._copied[copy] = _stamp(copy)

    def _is_installed(self, name: str) -> bool:
        """Whether this is a `node_modules` of the project's, and not one in a build's output."""
        parent, last = os.path.split(name)
        if last != _PACKAGES:
            return False
        was_there = os.path.join(self.folder, name) in self._copied
        return was_there or os.path.isfile(os.path.join(self._code, parent, "package.json"))

    def _target_in_code(self, link: str) -> str | None:
        """Where a link leads, or None if that will be no part of the function's code."""
        target = os.path.relpath(os.path.realpath(os.path.join(self.folder, link)), self.folder)
        parts = target.split("/")
        above = ("/".join(parts[: count + 1]) for count in range(len(parts)))
        return None if parts[0] == ".." or any(map(self._is_installed, above)) else target


def _stamp(path: str) -> tuple[int, ...]:
    """What changes when a file is written or replaced. A folder stays the same one."""
    status = os.lstat(path)
    if stat.S_ISDIR(status.st_mode):
        return ()
    return status.st_size, status.st_mtime_ns, status.st_mode, status.st_ino
