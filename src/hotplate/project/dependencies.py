"""Finds what a function needs installed: its packages, and a version of Python or Node.js."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from hotplate.artifacts.installers import MORE_VARIABLES, variables_for_builds
from hotplate.artifacts.manifest_files import folders_up_to, read_table, reading, table_at
from hotplate.artifacts.node_workspaces import PACKAGE
from hotplate.artifacts.packages import Packages, runtimes_of
from hotplate.artifacts.source import Source
from hotplate.artifacts.unused_locks import unused_locks
from hotplate.artifacts.version_ranges import VersionRanges, python_range
from hotplate.model.function import Build, Dependencies, Environment, Function, Handler
from hotplate.model.language import LANGUAGES, NODE, PYTHON
from hotplate.model.versions import VersionRange, ranges_for

_WORD = re.compile(r"[\w@/.:-]+")
_SIGNS_OF_AN_ENVIRONMENT = ("pyvenv.cfg", "conda-meta")


@dataclass(eq=False)
class DependencyFinder:
    """Raises `SetupError` and `OSError`."""

    packages: Packages
    requirements: Mapping[str, Path]
    """The manifest of each environment that names one."""
    variables: Mapping[str, str]
    warn: Callable[[str], object]

    def __post_init__(self) -> None:
        self.ranges = VersionRanges(self.packages.folder, self.warn)
        self._for_builds = variables_for_builds(self.variables)
        self._reviewed: set[object] = set()
        # Functions often share their code, and each answer takes dozens of looks at the disk.
        self._needs = cache(self._find_needs)
        self._beside = cache(self._find_beside)

    def environment(self, function: Function, file: Path | None, source: Source) -> Environment:
        """The function's environment with its packages and versions. `file` is its handler's."""
        environment, entry = function.environment, function.entry
        argv = () if isinstance(entry, Handler) else entry.argv
        dependencies, versions = self._needs(environment, argv, file, source)
        return replace(environment, dependencies=dependencies, versions=versions)

    def for_builds(self, environment: Environment, builds: Iterable[Build]) -> Environment:
        """Adds what a project says of the Node.js that builds it, as for a Python app's pages."""
        ranges = list(environment.versions)
        for each in (each for build in builds if not build.handler for each in build.dependencies):
            if each.runtime == NODE.name:
                manifest = self.packages.manifest_of(each)
                for warning in unused_locks(NODE.name, [], manifest, self.packages.folder):
                    self.warn(warning)
                self._check_variables(each)
                if not ranges_for(NODE.name, ranges):
                    folder = manifest.path.parent
                    ranges += self.ranges.beside(NODE.name, folder, folder, pin=False)
        return replace(environment, versions=tuple(ranges))

    def _find_needs(
        self, environment: Environment, argv: tuple[str, ...], file: Path | None, source: Source
    ) -> tuple[tuple[Dependencies, ...], tuple[VersionRange, ...]]:
        """`argv` is a command's, and is empty for a handler."""
        runtimes = runtimes_of(argv[0]) if argv else (environment.runtime,)
        script = file if file and file.suffix in PYTHON.suffixes and file.is_file() else None
        folder = file.parent if file else source.folder
        found: list[Dependencies | None] = []
        if named := self.requirements.get(environment.name):
            found = [self.packages.named(named, optional=_wants_parts(environment))]
        elif script and (inline := self.packages.inline(script)):
            found = [inline]
        elif not source.only:  # a lone file has no neighbours
            found = [
                self._beside(each, environment, argv, folder, source.folder) for each in runtimes
            ]
        dependencies = tuple(self._with_parts(each, environment) for each in found if each)
        for each in dependencies:
            self._check_variables(each)
        if argv and runtimes == tuple(LANGUAGES):
            # A shell or a compiled program may use neither language, whatever lies beside it.
            runtimes = tuple(each.runtime for each in dependencies)
        ranges = self._written(environment)
        for runtime in runtimes:
            ranges += self._ranges(runtime, environment, script, folder, source)
        return dependencies, tuple(ranges)

    def _find_beside(
        self, runtime: str, environment: Environment, argv: tuple[str, ...], folder: Path, top: Path
    ) -> Dependencies | None:
        folder, top = Path(os.path.abspath(folder)), Path(os.path.abspath(top))
        folders = folders_up_to(top, folder)
        if runtime == PYTHON.name and _has_own_packages(environment):
            paths = (each / name for each in folders for name in PYTHON.manifests)
            if path := next(filter(Path.is_file, paths), None):
                name = os.path.relpath(path, self.packages.folder)
                self.warn(
                    f"{name} is not installed, since the `python` of the environment "
                    f"{environment.name} has its own packages; `requirements: {name}` adds it"
                )
            return None
        development = runtime == NODE.name and _runs_a_development_tool(argv, folder)
        optional = runtime == PYTHON.name and _wants_parts(environment)
        found = self.packages.beside(
            runtime, folder, top, development=development, optional=optional
        )
        if (runtime, folder, top) not in self._reviewed:
            self._reviewed.add((runtime, folder, top))
            manifest = self.packages.manifest_of(found) if found else None
            for warning in unused_locks(runtime, folders, manifest, self.packages.folder):
                self.warn(warning)
        return found

    def _with_parts(self, dependencies: Dependencies, environment: Environment) -> Dependencies:
        if dependencies.runtime != PYTHON.name or not _wants_parts(environment):
            return dependencies
        return self.packages.with_parts(dependencies, environment.extras, environment.groups)

    def _check_variables(self, dependencies: Dependencies) -> None:
        for name, file in self.packages.manifest_of(dependencies).variables.items():
            if name not in self._for_builds:
                self.warn(
                    f"{os.path.relpath(file, self.packages.folder)} reads ${{{name}}}, which "
                    f"builds are not given; set it for the server, and name it in {MORE_VARIABLES}"
                )

    def _written(self, environment: Environment) -> list[VersionRange]:
        origin = f"`python` of the environment {environment.name}"
        version = environment.python_version
        return [python_range(version, origin)] if version else []

    def _ranges(
        self,
        runtime: str,
        environment: Environment,
        script: Path | None,
        folder: Path,
        source: Source,
    ) -> list[VersionRange]:
        if script and (inline := self.ranges.inline(script)):
            return inline
        pin = not environment.python_version
        named = self.requirements.get(environment.name)
        if named and (own := self.ranges.beside(runtime, named.parent, named.parent, pin=pin)):
            return own
        return [] if source.only else self.ranges.beside(runtime, folder, source.folder, pin=pin)


def _wants_parts(environment: Environment) -> bool:
    return bool(environment.extras or environment.groups)


def _runs_a_development_tool(argv: tuple[str, ...], folder: Path) -> bool:
    """Whether a command, or a script that it runs, names a devDependency such as tsx."""
    if not argv:
        return False
    with reading(path := folder / PACKAGE):
        package = read_table(path)
        tools = (
            table_at(package, "devDependencies").keys() - table_at(package, "dependencies").keys()
        )
        words = _WORD.findall(" ".join(argv))
        scripts = dict(table_at(package, "scripts"))
        for word in words:  # which grows by the scripts that it names
            words += _WORD.findall(scripts.pop(word, ""))
    return any(word in tools or word.partition("/")[0] in tools for word in words)


def _has_own_packages(environment: Environment) -> bool:
    """Whether its `python` is a virtual or conda environment, or an image stands in for that."""
    if not environment.interpreter:
        return False
    prefix = Path(environment.interpreter).parent.parent
    return bool(environment.image) or any((prefix / n).exists() for n in _SIGNS_OF_AN_ENVIRONMENT)
