"""Gives each function its code: a snapshot of its source, its handler's file, its packages."""

import os
import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from hotplate.artifacts.packages import Packages, runtimes_of
from hotplate.artifacts.source import Source, SourceFile
from hotplate.model.errors import SetupError
from hotplate.model.function import App, Code, Dependencies, Environment, Function, Handler
from hotplate.model.language import PYTHON
from hotplate.project.builds import BuildPlanner
from hotplate.project.config import Settings
from hotplate.project.introspect import ModuleCache, ModuleInfo
from hotplate.project.layout import Layout
from hotplate.project.omissions import omission

ASYNC_CONCURRENCY = 100


@dataclass(eq=False)
class CodeResolver:
    layout: Layout
    list_files: Callable[[Source], list[SourceFile]]
    take_snapshot: Callable[[Sequence[SourceFile]], Code]
    requirements: Mapping[str, Path]
    """The manifest of each environment that names one."""
    search_path: str

    def __post_init__(self) -> None:
        self.modules = ModuleCache()
        self.load_warnings: dict[str, str] = {}
        self.packages = Packages(self.layout.folder, self.list_files, self.take_snapshot)
        self.snapshots: dict[Source, tuple[Code, set[str]] | str] = {}
        """Each source's code and the names of its files, or why it could not be copied."""
        self._planner = BuildPlanner(self.layout.folder, self.packages, self.take_snapshot)
        self._default_source = self.layout.default_source()
        self._handlers: dict[tuple[Handler, Source], tuple[Handler, Path]] = {}

    def resolve(self, function: Function, settings: Settings) -> Function:
        """Raises `SetupError`. Adds a default concurrency to `settings` for an async handler."""
        source = self._default_source
        if "source" in settings:
            source = Source(self.layout.folder / os.path.expanduser(settings["source"]))
        source = replace(source, include=settings.get("include", ()))
        code, names = self._snapshot(source)
        build = self._planner.command(function, settings, source)
        entry, path = function.entry, None
        if isinstance(entry, Handler):
            if (entry, source) not in self._handlers:
                located = self._locate(entry, source, names, is_built=bool(build))
                self._handlers[entry, source] = located
            entry, path = self._handlers[entry, source]
            is_readable = path.suffix in PYTHON.suffixes and entry.file in names
            module = self.modules[path] if is_readable else None
            if module and (warning := module.load_warning(entry.attribute)):
                self.load_warnings[function.name] = warning
            if self._is_async(entry, module) if module else path.suffix not in PYTHON.suffixes:
                settings.setdefault("concurrency", ASYNC_CONCURRENCY)
        try:
            found = self._dependencies(function, path, source)
        except OSError as error:
            raise SetupError(f"cannot read {error.filename}: {error.strerror}") from None
        environment = replace(function.environment, dependencies=tuple(filter(None, found)))
        python = environment.interpreter
        if python and not environment.image and not os.path.isfile(python):
            raise SetupError(f"the interpreter {python} does not exist")
        function = replace(function, code=code, entry=entry, environment=environment)
        if not build and (doubt := self._doubt(function, source, names)):
            self.load_warnings.setdefault(function.name, doubt)
        return replace(function, builds=self._planner.builds(function, build, source))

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

    def _dependencies(
        self, function: Function, path: Path | None, source: Source
    ) -> list[Dependencies | None]:
        environment, packages = function.environment, self.packages
        if named := self.requirements.get(environment.name):
            return [packages.named(named)]
        if path and _is_script(path) and (inline := packages.inline(path)):
            return [inline]
        entry = function.entry
        runtimes = (
            [environment.runtime] if isinstance(entry, Handler) else runtimes_of(entry.argv[0])
        )
        return [
            packages.beside(runtime, path.parent if path else source.folder, source.folder)
            for runtime in runtimes
            # A named interpreter brings its own packages, and a lone file has no neighbours.
            if not source.only and not (runtime == PYTHON.name and environment.interpreter)
        ]

    def _snapshot(self, source: Source) -> tuple[Code, set[str]]:
        if source not in self.snapshots:
            try:
                files = self.list_files(source)
                self.snapshots[source] = self.take_snapshot(files), {file.name for file in files}
            except OSError as error:
                self.snapshots[source] = f"cannot copy {error.filename}: {error.strerror}"
            except SetupError as error:
                self.snapshots[source] = str(error)
        snapshot = self.snapshots[source]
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


def _is_script(path: Path) -> bool:
    return path.suffix in PYTHON.suffixes and path.is_file()
