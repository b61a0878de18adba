"""YAML as plain values, in which a scalar keeps its spelling."""

import json
import re
from typing import Any

import yaml

_NULL = re.compile(r"|~|null|Null|NULL")
_BOOLEANS = {
    spelling: word == "true"
    for word in ("true", "false")
    for spelling in (word, word.title(), word.upper())
}
_INTEGER = re.compile(r"[-+]?(0x[0-9a-fA-F_]+|0o[0-7_]+|0b[01_]+|[0-9][0-9_]*)")
_FLOAT = re.compile(
    r"[-+]?((\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?|\.(inf|Inf|INF))|\.(nan|NaN|NAN)"
)

LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class Raw(str):
    """The spelling of a number, a boolean or a null."""

    __slots__ = ()


def plain(text: str) -> str:
    """What the text means with no quotes, by YAML 1.2, as Go reads it."""
    is_typed = text in _BOOLEANS or any(each.fullmatch(text) for each in (_NULL, _INTEGER, _FLOAT))
    return Raw(text) if is_typed else str(text)


def read(node: yaml.Node) -> Any:
    if isinstance(node, yaml.MappingNode):
        return {str(key.value): read(value) for key, value in node.value}
    if isinstance(node, yaml.SequenceNode):
        return list(map(read, node.value))
    assert isinstance(node, yaml.ScalarNode)
    has_prefix = node.end_mark.index - node.start_mark.index > len(node.value)
    is_tagged = has_prefix and node.tag.endswith(":str")
    return node.value if node.style or is_tagged else plain(node.value)


def parse(text: str) -> Any:
    return read(node) if (node := yaml.compose(text, LOADER)) else None


def typed(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: typed(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(typed, value))
    if not isinstance(value, Raw):
        return value
    if value in _BOOLEANS or _NULL.fullmatch(value):
        return _BOOLEANS.get(value)
    if _INTEGER.fullmatch(value):
        digits = value.replace("_", "")
        if re.fullmatch(r"[-+]?0[0-7]+", digits):
            return int(digits, 8)
        return int(digits, 10 if digits.lstrip("+-").isdigit() else 0)
    return float(value.lower().replace(".inf", "inf").replace(".nan", "nan"))


def spell(value: Any) -> str:
    """The YAML for a value that is not a collection or a string."""
    if isinstance(value, Raw):
        return value or "null"
    text = json.dumps(value)
    return {"Infinity": ".inf", "-Infinity": "-.inf", "NaN": ".nan"}.get(text, text)


def same(one: Any, other: Any) -> bool:
    """Whether two values are equal, whatever their keys' order, even if one lost its spelling."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(same(one[key], other[key]) for key in one)
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(same, one, other))
    if isinstance(one, Raw) and isinstance(other, Raw):
        return spell(one) == spell(other)
    one, other = typed(one), typed(other)
    return type(one) is type(other) and (one == other or repr(one) == repr(other))


def dig(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return None if isinstance(value, Raw) and typed(value) is None else value
