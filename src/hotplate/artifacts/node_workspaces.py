"""The workspaces of npm, pnpm and yarn, and the links by which their code finds its packages."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from hotplate.artifacts.manifest_files import (
    Table,
    folders_matching,
    read_above,
    read_table,
    reading,
)
from hotplate.artifacts.source import SourceFile

PACKAGE = "package.json"
PNPM_WORKSPACE = "pnpm-workspace.yaml"

_MODULES = "node_modules"
_INSTALLED_ROOT = f"../{_MODULES}/.workspace"
"""From the top of the code to the top of the installed workspace. `node.sh` makes that link."""
_PACKAGE_NAME = re.compile(r"(@\w[\w.~-]*/)?\w[\w.~-]*")
_BY_ITS_NAME = re.compile(r"workspace:([*^~<>=\d][^@/]*)?")


def dependencies_of(package: Table, *, development: bool = True) -> dict[str, str]:
    kinds = ("devDependencies",) * development + ("dependencies", "optionalDependencies")
    return {name: wanted for kind in kinds for name, wanted in package.get(kind, {}).items()}


@dataclass(frozen=True, slots=True)
class NodeWorkspace:
    root: Path
    packages: dict[Path, Table]
    """The package.json of each folder, the root included."""

    @classmethod
    def around(cls, folder: Path) -> "NodeWorkspace | None":
        """The workspace of which `folder` is the root or a member."""
        for root in (folder, *folder.parents):
            if members := _members(root):
                if folder != root and folder not in members:
                    return None
                return cls(root, {f: read_table(f / PACKAGE) for f in sorted({root, *members})})
        return None

    @property
    def by_name(self) -> dict[str, Path]:
        names = {each.get("name", ""): folder for folder, each in self.packages.items()}
        return {name: folder for name, folder in names.items() if _PACKAGE_NAME.fullmatch(name)}

    def needed_by(self, folder: Path) -> set[Path]:
        """The members that one depends on, directly or not."""
        found, waiting = set[Path](), [folder]
        while waiting:
            new = {member for _, _, member in self._siblings(waiting.pop())} - found
            found |= new
            waiting += new
        return found

    def not_linked(self) -> set[Path]:
        """The members that may be reached through the installed packages, in spite of `links`."""
        hoists = not (self.root / PNPM_WORKSPACE).exists()
        by_name, found = self.by_name, set()
        for folder in self.packages:
            for name, wanted, member in self._siblings(folder):
                is_linked = by_name.get(name) == member and (hoists or _is_plain(wanted))
                if not is_linked or "bin" in self.packages[member]:
                    found |= {member, *self.needed_by(member)}
        return found

    def links(self, source: Path) -> list[SourceFile]:
        """The `node_modules` for a copy of `source`, which holds the whole workspace.

        Members import each other from the code, where a build leaves its output. A link to a
        package that was hoisted leads nowhere, and Node.js then looks in the folders above.
        """
        targets = {self.root / _MODULES / name: folder for name, folder in self.by_name.items()}
        for folder, package in self.packages.items():
            installed = source / _INSTALLED_ROOT / folder.relative_to(self.root) / _MODULES
            own = [
                name for name, wanted in dependencies_of(package).items() if not _is_plain(wanted)
            ]
            for name in (".bin", *filter(_PACKAGE_NAME.fullmatch, own)):
                targets.setdefault(folder / _MODULES / name, installed / name)
        return [_link(path, target, source) for path, target in targets.items()]

    def _siblings(self, folder: Path) -> list[tuple[str, str, Path]]:
        by_name, found = self.by_name, []
        for name, wanted in dependencies_of(self.packages[folder]).items():
            member = by_name.get(name)
            if wanted.startswith("workspace:") and not _is_plain(wanted):
                target = wanted.removeprefix("workspace:")
                by_path = Path(os.path.normpath(folder / target))
                by_alias = by_name.get(target.rpartition("@")[0])
                member = by_alias or (by_path if by_path in self.packages else member)
            if member:
                found.append((name, wanted, member))
        return found


def yarn_state_link(root: Path, source: Path) -> SourceFile:
    """A link without which current yarn refuses to run a script of the project in `root`."""
    name = f"{_MODULES}/.yarn-state.yml"
    return _link(root / name, source / _INSTALLED_ROOT / name, source)


def _link(path: Path, target: Path, source: Path) -> SourceFile:
    name = path.relative_to(source)
    link = "../" * len(name.parent.parts) + str(target.relative_to(source))
    return SourceFile(str(name), os.devnull, 0, link=link)


def _is_plain(wanted: str) -> bool:
    """Whether a dependency is the member that has its name, as `workspace:*` says."""
    return bool(_BY_ITS_NAME.fullmatch(wanted))


def _members(root: Path) -> set[Path]:
    path = root / PNPM_WORKSPACE if (root / PNPM_WORKSPACE).is_file() else root / PACKAGE
    with reading(path):
        declared = read_above(path) if path.name == PACKAGE else read_table(path)
        if path.name == PACKAGE:
            declared = declared.get("workspaces", {})
        patterns = declared if isinstance(declared, list) else declared.get("packages") or []
        wanted = [each for each in patterns if not each.startswith("!")]
        unwanted = [each[1:] for each in patterns if each.startswith("!")]
        found = folders_matching(root, wanted, unwanted, PACKAGE)
        return {each for each in found if each.is_relative_to(root)} - {root}
