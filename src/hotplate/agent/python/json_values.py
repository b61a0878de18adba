"""Writes the usual Python values as JSON.

No module is imported to recognise its values: a function that has one has imported it already.
"""

from __future__ import annotations

import json
import sys
from collections import deque
from collections.abc import Mapping, Set, ValuesView
from typing import Any, Callable

_PLAIN = (str, int, float, type(None))


def to_json(value: object) -> str:
    try:
        return _encode(value)
    except TypeError:
        pass  # it may be about a key, for which `json` has no hook; any other comes again
    return _encode(_with_plain_keys(value))


def _simpler(value: Any) -> object:
    """One step towards what `json` knows."""
    for module, name, convert in _CONVERSIONS:
        if isinstance(value, getattr(sys.modules.get(module), name, ())):
            return convert(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Set):
        try:
            return sorted(value)
        except TypeError:
            return list(value)
    if isinstance(value, (deque, range, ValuesView)):
        return list(value)
    if hasattr(type(value), "__dataclass_fields__"):
        fields = sys.modules["dataclasses"].fields(value)
        return {field.name: getattr(value, field.name) for field in fields}
    raise TypeError(f"the reply holds a {type(value).__name__}, which is not a JSON value")


def _with_plain_keys(value: object) -> object:
    if isinstance(value, _PLAIN):
        return value
    if isinstance(value, (list, tuple)):
        return [_with_plain_keys(each) for each in value]
    if not isinstance(value, dict):
        return _with_plain_keys(_simpler(value))
    plain = {_key(key): _with_plain_keys(each) for key, each in value.items()}
    if len(plain) < len(value):
        raise TypeError("the reply has two keys that are the same in JSON")
    return plain


def _key(key: object) -> object:
    if not isinstance(plain := _with_plain_keys(key), _PLAIN):
        raise TypeError(f"the reply has a {type(key).__name__} as a key, which JSON cannot have")
    return plain


def _duration(delta: Any) -> str:
    """In ISO 8601, as in `P1DT0.5S`."""
    sign, delta = "-" if delta.days < 0 else "", abs(delta)
    days = f"{delta.days}D" if delta.days else ""
    seconds = f"{delta.seconds}.{delta.microseconds:06}".rstrip("0").rstrip(".")
    return f"{sign}P{days}" if days and seconds == "0" else f"{sign}P{days}T{seconds}S"


def _from_numpy(value: Any) -> object:
    # `tolist` would give nanoseconds as bare numbers, and a long double as it is.
    if value.dtype.kind == "M":
        value = sys.modules["numpy"].datetime_as_string(value)
    elif kind := {"m": "timedelta64[us]", "f": "float64", "c": "complex128"}.get(value.dtype.kind):
        value = value.astype(kind)
    return value.tolist()


def _from_pydantic(model: Any) -> object:
    if hasattr(model, "model_dump"):
        return model.model_dump(mode="json", by_alias=True)
    return json.loads(model.json(by_alias=True))  # version 1


_CONVERSIONS: tuple[tuple[str, str, Callable[[Any], object]], ...] = (
    ("datetime", "date", lambda value: value.isoformat()),
    ("datetime", "time", lambda value: value.isoformat()),
    ("datetime", "timedelta", _duration),
    ("decimal", "Decimal", str),  # a float would lose digits
    ("uuid", "UUID", str),
    ("enum", "Enum", lambda member: member.value),
    ("pathlib", "PurePath", str),
    ("numpy", "generic", _from_numpy),
    ("numpy", "ndarray", _from_numpy),
    ("pydantic.main", "BaseModel", _from_pydantic),
    ("pydantic.v1.main", "BaseModel", _from_pydantic),
)

_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, default=_simpler).encode
