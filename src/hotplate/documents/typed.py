"""Converts plain values, as YAML and JSON give them, into typed ones.

`msgspec.convert` checks and builds the values. `Converter` leads it through a document key by key,
for what it does not do alone: to report unknown keys, to take a null for a missing key, and to name
the key at fault. A format with rules of its own overrides a few methods.

A shape is a Struct, a dataclass, a TypedDict, a list, tuple or dict of shapes, or any other type
that msgspec knows. `Annotated[T, f, g]` is read as `g(f(value))`, which may raise ValueError.
"""

import dataclasses
import functools
import types
import typing
from typing import Annotated, Any, TypeVar

import msgspec

T = TypeVar("T")

KeyPath = tuple[str | int, ...]
"""The keys and indexes that lead from the top of a document to a value."""


class Scalar(msgspec.Struct, frozen=True):
    """A scalar like `0755` or `no`, with both the text that was typed and YAML's value for it."""

    text: str
    value: object

    def __str__(self) -> str:
        return self.text

    def __repr__(self) -> str:
        return repr(self.text)  # messages quote what was typed


class Invalid(ValueError):
    """A value that does not fit its shape, and where it is."""

    def __init__(self, problem: str, path: KeyPath = ()) -> None:
        self.problem, self.path = problem, path

    def __str__(self) -> str:
        return f"{format_path(self.path)}: {self.problem}" if self.path else self.problem


def format_path(path: KeyPath) -> str:
    """Writes a path like `spec.env[0].name`."""
    text = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path)
    return text.removeprefix(".").encode(errors="backslashreplace").decode()


def is_null(value: object) -> bool:
    return (value.value if isinstance(value, Scalar) else value) is None


class Converter:
    def __init__(self) -> None:
        self.unknown_keys: list[KeyPath] = []

    def convert(self, value: object, shape: type[T], path: KeyPath = ()) -> T:
        """Raises `Invalid`. `path` is where `value` lies in its document."""
        try:
            return typing.cast(T, self._convert(value, shape, path))
        except Invalid:
            raise
        except ValueError as error:
            raise Invalid(str(error), path) from None
        except RecursionError:
            raise Invalid("nests too deeply", path) from None

    def field(self, shape: Any, key: str) -> tuple[str, Any] | None:
        """The name by which msgspec knows the field that `key` stands for, and its shape."""
        fields = field_shapes(shape)
        return (key, fields[key]) if key in fields else None

    def on_unknown_key(self, shape: Any, path: KeyPath, value: object) -> None:
        self.unknown_keys.append(path)

    def is_missing(self, value: object) -> bool:
        """Whether a field with this value takes its default."""
        return is_null(value)

    def items(self, value: object) -> list[Any]:
        if not isinstance(value, list):
            raise ValueError("must be a list")
        return value

    def mapping(self, value: object, item_shape: Any = None) -> dict[str, Any]:
        if not isinstance(value, dict):
            raise ValueError("must be a mapping")
        return value

    def scalar(self, value: object, shape: Any) -> object:
        return msgspec.convert(_plain(value), shape)

    def _convert(self, value: object, shape: Any, path: KeyPath) -> object:
        origin, inner = _parts(shape)
        if origin is Annotated:
            try:
                return functools.reduce(lambda result, read: read(result), inner[1:], value)
            except Invalid as error:  # from a document within this value
                error.path = (*path, *error.path)
                raise
        if origin is types.UnionType and inner[1:] == (types.NoneType,):
            return self._convert(value, inner[0], path)
        if origin in (list, tuple):
            items = enumerate(self.items(value))
            return origin(self.convert(each, inner[0], (*path, index)) for index, each in items)
        if origin is dict:
            names, values = inner
            return {
                self.convert(key, names, (*path, key)): self.convert(each, values, (*path, key))
                for key, each in self.mapping(value, values).items()
                if each is not None
            }
        if field_shapes(shape):
            return self._record(self.mapping(value), shape, path)
        return _plain(value) if shape is Any else self.scalar(value, shape)

    def _record(self, given: dict[str, Any], shape: Any, path: KeyPath) -> object:
        values: dict[str, object] = {}
        for key, value in given.items():
            if (field := self.field(shape, key)) is None:
                self.on_unknown_key(shape, (*path, key), value)
            elif not self.is_missing(value):
                values[field[0]] = self.convert(value, field[1], (*path, key))
        return values if typing.is_typeddict(shape) else msgspec.convert(values, shape)


@functools.cache
def field_shapes(shape: Any) -> dict[str, Any]:
    """The shape of each field, by its key. It is empty for a shape that has no fields."""
    if dataclasses.is_dataclass(shape):
        return {each.name: each.type for each in dataclasses.fields(shape)}
    if isinstance(shape, type(msgspec.Struct)):
        return {each.encode_name: each.type for each in msgspec.structs.fields(shape)}
    return dict(shape.__annotations__) if typing.is_typeddict(shape) else {}


@functools.cache
def _parts(shape: Any) -> tuple[Any, tuple[Any, ...]]:
    return typing.get_origin(shape), typing.get_args(shape)


def _plain(value: object) -> object:
    """A copy of `value` with YAML's value for each `Scalar`, and without the keys that are null."""
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items() if each is not None}
    if isinstance(value, list):
        return [_plain(each) for each in value]
    return value.value if isinstance(value, Scalar) else value
