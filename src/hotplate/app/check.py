"""`hotplate check`: what a project resolves to, in the words of hotplate.yaml."""

import dataclasses
import json
from collections.abc import Callable, Sequence
from typing import Any

import yaml

from hotplate.artifacts.snapshots import digest
from hotplate.artifacts.source import SourceFile
from hotplate.model.function import App, Code, Command, Environment, Function, Handler, WebServer
from hotplate.model.units import AUTO, format_duration, format_size
from hotplate.project.load import LoadContext, Project, load_project
from hotplate.settings import RunSettings
from hotplate.store.state_location import state_home

_DURATIONS = ("timeout", "idle_timeout", "start_timeout", "pause_after", "scale_down_after")
_SPELLINGS: dict[str, Callable[[Any], str]] = {
    "memory": format_size,
    **dict.fromkeys(_DURATIONS, format_duration),
}


def load_without_copying(settings: RunSettings) -> Project:
    """Loads the project, and only hashes its sources. Raises `SetupError`."""
    private = [state_home()]
    context = LoadContext(_hash_only, settings.variables, private=private, limits=settings.limits)
    return load_project(settings.project, context)


def describe(project: Project) -> dict[str, Any]:
    """The project's settings, with sizes in bytes and durations in seconds."""
    environments = [*project.environments, *(each.environment for each in project.functions)]
    return {
        "environments": {
            each.name: _environment(each) for each in environments if not each.is_function
        },
        "functions": {each.name: _function(each) for each in project.functions},
    }


def as_yaml(description: dict[str, Any]) -> str:
    """Writes what `describe` gave as YAML, with sizes and durations as people write them."""
    plain = json.loads(json.dumps(description))
    for section in plain.values():
        for settings in section.values():
            settings |= {
                key: spell(settings[key])
                for key, spell in _SPELLINGS.items()
                if settings.get(key, AUTO) != AUTO
            }
    dumper = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
    return yaml.dump(plain, Dumper=dumper, sort_keys=False, allow_unicode=True)


def _hash_only(files: Sequence[SourceFile]) -> Code:
    return Code(digest(files), "", len(files))


def _environment(environment: Environment) -> dict[str, Any]:
    settings = dataclasses.asdict(environment)
    settings["python"] = settings.pop("interpreter")
    del settings["name"], settings["is_function"], settings["shown"], settings["dependencies"]
    return _given(settings)


def _function(function: Function) -> dict[str, Any]:
    settings: dict[str, Any]
    match entry := function.entry:
        case Handler():
            settings = {"app" if isinstance(entry, App) else "handler": str(entry)}
        case Command():
            settings = {"command": entry.argv, "prestart": entry.prestart}
        case WebServer():
            settings = {"command": entry.argv, "port": entry.port or "auto"}
    settings["dependencies"] = [each.label for each in function.environment.dependencies]
    if (environment := function.environment).is_function:
        settings |= {"image": environment.image, "writable": environment.writable}
        settings["args"] = getattr(entry, "args", None)
    else:
        settings["environment"] = environment.name
    for key in ("route", "timeout", "memory", "cpu", "network", "env"):
        settings[key] = getattr(function, key)
    settings["secrets"] = sorted(
        {*function.secrets, *function.cluster_secrets, *function.stored_secrets}
    )
    settings["auth"], settings["retries"] = function.auth, function.retries
    settings["schedule"] = function.schedule and dataclasses.asdict(function.schedule)
    settings |= dataclasses.asdict(function.scaling)
    if settings.pop("auto_idle"):
        settings["idle_timeout"] = AUTO
    if not function.scaling.target_cpu:
        del settings["scale_down_after"]
    return _given(settings)


def _given(settings: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if value not in (None, {}, [], ())}
