"""Reads the versions of Python and Node.js that a project asks for."""

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from hotplate.artifacts.manifest_files import folders_up_to, read_table, reading, table_at
from hotplate.artifacts.node_workspaces import PACKAGE, NodeWorkspace
from hotplate.artifacts.requirements_files import inline_metadata
from hotplate.artifacts.uv_workspaces import PYPROJECT, UvWorkspace
from hotplate.documents.text import read_text
from hotplate.model.language import NODE, PYTHON
from hotplate.model.versions import VersionRange

_PYTHON_VERSION = re.compile(r"(?:c?python[-@]?)?(\d+(?:\.\d+){0,2})")
_PIN = ".python-version"
_NOT_READ = {
    PYTHON.name: (("runtime.txt",), _PIN),
    NODE.name: ((".nvmrc", ".node-version"), f"engines.node of {PACKAGE}"),
}
_LONGEST = 4096


def python_range(text: str, origin: str) -> VersionRange:
    """Reads a version such as `3.12`, or a specifier. Raises `ValueError`."""
    from packaging.specifiers import SpecifierSet

    if found := _PYTHON_VERSION.fullmatch(text := text.strip()):
        text = f"=={found[1]}" if found[1].count(".") == 2 else f"=={found[1]}.*"
    SpecifierSet(text)
    return VersionRange(PYTHON.name, text, origin)


@dataclass(eq=False)
class VersionRanges:
    """Finds ranges, once for each folder. Raises `SetupError` and `OSError`."""

    folder: Path
    """The project's folder, from which files are named."""
    warn: Callable[[str], object]
    files: set[Path] = field(default_factory=set)
    """The files that the ranges came from."""

    def __post_init__(self) -> None:
        self._known: dict[tuple[str, Path, Path, bool], list[VersionRange]] = {}

    def inline(self, script: Path) -> list[VersionRange]:
        return list(self._python(inline_metadata(script)[1], "requires-python", script))

    def beside(self, runtime: str, folder: Path, top: Path, *, pin: bool) -> list[VersionRange]:
        """What the nearest files say, up to `top` or a workspace's root above that.

        `pin` is whether to read a `.python-version`.
        """
        folder, top = Path(os.path.abspath(folder)), Path(os.path.abspath(top))
        if (key := (runtime, folder, top, pin)) not in self._known:
            folders = folders_up_to(top, folder)
            found = (
                self._of_node(folders) if runtime == NODE.name else self._of_python(folders, pin)
            )
            self._known[key] = list({each.text: each for each in found}.values())
            if pin and not (runtime == NODE.name and self._known[key]):
                self._warn_of_others(runtime, folders)
        return self._known[key]

    def _warn_of_others(self, runtime: str, folders: list[Path]) -> None:
        names, place = _NOT_READ[runtime]
        for path in filter(Path.is_file, (each / name for each in folders for name in names)):
            self.warn(f"{self._name(path)} is not honoured; put the version in {place}")

    def _of_python(self, folders: list[Path], pin: bool) -> Iterator[VersionRange]:
        for folder in folders:
            if found := list(self._of_project(folder)):
                yield from found
            if found or (folder / PYPROJECT).is_file():
                root = UvWorkspace.around(folder).root
                above = [each for each in folder.parents if each.is_relative_to(root)]
                folders = list(dict.fromkeys([*folders, *above]))
            if found or (folder / PYTHON.manifests[0]).is_file():
                break
        if pin and (paths := [each / _PIN for each in folders if (each / _PIN).is_file()]):
            yield from self._pinned(paths[0])

    def _of_project(self, folder: Path) -> Iterator[VersionRange]:
        if (folder / PYPROJECT).is_file():
            # As in uv, a workspace runs on a Python that all its members allow.
            for member, document in UvWorkspace.around(folder).projects.items():
                with reading(path := member / PYPROJECT):
                    yield from self._python(table_at(document, "project"), "requires-python", path)
                    poetry = table_at(document, "tool", "poetry", "dependencies")
                    if (wanted := poetry.get("python", "*")) != "*":
                        yield from self._python({"python": _from_poetry(wanted)}, "python", path)
        if not (folder / PYTHON.manifests[0]).is_file() and not (folder / "uv.lock").is_file():
            with reading(path := folder / "pylock.toml"):
                yield from self._python(read_table(path), "requires-python", path)
            with reading(path := folder / "Pipfile.lock"):
                requires = table_at(read_table(path), "_meta", "requires")
                yield from self._python(requires, "python_version", path)

    def _python(self, table: dict[str, str], key: str, path: Path) -> Iterator[VersionRange]:
        with reading(f"{key} in {path}"):
            if text := table.get(key):
                self.files.add(path)
                yield python_range(text, f"{key} in {self._name(path)}")

    def _pinned(self, path: Path) -> Iterator[VersionRange]:
        self.files.add(path)
        words = re.sub("#.*", "", read_text(path, self.warn, _LONGEST)).split()
        try:
            yield from [python_range(word, self._name(path)) for word in words[:1]]
        except ValueError:
            self.warn(f"{self._name(path)} is not honoured: {words[0]!r} is not a CPython version")

    def _of_node(self, folders: list[Path]) -> Iterator[VersionRange]:
        paths = [each / PACKAGE for each in folders if (each / PACKAGE).is_file()]
        if paths and (workspace := NodeWorkspace.around(paths[0].parent)):
            paths.append(workspace.root / PACKAGE)
        for path in paths:
            engines = read_table(path).get("engines")
            if isinstance(engines, dict) and (text := engines.get("node")):
                import nodesemver

                self.files.add(path)
                origin = f"engines.node in {self._name(path)}"
                if (
                    isinstance(text, str)
                    and len(text) < _LONGEST
                    and nodesemver.valid_range(text, False)
                ):
                    yield VersionRange(NODE.name, text, origin)
                else:
                    self.warn(f"{origin} is not honoured: {text!r:.100} is not a range of versions")
                return

    def _name(self, path: Path) -> str:
        return os.path.relpath(path, self.folder)


def _from_poetry(constraint: str) -> str:
    from poetry.core.constraints.version import parse_constraint
    from poetry.core.version.helpers import format_python_constraint

    return format_python_constraint(parse_constraint(constraint))
