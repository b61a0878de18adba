"""Finds a function's dependencies, and the files that decide what installing them gives."""

import hashlib
import json
import os
import re
import shlex
import shutil
import tomllib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from hotplate.artifacts.snapshots import Snapshots, digest
from hotplate.artifacts.source import Source, SourceFile, list_tree
from hotplate.documents.text import decode_text
from hotplate.model.errors import SetupError
from hotplate.model.function import Code, Dependencies
from hotplate.model.language import LANGUAGES, NODE, PYTHON, language_of_program

INLINE = "script.py"

_INLINE_BLOCK = re.compile(r"^# /// script\n((?:#(?: .*)?\n)+?)# ///$", re.MULTILINE)
_INCLUDE = re.compile(r"(?:-[rc]|--requirement|--constraint)[ =]*(.+)")
_LOCAL_OPTION = re.compile(r"(?:-[ef]|--editable|--find-links)[ =]*(.+)")
_ARCHIVES = (".whl", ".tar.gz", ".zip")
_SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"
_SHELLS = ("sh", "bash", "env")


@dataclass(slots=True)
class DependencyManifest:
    runtime: str
    path: Path
    inline: bytes | None = None
    """A script's inline metadata, which then stands in for the file."""
    beside: list[Path] = field(default_factory=list)
    """The files and folders that the manifest refers to by relative path."""
    outside: list[Path] = field(default_factory=list)
    within: Path | None = None
    """The folder that an untrusted manifest must keep to."""

    def refer(self, target: str, folder: Path) -> None:
        if target.startswith("file://"):
            target = unquote(urlsplit(target).path)
        elif "://" in target:
            return
        target = target.removeprefix("file:")
        path = Path(os.path.normpath(folder / target))
        if self.within and not path.is_relative_to(self.within):
            raise ValueError(f"it refers to {path.name}, which is outside the package")
        if path.exists():
            (self.outside if os.path.isabs(target) else self.beside).append(path)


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

    def named(self, path: Path) -> Dependencies | None:
        return self._once(path, lambda: read_manifest(_absolute(path), self.within))

    def inline(self, script: Path) -> Dependencies | None:
        return self._once(script, lambda: read_inline(_absolute(script)))

    def beside(
        self, runtime: str, folder: Path, root: Path, *, development: bool = False
    ) -> Dependencies | None:
        """With `development`, the set has the development dependencies, which may be all."""
        key = runtime, _absolute(folder), _absolute(root), development
        found = self._once(key, lambda: find_manifest(*key))
        return with_development(found) if found and development else found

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
        files = self._files(manifest.beside, base)
        if manifest.inline:
            name = name.with_name(INLINE)
            files.append(SourceFile(str(name), os.devnull, len(manifest.inline), manifest.inline))
        inputs = self.snapshot(files)
        content = f"{name} {inputs.digest} {digest(self._files(manifest.outside, Path('/')))}"
        return Dependencies(
            manifest.runtime,
            hashlib.sha256(os.fsencode(content)).hexdigest()[:24],
            inputs,
            str(name),
            os.path.relpath(manifest.path, self.folder),
            tuple(map(str, manifest.outside)),
        )

    def _files(self, paths: list[Path], base: Path) -> list[SourceFile]:
        files = {}
        for path in paths:
            source = Source(path) if path.is_dir() else Source(path.parent, path.name)
            for file in self.list_files(source):
                name = str((source.folder / file.name).relative_to(base))
                files[name] = SourceFile(name, file.path, file.size)
        return [files[name] for name in sorted(files)]


def with_development(dependencies: Dependencies) -> Dependencies:
    """The set that also has npm's devDependencies, or Python's default groups."""
    if dependencies.development:
        return dependencies
    name = hashlib.sha256(f"{dependencies.digest} development".encode()).hexdigest()[:24]
    return replace(dependencies, digest=name, development=True)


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
    for parent in (folder, *folder.parents):
        if not parent.is_relative_to(root):
            break
        for path in (parent / name for name in LANGUAGES[runtime].manifests):
            if path.is_file() and (manifest := read_manifest(path, development=development)):
                return manifest
    return None


