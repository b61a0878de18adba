"""Resolves a project: defaults applied, secrets fetched, code snapshotted, revisions named.

A mistake in the configuration stops everything. A missing file or secret stops one function.
"""

import contextlib
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from hotplate.artifacts.source import Source, SourceFile, list_files
from hotplate.model.errors import CallError, Reason, SetupError
from hotplate.model.function import App, Code, Environment, Function, Handler, WebServer
from hotplate.model.limits import Limits
from hotplate.model.revision import revise
from hotplate.project.baked import index_of, stale_manifests, with_bake, with_baked_sets
from hotplate.project.code import ASYNC_CONCURRENCY, CodeResolver
from hotplate.project.config import Config, Section, Settings, read_config
from hotplate.project.discovery.apps import lies_in_its_package
from hotplate.project.discovery.django import django_advice
from hotplate.project.discovery.search import Discovery
from hotplate.project.env_files import EnvFiles
from hotplate.project.layout import Layout
from hotplate.project.mounts import Volumes
from hotplate.project.resolve import build_environment, entry_of, environment_of, scaling_of
from hotplate.project.secrets import exposure_warnings, with_secrets
from hotplate.project.web import web_options

_PLAIN_KEYS = ("timeout", "network", "env", "route", "auth", "retries", "schedule", "release")


@dataclass(frozen=True, slots=True)
class LoadContext:
    """What loading needs from outside the project."""

    snapshot: Callable[[Sequence[SourceFile]], Code]
    variables: Mapping[str, str] = field(default_factory=dict)
    revision_key: bytes = b""
    private: Sequence[Path] = ()
    limits: Limits = field(default_factory=Limits)
    name: str = ""
    """The name that the project is deployed under."""
    app_name: str = "app"
    """What to call a web app that is discovered."""
    mountable: Sequence[Path] | None = None
    """The host folders that volumes may lie in. None allows any."""
    is_legacy: bool = False
    """Whether to pass over a build script and version ranges, as when the project was deployed."""
    is_for_baking: bool = False
    """Whether to read no secret and no `env_file`, since a bake goes into an image."""


@dataclass(frozen=True, slots=True)
class Project:
    folder: Path
    functions: list[Function]
    environments: list[Environment]
    secret_files: list[Path]
    warnings: list[str]
    doubts: dict[str, str]
    """What seems wrong with each function's code. It is still served, since loading may succeed."""
    inputs: set[Path]
    """The files and folders whose changes could change the project."""
    discovered: bool
    used: set[Path] = field(default_factory=set)
    """The source folders, the manifests, and what the manifests refer to by relative paths."""
    settings: dict[str, Settings] = field(default_factory=dict, repr=False)
    """Each function's settings as they were written or discovered, with the defaults."""
    env_files: list[Path] = field(default_factory=list)
    """Those of `secret_files` that an `env_file` names."""
    unread_env_files: list[Path] = field(default_factory=list)
    """The .env files that lie beside the code, and that no function reads."""

    @classmethod
    def empty(cls) -> "Project":
        return cls(Path(), [], [], [], [], {}, set(), discovered=False)

    @property
    def private(self) -> list[Path]:
        return [self.folder, *self.secret_files]

    def problems(self) -> dict[str, str]:
        defects = {each.name: each.defect.message for each in self.functions if each.defect}
        return self.doubts | defects


def load_project(path: Path, context: LoadContext) -> Project:
    try:
        return _Loader(Layout.of(path), context).load()
    except OSError as error:
        raise SetupError(f"cannot read {error.filename or path}: {error.strerror}") from None


