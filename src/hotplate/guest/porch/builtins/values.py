"""YAML as plain values, in which a scalar keeps its spelling and has the type that Go gives it."""

import json
import math
import re
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

_NULLS = frozenset(("", "~", "null", "Null", "NULL"))
_BOOLEANS = {
    spelling: word == "true"
    for word in ("true", "false")
    for spelling in (word, word.title(), word.upper())
}
WORDS = {
    spelling: word in ("y", "yes", "on")
    for word in ("y", "yes", "on", "n", "no", "off")
    for spelling in (word, word.title(), word.upper())
}
"""Strings to a function, and booleans to Kubernetes unless they are quoted."""

_INTEGER = re.compile(r"[-+]?(0[xX][0-9a-fA-F]+|0[oO]?[0-7]+|0[bB][01]+|0|[1-9][0-9]{0,19})")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_NOT_FINITE = re.compile(r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)")
_TIME = re.compile(r"\d{4}-\d\d-\d\d(T\d\d:\d\d:\d\d(\.\d+)?(Z|[-+]\d\d:\d\d))?", re.ASCII)
_DOUBTFUL = re.compile(r"\d{4}-\d\d?-\d\d?([Tt ]+\d\d?:.*)?|0[bo][-+][0-7]+|\.[\d_]*_[\d_eE+-]*")


class Declined(Exception):
    """A builtin is not sure of the real function's answer. The message says why."""


class Raw(str):
    """The spelling of a scalar that quotes would change, such as `1`, `true`, `~` or `yes`."""

    __slots__ = ()


class Quoted(str):
    """A string that stays one whatever is put in it: it is quoted, a block, or tagged."""

    __slots__ = ()


@dataclass(frozen=True)
class Opaque:
    """An alias, a tagged value or a map with unusual keys, which a builtin can only leave alone."""

    what: str
    anchor: Any = field(default=None, compare=False, repr=False)
    """The node that an alias stands for."""


def type_of(text: str) -> str:
    """The type of a scalar with no quotes. `doubtful` is a near miss of a time or a number."""
    if text in _NULLS:
        return "null"
    if text in _BOOLEANS:
        return "bool"
    if text[0] not in "0123456789+-.":
        return "merge" if text == "<<" else "str"
    if _TIME.fullmatch(text) and _is_time(text):
        return "time"
    if _DOUBTFUL.fullmatch(text):
        return "doubtful"
    digits = text.replace("_", "")
    if _INTEGER.fullmatch(digits) and -(2**63) <= _integer(digits) < 2**64:
        return "int"
    is_float = _FLOAT.fullmatch(digits) and math.isfinite(float(digits))
    return "float" if is_float or _NOT_FINITE.fullmatch(text) else "str"


def plain(text: str) -> str:
    """What the text means with no quotes."""
    return Raw(text) if text in WORDS or type_of(text) != "str" else str(text)


def is_string(value: Any) -> bool:
    return value in WORDS if isinstance(value, Raw) else isinstance(value, str)


def typed(value: Any) -> Any:
    """A null, a boolean or a number for its spelling. Any other value stays as it is."""
    match type_of(value) if isinstance(value, Raw) else "":
        case "null" | "bool":
            return _BOOLEANS.get(value)
        case "int":
            return _integer(value.replace("_", ""))
        case "float":
            return float(re.sub(r"_|\.(?=[in])", "", value.lower()))
    return value


def spell(value: Any) -> str:
    """The YAML for a value that is not a collection or a string."""
    return value or "null" if isinstance(value, Raw) else json.dumps(value)


def same(one: Any, other: Any) -> bool:
    """Whether two values are equal, whatever their keys' order, even if one lost its spelling."""
    if isinstance(one, dict) and isinstance(other, dict):
        return _keys(one) == _keys(other) and all(same(one[key], other[key]) for key in one)
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(same, one, other))
    if isinstance(one, str) and isinstance(other, str):
        if isinstance(one, Raw) and isinstance(other, Raw):
            return spell(one) == spell(other)
        return one == other and isinstance(one, Raw) == isinstance(other, Raw)
    one, other = typed(one), typed(other)
    return type(one) is type(other) and bool(one == other)


def readable(value: Any) -> Any:
    if isinstance(value, Opaque):
        raise Declined(f"it would have to read or change {value.what}")
    return value


def dig(value: Any, *keys: str) -> Any:
    """The value under the keys, or None. Raises `Declined` at anything opaque."""
    for key in keys:
        value = readable(value.get(key)) if isinstance(value, dict) else None
    return None if isinstance(value, Raw) and value in _NULLS else value


def string_at(value: Any, *keys: str) -> str:
    """The string under the keys, or an empty one. Raises `Declined` at any other type."""
    if (found := dig(value, *keys)) is not None and not is_string(found):
        raise Declined(f"`{'.'.join(keys)}` is not a string")
    return str(found or "")


def _keys(mapping: dict[str, Any]) -> dict[str, bool]:
    return {key: isinstance(key, Raw) for key in mapping}


def _integer(digits: str) -> int:
    return int(digits, 8 if re.fullmatch(r"[-+]?0[0-7]+", digits) else 0)


def _is_time(text: str) -> bool:
    try:
        return bool(datetime.fromisoformat(text))
    except ValueError:
        return False
