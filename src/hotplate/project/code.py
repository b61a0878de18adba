"""Gives each function its code: a snapshot of its source, its handler's file, its packages."""

import logging
import os
import platform
import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from hotplate.artifacts.packages import Packages
from hotplate.artifacts.source import Source, SourceFile
from hotplate.model.errors import SetupError
from hotplate.model.function import App, Code, Dependencies, Environment, Function, Handler
from hotplate.model.language import PYTHON
from hotplate.model.versions import allow, ranges_for
from hotplate.project.builds import BuildPlanner
from hotplate.project.config import Settings
from hotplate.project.dependencies import DependencyFinder
from hotplate.project.introspect import ModuleCache, ModuleInfo
from hotplate.project.layout import Layout
from hotplate.project.mounts import check_kinds
from hotplate.project.omissions import omission

log = logging.getLogger(__name__)

ASYNC_CONCURRENCY = 100


@dataclass(eq=False)
class CodeResolver:
    layout: Layout
    list_files: Callable[[Source], list[SourceFile]]
    take_snapshot: Callable[[Sequence[SourceFile]], Code]
    requirements: Mapping[str, Path]
    """The manifest of each environment that names one."""
    search_path: str
    variables: Mapping[str, str] = field(default_factory=dict)
    warn: Callable[[str], object] = log.warning

    def __post_init__(self) -> None:
        self.modules = ModuleCache()
        self.load_warnings: dict[str, str] = {}
        self.packages = Packages(self.layout.folder, self.list_files, self.take_snapshot)
        self.finder = DependencyFinder(self.packages, self.requirements, self.variables, self.warn)
        self.snapshots: dict[Source, tuple[list[SourceFile], set[str]] | str] = {}
        """Each source's files and their names, or why it cannot be copied."""
        self._copies: dict[tuple[Source, tuple[SourceFile, ...]], Code | str] = {}
        self._doubts: dict[object, str | None] = {}
        self._planner = BuildPlanner(self.layout.folder, self.packages, self.take_snapshot)
        self._default_source = self.layout.default_source()
        self._handlers: dict[tuple[Handler, Source], tuple[Handler, Path]] = {}

    def resolve(self, function: Function, settings: Settings) -> Function:
        """Raises `SetupError`. Adds a default concurrency to `settings` for an async handler."""
        source = self._default_source
        if "source" in settings:
            source = Source(self.layout.folder / os.path.expanduser(settings["source"]))
        covered = tuple(each.path for each in function.environment.mounts if each.path[0] != "/")
        source = replace(source, include=settings.get("include", ()), without=covered)
        check_kinds(function.environment, source.folder)
        _, names = self._listing(source)
        build = self._planner.command(function, settings, source)
        entry, path, module = function.entry, None, None
        if isinstance(entry, Handler):
            if (entry, source) not in self._handlers:
                located = self._locate(entry, source, names, is_built=bool(build))
                self._handlers[entry, source] = located
            entry, path = self._handlers[entry, source]
            is_readable = path.suffix in PYTHON.suffixes and entry.file in names
            module = self.modules[path] if is_readable else None
            if self._is_async(entry, module) if module else path.suffix not in PYTHON.suffixes:
                settings.setdefault("concurrency", ASYNC_CONCURRENCY)
        try:
            environment = self.finder.environment(function, path, source)
        except OSError as error:
            raise SetupError(f"cannot read {error.filename}: {error.strerror}") from None
        code = self._snapshot(source, environment.dependencies)
        if (
            module
            and isinstance(entry, Handler)
            and (warning := _load_warning(module, entry, environment))
        ):
            self.load_warnings[function.name] = warning
        python = environment.interpreter
        if python and not environment.image and not os.path.isfile(python):
            raise SetupError(f"the interpreter {python} does not exist")
        function = replace(function, code=code, entry=entry, environment=environment)
        if not build:
            if (key := (entry, environment, function.web.static, source)) not in self._doubts:
                self._doubts[key] = self._doubt(function, source, names)
            if doubt := self._doubts[key]:
                self.load_warnings.setdefault(function.name, doubt)
        builds = self._planner.builds(function, build, source)
        environment = self.finder.for_builds(environment, builds)
        return replace(function, builds=builds, environment=environment)

    def _doubt(self, function: Function, source: Source, names: set[str]) -> str | None:
        """What a function with no build will find missing."""
        entry = function.entry
        if omitted := omission(function, source, names):
            return omitted
        if isinstance(entry, Handler):
            return None
        is_missing = self._is_missing(entry.argv[0], function.environment, names)
        return f"the command {entry.argv[0]!r} was not found" if is_missing else None

    def _is_missing(self, program: str, environment: Environment, names: set[str]) -> bool:
        may_provide_it = environment.dependencies or environment.interpreter or environment.image
        if may_provide_it or program in PYTHON.programs:
            return False
        path = f"{self.search_path}:{os.defpath}"
        return os.path.normpath(program) not in names and not shutil.which(program, path=path)

    def _is_async(self, entry: Handler, module: ModuleInfo) -> bool:
        check = module.is_asgi if isinstance(entry, App) else module.is_async
        return check(entry.attribute, self.modules)

    def _listing(self, source: Source) -> tuple[list[SourceFile], set[str]]:
        if source not in self.snapshots:
            try:
                files = self.list_files(source)
                self.snapshots[source] = files, {file.name for file in files}
            except OSError as error:
                self.snapshots[source] = f"cannot copy {error.filename}: {error.strerror}"
            except SetupError as error:
                self.snapshots[source] = str(error)
        listing = self.snapshots[source]
        if isinstance(listing, str):
            raise SetupError(listing)
        return listing

    def _snapshot(self, source: Source, dependencies: tuple[Dependencies, ...]) -> Code:
        """Copies a source, with any links that lead it to its packages."""
        files, names = self._listing(source)
        links = tuple(
            link for each in dependencies for link in self.packages.links(each, source.folder)
        )
        if (source, links) not in self._copies:
            # An `include` may have brought a node_modules of the project's own.
            own = {name.partition("node_modules/")[0] for name in names if "node_modules/" in name}
            kept = (each for each in links if each.name.partition("node_modules/")[0] not in own)
            try:
                whole = sorted([*files, *kept], key=lambda file: file.name)
                self._copies[source, links] = self.take_snapshot(whole)
            except OSError as error:
                self._copies[source, links] = f"cannot copy {error.filename}: {error.strerror}"
        snapshot = self._copies[source, links]
        if isinstance(snapshot, str):
            raise SetupError(snapshot)
        return snapshot

    def _locate(
        self, handler: Handler, source: Source, names: set[str], *, is_built: bool
    ) -> tuple[Handler, Path]:
        """Finds a handler's file, whose path may start at the project's folder or the source's."""
        paths = [self.layout.folder / handler.file, source.folder / handler.file]
        for path in paths:
            if (name := os.path.relpath(path, source.folder)) in names:
                return replace(handler, file=name), path
        for path in paths if is_built else ():
            if not (name := os.path.relpath(path, source.folder)).startswith("../"):
                return replace(handler, file=name), path
        if not any(path.is_file() for path in paths):
            raise SetupError(f"the file {handler.file} does not exist")
        raise SetupError(
            f"{handler.file} is not part of the source: it lies outside {source.folder}, "
            f"or a .gitignore names it; `include: [{handler.file}]` takes it all the same"
        )


def _load_warning(module: ModuleInfo, entry: Handler, environment: Environment) -> str:
    ranges = ranges_for(PYTHON.name, environment.versions)
    if module.syntax_error and not allow(ranges, platform.python_version()):
        return ""  # it is written for another Python than the one that has parsed it
    return module.load_warning(entry.attribute)
