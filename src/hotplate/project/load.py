"""Resolves a project: defaults applied, secrets fetched, code snapshotted, revisions named.

A mistake in the configuration stops everything. A missing file or secret stops one function.
"""

import contextlib
import os
import shutil
import stat
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from hotplate.artifacts.packages import Packages, runtimes_of
from hotplate.artifacts.source import Source, SourceFile, list_files
from hotplate.model.errors import CallError, Reason, SetupError
from hotplate.model.function import (
    NO_RUNTIME,
    App,
    Code,
    Dependencies,
    Entry,
    Environment,
    Function,
    Handler,
    WebServer,
)
from hotplate.model.language import LANGUAGES, PYTHON, language_of_file
from hotplate.model.limits import Limits
from hotplate.model.revision import revise
from hotplate.project.config import (
    Config,
    Section,
    Settings,
    read_config,
)
from hotplate.project.introspect import Outlines
from hotplate.project.layout import Layout
from hotplate.project.readers import nearest
from hotplate.project.resolve import entry_of, scaling_of
from hotplate.project.secrets import MissingSecret, SecretSource

ASYNC_CONCURRENCY = 100


@dataclass(frozen=True, slots=True)
class LoadContext:
    """What loading needs from outside the project."""

    snapshot: Callable[[Sequence[SourceFile]], Code]
    variables: Mapping[str, str] = field(default_factory=dict)
    revision_key: bytes = b""
    private: Sequence[Path] = ()
    limits: Limits = field(default_factory=Limits)


@dataclass(frozen=True, slots=True)
class Project:
    folder: Path
    functions: list[Function]
    environments: list[Environment]
    secret_files: list[Path]
    warnings: list[str]
    doubts: dict[str, str]
    """By function. What reading its code found wrong. Its sandbox has the last word."""
    inputs: set[Path]
    """The files and folders whose changes could change it."""
    discovered: bool
    used: set[Path] = field(default_factory=set)
    """The folders of its sources, and its manifests with what they refer to by relative paths."""

    @classmethod
    def empty(cls) -> "Project":
        return cls(Path(), [], [], [], [], {}, set(), discovered=False)

    @property
    def private(self) -> list[Path]:
        return [self.folder, *self.secret_files]

    def problems(self) -> dict[str, str]:
        defects = {each.name: each.defect.message for each in self.functions if each.defect}
        return self.doubts | defects


def load_project(path: Path, surroundings: LoadContext) -> Project:
    try:
        return _Loader(Layout.of(path), surroundings).load()
    except OSError as error:
        raise SetupError(f"cannot read {error.filename or path}: {error.strerror}") from None


class _Defect(Exception):
    pass


