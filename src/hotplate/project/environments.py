"""Builds a project's environments, and picks the one that each function runs in."""

import os
import shutil
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from hotplate.model.function import NO_RUNTIME, Entry, Environment, Handler
from hotplate.model.language import LANGUAGES, PYTHON, language_of_file
from hotplate.project.config import Section, Settings
from hotplate.project.readers import nearest


def build_environment(
    name: str, section: Section, folder: Path, variables: Mapping[str, str]
) -> Environment:
    """The environment that `section` declares, without the packages of its `requirements`."""
    settings = {key: value for key, value in section.settings.items() if key != "requirements"}
    settings["runtime"] = str(settings.get("runtime", LANGUAGES.get(name, PYTHON).name))
    if python := settings.pop("python", None):
        if "/" not in python and not (folder / python).exists():
            python = shutil.which(python, path=variables.get("PATH")) or python
        # Not resolved: a virtual environment's python is a link that must not be followed.
        path = (folder / os.path.expanduser(python)).absolute()
        settings["interpreter"] = os.path.normpath(path / "bin/python" if path.is_dir() else path)
    return Environment(name, **settings)


def environment_of(
    entry: Entry, settings: Settings, section: Section, declared: dict[str, Environment]
) -> Environment:
    if image := settings.get("image"):
        writable = settings.get("writable", ())
        return Environment(
            image, NO_RUNTIME, image=image, writable=writable, is_function=True, pool_size=0
        )
    known = {name: Environment(name, name) for name in LANGUAGES} | declared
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
        raise section.node.error(f"{entry.file} needs a {runtime} environment, and {name} is not")
    return known[runtime]