def read_manifest(
    path: Path, within: Path | None = None, *, development: bool = False
) -> DependencyManifest | None:
    """Reads a manifest, or gives None if it asks for nothing. Raises `SetupError` and `OSError`."""
    runtime = NODE.name if path.suffix == ".json" else PYTHON.name
    manifest = DependencyManifest(runtime, path, beside=[path], within=within and _absolute(within))
    try:
        if path.suffix == ".json":
            return _package_json(manifest, path, development)
        if path.suffix == ".toml":
            return _pyproject(manifest, path)
        return manifest if _follow_requirements(manifest, path) else None
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        raise SetupError(f"{path} is not valid: {error}") from None


def read_inline(script: Path) -> DependencyManifest | None:
    """Reads a script's inline metadata (PEP 723), or gives None if it asks for nothing."""
    lines = decode_text(script.read_bytes(), "replace").splitlines()
    block = _INLINE_BLOCK.search("\n".join(map(str.rstrip, lines)))
    if not block:
        return None
    manifest = DependencyManifest(PYTHON.name, script, inline=f"{block[0]}\n".encode())
    try:
        metadata = tomllib.loads("\n".join(line[2:] for line in block[1].splitlines()))
        for requirement in metadata.get("dependencies", ()):
            _follow_requirement(manifest, requirement, script.parent)
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        raise SetupError(f"the script metadata in {script} is not valid: {error}") from None
    return manifest if metadata.get("dependencies") else None


def _follow_requirements(manifest: DependencyManifest, path: Path) -> bool:
    text = re.sub(r"\\\r?\n", " ", decode_text(path.read_bytes()))
    lines = [re.sub(r"(^|\s)#.*", "", line).strip() for line in text.splitlines()]
    for line in filter(None, lines):
        if included := _INCLUDE.fullmatch(line):
            known = {*manifest.beside, *manifest.outside}
            manifest.refer(shlex.split(included[1])[0], path.parent)
            for new in {*manifest.beside, *manifest.outside} - known:
                _follow_requirements(manifest, new)
        elif option := _LOCAL_OPTION.fullmatch(line):
            for folder in {path.parent, manifest.path.parent}:
                manifest.refer(shlex.split(option[1])[0].partition("[")[0], folder)
        else:
            _follow_requirement(manifest, line, manifest.path.parent)
    return any(lines)


def _follow_requirement(manifest: DependencyManifest, requirement: str, folder: Path) -> None:
    target = re.split(r"\s*;|\s+--", requirement.split(" @ ")[-1])[0].partition("[")[0].strip()
    if target.startswith((".", "/", "file:")) or "/" in target or target.endswith(_ARCHIVES):
        manifest.refer(target, folder)


def _pyproject(manifest: DependencyManifest, path: Path) -> DependencyManifest | None:
    document = tomllib.loads(decode_text(path.read_bytes()))
    project, tools = document.get("project", {}), document.get("tool", {})
    poetry = tools.get("poetry", {})
    if poetry.get("package-mode") is False and not project.get("dependencies"):
        if poetry.get("dependencies", {}).keys() <= {"python"}:
            return None
        advice = "`poetry export` a requirements.txt beside it"
        raise SetupError(f"only Poetry can read {path}; {advice}")
    if "dependencies" in project.get("dynamic", ()) or (not project and "poetry" in tools):
        manifest.refer(".", path.parent)  # only its build backend knows
        return manifest
    settings = tools.get("uv", {})
    sources = _values(settings.get("sources", {}).values(), "path")
    for target in (*PYTHON.install_files, *settings.get("find-links", ()), *sources):
        manifest.refer(target, path.parent)
    for requirement in project.get("dependencies", ()):
        _follow_requirement(manifest, requirement, path.parent)
    return manifest if project.get("dependencies") else None


def _values(tables: Any, key: str) -> Iterator[str]:
    for table in tables:
        if isinstance(table, list):
            yield from _values(table, key)
        elif key in table:
            yield table[key]


def _package_json(
    manifest: DependencyManifest, path: Path, development: bool
) -> DependencyManifest | None:
    package = json.loads(path.read_bytes())
    wanted = package.get("dependencies", {}) | package.get("optionalDependencies", {})
    everything = package.get("devDependencies", {}) | wanted
    wanted = everything if development else wanted
    local = [each for each in everything.values() if each.startswith(("file:", ".", "/"))]
    for target in (*NODE.install_files, *local):
        manifest.refer(target, path.parent)
    if package.get("workspaces"):
        manifest.refer(".", path.parent)
    return manifest if wanted or package.get("workspaces") else None
