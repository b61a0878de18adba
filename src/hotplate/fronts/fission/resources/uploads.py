"""Finds the files that each ArchiveUploadSpec names."""

import glob
import itertools
import os
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from hotplate.artifacts.source import SourceFile
from hotplate.fronts.fission.resources.schema import ArchiveFiles
from hotplate.model.limits import Limits
from hotplate.model.units import format_size

_MAX_DEPTH = 256


@dataclass(frozen=True, slots=True)
class UploadSpec:
    kind: ClassVar = "ArchiveUploadSpec"
    ignored_keys: ClassVar = ("apiversion", "kind")
    name: str = ""
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    rootdir: str = ""


class ArchiveResolver:
    def __init__(self, root: Path, private: Collection[Path], limits: Limits) -> None:
        self.trees: set[Path] = set()
        self.folders: set[Path] = set()
        """`trees` and `folders` are where the files were looked for."""
        self._root, self._limits = root, limits
        self._private = {os.path.realpath(path) for path in private}
        self._specs: dict[str, UploadSpec] = {}
        self._resolved: dict[str, ArchiveFiles] = {}

    @property
    def unused(self) -> list[str]:
        return sorted(self._specs.keys() - self._resolved.keys())

    def add(self, spec: UploadSpec) -> None:
        self._specs[spec.name] = spec

    def resolve(self, name: str) -> ArchiveFiles:
        """Finds an archive's files. An error is returned, so that only its own functions fail."""
        if name not in self._specs:
            return ArchiveFiles(problem=f"there is no ArchiveUploadSpec named {name}")
        if name not in self._resolved:
            try:
                self._resolved[name] = self._collect(self._specs[name])
            except (OSError, ValueError) as error:
                self._resolved[name] = ArchiveFiles(problem=f"the archive {name}: {error}")
        return self._resolved[name]

    def _collect(self, spec: UploadSpec) -> ArchiveFiles:
        root = self._root / spec.rootdir
        excluded = {path for pattern in spec.exclude for path in _matches(root, pattern)}
        found = {path for pattern in spec.include for path in _matches(root, pattern)}
        matches = sorted(p for p in found - excluded if os.path.realpath(p) not in self._private)
        self.trees |= {Path(path) for path in matches if os.path.isdir(path)}
        self.folders |= {Path(path).parent for path in matches}
        self.folders |= {Path(os.path.normpath(root / each)).parent for each in spec.include}
        files: dict[str, SourceFile] = {}
        times, total = [], 0
        for path, name in self._walk(matches, excluded):
            status = os.stat(path)
            size = 0 if name.endswith("/") else status.st_size
            files[name] = SourceFile(name, path, size)
            times.append(status.st_ctime_ns)
            total += size
            if len(files) > self._limits.source_files or total > self._limits.source_size:
                most = format_size(self._limits.source_size)
                raise ValueError(f"it has over {self._limits.source_files:,} files or {most}")
        if not files:
            raise ValueError(f"nothing in {root} matches {', '.join(spec.include) or 'it'}")
        is_one_file = len(matches) == 1 and os.path.isfile(matches[0])
        return ArchiveFiles(tuple(files.values()), is_one_file, tuple(times))

    def _walk(self, matches: list[str], excluded: set[str]) -> Iterator[tuple[str, str]]:
        """Yields the path and name of each file and empty folder.

        It follows links, but none to an enclosing folder.
        """
        folders, most = itertools.count(1), self._limits.source_files

        def walk(path: str, real: str, above: tuple[str, ...]) -> Iterator[str]:
            if path in excluded or real in self._private or real in above:
                return
            if os.path.isfile(real):
                yield path
            elif os.path.isdir(real):
                # Folders that link to one another can be reached in very many ways.
                if next(folders) > most:
                    raise ValueError(f"it has over {most:,} folders, by its links")
                if len(above) >= _MAX_DEPTH:
                    raise ValueError(f"its folders are nested over {_MAX_DEPTH} deep")
                if not (entries := sorted(os.scandir(real), key=lambda each: each.name)):
                    yield f"{path}/"
                for each in entries:
                    inner = os.path.realpath(each.path) if each.is_symlink() else each.path
                    yield from walk(f"{path}/{each.name}", inner, (*above, real))

        for match in matches:
            for path in walk(match, os.path.realpath(match), ()):
                name = os.path.relpath(path, os.path.dirname(match))
                yield path, f"{name}/" if path.endswith("/") else name


def _matches(root: Path, pattern: str) -> Iterator[str]:
    for match in glob.iglob(pattern.replace("[^", "[!"), root_dir=root, include_hidden=True):
        yield os.path.normpath(root / match)
