"""What a Starlark script can `load`."""

import base64
import hashlib
import json
import math
import re
from collections.abc import Callable
from typing import Any

import starlark
import yaml

from .values import dig, parse, typed
from .yaml_errors import explain

_FROM_MATH = "ceil floor sqrt pow exp log fabs hypot sin cos tan pi e"


def _hash(name: str) -> Callable[[str], str]:
    return lambda text: hashlib.new(name, text.encode()).hexdigest()


def _base64(work: Callable[..., bytes]) -> Callable[..., str]:
    def convert(text: str, encoding: str = "standard") -> str:
        alphabet = b"-_" if encoding.startswith("url") else None
        padding = b"==" if work is base64.b64decode else b""
        converted = work(text.encode() + padding, alphabet).decode()
        return converted.rstrip("=") if encoding.endswith("_raw") and not padding else converted

    return convert


def _match(pattern: str, text: str) -> list[list[str]]:
    found = re.match(pattern, text)
    return [[found[0], *found.groups("")]] if found else []


def _from_yaml(text: str) -> object:
    try:
        return typed(parse(text))
    except yaml.YAMLError as error:
        raise ValueError(explain(error)) from None


_MODULES: dict[str, dict[str, Any]] = {
    "encoding/base64.star": {
        "encode": _base64(base64.b64encode),
        "decode": _base64(base64.b64decode),
    },
    "encoding/json.star": {
        "encode": lambda value: json.dumps(
            value, ensure_ascii=False, sort_keys=True, separators=(",", ":")
        ),
        "decode": json.loads,
        "indent": lambda text, indent="\t": json.dumps(
            json.loads(text), ensure_ascii=False, indent=indent
        ),
    },
    "encoding/yaml.star": {
        "loads": _from_yaml,
        "dumps": lambda value: yaml.safe_dump(value, allow_unicode=True),
    },
    "hash.star": {name: _hash(name) for name in ("md5", "sha1", "sha256")},
    "math.star": {
        **{name: getattr(math, name) for name in _FROM_MATH.split()},
        "round": lambda number: math.copysign(math.floor(abs(number) + 0.5), number),
    },
    "re.star": {
        "findall": lambda pattern, text: [each[0] for each in re.finditer(pattern, text)],
        "match": _match,
        "split": lambda pattern, text, maxsplit=0: re.split(pattern, text, maxsplit=maxsplit),
        "sub": lambda pattern, new, text: re.sub(
            pattern, re.sub(r"\$\{?(\w+)\}?", r"\\g<\1>", new.replace("\\", r"\\")), text
        ),
    },
    "krmfn.star": {
        "match_gvk": lambda item, version, kind: (
            (dig(item, "apiVersion"), dig(item, "kind")) == (version, kind)
        ),
        "match_name": lambda item, name: dig(item, "metadata", "name") == name,
        "match_namespace": lambda item, namespace: (
            (dig(item, "metadata", "namespace") or "") == namespace
        ),
    },
}

OFFERED = tuple(_MODULES)


def name_of(path: str) -> str:
    return path.rpartition("/")[2].removesuffix(".star")


def load(path: str, standard: starlark.Globals) -> starlark.FrozenModule:
    module, members = starlark.Module(), _MODULES[path]
    for name, member in members.items():
        if callable(member):
            module.add_callable(name, member)
        else:
            module[name] = member
    fields = ", ".join(f"{name} = {name}" for name in members)
    source = f"{name_of(path)} = struct({fields})"
    starlark.eval(module, starlark.parse(path, source), standard)
    return module.freeze()
