"""Reads hotplate.yaml into sections of settings. Each `SetupError` names its line."""

from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from hotplate.documents.text import Warn
from hotplate.documents.typed import Invalid, KeyPath, Scalar, field_shapes, is_null
from hotplate.documents.yaml_loader import Node, YamlOptions, check_expansion, read_yaml
from hotplate.project.readers import NAME, UnknownKey, section
from hotplate.project.schema import DefaultsKeys, EnvironmentKeys, FileKeys, FunctionKeys
from hotplate.project.sections import Section as Section
from hotplate.project.sections import Settings as Settings


def _as_typed(event: yaml.ScalarEvent) -> object:
    """YAML would read `no` as false and `0644` as 420. Here the key decides what its text means."""
    may_be_null = not event.style and event.value in ("", "~", "null", "Null", "NULL")
    return Scalar(event.value, None) if may_be_null else event.value


_YAML = YamlOptions(_as_typed, strict=True, max_depth=32, max_written=500_000, max_list=100_000)
_PLACES = {
    "at the top of the file": FileKeys,
    "in `defaults`": DefaultsKeys,
    "in one of the `functions`": FunctionKeys,
    "in one of the `environments`": EnvironmentKeys,
}


@dataclass(frozen=True, slots=True)
class Config:
    defaults: Settings = field(default_factory=dict)
    environments: dict[str, Section] = field(default_factory=dict)
    functions: dict[str, Section] | None = None
    """None if the file names no functions, so that they are discovered."""
    defaults_node: Node | None = None
    volumes: dict[str, Section] = field(default_factory=dict)

    def check_size(self, functions: Collection[Section]) -> None:
        """Applies the limit on aliases to the defaults, which each function repeats."""
        if node := self.defaults_node:
            count = sum(node.count + each.node.count for each in functions)
            size = sum(node.size + each.node.size for each in functions)
            check_expansion(node, count, size, "`defaults` gives each function")


def read_config(file: Path, warn: Warn) -> Config:
    documents = [each for each in read_yaml(file, _YAML, warn) if not is_null(each.value)]
    if not documents:
        return Config()
    document, *others = documents
    if others:
        raise others[0].error("a second YAML document begins here; there can be only one")
    try:
        values = section(document.value, FileKeys)
    except Invalid as error:
        raise document.find(error.path)[0].error(_describe(error)) from None
    for key in ("environments", "functions", "volumes"):
        for name, settings in values.get(key, {}).items():
            values[key][name] = _named(document, key, name, settings)
    if "functions" in values and "port" in values.get("defaults", {}):
        raise document.find(("defaults", "port"))[0].error(
            "`port` in defaults is for a server that is discovered; move it to the function"
        )
    if "defaults" in values:
        values["defaults_node"] = document.find(("defaults",))[1]
    return Config(**values)


def _named(document: Node, group: str, name: str, settings: Settings) -> Section:
    key, node = document.find((group, name))
    if not NAME.fullmatch(name):
        raise key.error(
            f"{name!r} cannot be a name: use lower-case letters, digits, - and _, "
            "and begin with a letter or a digit"
        )
    return Section(settings, node)


def _describe(error: Invalid) -> str:
    if isinstance(error, UnknownKey):
        key, is_setting = error.path[-1], len(error.path) <= 3
        places = [
            place for place, keys in _PLACES.items() if is_setting and key in field_shapes(keys)
        ]
        advice = f"it belongs {' or '.join(places)}" if places else error.problem
        return f"unknown key {key!r} in {_label(error.path[:-1])}; {advice}"
    return f"{_label(error.path)}: {error.problem}"


def _label(path: KeyPath) -> str:
    """What a message calls the value at `path`."""
    match path:
        case ["functions" | "environments" | "volumes" as group, name]:
            return f"{str(group).removesuffix('s')} {name}"
    return str(path[-1]) if path else "the file"
