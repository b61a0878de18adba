"""`hotplate check`: what a project resolves to, in the words of hotplate.yaml."""

import dataclasses
import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import yaml

from hotplate.artifacts.snapshots import digest
from hotplate.artifacts.source import SourceFile
from hotplate.backends.process.interpreters import Interpreters
from hotplate.backends.process.tools import Tools
from hotplate.model.function import App, Code, Command, Environment, Function, Handler, WebServer
from hotplate.model.labels import environment_label
from hotplate.model.network import AllowList
from hotplate.model.units import AUTO, format_duration, format_size
from hotplate.project.load import LoadContext, Project, load_project
from hotplate.project.mounts import describe_mounts, describe_volumes
from hotplate.project.schema import EnvironmentKeys, ScalingKeys
from hotplate.project.sections import Settings
from hotplate.project.web import web_settings
from hotplate.settings import RunSettings
from hotplate.store.state_location import state_home
from hotplate.terminal import printable

_DURATIONS = ("timeout", "idle_timeout", "start_timeout", "pause_after", "scale_down_after")
_ONLY_FOR_LOADING = ("source", "include", "env_file")
"""Keys that leave no trace of themselves in a `Function`."""
_DEPENDENCIES = re.compile(r"^    dependencies: ", re.MULTILINE)
_SPELLINGS: dict[str, Callable[[Any], str]] = {
    "memory": format_size,
    **dict.fromkeys(_DURATIONS, format_duration),
}


def load_without_copying(settings: RunSettings) -> Project:
    """Loads the project, and only hashes its sources. Raises `SetupError`."""
    private = [state_home()]
    context = LoadContext(_hash_only, settings.variables, private=private, limits=settings.limits)
    project = load_project(settings.project, context)
    if settings.backend != "process":
        # An image brings its own Python and Node.js.
        return replace(project, warnings=[*project.warnings, *_cannot_fork(project, settings)])
    choose = Interpreters(Tools(settings.variables)).choose
    return replace(project, functions=list(map(choose, project.functions)))


def _cannot_fork(project: Project, settings: RunSettings) -> Iterator[str]:
    for function in project.functions:
        if function.is_loaded_once:
            cause = f"the {settings.backend} backend cannot fork"
            yield f"{function.name}: load_once has no effect, since {cause}"


def describe(project: Project) -> dict[str, Any]:
    """The project's settings, with sizes in bytes and durations in seconds."""
    declared = {each.name: each for each in project.environments}
    environments = {name: _environment(each) for name, each in declared.items()}
    functions = {}
    for function in project.functions:
        environment, label = function.environment, environment_label(function)
        if label != environment.name and not declared.keys() & {label, environment.name}:
            environment = replace(environment, name=label, runtime=label)
        if not environment.is_function:
            own = declared.get(environment.name)  # without the function's `writable`
            environment_alone = replace(environment, writable=own.writable if own else ())
            environments[environment.name] = _environment(environment_alone)
        settings = _function(replace(function, environment=environment))
        functions[function.name] = settings | _as_written(project.settings.get(function.name, {}))
    volumes = describe_volumes(project.functions)
    description = {"environments": environments, "functions": functions}
    return description | ({"volumes": volumes} if volumes else {})


def as_yaml(description: dict[str, Any]) -> str:
    """Writes what `describe` gave with hotplate.yaml's keys, and units as people write them."""
    plain = json.loads(json.dumps(description))
    for section in plain.values():
        for settings in section.values():
            settings |= {
                key: spell(settings[key])
                for key, spell in _SPELLINGS.items()
                if settings.get(key, AUTO) != AUTO
            }
            settings.pop("is_confined", None)
            if "dependencies" in settings:
                settings["dependencies"] = printable(", ".join(settings["dependencies"]))
    dumper = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
    text = yaml.dump(plain, Dumper=dumper, sort_keys=False, allow_unicode=True, width=2**30)
    return _DEPENDENCIES.sub(r"    # dependencies: ", text)


def _hash_only(files: Sequence[SourceFile]) -> Code:
    return Code(digest(files), "", len(files))


def _environment(environment: Environment) -> dict[str, Any]:
    settings = {key: getattr(environment, key, None) for key in EnvironmentKeys.__annotations__}
    settings["python"] = (
        environment.interpreter or environment.python_version or environment.found_python
    )
    settings["is_confined"] = environment.is_confined  # no key, but --json has always had it
    return _given(settings)


def _as_written(settings: Settings) -> dict[str, Any]:
    return _given({key: settings.get(key) for key in _ONLY_FOR_LOADING})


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
        settings["image"] = environment.image
        settings["args"] = getattr(entry, "args", None)
    else:
        settings["environment"] = environment.name
    for key in ("route", "timeout", "memory", "cpu", "network", "env"):
        settings[key] = getattr(function, key)
    if isinstance(function.network, AllowList):
        settings["network"] = {"allow": list(map(str, function.network.destinations))}
    settings |= describe_mounts(function) | web_settings(function.web)
    settings["build"] = next((each.argv for each in function.builds if not each.handler), None)
    settings["release"] = function.release
    settings["load_once"] = function.load_once
    settings["secrets"] = sorted(
        {*function.secrets, *function.cluster_secrets, *function.stored_secrets}
    )
    settings["auth"], settings["retries"] = function.auth, function.retries
    settings["schedule"] = function.schedule and dataclasses.asdict(function.schedule)
    settings |= {key: getattr(function.scaling, key) for key in ScalingKeys.__annotations__}
    if function.scaling.auto_idle:
        settings["idle_timeout"] = AUTO
    if not function.scaling.target_cpu:
        del settings["scale_down_after"]
    return _given(settings)


def _given(settings: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if value not in (None, {}, [], ())}
