"""Finds a function's dependencies, and the files that decide what installing them gives."""

import hashlib
import os
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from hotplate.artifacts.dependency_manifest import DependencyManifest
from hotplate.artifacts.manifest_files import folders_up_to, read_table, reading
from hotplate.artifacts.node_manifests import read_package_json
from hotplate.artifacts.node_workspaces import PACKAGE, PNPM_WORKSPACE, yarn_state_link
from hotplate.artifacts.python_manifests import (
    optional_parts,
    read_pipfile,
    read_pylock,
    read_pyproject,
)
from hotplate.artifacts.requirements_files import read_inline, read_requirements
from hotplate.artifacts.snapshots import Snapshots, digest
from hotplate.artifacts.source import Source, SourceFile, list_tree
from hotplate.artifacts.uv_workspaces import PYPROJECT, name_in
from hotplate.model.errors import SetupError
from hotplate.model.function import Code, Dependencies
from hotplate.model.language import LANGUAGES, NODE, PYTHON, language_of_program

INLINE = "script.py"

_MANIFEST_OF_LOCK = {
    **dict.fromkeys(("uv.lock", "poetry.lock"), PYPROJECT),
    **dict.fromkeys(("package-lock.json", "pnpm-lock.yaml", "yarn.lock"), PACKAGE),
    "Pipfile.lock": "Pipfile",
}
_SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"
_SHELLS = ("sh", "bash", "env")


def runtimes_of(program: str) -> tuple[str, ...]:
    """The languages whose packages a program may need. A tool such as `tr` waits for no build."""
    if language := language_of_program(program):
        return (language.name,)
    may_be_a_tool = "/" not in program and program not in _SHELLS
    if may_be_a_tool and (found := shutil.which(program, path=_SYSTEM_PATH)):
        with open(found, "rb") as file:
            if file.read(2) != b"#!":
                return ()
    return tuple(LANGUAGES)


@dataclass(eq=False)
class Packages:
    """Finds dependencies, reading each manifest once. Raises `SetupError` and `OSError`."""

    folder: Path
    list_files: Callable[[Source], list[SourceFile]]
    snapshot: Callable[[Sequence[SourceFile]], Code]
    within: Path | None = None
    """The folder that a `named` manifest must keep to, if it is untrusted."""

    def __post_init__(self) -> None:
        self.manifests: list[DependencyManifest] = []
        self._known: dict[object, Dependencies | None] = {}
        self._by_digest: dict[str, DependencyManifest] = {}

    def named(self, path: Path, *, optional: bool = False) -> Dependencies | None:
        read = partial(read_manifest, _absolute(path), self.within, development=optional)
        return self._once((path, optional), read)

    def inline(self, script: Path) -> Dependencies | None:
        return self._once(script, lambda: read_inline(_absolute(script)))

    def beside(
        self,
        runtime: str,
        folder: Path,
        root: Path,
        *,
        development: bool = False,
        optional: bool = False,
    ) -> Dependencies | None:
        """With `development`, the set has the development dependencies, which may be all.

        With `optional`, a manifest counts even if all that it lists is optional.
        """
        key = runtime, _absolute(folder), _absolute(root), development or optional
        found = self._once(key, lambda: find_manifest(*key))
        return with_development(found) if found and development else found

    def manifest_of(self, dependencies: Dependencies) -> DependencyManifest:
        return self._by_digest[f"{dependencies.label} {dependencies.inputs.digest}"]

    def with_parts(
        self, dependencies: Dependencies, extras: Sequence[str], groups: Sequence[str]
    ) -> Dependencies:
        """The set that also has these extras and groups of its pyproject.toml."""
        path = self.manifest_of(dependencies).path
        known = optional_parts(read_table(path) if path.name == PYPROJECT else {})
        chosen = {}
        for key, names in ("extras", extras), ("groups", groups):
            for name in names:
                if name_in(name) not in map(name_in, known[key]):
                    had = f"it has {', '.join(known[key])}" if known[key] else "it has none"
                    raise SetupError(
                        f"{name!r} is not among the {key} of {dependencies.label}; {had}"
                    )
            chosen[key] = tuple(sorted(set(map(name_in, names))))
        installer = replace(
            dependencies.installer, extras=chosen["extras"], groups=chosen["groups"]
        )
        return replace(dependencies, digest=_variant(dependencies, chosen), installer=installer)

    def links(self, dependencies: Dependencies, source: Path) -> list[SourceFile]:
        """The links that a copy of `source` needs in order to use these packages."""
        manifest, source = self.manifest_of(dependencies), _absolute(source)
        root = manifest.path.parent
        if manifest.installer.root != "." or not root.is_relative_to(source):
            return []
        links = manifest.workspace.links(source) if manifest.workspace else []
        return links + [yarn_state_link(root, source)] * (manifest.installer.name == "yarn")

    def _once(
        self, key: object, read: Callable[[], DependencyManifest | None]
    ) -> Dependencies | None:
        if key not in self._known:
            manifest = read()
            self._known[key] = self._resolve(manifest) if manifest else None
        return self._known[key]

    def _resolve(self, manifest: DependencyManifest) -> Dependencies:
        self.manifests.append(manifest)
        folders = [path if path.is_dir() else path.parent for path in manifest.beside]
        base = Path(os.path.commonpath([manifest.path.parent, *folders]))
        name = manifest.path.relative_to(base)
        replaced = {str(path.relative_to(base)) for path in manifest.generated}
        files = [each for each in self._files(manifest.beside, base) if each.name not in replaced]
        if manifest.inline:
            name = name.with_name(INLINE)
            files.append(SourceFile(str(name), os.devnull, len(manifest.inline), manifest.inline))
        for path, data in manifest.generated.items():
            files.append(SourceFile(str(path.relative_to(base)), os.devnull, len(data), data))
        inputs, label = self.snapshot(files), os.path.relpath(manifest.path, self.folder)
        self._by_digest[f"{label} {inputs.digest}"] = manifest
        content = f"{name} {inputs.digest} {digest(self._files(manifest.outside, Path('/')))}"
        return Dependencies(
            manifest.runtime,
            hashlib.sha256(os.fsencode(content)).hexdigest()[:24],
            inputs,
            str(name),
            label,
            tuple(map(str, manifest.outside)),
            installer=manifest.installer,
        )

    def _files(self, paths: list[Path], base: Path) -> list[SourceFile]:
        files = {}
        for path in dict.fromkeys(paths):
            source = Source(path) if path.is_dir() else Source(path.parent, path.name)
            for file in self.list_files(source):
                name = str((source.folder / file.name).relative_to(base))
                files[name] = SourceFile(name, file.path, file.size)
        return [files[name] for name in sorted(files)]


