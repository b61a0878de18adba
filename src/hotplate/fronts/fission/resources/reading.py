"""Reads plain values into the shapes of `schema`, as leniently as Go does.

No error's message holds a value, since that could be a secret.
"""

import base64
import dataclasses
import functools
import re
import uuid
from dataclasses import replace
from typing import Any, TypeVar

from hotplate.documents.typed import Converter, KeyPath, Scalar, format_path
from hotplate.documents.typed import Invalid as Invalid
from hotplate.fronts.fission.resources import schema

T = TypeVar("T")
R = TypeVar("R", bound=schema.Resource)

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._:-]{0,252}")
_MAX_NUMBER = 2**31 - 1
_SWITCHES = ("state",)
"""Keys that change what a function can do by being there, even if they are empty."""


def read_resource(kind: type[R], document: schema.Object, namespace: str, unread: list[str]) -> R:
    """Reads a resource, which is in `namespace` if it names none. Raises `Invalid`."""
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


def read_posted(document: schema.Object) -> schema.Function:
    """Reads a function from Fission's router, which labels one that is a version's snapshot."""
    function = read_resource(schema.Function, document, "default", [])
    version = function.metadata.labels.get(schema.VERSION_LABEL, "")
    if version and not _NAME.fullmatch(version):
        raise Invalid(f"the label {schema.VERSION_LABEL} needs letters, digits and hyphens")
    return replace(function, version=version)


def read(shape: type[T], value: object, path: str, unread: list[str]) -> T:
    """Raises `Invalid`. Adds to `unread` the path of each key that is set and has no field."""
    converter = _GoConverter()
    try:
        result = converter.convert(value, shape, (path,) if path else ())
    except Invalid as error:
        raise Invalid(f"{format_path(error.path) or 'it'} {error.problem}") from None
    unread += map(format_path, converter.unknown_keys)
    return result


class _GoConverter(Converter):
    """Keys match in any case, a blank is a missing key, and text may be written as any scalar."""

    def field(self, shape: Any, key: str) -> tuple[str, Any] | None:
        return _folded_fields(shape).get(key.lower())

    def on_unknown_key(self, shape: Any, path: KeyPath, value: object) -> None:
        ignored = getattr(shape, "ignored_keys", ())
        is_set = _is_set(value) or (isinstance(value, dict) and path[-1] in _SWITCHES)
        if is_set and "*" not in ignored and str(path[-1]).lower() not in ignored:
            # Without indexes, one warning covers all the items of a list.
            self.unknown_keys.append(tuple(step for step in path if isinstance(step, str)))

    def is_missing(self, value: object) -> bool:
        return value in (None, "")

    def items(self, value: object) -> list[Any]:
        return [each for each in super().items(value) if each is not None]

    def mapping(self, value: object, item_shape: Any = None) -> dict[str, Any]:
        pairs = super().mapping(value)
        if item_shape in (str, bytes):
            return {key: "" if each is None else each for key, each in pairs.items()}
        return pairs

    def scalar(self, value: object, shape: Any) -> object:
        if isinstance(value, Scalar):
            value = value.text if shape in (str, bytes) else value.value
        if shape is int:
            return _number(value)
        if shape is bool:
            if not isinstance(value, bool):
                raise ValueError("must be true or false")
            return value
        return _bytes(value) if shape is bytes else _text(value)


@functools.cache
def _folded_fields(shape: Any) -> dict[str, tuple[str, Any]]:
    fields = (each for each in dataclasses.fields(shape) if "internal" not in each.metadata)
    return {each.name.replace("_", ""): (each.name, each.type) for each in fields}


def _is_set(value: object) -> bool:
    return any(map(_is_set, value.values())) if isinstance(value, dict) else bool(value)


def _text(value: object) -> str:
    if isinstance(value, bool | int | float):
        return str(value).lower()
    if not isinstance(value, str):
        raise ValueError("must be text")
    if not value.isascii() and re.search("[\ud800-\udfff]", value):
        raise ValueError("is not valid Unicode")
    return value


def _number(value: object) -> int:
    if isinstance(value, str) and re.fullmatch(r"[0-9]{1,10}", value):
        value = int(value)
    if type(value) is not int or not 0 <= value <= _MAX_NUMBER:
        raise ValueError(f"must be a whole number from 0 to {_MAX_NUMBER}")
    return value


def _bytes(value: object) -> bytes:
    try:
        return base64.b64decode("".join(_text(value).split()), validate=True)
    except ValueError:
        raise ValueError("must be base64") from None
