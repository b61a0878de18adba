"""Turns settings into environments, entries and scaling, and checks that they agree."""

import os
import re
import shutil
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from hotplate.artifacts.version_ranges import python_range
from hotplate.model.function import (
    NO_RUNTIME,
    Command,
    Entry,
    Environment,
    Function,
    Handler,
    Placement,
    Scaling,
    Strategy,
    WebServer,
)
from hotplate.model.language import LANGUAGES, PYTHON, SUFFIXES, language_of_file
from hotplate.project.config import Section, Settings
from hotplate.project.readers import suggest
from hotplate.project.schema import ScalingKeys

_VERSION = re.compile(r"(\d+(\.|$)|[<>=!^]|~=)[^/]*$")


def build_environment(
    name: str, section: Section, folder: Path, variables: Mapping[str, str]
) -> Environment:
    """The environment that `section` declares, without the packages of its `requirements`."""
    settings = {key: value for key, value in section.settings.items() if key != "requirements"}
    settings["runtime"] = str(settings.get("runtime", LANGUAGES.get(name, PYTHON).name))
    python = settings.pop("python", None)
    if python and _VERSION.match(python) and not os.path.exists(folder / python):
        try:
            python_range(python, "")
        except ValueError:
            advice = 'write a version such as "3.13", a range such as ">=3.12", or a path'
            raise section.node.error(f"{python!r} is not a version of Python; {advice}") from None
        settings["python_version"] = python
    elif python:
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
        advice = suggest(name, known, "environment")
        raise section.node.error(f"there is no environment named {name!r}; {advice}")
    if known[name].runtime == runtime:
        return known[name]
    if not isinstance(entry, Handler):
        # The Python agent runs every command, whatever packages it has.
        return replace(known[name], runtime=runtime, preload=())
    if "environment" in section.settings:
        raise section.node.error(f"{entry.file} needs a {runtime} environment, and {name} is not")
    return known[runtime]


def entry_of(name: str, settings: Settings, section: Section, folder: Path) -> Entry:
    own = section.settings
    if problem := _conflict(own):
        raise section.node.error(f"function {name} has {problem}")
    argv, args = own.get("command", ()), own.get("args")
    if "port" in own:
        return WebServer(argv, None if own["port"] == "auto" else own["port"], args)
    if argv or "image" in own:
        return Command(argv, settings.get("prestart", False), args)
    if isinstance(handler := own.get("handler") or own.get("app"), Handler):
        return handler
    files = (f"{name}{suffix}" for suffix in SUFFIXES)
    return Handler(next((file for file in files if (folder / file).exists()), f"{name}.py"))


def _conflict(own: Settings) -> str | None:
    if len(given := [key for key in ("handler", "app", "command") if key in own]) > 1:
        return f"{' and '.join(given)}; it takes one"
    runs_a_program = "command" in own or "image" in own
    if "port" in own and not runs_a_program:
        return "a port, which is only for a command or an image"
    if own.get("prestart") and (not runs_a_program or "port" in own):
        return "prestart, which is only for a command with no port"
    if "image" not in own:
        return "args, which is only for an image" if "args" in own else None
    if clash := own.keys() & {"handler", "app", "environment", "source", "build", "include"}:
        return f"image and {min(clash)}; to run your own code in an image, give an environment one"
    if "args" in own and "command" in own:
        return "command and args; put the arguments in the command"
    return None


def scaling_of(function: Function, settings: Settings, section: Section) -> Scaling:
    values = {key: settings[key] for key in ScalingKeys.__annotations__ if key in settings}
    values.setdefault("cpu_request", function.cpu)
    if "idle_timeout" in values and values["idle_timeout"] is None:
        del values["idle_timeout"]
        values["auto_idle"] = True
    dedicated = values.get("strategy") is Strategy.DEDICATED
    if dedicated:
        values.setdefault("placement", Placement.SPREAD)
    scaling = Scaling(**values)
    problem = ""
    if scaling.min_instances > scaling.max_instances:
        problem = f"min_instances is more than max_instances ({scaling.max_instances})"
    elif scaling.target_cpu and not scaling.cpu_request:
        problem = "target_cpu is a percentage of cpu_request, so set that, or cpu"
    elif scaling.target_cpu and not dedicated:
        problem = "target_cpu needs `strategy: dedicated`"
    if problem:
        raise section.node.error(f"function {function.name}: {problem}")
    return scaling