def with_development(dependencies: Dependencies) -> Dependencies:
    """The set that also has npm's devDependencies, or Python's default groups."""
    if dependencies.development:
        return dependencies
    return replace(dependencies, digest=_variant(dependencies, "development"), development=True)


def _variant(dependencies: Dependencies, difference: object) -> str:
    return hashlib.sha256(f"{dependencies.digest} {difference}".encode()).hexdigest()[:24]


def of_archive(folder: Path, manifest: Path, snapshots: Snapshots) -> Dependencies | None:
    """What an unpacked archive's manifest asks for. It is untrusted, and must keep to `folder`.

    Raises `SetupError` and `OSError`.
    """

    def list_files(source: Source) -> list[SourceFile]:
        if source.only:
            return [SourceFile.of(source.folder / source.only)]
        files = list_tree(source.folder, source.folder)
        return [each for each in files if os.path.isfile(each.path)]

    return Packages(folder, list_files, snapshots.take, within=folder).named(manifest)


def _absolute(path: Path) -> Path:
    return Path(os.path.abspath(path))


def find_manifest(
    runtime: str, folder: Path, root: Path, development: bool = False
) -> DependencyManifest | None:
    """The nearest manifest that asks for any package, in `folder` or above it, up to `root`."""
    for parent in folders_up_to(root, folder):
        for path in filter(Path.is_file, (parent / name for name in LANGUAGES[runtime].manifests)):
            if manifest := read_manifest(path, development=development, source=root):
                return manifest
    return None


def read_manifest(
    path: Path, within: Path | None = None, *, development: bool = False, source: Path | None = None
) -> DependencyManifest | None:
    """Reads a manifest, or gives None if it asks for nothing. Raises `SetupError` and `OSError`.

    `source` is the folder of the code that is to use the packages, where that is known.
    """
    path = path.with_name(_MANIFEST_OF_LOCK.get(path.name, path.name))
    path.stat()  # the readers take a missing file for an empty one
    runtime = NODE.name if path.suffix == ".json" or path.name == PNPM_WORKSPACE else PYTHON.name
    manifest = DependencyManifest(runtime, path, beside=[path], within=within and _absolute(within))
    with reading(path):
        if runtime == NODE.name:
            return read_package_json(manifest, development=development, source=source)
        if path.name == "Pipfile":
            return read_pipfile(manifest, development=development)
        if path.match("pylock.toml") or path.match("pylock.*.toml"):
            return read_pylock(manifest, path)
        if path.suffix == ".toml":
            return read_pyproject(manifest, development=development)
        return read_requirements(manifest)
