"""The keys of hotplate.yaml. docs/functions/configuration.md describes each."""

import posixpath
import re
import zoneinfo
from enum import StrEnum
from functools import cache, partial
from typing import Annotated, TypedDict

from hotplate.model.function import App, Auth, Handler, Placement, Strategy
from hotplate.model.image import Reference
from hotplate.model.language import LANGUAGES, PYTHON, SUFFIXES
from hotplate.model.network import NetworkAccess
from hotplate.model.schedule import Schedule, parse_cron
from hotplate.model.units import above_zero, parse_cpu, parse_duration, parse_idle_timeout
from hotplate.project import readers as read
from hotplate.project.mounts import MountKeys, VolumeKeys, Writable
from hotplate.project.network import network
from hotplate.project.readers import Flag, Word
from hotplate.project.secrets import SecretSource, stored_name
from hotplate.project.web import WebKeys

RuntimeName = StrEnum("RuntimeName", [name.upper() for name in LANGUAGES])  # type: ignore[misc]


def _entry(kind: type[Handler], suffixes: tuple[str, ...], example: str, value: object) -> Handler:
    """Reads `FILE:NAME`. With no name, it takes the one in `example`."""
    file, _, attribute = read.word(value).replace("\\", "/").partition(":")
    attribute = attribute.strip() or example.partition(":")[2]
    names = (attribute.removesuffix("()") if kind is App else attribute).split(".")
    if not file.endswith(suffixes) or not all(map(str.isidentifier, names)):
        raise ValueError(f"expected a file and a name in it, like {example}, not {value!r}")
    return kind(file, attribute)


def _port(value: object) -> int | str:
    port = read.word(value).lower()
    if port != "auto" and not (re.fullmatch(r"[0-9]{1,5}", port) and 0 < int(port) < 2**16):
        raise ValueError(f"expected auto or a number from 1 to 65535, not {port!r}")
    return port if port == "auto" else int(port)


def _image(value: object) -> str:
    Reference.parse(read.word(value))
    return read.word(value)


def _step(value: object) -> tuple[str, ...]:
    """Reads a line for a shell, a list of arguments, or `false` for none."""
    if isinstance(value, list):
        return read.command(value)
    line = read.word(value)
    if line.lower() in ("true", "yes", "on"):
        raise ValueError("name the command to run, or write false for none")
    return () if line.lower() in ("false", "no", "off") else ("sh", "-ec", line)


def _include(value: object) -> tuple[str, ...]:
    patterns = tuple(posixpath.normpath(each.replace("\\", "/")) for each in read.words(value))
    for pattern in patterns:
        parts = pattern.split("/")
        if parts[0] in ("", ".", "..") or any("**" in part and part != "**" for part in parts):
            raise ValueError(f"expected paths in the source, like [dist/], not {pattern!r}")
    return patterns


def _route(value: object) -> str:
    route = read.word(value)
    if not re.fullmatch(r"/|(/[\w.~@+-]+)+/?", route, re.ASCII):
        raise ValueError(f"expected a plain path, like /api/hello, not {route!r}")
    if f"{route}/".startswith("/fn/"):
        raise ValueError("/fn is where every function is served already")
    return route.rstrip("/") or "/"


def _schedule(value: object) -> Schedule:
    if not isinstance(value, dict):
        return Schedule(parse_cron(read.word(value)))
    given = read.section(value, _ScheduleKeys)
    if "cron" not in given:
        raise ValueError("say when, like {cron: '30 6 * * *', timezone: Europe/Berlin}")
    return Schedule(**given)


@cache
def _timezones() -> dict[str, str]:
    return {name.lower(): name for name in zoneinfo.available_timezones()}


def _timezone(value: object) -> str:
    known = _timezones()
    if (name := read.word(value).lower().replace(" ", "_")) not in known:
        found = read.near(name, known)
        advice = f"the nearest is {known[found]!r}" if found else "write one like Europe/Berlin"
        raise ValueError(f"there is no time zone named {value!r}; {advice}")
    return known[name]


def _secret(value: object) -> SecretSource:
    # The message must not repeat what is there: it may be the secret itself.
    if not isinstance(value, dict) or len(value) != 1:
        raise ValueError("say where it comes from, like {from_env: NAME} or {from_file: PATH}")
    found = read.section(value, _SecretKeys)
    if not found:
        raise ValueError("name the variable or the file")
    kind, source = found.popitem()
    return SecretSource(kind, *source) if isinstance(source, tuple) else SecretSource(kind, source)


