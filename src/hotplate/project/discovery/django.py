"""Reads a Django project from its manage.py and its settings, without running either."""

import ast
import os
import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from hotplate.model.function import App, Function
from hotplate.project.bindings import bindings, imported_file, project_module
from hotplate.project.discovery.candidate import as_line
from hotplate.project.introspect import ModuleCache

MANAGE = "manage.py"

_SETTINGS_MODULE = re.compile(rb"""DJANGO_SETTINGS_MODULE["']\s*(?:,|]\s*=)\s*["']([\w.]+)["']""")
_DATABASE_FILE = re.compile(r"(?!django\.db)(?:sqlite:/+|/)?([\w./-]+\.(?:sqlite3?|db))")
_DATABASE_VARIABLE = re.compile(r"DATABASE|POSTGRES|MYSQL|^PG|(^|_)DB(_|$)")
_MAX_FILES = 16

Statements = dict[str, list[ast.stmt]]
"""The statements that may be the last to set each name."""


@dataclass(frozen=True, slots=True)
class DjangoProject:
    folder: Path
    """The folder that holds manage.py."""
    settings_file: Path
    settings: Statements

    @classmethod
    def at(cls, folder: Path, modules: ModuleCache) -> "DjangoProject | None":
        if not os.path.isfile(manage := folder / MANAGE):
            return None
        for name in _SETTINGS_MODULE.findall(manage.read_bytes()):
            if file := project_module(folder, name.decode()):
                return cls(folder, file, _read_settings(file, modules, set()))
        return None

    def app(self) -> tuple[Path, str] | None:
        """The file and the name of the application that `runserver` would serve."""
        for setting in ("ASGI_APPLICATION", "WSGI_APPLICATION"):
            for text in self._texts(setting):
                module, _, attribute = text.rpartition(".")
                if (
                    attribute.isidentifier()
                    and module
                    and (file := project_module(self.folder, module))
                ):
                    return file, attribute
        folders = (each for each in self.settings_file.parents if each.is_relative_to(self.folder))
        files = (folder / name for folder in folders for name in ("wsgi.py", "asgi.py"))
        return next(((file, "application") for file in files if file.is_file()), None)

    def lasting_paths(self) -> list[str]:
        """SQLite's file and the folder for uploads, from manage.py's. Empty without SQLite."""
        texts = self._texts("DATABASES")
        if not any("sqlite" in text for text in texts):
            return []
        database = next((match[1] for match in map(_DATABASE_FILE.fullmatch, texts) if match), None)
        parts = dict.fromkeys(text.strip("/") for text in self._texts("MEDIA_ROOT"))
        media = "/".join(part for part in parts if not part.isupper())  # not a variable's name
        return [database or "db.sqlite3", *([f"{media}/"] if media else [])]

    def _texts(self, setting: str) -> list[str]:
        """The strings in a setting's value, in the order in which they are written."""
        nodes = (node for each in self.settings.get(setting, ()) for node in ast.walk(each))
        constants = [node for node in nodes if isinstance(node, ast.Constant)]
        constants.sort(key=lambda node: (node.lineno, node.col_offset))
        return [node.value for node in constants if isinstance(node.value, str)]


def django_advice(function: Function, source: Path, modules: ModuleCache) -> Iterator[str]:
    """What a Django site still needs, which `runserver` would have taken from its surroundings."""
    entry, environment = function.entry, function.environment
    places = Path(entry.file).parents if isinstance(entry, App) else [Path()]
    projects = (DjangoProject.at(source / place, modules) for place in places)
    if not (project := next(filter(None, projects), None)):
        return
    if not (environment.dependencies or environment.interpreter or environment.image):
        yield (
            f"{function.name} lists no packages, so it has no Django. Add a requirements.txt, or "
            "name a virtual environment in hotplate.yaml: `environments: {default: {python: PATH}}`"
        )
    variables = function.env, function.secrets, function.stored_secrets, function.cluster_secrets
    has_a_database = environment.mounts or any(map(_DATABASE_VARIABLE.search, chain(*variables)))
    if not has_a_database and (paths := project.lasting_paths()):
        place = project.folder.relative_to(source)
        mounts = {posixpath.join(*place.parts, path): f"data/{path}" for path in paths}
        lines = [as_line("mounts", mounts)]
        if not function.release:
            lines.append(as_line("release", ("python", str(place / MANAGE), "migrate")))
        yield (
            f"{function.name} uses SQLite, and its code folder is read-only. To keep a database, "
            f"put `volumes: {{data: {{}}}}` in hotplate.yaml, with `{'` and `'.join(lines)}` "
            "under `defaults` or the function"
        )


def _read_settings(file: Path, modules: ModuleCache, seen: set[Path]) -> Statements:
    """Reads one file of settings, following `from .base import *`."""
    seen.add(file)
    settings: Statements = {}
    unconditional = set(modules[file].statements)
    for name, statement in bindings(modules[file].statements):
        if name != "*":
            earlier = [] if statement in unconditional else settings.get(name, [])
            settings[name] = [*earlier, statement]
        elif isinstance(statement, ast.ImportFrom) and len(seen) < _MAX_FILES:
            base = imported_file(file, statement.module or "", statement.level)
            if base and base not in seen:
                settings |= _read_settings(base, modules, seen)
    return settings
