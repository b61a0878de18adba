"""The places where a web app may be. Each method gives the candidates of one kind."""

import io
import os
import tomllib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath

from dotenv import dotenv_values

from hotplate.agent.import_path import is_project, package_root
from hotplate.documents.text import read_text
from hotplate.model.errors import SetupError
from hotplate.model.function import App
from hotplate.model.language import NODE, PYTHON, TYPESCRIPT_SUFFIXES
from hotplate.project.bindings import module_file, project_module
from hotplate.project.discovery.candidate import TOP, Candidate
from hotplate.project.discovery.django import MANAGE, DjangoProject
from hotplate.project.discovery.npm_start import start_script
from hotplate.project.introspect import ModuleCache
from hotplate.project.sections import Settings

USUAL_FILES = (
    *("asgi.py", "wsgi.py", "app.py", "main.py", "server.py"),
    *("app/main.py", "app/__init__.py", "src/main.py", "src/app.py"),
)
FILE_NAMES = (
    *("asgi.py", "wsgi.py", "app.py", "main.py", "server.py"),
    *("application.py", "api.py", "run.py"),
)
ATTRIBUTES = ("app", "application", "create_app()")
DEEPEST = 4

_NOT_SEARCHED = {"test", "tests", "docs", "docs_src", "example", "examples", "scripts", "vendor"}


