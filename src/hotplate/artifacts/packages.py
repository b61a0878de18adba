"""Which dependencies each function gets."""

import hashlib
import os
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

from hotplate.artifacts import manifests
from hotplate.artifacts.manifests import DependencyManifest
from hotplate.artifacts.snapshots import digest
from hotplate.artifacts.source import Source, SourceFile
from hotplate.model.function import Code, Dependencies
from hotplate.model.language import LANGUAGES, language_of_program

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


class Packages:
    """Finds dependencies, reading each manifest once. Raises `SetupError` and `OSError`."""

    def __init__(
        self,
        folder: Path,
        list_files: Callable[[Source], list[SourceFile]],
        snapshot: Callable[[Sequence[SourceFile]], Code],
    ) -> None:
        self.manifests: list[DependencyManifest] = []
        self._folder = folder
        self._list_files = list_files
        self._snapshot = snapshot
        self._known: dict[object, Dependencies | None] = {}

    def named(self, path: Path) -> Dependencies | None:
        return self._once(path, lambda: manifests.read(_absolute(path)))

    def inline(self, script: Path) -> Dependencies | None:
        return self._once(script, lambda: manifests.read_inline(_absolute(script)))

    def beside(self, runtime: str, folder: Path, root: Path) -> Dependencies | None:
        key = runtime, folder, root
        return self._once(key, lambda: manifests.find(runtime, _absolute(folder), _absolute(root)))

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
            name = name.with_name(manifests.INLINE)
            files.append(SourceFile(str(name), os.devnull, len(manifest.inline), manifest.inline))
        inputs = self._snapshot(files)
        content = f"{name} {inputs.digest} {digest(self._files(manifest.outside, Path('/')))}"
        return Dependencies(
            manifest.runtime,
            hashlib.sha256(os.fsencode(content)).hexdigest()[:24],
            inputs,
            str(name),
            os.path.relpath(manifest.path, self._folder),
            tuple(map(str, manifest.outside)),
        )

    def _files(self, paths: list[Path], base: Path) -> list[SourceFile]:
        files = {}
        for path in paths:
            source = Source(path) if path.is_dir() else Source(path.parent, path.name)
            for file in self._list_files(source):
                name = str((source.folder / file.name).relative_to(base))
                files[name] = SourceFile(name, file.path, file.size)
        return [files[name] for name in sorted(files)]


def _absolute(path: Path) -> Path:
    return Path(os.path.abspath(path))