class _Loader:
    def __init__(self, layout: Layout, surroundings: LoadContext) -> None:
        self._layout = layout
        self._folder = layout.folder
        self._surroundings = surroundings
        self._warnings: list[str] = []
        self._doubts: dict[str, str] = {}
        self._outlines = Outlines()
        self._default_source = layout.default_source()
        self._snapshots: dict[Source, tuple[Code, set[str]] | str] = {}
        self._handlers: dict[tuple[Handler, Source], tuple[Handler, Path]] = {}
        self._config = (
            read_config(layout.config, self._warnings.append) if layout.config else Config()
        )
        self._packages = Packages(self._folder, self._list_files, surroundings.snapshot)
        self._requirements: dict[str, Path] = {}
        self._environments = {
            name: self._environment(name, section)
            for name, section in self._config.environments.items()
        }
        settings = [each.settings for each in (self._config.functions or {}).values()]
        self._secret_files = [
            file
            for each in (self._config.defaults, *settings)
            for secret in each.get("secrets", {}).values()
            if (file := secret.file(self._folder))
        ]

    def _warn_of_secrets_in_sight(self) -> None:
        homes = [each.interpreter for each in self._environments.values() if each.interpreter]
        seen = [Path("/etc"), Path("/usr"), *(Path(each).parent.parent for each in homes)]
        project = self._folder.resolve()  # which is hidden whole
        for file in {each.resolve() for each in self._secret_files if each.is_file()}:
            readable = os.getuid() != 0 or file.stat().st_mode & stat.S_IROTH
            if (
                readable
                and any(map(file.is_relative_to, seen))
                and not file.is_relative_to(project)
            ):
                self._warnings.append(
                    f"{file} is in a folder that sandboxes see, so any function could read it "
                    "once it is replaced; keep it elsewhere, such as under /run or /var"
                )

    def load(self) -> Project:
        self._warn_of_secrets_in_sight()
        sections = self._sections()
        if not sections:
            raise SetupError(
                f"{self._layout.file or self._layout.config or self._folder} has no function. "
                "One is a .py or .js file with a `handler`, a web app, or an entry in hotplate.yaml"
            )
        self._config.check_size(sections.values())
        functions = [self._function(name, section) for name, section in sections.items()]
        routes: dict[str, str] = {}
        for function in functions:
            if function.route and routes.setdefault(function.route, function.name) != function.name:
                message = f"the route {function.route} belongs to {routes[function.route]} already"
                raise sections[function.name].node.error(message)
        declared = [] if self._layout.file else list(self._environments.values())
        inputs = {self._folder, *self._secret_files, *self._requirements.values()}
        inputs |= {source.folder for source in self._snapshots}
        inputs |= {path for each in self._packages.manifests for path in each.beside + each.outside}
        return Project(
            self._folder,
            functions,
            list(map(self._with_requirements, declared)),
            self._secret_files,
            self._warnings,
            self._doubts,
            inputs,
            discovered=self._config.functions is None,
            used={
                *self._requirements.values(),
                *(source.folder for source in self._snapshots),
                *(path for each in self._packages.manifests for path in each.beside),
            },
        )

    def _with_requirements(self, environment: Environment) -> Environment:
        """For a pool that no function draws on. A function would report what is wrong."""
        with contextlib.suppress(SetupError, OSError):
            path = self._requirements.get(environment.name)
            if path and (named := self._packages.named(path)):
                return replace(environment, dependencies=(named,))
        return environment

    def _sections(self) -> dict[str, Section]:
        declared, file = self._config.functions, self._layout.file
        if declared is not None and file:
            declared = {
                name: section
                for name, section in declared.items()
                if (entry := section.settings.get("handler") or section.settings.get("app"))
                and os.path.normpath(entry.file) == file.name
            } or None
        if declared is None:
            return self._layout.discover(self._outlines, self._warnings)
        return declared

    def _environment(self, name: str, section: Section) -> Environment:
        settings = dict(section.settings)
        settings["runtime"] = str(
            settings.get("runtime", name if name in LANGUAGES else PYTHON.name)
        )
        if requirements := settings.pop("requirements", None):
            self._requirements[name] = self._folder / requirements
        if python := settings.pop("python", None):
            if "/" not in python and not (self._folder / python).exists():
                python = (
                    shutil.which(python, path=self._surroundings.variables.get("PATH")) or python
                )
            # Not resolved: a virtual environment's python is a link that must not be followed.
            path = (self._folder / os.path.expanduser(python)).absolute()
            settings["interpreter"] = os.path.normpath(
                path / "bin/python" if path.is_dir() else path
            )
        return Environment(name, **settings)

    def _environment_of(self, entry: Entry, settings: Settings, section: Section) -> Environment:
        if image := settings.get("image"):
            writable = settings.get("writable", ())
            return Environment(
                image, NO_RUNTIME, image=image, writable=writable, is_function=True, pool_size=0
            )
        known = {name: Environment(name, name) for name in LANGUAGES} | self._environments
        language = language_of_file(entry.file) if isinstance(entry, Handler) else None
        runtime = (language or PYTHON).name
        name = settings.get("environment", "default" if "default" in known else runtime)
        if name not in known:
            advice = f"the nearest is {nearest(name, known)!r}"
            raise section.node.error(f"there is no environment named {name!r}; {advice}")
        if known[name].runtime == runtime:
            return known[name]
        if not isinstance(entry, Handler):
            # The Python agent runs every command, whatever packages it has.
            return replace(known[name], runtime=runtime, preload=())
        if "environment" in section.settings:
            raise section.node.error(
                f"{entry.file} needs a {runtime} environment, and {name} is not"
            )
        return known[runtime]

    def _function(self, name: str, section: Section) -> Function:
        defaults = self._config.defaults
        settings = defaults | section.settings
        for key in ("env", "secrets"):
            settings[key] = defaults.get(key, {}) | section.settings.get(key, {})
        entry = entry_of(name, settings, section, self._folder)
        if isinstance(entry, WebServer):
            settings.setdefault("concurrency", ASYNC_CONCURRENCY)
        environment = self._environment_of(entry, settings, section)
        function = Function(
            name,
            revision="",
            entry=entry,
            environment=environment,
            memory=settings.get("memory", environment.memory),
            cpu=settings.get("cpu", environment.cpu),
            **{
                key: settings[key]
                for key in ("timeout", "network", "env", "route", "auth", "retries", "schedule")
                if key in settings
            },
        )
        try:
            if "image" not in settings:
                function = self._with_code(function, settings)
            function = self._with_secrets(function, settings["secrets"])
        except _Defect as defect:
            function = replace(function, defect=CallError(Reason.LOAD_FAILED, str(defect)))
        function = replace(function, scaling=scaling_of(function, settings, section))
        return revise(function, self._surroundings.revision_key)

    def _with_code(self, function: Function, settings: Settings) -> Function:
        source = self._default_source
        if "source" in settings:
            source = Source(self._folder / os.path.expanduser(settings["source"]))
        code, names = self._snapshot(source)
        entry, path = function.entry, None
        if isinstance(entry, Handler):
            if (entry, source) not in self._handlers:
                self._handlers[entry, source] = self._locate(entry, source, names)
            entry, path = self._handlers[entry, source]
            if doubt := path.suffix in PYTHON.suffixes and self._outlines[path].doubt(
                entry.attribute
            ):
                self._doubts[function.name] = doubt
        if self._is_concurrent(entry, path):
            settings.setdefault("concurrency", ASYNC_CONCURRENCY)
        try:
            found = self._dependencies(function, path, source)
        except OSError as error:
            raise _Defect(f"cannot read {error.filename}: {error.strerror}") from None
        except SetupError as error:
            raise _Defect(str(error)) from None
        environment = replace(function.environment, dependencies=tuple(filter(None, found)))
        if environment.interpreter and not (
            environment.image or os.path.isfile(environment.interpreter)
        ):
            raise _Defect(f"the interpreter {environment.interpreter} does not exist")
        if not isinstance(entry, Handler) and self._lacks(entry.argv[0], environment, names):
            self._doubts[function.name] = f"the command {entry.argv[0]!r} was not found"
        return replace(function, code=code, entry=entry, environment=environment)

    def _lacks(self, program: str, environment: Environment, names: set[str]) -> bool:
        brings_its_own = environment.dependencies or environment.interpreter or environment.image
        if brings_its_own or program in PYTHON.programs:
            return False
        path = f"{self._surroundings.variables.get('PATH', '')}:{os.defpath}"
        return os.path.normpath(program) not in names and not shutil.which(program, path=path)

    def _is_concurrent(self, entry: Entry, path: Path | None) -> bool:
        if not isinstance(entry, Handler) or path is None:
            return False
        if path.suffix not in PYTHON.suffixes:
            return True
        outline = self._outlines[path]
        ask = outline.is_asgi if isinstance(entry, App) else outline.is_async
        return ask(entry.attribute, self._outlines)

    def _dependencies(
        self, function: Function, path: Path | None, source: Source
    ) -> list[Dependencies | None]:
        environment, packages = function.environment, self._packages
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

    def _list_files(self, source: Source) -> list[SourceFile]:
        around, config = self._surroundings, self._layout.config
        # The configuration holds other functions' variables.
        private = [*around.private, *self._secret_files, *([config] if config else [])]
        return list_files(source, private, around.limits)

    def _snapshot(self, source: Source) -> tuple[Code, set[str]]:
        if source not in self._snapshots:
            try:
                files = self._list_files(source)
                self._snapshots[source] = (
                    self._surroundings.snapshot(files),
                    {file.name for file in files},
                )
            except OSError as error:
                self._snapshots[source] = f"cannot copy {error.filename}: {error.strerror}"
            except SetupError as error:
                self._snapshots[source] = str(error)
        snapshot = self._snapshots[source]
        if isinstance(snapshot, str):
            raise _Defect(snapshot)
        return snapshot

    def _locate(self, handler: Handler, source: Source, names: set[str]) -> tuple[Handler, Path]:
        """The file may be named from the project's folder or from the source's."""
        paths = [self._folder / handler.file, source.folder / handler.file]
        for path in paths:
            if (name := os.path.relpath(path, source.folder)) in names:
                return replace(handler, file=name), path
        if not any(path.is_file() for path in paths):
            raise _Defect(f"the file {handler.file} does not exist")
        raise _Defect(
            f"{handler.file} is not part of the source: it lies outside {source.folder}, "
            "or a .gitignore names it"
        )

    def _with_secrets(self, function: Function, sources: dict[str, SecretSource]) -> Function:
        values, later, stored = {}, {}, {}
        for name, source in sources.items():
            try:
                if source.key:
                    later[name] = source.name, source.key
                elif source.kind == "from_store":
                    stored[name] = source.name
                else:
                    values[name] = source.fetch(self._folder, self._surroundings.variables)
            except MissingSecret as error:
                raise _Defect(f"the secret {name} is missing: {error}") from None
        return replace(function, secrets=values, cluster_secrets=later, stored_secrets=stored)
