"""Chooses what to serve: a project's handlers, or else its one web app."""

import contextlib
import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from hotplate.documents.text import Warn
from hotplate.documents.yaml_loader import Node
from hotplate.model.errors import SetupError
from hotplate.model.function import Handler
from hotplate.model.language import PYTHON, SUFFIXES, TYPESCRIPT_SUFFIXES
from hotplate.project.discovery import procfile
from hotplate.project.discovery.advice import nothing_found
from hotplate.project.discovery.app_servers import targets_of_missing_server
from hotplate.project.discovery.apps import AppFinder
from hotplate.project.discovery.candidate import Candidate, as_config
from hotplate.project.discovery.npm_start import start_script
from hotplate.project.introspect import ModuleCache, exports_a_handler
from hotplate.project.layout import Layout
from hotplate.project.readers import NAME
from hotplate.project.sections import Section, Settings

_MOST_NAMED = 10


@dataclass(eq=False)
class Discovery:
    layout: Layout
    modules: ModuleCache
    list_names: Callable[[], list[str]]
    """Lists the files of the project's source."""
    warn: Warn
    knows_packages: bool = True
    """Whether the project's manifests list all packages, since no environment brings others."""

    def __post_init__(self) -> None:
        self._finder = AppFinder(self.layout.folder, self.modules, self.list_names)

    def functions(self, app_name: str) -> dict[str, Section]:
        """At least one function. Raises `SetupError` and `OSError`."""
        folder, lone, modules = self.layout.folder, self.layout.file, self.modules
        processes = {} if lone else procfile.read_processes(folder, self.warn)
        found = self._handlers()
        # Beside an app, something like `handler = Mangum(app)` is an adapter for another platform.
        # So is a handler in TypeScript, as a rule.
        files = (section.node.file for section in found.values())
        may_be_adapters = all(
            file.suffix in TYPESCRIPT_SUFFIXES
            or (file.suffix in PYTHON.suffixes and modules[file].factory_of("handler"))
            for file in files
        )
        app = self._usual_app() if may_be_adapters else None
        if app and "release" in processes and _starts(processes.get("web", ()), app):
            app = replace(app, settings=app.settings | {"release": processes.pop("release")})
        if not (app or found or lone):
            app = self._web_process(processes)
            processes = _without(processes, "web", "release") if app else processes
            app = app or self._only_app()
        if app:
            found = {app_name: Section(app.settings | {"route": "/"}, Node(folder, 1))}
        if not found:
            broken = lone and lone.suffix in PYTHON.suffixes and modules[lone].syntax_error
            raise SetupError(broken or nothing_found(self._finder, lone))
        self._warn_of_processes(processes, app)
        return found

    def _handlers(self) -> dict[str, Section]:
        found: dict[str, Section] = {}
        for file in [self.layout.file] if self.layout.file else _scripts(self.layout.folder):
            if not _has_a_handler(file, self.modules):
                continue
            if not NAME.fullmatch(name := file.stem.lower()) or name in found:
                self.warn(f"{file} is not served: {name!r} is taken, or cannot be a name")
            else:
                found[name] = Section({"handler": Handler(file.name)}, Node(file, 1))
        return found

    def _usual_app(self) -> Candidate | None:
        """An app in one of the usual places, which come before whatever else a project has."""
        finder = self._finder
        if self.layout.file:
            return next(finder.in_script(self.layout.file.name), None)
        usual = itertools.chain(finder.in_usual_files(), start_script(finder.folder))
        if chosen := next(usual, None):
            others: list[Candidate] = []
            declared = finder.fastapi_entrypoint(), finder.django_site(), finder.flask_app()
            for each in (usual, *declared, finder.in_any_folder()):
                with contextlib.suppress(SetupError, OSError):  # of something that is not served
                    others += each
            self._warn_of_others(chosen, others)
        return chosen

    def _web_process(self, processes: procfile.Processes) -> Candidate | None:
        web = procfile.web_process(processes)
        if not web or not self.knows_packages:
            return web
        for target in targets_of_missing_server(self.layout.folder, processes["web"]):
            for app in self._finder.named(*target, procfile.NAME):
                self.warn(
                    f"{app.label} is served by hotplate itself, since the server that "
                    "the `web` line runs is not among the project's dependencies"
                )
                release = {"release": processes["release"]} if "release" in processes else {}
                return replace(app, settings={"app": app.settings["app"]} | release)
        return web

    def _only_app(self) -> Candidate | None:
        """The one app elsewhere. What lies in an app's folder counts as a part of that app."""
        finder = self._finder
        declared = [*finder.fastapi_entrypoints(), *finder.django_sites(), *finder.flask_app()]
        others = [each for each in finder.in_any_folder() if not _is_covered(each, declared)]
        apps = _outermost(declared) + _outermost(others)
        is_compiled = any((self.layout.folder / name).exists() for name in ("go.mod", "Cargo.toml"))
        if not apps and not is_compiled:  # whose package.json would be only its pages'
            apps = _outermost(finder.start_scripts())
        if len(apps) > 1:
            raise SetupError(
                f"{self.layout.folder} has several web apps: {_labels(apps)}. Keep those to serve "
                f"from this hotplate.yaml, and give one `route: /`:{as_config(_named(apps))}"
            )
        if apps:
            with contextlib.suppress(SetupError, OSError):
                others += (each for each in finder.start_scripts() if not apps[0].covers(each))
            self._warn_of_others(apps[0], declared + others)
        return next(iter(apps), None)

    def _warn_of_others(self, chosen: Candidate, others: list[Candidate]) -> None:
        others = [each for each in others if not self._are_one_app(chosen, each)]
        if others:
            self.warn(
                f"{chosen.label} is served, and not {_labels(others)}; "
                "to choose, name one under `functions` in hotplate.yaml"
            )

    def _are_one_app(self, *pair: Candidate) -> bool:
        if pair[0].settings == pair[1].settings:
            return True
        if any(each.is_declared or "app" not in each.settings for each in pair):
            return False
        one, other = (self.layout.folder / each.settings["app"].file for each in pair)
        modules = self.modules
        return one in modules[other].imported_files() or other in modules[one].imported_files()

    def _warn_of_processes(self, processes: procfile.Processes, app: Candidate | None) -> None:
        if app and processes.get("web") == app.settings.get("command", ())[:2]:
            processes = _without(processes, "web")  # `npm start`
        if processes:
            first = f"{app.label if app else 'a handler'} was found first"
            why = f", since {first}" if "web" in processes else ""
            self.warn(
                f"these lines of {self.layout.folder / procfile.NAME} are not run: "
                f"{', '.join(processes)}{why}; in hotplate.yaml, a function can have a `command` "
                "with a `port` or a `schedule`, and a `release` step"
            )


