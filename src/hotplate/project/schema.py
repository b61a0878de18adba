"""The keys of hotplate.yaml. docs/configuration.md describes each."""

import functools
import posixpath
import re
import zoneinfo
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from enum import StrEnum
from pathlib import Path
from typing import Any

from hotplate.model.function import App, Auth, Handler, Network, Placement, Strategy
from hotplate.model.image import Reference
from hotplate.model.schedule import Schedule, parse_cron
from hotplate.project import readers as read
from hotplate.project.document import Node, check_expansion, read_document
from hotplate.project.readers import Reader
from hotplate.project.secrets import SecretSource, stored_name

Settings = dict[str, Any]

NODE_SUFFIXES = (".js", ".mjs", ".cjs")

_TAKEN_FOLDERS = ("proc", "sys", "dev", "function", ".hotplate")


class RuntimeName(StrEnum):
    PYTHON = "python"
    NODE = "node"


@dataclass(frozen=True, slots=True)
class Section:
    settings: Settings
    node: Node


@dataclass(frozen=True, slots=True)
class Config:
    defaults: Settings = field(default_factory=dict)
    environments: dict[str, Section] = field(default_factory=dict)
    functions: dict[str, Section] | None = None
    """None has them discovered."""
    defaults_node: Node | None = None

    def check_size(self, functions: Collection[Section]) -> None:
        """Each function repeats the defaults, as if by an alias."""
        if node := self.defaults_node:
            count = sum(node.count + each.node.count for each in functions)
            size = sum(node.size + each.node.size for each in functions)
            check_expansion(node, count, size, "`defaults` gives each function")


def _handler(node: Node) -> Handler:
    return Handler(*_file_and_name(node, "handler", (".py", *NODE_SUFFIXES), "hello.py:handler"))


def _app(node: Node) -> App:
    return App(*_file_and_name(node, "app", (".py",), "blog.py:app"))


def _file_and_name(node: Node, usual: str, suffixes: tuple[str, ...], like: str) -> tuple[str, str]:
    file, _, attribute = read.word(node).replace("\\", "/").partition(":")
    attribute = attribute.strip() or usual
    names = (attribute.removesuffix("()") if usual == "app" else attribute).split(".")
    if not file.endswith(suffixes) or not all(map(str.isidentifier, names)):
        raise ValueError(f"expected a file and a name in it, like {like}, not {node.value!r}")
    return file, attribute


def _port(node: Node) -> int | str:
    port = read.word(node).lower()
    if port != "auto" and not (re.fullmatch(r"[0-9]{1,5}", port) and 0 < int(port) < 2**16):
        raise ValueError(f"expected auto or a number from 1 to 65535, not {port!r}")
    return port if port == "auto" else int(port)


def _image(node: Node) -> str:
    Reference.parse(read.word(node))
    return read.word(node)


def _folders(node: Node) -> tuple[str, ...]:
    folders = tuple(dict.fromkeys(map(posixpath.normpath, read.words(node))))
    for folder in folders:
        if not re.fullmatch(r"(/[^/]+)+", folder) or folder.split("/")[1] in _TAKEN_FOLDERS:
            raise ValueError(f"expected folders of the image, like [/var/cache], not {folder!r}")
    return tuple(folder for folder in folders if not f"{folder}/".startswith("/tmp/"))


def _route(node: Node) -> str:
    route = read.word(node)
    if not re.fullmatch(r"/|(/[\w.~@+-]+)+/?", route, re.ASCII):
        raise ValueError(f"expected a plain path, like /api/hello, not {route!r}")
    if f"{route}/".startswith("/fn/"):
        raise ValueError("/fn is where every function is served already")
    return route.rstrip("/") or "/"


def _schedule(node: Node) -> Schedule:
    if not isinstance(node.value, dict):
        return Schedule(_cron(node))
    given = read.section(node, {"cron": _cron, "timezone": _timezone}, "schedule")
    if "cron" not in given:
        raise ValueError("say when, like {cron: '30 6 * * *', timezone: Europe/Berlin}")
    return Schedule(**given)


def _cron(node: Node) -> str:
    return parse_cron(read.word(node))


@functools.cache
def _timezones() -> dict[str, str]:
    return {name.lower(): name for name in zoneinfo.available_timezones()}


