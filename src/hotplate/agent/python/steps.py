"""Runs a build or a release command. A build's reply is a zip of what it added or changed."""

from __future__ import annotations

import os
import re
import shutil
import signal
import stat
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from .. import frames
from ..processes import Program, describe_end
from .commands import check_program
from .failures import Failure, Killed

if TYPE_CHECKING:
    import zipfile

_PACKAGES = "node_modules"
_ERROR = r"(?i)error\b|not found"
_PLACE = r"(--> )?\S+:\d+:\d+:?$"
_COLOUR = r"\x1b\[[0-9;]*m"
_LONGEST_CAUSE = 500


def run(settings: dict[str, Any]) -> Iterator[bytes]:
    import tempfile  # these two are seldom needed, and would take room in every sandbox
    import zipfile

    os.environ["PATH"] = os.pathsep.join([os.environ.get("PATH", os.defpath), *settings["path"]])
    if not settings["build"]:
        _execute(settings["argv"])
        return
    source, work = settings["code"], os.path.realpath(tempfile.mkdtemp())
    copy = _copy(source, settings["build"], work)
    # Cargo's intermediate files would otherwise join the code.
    os.environ.setdefault("CARGO_BUILD_BUILD_DIR", os.path.join(work, "cargo"))
    os.chdir(copy)
    _execute(settings["argv"])
    with tempfile.TemporaryFile() as file:
        with zipfile.ZipFile(file, "w", strict_timestamps=False) as archive:
            _Changes(source, copy, archive).add("")
        file.seek(0)
        yield from iter(lambda: file.read(frames.LARGEST_CHUNK), b"")


def _execute(argv: list[str]) -> None:
    check_program(argv[0])
    program = Program(argv, prestart=False, largest_output=0, logs_stdout=True)
    code, _, output = program.run(program.take(), b"", sys.stderr.buffer.write)
    if code:
        cause = _cause(output.decode(errors="replace"))
        failure = Killed if code in (-signal.SIGKILL, 128 + signal.SIGKILL) else Failure
        raise failure(f"it {describe_end(code)}" + (f": {cause}" if cause else ""))


def _cause(output: str) -> str:
    """The line that best says what went wrong: a compiler's first error, or a traceback's last."""
    # A whole line or none, so that the server can still recognise any secret in it.
    lines = [each.strip() for each in re.sub(_COLOUR, "", output).splitlines()]
    lines = [each for each in lines if 0 < len(each) <= _LONGEST_CAUSE]
    errors = [each for each in lines if re.search(_ERROR, each)]
    if errors and "Traceback (most recent call last)" not in output:
        following = lines[lines.index(errors[0]) + 1 :][:1]
        return " ".join([errors[0], *(each for each in following if re.match(_PLACE, each))])
    return "".join((errors or lines)[-1:])


def _copy(source: str, build: dict[str, Any], work: str) -> str:
    """Makes a writable copy of the code among its packages, and returns its folder."""
    packages_at = build["packages_at"]
    ups = (packages_at or "").split("/").count("..")
    copy = os.path.join(work, *["code"] * (ups + 1))
    if packages_at is not None:
        # Copied, since bundlers write there, and refuse a link that leads out of the project.
        installed = os.environ["NODE_PATH"].split(os.pathsep)[0]
        installed = installed[: -len(build["packages_within"]) - 1]
        target = os.path.normpath(os.path.join(copy, packages_at))
        _copy_tree(installed, target)
        for name in ("PATH", "NODE_PATH"):
            os.environ[name] = os.environ[name].replace(installed, target)
    _copy_tree(source, copy)
    return copy


def _copy_tree(source: str, target: str) -> None:
    """Copies a read-only tree as a writable one. Files keep their times, which show any change."""
    os.makedirs(target, exist_ok=True)
    for entry in os.scandir(source):
        copy = os.path.join(target, entry.name)
        if entry.is_dir(follow_symlinks=False):
            _copy_tree(entry.path, copy)
            continue
        if os.path.lexists(copy):
            os.unlink(copy)
        shutil.copy2(entry.path, copy, follow_symlinks=False)
        if not entry.is_symlink():
            os.chmod(copy, entry.stat().st_mode | stat.S_IWUSR)


class _Changes:
    """Adds to a zip what the copy has and the source has not, apart from installed packages."""

    def __init__(self, source: str, copy: str, archive: zipfile.ZipFile) -> None:
        self._source, self._copy, self._archive = source, copy, archive

    def add(self, name: str) -> None:
        path = os.path.join(self._copy, name)
        if os.path.islink(path) and self._add_link(name):
            return
        if self._is_installed(name):
            self._add_workspaces(name)
        elif os.path.isdir(path):
            if name:
                self._archive.write(path, name)
            for inner in sorted(os.listdir(path)):
                self.add(os.path.join(name, inner))
        elif os.path.isfile(path) and _stamp(path) != _stamp(os.path.join(self._source, name)):
            self._archive.write(path, name)

    def _is_installed(self, name: str) -> bool:
        """Whether this is the `node_modules` of one of the source's own package.json files."""
        parent, last = os.path.split(name)
        manifest = os.path.join(self._source, parent, "package.json")
        return last == _PACKAGES and os.path.isfile(manifest)

    def _add_workspaces(self, folder: str) -> None:
        """Keeps the links to the project's own packages, so that they are imported as built."""
        for inner in sorted(os.listdir(os.path.join(self._copy, folder))):
            name = os.path.join(folder, inner)
            if os.path.islink(os.path.join(self._copy, name)):
                self._add_link(name)
            elif inner.startswith("@"):
                self._add_workspaces(name)

    def _add_link(self, name: str) -> bool:
        """Adds a link as it is, or returns False if what it leads to is no part of the code."""
        path = os.path.join(self._copy, name)
        target = os.path.relpath(os.path.realpath(path), self._copy)
        parts = target.split("/")
        above = ("/".join(parts[: count + 1]) for count in range(len(parts)))
        if parts[0] == ".." or any(map(self._is_installed, above)):
            return False
        self._archive.writestr(name, os.path.relpath(target, os.path.dirname(name) or "."))
        self._archive.getinfo(name).external_attr = (stat.S_IFLNK | 0o777) << 16
        return True


def _stamp(path: str) -> tuple[int, int, int] | None:
    if not os.path.isfile(path):
        return None
    status = os.stat(path)
    return status.st_size, status.st_mtime_ns, status.st_mode & stat.S_IXUSR
