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
from hotplate.project.config import Settings
from hotplate.project.introspect import ModuleCache, ModuleInfo
from hotplate.project.layout import Layout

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
        self._default_source = self.layout.default_source()
        self._handlers: dict[tuple[Handler, Source], tuple[Handler, Path]] = {}

    def resolve(self, function: Function, settings: Settings) -> Function:
        """Raises `SetupError`. Adds a default concurrency to `settings` for an async handler."""
        source = self._default_source
        if "source" in settings:
            source = Source(self.layout.folder / os.path.expanduser(settings["source"]))
        code, names = self._snapshot(source)
        entry, path = function.entry, None
        if isinstance(entry, Handler):
            if (entry, source) not in self._handlers:
                self._handlers[entry, source] = self._locate(entry, source, names)
            entry, path = self._handlers[entry, source]
            module = self.modules[path] if path.suffix in PYTHON.suffixes else None
            if module and (warning := module.load_warning(entry.attribute)):
                self.load_warnings[function.name] = warning
            if module is None or self._is_async(entry, module):
                settings.setdefault("concurrency", ASYNC_CONCURRENCY)
        try:
            found = self._dependencies(function, path, source)
        except OSError as error:
            raise SetupError(f"cannot read {error.filename}: {error.strerror}") from None
        environment = replace(function.environment, dependencies=tuple(filter(None, found)))
        python = environment.interpreter
        if python and not environment.image and not os.path.isfile(python):
            raise SetupError(f"the interpreter {python} does not exist")
        if not isinstance(entry, Handler) and self._is_missing(entry.argv[0], environment, names):
            self.load_warnings[function.name] = f"the command {entry.argv[0]!r} was not found"
        return replace(function, code=code, entry=entry, environment=environment)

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
        if path and path.suffix in PYTHON.suffixes and (inline := packages.inline(path)):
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

    def _locate(self, handler: Handler, source: Source, names: set[str]) -> tuple[Handler, Path]:
        """Finds a handler's file, whose path may start at the project's folder or the source's."""
        paths = [self.layout.folder / handler.file, source.folder / handler.file]
        for path in paths:
            if (name := os.path.relpath(path, source.folder)) in names:
                return replace(handler, file=name), path
        if not any(path.is_file() for path in paths):
            raise SetupError(f"the file {handler.file} does not exist")
        raise SetupError(
            f"{handler.file} is not part of the source: it lies outside {source.folder}, "
            "or a .gitignore names it"
        )