def _timezone(node: Node) -> str:
    known = _timezones()
    if (name := read.word(node).lower().replace(" ", "_")) not in known:
        advice = f"the nearest is {known[read.nearest(name, known)]!r}"
        raise ValueError(f"there is no time zone named {node.value!r}; {advice}")
    return known[name]


def _secret(node: Node) -> SecretSource:
    # The message must not repeat what is there: it may be the secret itself.
    if not isinstance(node.value, dict) or len(node.value) != 1:
        raise ValueError("say where it comes from, like {from_env: NAME} or {from_file: PATH}")
    found = read.section(node, _SECRET_KEYS, "a secret")
    if not found:
        raise ValueError("name the variable or the file")
    kind, source = found.popitem()
    return SecretSource(kind, *source) if isinstance(source, tuple) else SecretSource(kind, source)


def _cluster_secret(node: Node) -> tuple[str, str]:
    given = read.section(node, {"name": read.word, "key": read.word}, "from_kubernetes")
    if len(given) < 2 or not re.fullmatch(r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?", given["name"]):
        raise ValueError("name a Secret and a key in it, like {name: database, key: password}")
    return given["name"], given["key"]


def _modules(node: Node) -> tuple[str, ...]:
    modules = read.words(node)
    for module in modules:
        if not re.fullmatch(r"[\w@][\w./:-]*", module):
            raise ValueError(f"{module!r} is not a module's name; write a list, like [numpy, PIL]")
    return modules


_SECRET_KEYS: dict[str, Reader] = {
    "from_env": read.word,
    "from_file": read.word,
    "from_store": lambda node: stored_name(read.word(node)),
    "from_kubernetes": _cluster_secret,
}

SCALING_KEYS: dict[str, Reader] = {
    "concurrency": read.count(1),
    "scale_at": read.count(1),
    "min_instances": read.count(0),
    "max_instances": read.count(1),
    "keep_instances": read.count(0),
    "warm_up": read.count(0),
    "max_calls": read.count(1),
    "max_queue": read.count(0),
    "strategy": read.choice(Strategy),
    "placement": read.choice(Placement),
    "idle_timeout": read.idle_timeout,
    "pause_after": read.duration,
    "start_timeout": read.time_limit,
    "cpu_request": read.cpu,
    "target_cpu": read.percentage,
    "scale_down_after": read.duration,
}

_DEFAULTS_KEYS: dict[str, Reader] = SCALING_KEYS | {
    "environment": read.word,
    "timeout": read.time_limit,
    "memory": read.memory,
    "cpu": read.cpu,
    "source": read.word,
    "prestart": read.boolean,
    "env": read.variables(read.text),
    "secrets": read.variables(_secret),
    "network": read.choice(Network),
    "auth": read.choice(Auth),
    "retries": read.count(0),
}

FUNCTION_KEYS: dict[str, Reader] = _DEFAULTS_KEYS | {
    "handler": _handler,
    "command": read.command,
    "route": _route,
    "app": _app,
    "image": _image,
    "args": read.arguments,
    "writable": _folders,
    "port": _port,
    "schedule": _schedule,
}

ENVIRONMENT_KEYS: dict[str, Reader] = {
    "runtime": read.choice(RuntimeName),
    "python": read.word,
    "preload": _modules,
    "learn_preload": read.boolean,
    "pool_size": read.count(0),
    "memory": read.memory,
    "cpu": read.cpu,
    "requirements": read.word,
    "image": _image,
    "writable": _folders,
}


def _sections(kind: str, keys: dict[str, Reader]) -> Reader:
    return read.named(lambda name, node: Section(read.section(node, keys, f"{kind} {name}"), node))


_TOP_KEYS: dict[str, Reader] = {
    "defaults": lambda node: read.section(node, _DEFAULTS_KEYS, "defaults"),
    "environments": _sections("environment", ENVIRONMENT_KEYS),
    "functions": _sections("function", FUNCTION_KEYS),
}


def read_config(file: Path, warnings: list[str]) -> Config:
    document = read_document(file, warnings)
    config = Config(**read.section(document, _TOP_KEYS, "the file"))
    if defaults := read.fields(document).get("defaults"):
        config = replace(config, defaults_node=defaults.node)
    return config
