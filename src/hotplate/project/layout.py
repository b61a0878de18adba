"""Finds a project's folder, its configuration and the functions that need none."""

import json
import tempfile
from dataclasses import dataclass
from pathlib import Path

from hotplate.artifacts.source import Source
from hotplate.documents.yaml_loader import Node
from hotplate.model.errors import SetupError
from hotplate.model.function import App, Handler
from hotplate.model.language import NODE, PYTHON, SUFFIXES
from hotplate.project.config import Section, Settings
from hotplate.project.introspect import ModuleCache, exports_a_handler
from hotplate.project.readers import NAME

CONFIG_NAMES = ("hotplate.yaml", "hotplate.yml")

_APP_FILES = (
    *("asgi.py", "wsgi.py", "app.py", "main.py", "server.py"),
    *("app/main.py", "app/__init__.py", "src/main.py", "src/app.py"),
)


@dataclass(frozen=True, slots=True)
class Layout:
    folder: Path
    config: Path | None
    file: Path | None
    """The one script to serve, if a script was named in place of a folder."""

    @classmethod
    def of(cls, path: Path) -> "Layout":
        if not path.exists():
            raise SetupError(f"{path} does not exist")
        if path.suffix in (".yaml", ".yml") and path.is_file():
            return cls(path.parent, path, None)
        if not path.is_dir() and path.suffix not in SUFFIXES:
            raise SetupError(
                f"{path} is not a folder, a Python or JavaScript file, or a hotplate.yaml"
            )
        folder = path if path.is_dir() else path.parent
        configs = (folder / name for name in CONFIG_NAMES)
        config = next((each for each in configs if each.is_file()), None)
        return cls(folder, config, None if path.is_dir() else path)

    def default_source(self) -> Source:
        """The project's folder, unless a lone file merely happens to lie in a shared one."""
        folder = self.folder.resolve()
        temporary = Path(tempfile.gettempdir()).resolve(), Path("/tmp").resolve()
        shared = Path.home().resolve().is_relative_to(folder) or folder in temporary
        return Source(self.folder, self.file.name if self.file and shared else None)

    def discover(
        self, modules: ModuleCache, warnings: list[str], app_name: str = "app"
    ) -> dict[str, Section]:
        """Makes a function of each top-level file with a handler, or else looks for a web app."""
        found: dict[str, Section] = {}
        for file in [self.file] if self.file else self._scripts():
            if not _has_a_handler(file, modules):
                continue
            if not NAME.fullmatch(name := file.stem.lower()) or name in found:
                warnings.append(f"{file} is not served: {name!r} is taken, or cannot be a name")
            else:
                found[name] = Section({"handler": Handler(file.name)}, Node(file, 1))
        # Beside an app, something like `handler = Mangum(app)` is an adapter for another platform.
        files = (section.node.file for section in found.values())
        may_be_adapters = all(
            file.suffix in PYTHON.suffixes and modules[file].factory_of("handler") for file in files
        )
        if may_be_adapters and (app := self._python_app(modules) or self._node_app()):
            return {app_name: Section(app | {"route": "/"}, Node(self.folder, 1))}
        lone = self.file
        if not found and lone and lone.suffix in PYTHON.suffixes and modules[lone].syntax_error:
            raise SetupError(modules[lone].syntax_error)
        return found

    def _scripts(self) -> list[Path]:
        files = (file for file in sorted(self.folder.iterdir()) if file.suffix in SUFFIXES)
        return [file for file in files if not file.name.startswith((".", "_")) and file.is_file()]

    def _python_app(self, modules: ModuleCache) -> Settings | None:
        for name in [self.file.name] if self.file else _APP_FILES:
            if name.endswith(PYTHON.suffixes) and (self.folder / name).is_file():
                for attribute in ("app", "application", "create_app()"):
                    if modules[self.folder / name].defines(attribute.removesuffix("()")):
                        return {"app": App(name, attribute)}
        return None

    def _node_app(self) -> Settings | None:
        if self.file:
            listens = self.file.suffix in NODE.suffixes and b".listen(" in self.file.read_bytes()
            command = NODE.programs[0], f"./{self.file.name}"
            return {"command": command, "port": "auto"} if listens else None
        manifest = self.folder / NODE.manifests[0]
        try:
            starts = "start" in json.loads(manifest.read_bytes())["scripts"]
        except (ValueError, RecursionError) as error:
            raise SetupError(f"{manifest} is not valid: {error}") from None
        except (FileNotFoundError, LookupError, TypeError):
            starts = False
        return {"command": ("npm", "start", "--silent"), "port": "auto"} if starts else None


def _has_a_handler(file: Path, modules: ModuleCache) -> bool:
    if file.suffix not in PYTHON.suffixes:
        return exports_a_handler(file)
    is_for_logging = modules[file].factory_of("handler").endswith("Handler")
    return modules[file].defines("handler") and not is_for_logging