@dataclass(eq=False)
class AppFinder:
    folder: Path
    modules: ModuleCache
    list_names: Callable[[], list[str]]
    """Lists the files of the project's source."""

    @cached_property
    def files(self) -> list[PurePosixPath]:
        """The files that are searched, the shallowest first."""
        paths = sorted(map(PurePosixPath, self.list_names()), key=lambda path: len(path.parts))
        return [
            path
            for path in paths
            if len(path.parent.parts) <= DEEPEST
            and not any(part in _NOT_SEARCHED or part[0] == "." for part in path.parent.parts)
        ]

    def in_script(self, name: str) -> Iterator[Candidate]:
        if name.endswith(PYTHON.suffixes):
            yield from self._defined_in(name)
        elif (
            not name.endswith(TYPESCRIPT_SUFFIXES)
            and b".listen(" in (self.folder / name).read_bytes()
        ):
            yield Candidate(name, {"command": (NODE.programs[0], f"./{name}"), "port": "auto"})

    def in_usual_files(self) -> Iterator[Candidate]:
        for name in USUAL_FILES:
            if (self.folder / name).is_file():
                yield from self._defined_in(name)

    def start_scripts(self) -> Iterator[Candidate]:
        for place in self._holding(NODE.manifests[0]):
            yield from start_script(self.folder, place)

    def fastapi_entrypoints(self) -> Iterator[Candidate]:
        for place in self._holding("pyproject.toml"):
            yield from self.fastapi_entrypoint(place)

    def fastapi_entrypoint(self, place: PurePosixPath = TOP) -> Iterator[Candidate]:
        folder = self.folder / place
        manifest = folder / "pyproject.toml"
        if not manifest.is_file() or "entrypoint" not in (text := read_text(manifest)):
            return
        try:
            entrypoint = tomllib.loads(text)["tool"]["fastapi"]["entrypoint"]
        except (ValueError, RecursionError) as error:
            raise SetupError(f"{manifest} is not valid: {error}") from None
        except (LookupError, TypeError):
            return
        module, _, attribute = str(entrypoint).partition(":")
        if not all(map(str.isidentifier, f"{module}.{attribute}".split("."))):
            problem = "is not a module and a name in it, like app.main:app"
        elif file := project_module(folder, module):
            yield self._candidate(
                file, attribute, place, f"[tool.fastapi] in {place / manifest.name}"
            )
            return
        else:
            problem = "names a module that is not in the project"
        raise SetupError(f"{manifest}: FastAPI's entrypoint {entrypoint!r} {problem}")

    def django_sites(self) -> Iterator[Candidate]:
        for place in self._holding(MANAGE):
            yield from self.django_site(place)

    def django_site(self, place: PurePosixPath = TOP) -> Iterator[Candidate]:
        project = DjangoProject.at(self.folder / place, self.modules)
        if project and (app := project.app()):
            yield self._candidate(*app, place, str(place / MANAGE))

    def flask_app(self) -> Iterator[Candidate]:
        """The app that `flask run` would serve."""
        if not os.path.isfile(file := self.folder / ".flaskenv"):
            return
        values = dotenv_values(stream=io.StringIO(read_text(file)), interpolate=False)
        path, _, attribute = (values.get("FLASK_APP") or "").partition(":")
        module = path.removesuffix(".py").replace("/", ".")
        yield from self.named(module, attribute, f"FLASK_APP in {file.name}")

    def named(self, module: str, attribute: str, declared_by: str) -> Iterator[Candidate]:
        """The app in a module of the project, if it is there. With no name, it has a usual one."""
        is_valid = all(map(str.isidentifier, module.split(".")))
        if is_valid and (file := project_module(self.folder, module)):
            name = attribute or self._attribute(file) or ""
            plain = name.removesuffix("()")
            info = self.modules[file]
            if plain.isidentifier() and (
                info.defines(plain) or info.interface(plain, self.modules)
            ):
                yield self._candidate(file, name, TOP, declared_by)

    def in_any_folder(self) -> Iterator[Candidate]:
        """Apps of a web framework, but for those that another imports, and so may only be parts."""
        names = (*FILE_NAMES, "__init__.py")
        paths = [path for path in self.files if path.name in names]
        paths.sort(key=lambda path: (len(path.parts), names.index(path.name)))
        found = [
            (self.folder / path, attribute, path.parent)
            for path in paths
            if (attribute := self._attribute(self.folder / path))
            and self.modules[self.folder / path].is_web_app(attribute, self.modules)
        ]
        imported = {each for file, *_ in found for each in self.modules[file].imported_files()}
        for each in [each for each in found if each[0] not in imported] or found:
            yield self._candidate(*each)

    def _holding(self, name: str) -> list[PurePosixPath]:
        return [path.parent for path in self.files if path.name == name]

    def _defined_in(self, name: str) -> Iterator[Candidate]:
        if attribute := self._attribute(self.folder / name):
            app = App(name, attribute)
            yield Candidate(str(app), {"app": app}, PurePosixPath(name).parent)

    def _attribute(self, file: Path) -> str | None:
        module = self.modules[file]
        found = next((each for each in ATTRIBUTES if module.defines(each.removesuffix("()"))), None)
        is_factory = found and found.endswith("()")
        return None if found and is_factory and module.needs_arguments(found[:-2]) else found

    def _candidate(
        self, file: Path, attribute: str, place: PurePosixPath, declared_by: str = ""
    ) -> Candidate:
        app = App(file.relative_to(self.folder).as_posix(), attribute)
        source = self._own_source(app.file)
        settings: Settings = {"source": source, "app": app} if source else {"app": app}
        label = f"{app} (from {declared_by})" if declared_by else str(app)
        return Candidate(label, settings, place, bool(declared_by))

    def _own_source(self, file: str) -> str | None:
        """A subfolder that is a whole project, which expects to be the working directory."""
        folders = PurePosixPath(file).parents
        projects = [each for each in folders if is_project(str(self.folder / each))]
        if not projects or not (outermost := projects[-1]).parts:
            return None
        top = package_root(str(self.folder), file)
        is_named_from_above = top and not Path(top).is_relative_to(self.folder / outermost)
        has_a_version_above = os.path.exists(self.folder / ".python-version")
        return None if is_named_from_above or has_a_version_above else str(outermost)


def lies_in_its_package(source: Path, file: str) -> bool:
    """Whether a source is itself a package that its code imports by name, as mysite/ would be."""
    folder = source.resolve()
    if module_file(folder, folder.name) or (folder / folder.name).is_dir():
        return False
    above = str(folder.parent).rstrip("/")
    return not is_project(str(folder)) and package_root(above, f"{folder.name}/{file}") == above