class _Loader:
    def __init__(self, layout: Layout, context: LoadContext) -> None:
        self._layout, self._folder, self._context = layout, layout.folder, context
        self._is_lone_file = bool(layout.default_source().only)
        self._warnings: list[str] = []
        self._settings: dict[str, Settings] = {}
        config = read_config(layout.config, self._warnings.append) if layout.config else Config()
        self._config = config
        # An upload's bake is never read.
        reads_bake = context.mountable is None and not context.is_for_baking
        self._bake = index_of(layout) if reads_bake else None
        self._volumes = Volumes(config.volumes, layout.folder, context.name, context.mountable)
        self._environments = {
            name: build_environment(name, section, layout.folder, context.variables)
            for name, section in config.environments.items()
        }
        self._requirements = {
            name: layout.folder / section.settings["requirements"]
            for name, section in config.environments.items()
            if "requirements" in section.settings
        }
        settings = [each.settings for each in (config.functions or {}).values()]
        self._secret_files = [
            file
            for each in (config.defaults, *settings)
            for secret in each.get("secrets", {}).values()
            if (file := secret.file(layout.folder))
        ]
        self._env_files = EnvFiles(
            self._folder, (config.defaults, *settings), self._warnings.append
        )
        self._secret_files += self._env_files.named
        path = context.variables.get("PATH", "")
        self._code = CodeResolver(
            layout,
            self._list_files,
            context.snapshot,
            self._requirements,
            path,
            context.variables,
            self._warnings.append,
        )

    def _list_files(self, source: Source) -> list[SourceFile]:
        config = self._layout.config  # which holds other functions' variables
        private = [*self._context.private, *self._secret_files, *([config] if config else [])]
        private += [*self._env_files.copies, *self._volumes.host_paths()]
        return list_files(source, private, self._context.limits)

    def load(self) -> Project:
        self._warnings += exposure_warnings(self._secret_files, self._environments, self._folder)
        sections = self._sections()
        if not sections:
            raise SetupError(
                f"{self._layout.config} has no function. Name one under `functions`, "
                "or leave that key out to have them discovered"
            )
        self._config.check_size(sections.values())
        functions = [self._function(name, section) for name, section in sections.items()]
        routes: dict[str, str] = {}
        for function in functions:
            if function.route and routes.setdefault(function.route, function.name) != function.name:
                message = f"the route {function.route} belongs to {routes[function.route]} already"
                raise sections[function.name].node.error(message)
        unread_env_files = self._env_files.unread(self._secret_files)
        declared = [] if self._layout.file else list(self._environments.values())
        manifests = self._code.packages.manifests
        used = {*self._requirements.values(), *(source.folder for source in self._code.snapshots)}
        used |= {path for each in manifests for path in each.beside}
        used |= self._code.finder.ranges.files
        if self._bake:
            self._warnings += stale_manifests(self._bake, functions)
        outside = (path for each in manifests for path in each.outside)
        return Project(
            self._folder,
            functions,
            list(map(self._with_requirements, declared)),
            self._secret_files,
            list(dict.fromkeys(self._warnings)),
            self._code.load_warnings,
            inputs={self._folder, *self._secret_files, *used, *outside},
            discovered=self._config.functions is None,
            used=used,
            settings=self._settings,
            env_files=self._env_files.named,
            unread_env_files=unread_env_files,
        )

    def _with_requirements(self, environment: Environment) -> Environment:
        """Adds an environment's packages for its pool. Its functions report any error."""
        with contextlib.suppress(SetupError, OSError):
            path = self._requirements.get(environment.name)
            if path and (named := self._code.packages.named(path)):
                environment = replace(environment, dependencies=(named,))
        return with_baked_sets(environment, self._bake) if self._bake else environment

    def _sections(self) -> dict[str, Section]:
        declared, file = self._config.functions, self._layout.file
        if declared is not None and file:
            declared = {
                name: section
                for name, section in declared.items()
                if (entry := section.settings.get("handler") or section.settings.get("app"))
                and os.path.normpath(entry.file) == file.name
            } or None
        return self._discover() if declared is None else declared

    def _discover(self) -> dict[str, Section]:
        def list_names() -> list[str]:
            return [file.name for file in self._list_files(self._layout.default_source())]

        own = (each.interpreter or each.image for each in self._environments.values())
        knows_packages = not (self._requirements or any(own))
        discovery = Discovery(
            self._layout, self._code.modules, list_names, self._warnings.append, knows_packages
        )
        found = discovery.functions(self._context.app_name)
        defaults = self._config.defaults
        for section in found.values():
            for key in defaults.keys() & section.settings.keys():
                del section.settings[key]  # what is written beats what is found
            if "port" in defaults:  # a function's entry is read from its own settings alone
                section.settings["port"] = defaults["port"]
        return found

    def _function(self, name: str, section: Section) -> Function:
        defaults = self._config.defaults
        settings = self._settings[name] = defaults | section.settings
        for key in ("env", "secrets", "mounts"):
            settings[key] = defaults.get(key, {}) | section.settings.get(key, {})
        entry = entry_of(name, settings, section, self._folder)
        if isinstance(entry, WebServer):
            settings.setdefault("concurrency", ASYNC_CONCURRENCY)
        environment = environment_of(entry, settings, section, self._environments)
        function = Function(
            name,
            revision="",
            entry=entry,
            environment=environment,
            memory=settings.get("memory", environment.memory),
            cpu=settings.get("cpu", environment.cpu),
            web=web_options(settings, section),
            load_once=settings.get("load_once"),
            **{key: settings[key] for key in _PLAIN_KEYS if key in settings},
        )
        function = self._volumes.mount(function, settings, section)
        variables = self._context.variables
        try:
            if self._context.is_legacy:
                settings["build"] = ()
            if "image" not in settings:
                function = self._code.resolve(function, settings)
            if self._context.is_legacy:
                function = replace(function, environment=replace(function.environment, versions=()))
            if not self._context.is_for_baking:
                function = with_secrets(function, settings["secrets"], self._folder, variables)
                function = self._env_files.apply(function, settings)
        except SetupError as defect:
            function = replace(function, defect=CallError(Reason.LOAD_FAILED, str(defect)))
        if function.load_once and not function.can_load_once:
            cause = "only a Python `handler` or `app` can be forked"
            self._warnings.append(f"{name}: load_once has no effect, since {cause}")
        if function.code:
            self._look_beside(function, settings)
        function = replace(function, scaling=scaling_of(function, settings, section))
        if self._bake:
            function = with_bake(function, self._bake)
        return revise(function, self._context.revision_key)

    def _look_beside(self, function: Function, settings: Settings) -> None:
        """Warns of what a function's folders show that it needs, and will not get."""
        if self._is_lone_file and "source" not in settings:
            return
        source = self._folder / os.path.expanduser(settings.get("source", ""))
        places = Path(function.entry.file).parents if isinstance(function.entry, Handler) else []
        folders = self._folder, source, *(source / each for each in places)
        self._env_files.expect_in(dict.fromkeys(folders), settings)
        if isinstance(function.entry, App) and lies_in_its_package(source, function.entry.file):
            self._warnings.append(
                f"{function.entry.file} imports its own folder, {source.resolve().name}, which it "
                "cannot from inside. Serve the folder above, or make that its `source`"
            )
        if function.is_web:
            with contextlib.suppress(OSError):
                self._warnings += django_advice(function, source, self._code.modules)
