"""Gives each function its code: a snapshot of its source, its handler's file, its packages."""

import os
import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from hotplate.artifacts.packages import Packages, runtimes_of
from hotplate.artifacts.source import Source, SourceFile
from hotplate.model.errors import SetupError
from hotplate.model.function import App, Code, Dependencies, Entry, Environment, Function, Handler
from hotplate.model.language import PYTHON
from hotplate.project.config import Settings
from hotplate.project.introspect import ModuleCache
from hotplate.project.layout import Layout

ASYNC_CONCURRENCY = 100


class CodeResolver:
    def __init__(
        self,
        layout: Layout,
        list_files: Callable[[Source], list[SourceFile]],
        take_snapshot: Callable[[Sequence[SourceFile]], Code],
        requirements: Mapping[str, Path],
        search_path: str,
    ) -> None:
        """`requirements` has the manifest of each environment that names one."""
        self.modules = ModuleCache()
        self.load_warnings: dict[str, str] = {}
        self.packages = Packages(layout.folder, list_files, take_snapshot)
        self.snapshots: dict[Source, tuple[Code, set[str]] | str] = {}
        """Each source's code and the names of its files, or why it could not be copied."""
        self._folder, self._default_source = layout.folder, layout.default_source()
        self._list_files, self._take_snapshot = list_files, take_snapshot
        self._requirements, self._search_path = requirements, search_path
        self._handlers: dict[tuple[Handler, Source], tuple[Handler, Path]] = {}

    def resolve(self, function: Function, settings: Settings) -> Function:
        """Raises `SetupError`. Adds a default concurrency to `settings` for an async handler."""
        source = self._default_source
        if "source" in settings:
            source = Source(self._folder / os.path.expanduser(settings["source"]))
        code, names = self._snapshot(source)
        entry, path = function.entry, None
        if isinstance(entry, Handler):
            if (entry, source) not in self._handlers:
                self._handlers[entry, source] = self._locate(entry, source, names)
            entry, path = self._handlers[entry, source]
            is_python = path.suffix in PYTHON.suffixes
            if is_python and (warning := self.modules[path].load_warning(entry.attribute)):
                self.load_warnings[function.name] = warning
        if self._is_concurrent(entry, path):
            settings.setdefault("concurrency", ASYNC_CONCURRENCY)
        try:
            found = self._dependencies(function, path, source)
        except OSError as error:
            raise SetupError(f"cannot read {error.filename}: {error.strerror}") from None
        environment = replace(function.environment, dependencies=tuple(filter(None, found)))
        if environment.interpreter and not (
            environment.image or os.path.isfile(environment.interpreter)
        ):
            raise SetupError(f"the interpreter {environment.interpreter} does not exist")
        if not isinstance(entry, Handler) and self._is_missing(entry.argv[0], environment, names):
            self.load_warnings[function.name] = f"the command {entry.argv[0]!r} was not found"
        return replace(function, code=code, entry=entry, environment=environment)

    def _is_missing(self, program: str, environment: Environment, names: set[str]) -> bool:
        may_provide_it = environment.dependencies or environment.interpreter or environment.image
        if may_provide_it or program in PYTHON.programs:
            return False
        path = f"{self._search_path}:{os.defpath}"
        return os.path.normpath(program) not in names and not shutil.which(program, path=path)

    def _is_concurrent(self, entry: Entry, path: Path | None) -> bool:
        if not isinstance(entry, Handler) or path is None:
            return False
        if path.suffix not in PYTHON.suffixes:
            return True
        module = self.modules[path]
        check = module.is_asgi if isinstance(entry, App) else module.is_async
        return check(entry.attribute, self.modules)

    def _dependencies(
        self, function: Function, path: Path | None, source: Source
    ) -> list[Dependencies | None]:
        environment, packages = function.environment, self.packages
        if named := self._requirements.get(environment.name):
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
                files = self._list_files(source)
                self.snapshots[source] = self._take_snapshot(files), {file.name for file in files}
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
        paths = [self._folder / handler.file, source.folder / handler.file]
        for path in paths:
            if (name := os.path.relpath(path, source.folder)) in names:
                return replace(handler, file=name), path
        if not any(path.is_file() for path in paths):
            raise SetupError(f"the file {handler.file} does not exist")
        raise SetupError(
            f"{handler.file} is not part of the source: it lies outside {source.folder}, "
            "or a .gitignore names it"
        )