def _starts(web: tuple[str, ...], app: Candidate) -> bool:
    """Whether a Procfile's `web` line runs this app, so that its `release` is the app's."""
    if "app" not in app.settings:
        return web == tuple(app.settings["command"][:2])  # `npm start`
    module = app.settings["app"].file.removesuffix(".py").removesuffix("/__init__")
    return f"{module.replace('/', '.')}:" in " ".join(web)


def _outermost(candidates: Iterable[Candidate]) -> list[Candidate]:
    kept: list[Candidate] = []
    for each in sorted(candidates, key=lambda each: len(each.folder.parts)):
        if not _is_covered(each, kept):
            kept.append(each)
    return kept


def _is_covered(candidate: Candidate, others: list[Candidate]) -> bool:
    return any(other.covers(candidate) for other in others)


def _labels(candidates: list[Candidate]) -> str:
    labels = list(dict.fromkeys(each.label for each in candidates))
    more = f" and {len(labels) - _MOST_NAMED} more" if len(labels) > _MOST_NAMED else ""
    return ", ".join(labels[:_MOST_NAMED]) + more


def _named(candidates: list[Candidate]) -> dict[str, Settings]:
    """Each candidate's settings, by a function name that is made of its folder's."""
    named: dict[str, Settings] = {}
    for number, each in enumerate(candidates[:_MOST_NAMED], 1):
        name = "-".join(each.folder.parts).lower()
        named[name if NAME.fullmatch(name) and name not in named else f"app{number}"] = (
            each.settings
        )
    return named


def _without(processes: procfile.Processes, *names: str) -> procfile.Processes:
    return {name: argv for name, argv in processes.items() if name not in names}


def _scripts(folder: Path) -> list[Path]:
    """TypeScript comes last, so that it takes no other file's name."""
    paths = sorted(folder.iterdir(), key=lambda path: (path.suffix in TYPESCRIPT_SUFFIXES, path))
    files = (path for path in paths if path.suffix in SUFFIXES and not path.stem.endswith(".d"))
    return [file for file in files if not file.name.startswith((".", "_")) and file.is_file()]


def _has_a_handler(file: Path, modules: ModuleCache) -> bool:
    if file.suffix not in PYTHON.suffixes:
        return exports_a_handler(file)
    is_for_logging = modules[file].factory_of("handler").endswith("Handler")
    return modules[file].defines("handler") and not is_for_logging