def _cluster_secret(value: object) -> tuple[str, str]:
    given = read.section(value, _ClusterSecretKeys)
    if len(given) < 2 or not re.fullmatch(r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?", given["name"]):
        raise ValueError("name a Secret and a key in it, like {name: database, key: password}")
    return given["name"], given["key"]


def _modules(value: object) -> tuple[str, ...]:
    modules = read.words(value)
    for module in modules:
        if not re.fullmatch(r"[\w@][\w./:-]*", module):
            raise ValueError(f"{module!r} is not a module's name; write a list, like [numpy, PIL]")
    return modules


Count = Annotated[int, read.count(0)]
PositiveCount = Annotated[int, read.count(1)]
Duration = Annotated[float, read.text, parse_duration]
TimeLimit = Annotated[Duration, above_zero]
Cpu = Annotated[float, read.text, parse_cpu, above_zero]
VariableName = Annotated[str, read.variable_name]


class _ScheduleKeys(TypedDict, total=False):
    cron: Annotated[str, read.word, parse_cron]
    timezone: Annotated[str, _timezone]


class _ClusterSecretKeys(TypedDict, total=False):
    name: Word
    key: Word


class _SecretKeys(TypedDict, total=False):
    from_env: Word
    from_file: Word
    from_store: Annotated[str, read.word, stored_name]
    from_kubernetes: Annotated[tuple[str, str], _cluster_secret]


class ScalingKeys(TypedDict, total=False):
    concurrency: PositiveCount
    scale_at: PositiveCount
    min_instances: Count
    max_instances: PositiveCount
    keep_instances: Count
    warm_up: Count
    max_calls: PositiveCount
    max_queue: Count
    strategy: Annotated[Strategy, read.choice(Strategy)]
    placement: Annotated[Placement, read.choice(Placement)]
    idle_timeout: Annotated[float | None, read.text, parse_idle_timeout]
    pause_after: Duration
    start_timeout: TimeLimit
    cpu_request: Cpu
    target_cpu: Annotated[float, read.percentage]
    scale_down_after: Duration


class DefaultsKeys(ScalingKeys, MountKeys, WebKeys, total=False):
    environment: Word
    timeout: TimeLimit
    memory: Annotated[int, read.memory]
    cpu: Cpu
    source: Word
    prestart: Flag
    load_once: Flag
    env: dict[VariableName, Annotated[str, read.text]]
    secrets: dict[VariableName, Annotated[SecretSource, _secret]]
    network: Annotated[NetworkAccess, network]
    auth: Annotated[Auth, read.choice(Auth)]
    retries: Count
    build: Annotated[tuple[str, ...], _step]
    release: Annotated[tuple[str, ...], _step]
    include: Annotated[tuple[str, ...], _include]
    writable: Writable
    env_file: Annotated[tuple[str, ...], read.words]
    port: Annotated[int | str, _port]


class FunctionKeys(DefaultsKeys, total=False):
    handler: Annotated[Handler, partial(_entry, Handler, SUFFIXES, "hello.py:handler")]
    command: Annotated[tuple[str, ...], read.command]
    route: Annotated[str, _route]
    app: Annotated[App, partial(_entry, App, PYTHON.suffixes, "blog.py:app")]
    image: Annotated[str, _image]
    args: Annotated[tuple[str, ...], read.arguments]
    schedule: Annotated[Schedule, _schedule]


class EnvironmentKeys(TypedDict, total=False):
    runtime: Annotated[str, read.choice(RuntimeName)]
    python: Word
    preload: Annotated[tuple[str, ...], _modules]
    learn_preload: Flag
    pool_size: Count
    memory: Annotated[int, read.memory]
    cpu: Cpu
    requirements: Word
    extras: Annotated[tuple[str, ...], read.words]
    groups: Annotated[tuple[str, ...], read.words]
    image: Annotated[str, _image]
    writable: Writable


class FileKeys(TypedDict, total=False):
    defaults: DefaultsKeys
    environments: dict[str, EnvironmentKeys]
    functions: dict[str, FunctionKeys]
    volumes: dict[str, VolumeKeys]
