"""Reads plain values into the shapes of `schema`, as leniently as Go does."""

import base64
import binascii
import dataclasses
import functools
import re
import types
import typing
import uuid
from dataclasses import replace
from typing import Any, TypeVar

from hotplate.fronts.fission.resources import schema

T = TypeVar("T")

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._:-]{0,252}")
_LARGEST_NUMBER = 2**31 - 1


class Invalid(ValueError):
    """Its message never holds a value, which could be a secret."""


@dataclasses.dataclass(frozen=True, slots=True)
class Spelled:
    """Such as `0755` or `no`, which is a number or a truth only where a field wants one."""

    text: str
    value: object

    def __str__(self) -> str:
        return self.text


def read_resource(
    kind: type[schema.Resource], document: schema.Object, namespace: str, unread: list[str]
) -> schema.Resource:
    """`namespace` is for one that names none. Raises `Invalid`."""
    resource = read(kind, document, "", unread)
    metadata = replace(resource.metadata, namespace=resource.metadata.namespace or namespace)
    for what, name in (("name", metadata.name), ("namespace", metadata.namespace)):
        if not _NAME.fullmatch(name):
            problem = "needs letters, digits and hyphens" if name else "is missing"
            raise Invalid(f"metadata.{what} {problem}")
    if not metadata.uid:
        whole = f"{kind.kind}/{metadata.namespace}/{metadata.name}"
        metadata = replace(metadata, uid=str(uuid.uuid5(uuid.NAMESPACE_URL, whole)))
    if not all(map(_NAME.fullmatch, (metadata.uid, metadata.resource_version or "0"))):
        raise Invalid("metadata.uid and resourceVersion need letters, digits and hyphens")
    return replace(resource, metadata=metadata)


def read(shape: type[T], value: object, path: str, unread: list[str]) -> T:
    """Adds to `unread` the path of each key that says something and has no field."""
    return typing.cast(T, _read(shape, value, path, unread))


def says_something(value: object) -> bool:
    return any(map(says_something, value.values())) if isinstance(value, dict) else bool(value)


def _read(shape: Any, value: Any, path: str, unread: list[str]) -> Any:
    origin, inner = typing.get_origin(shape), typing.get_args(shape)
    if isinstance(value, Spelled):
        value = value.text if shape in (str, bytes) else value.value
    if shape is Any:
        return _without_nulls(value)
    if origin is types.UnionType:
        return _read(inner[0], value, path, unread)
    if origin is tuple:
        items = _expect(value, list, path, "a list")
        return tuple(_read(inner[0], each, path, unread) for each in items if each is not None)
    if origin is dict:
        pairs = _expect(value, dict, path, "a mapping").items()
        return {
            _read(str, key, path, unread): _read(
                inner[1], "" if each is None else each, f"{path}.{key}", unread
            )
            for key, each in pairs
            if each is not None or inner[1] in (str, bytes)
        }
    if dataclasses.is_dataclass(shape):
        return _read_fields(shape, _expect(value, dict, path, "a mapping"), path, unread)
    return _SCALARS[shape](value, path)


def _read_fields(shape: Any, given: dict[Any, Any], path: str, unread: list[str]) -> Any:
    fields, passed_over, values = _fields(shape), getattr(shape, "passed_over", ()), {}
    for key, value in given.items():
        folded, where = str(key).lower(), f"{path}.{key}".lstrip(".")
        if folded in fields and value not in (None, ""):
            name, kind = fields[folded]
            values[name] = _read(kind, value, where, unread)
        elif says_something(value) and folded not in passed_over and "*" not in passed_over:
            unread.append(where)
    return shape(**values)


@functools.cache
def _fields(shape: Any) -> dict[str, tuple[str, Any]]:
    return {
        each.name.replace("_", ""): (each.name, each.type)
        for each in dataclasses.fields(shape)
        if "ours" not in each.metadata
    }


def _without_nulls(value: Any) -> Any:
    """To an overlay, null would mean that a key is to be removed."""
    if isinstance(value, Spelled):
        return value.value
    if isinstance(value, dict):
        return {str(key): _without_nulls(each) for key, each in value.items() if each is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value


def _expect(value: object, kind: type[T], path: str, wanted: str) -> T:
    if not isinstance(value, kind):
        raise Invalid(f"{path or 'it'} must be {wanted}")
    return value


def _text(value: object, path: str) -> str:
    if isinstance(value, bool | int | float):
        return str(value).lower()
    text = _expect(value, str, path, "text")
    if not text.isascii() and re.search("[\ud800-\udfff]", text):
        raise Invalid(f"{path} is not valid Unicode")
    return text


def _number(value: object, path: str) -> int:
    if isinstance(value, str) and re.fullmatch(r"[0-9]{1,10}", value):
        value = int(value)
    if isinstance(value, bool) or not isinstance(value, int) or not 0 <= value <= _LARGEST_NUMBER:
        raise Invalid(f"{path} must be a whole number from 0 to {_LARGEST_NUMBER}")
    return value


def _bytes(value: object, path: str) -> bytes:
    try:
        return base64.b64decode("".join(_text(value, path).split()), validate=True)
    except (binascii.Error, ValueError):
        raise Invalid(f"{path} must be base64") from None


_SCALARS: dict[type, Any] = {
    str: _text,
    int: _number,
    bytes: _bytes,
    bool: lambda value, path: _expect(value, bool, path, "true or false"),
}
