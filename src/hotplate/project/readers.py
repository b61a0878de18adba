"""Readers for the kinds of value that hotplate.yaml has. Each raises `ValueError` with advice."""

import difflib
import re
import shlex
from collections.abc import Callable, Collection, Mapping
from enum import StrEnum
from typing import Any, TypeVar

from hotplate.model.units import (
    MIB,
    above_zero,
    format_size,
    parse_cpu,
    parse_duration,
    parse_idle_timeout,
    parse_size,
)
from hotplate.project.document import Field, Node

Reader = Callable[[Node], Any]
Choice = TypeVar("Choice", bound=StrEnum)

NAME = re.compile(r"[a-z0-9][a-z0-9_-]*")
SMALLEST_MEMORY = 8 * MIB

_LARGEST_COUNT = 1_000_000_000
_LONGEST_COMMAND = 131_072
"""shlex takes quadratic time over a long word."""
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def nearest(word: str, known: Collection[str]) -> str:
    return difflib.get_close_matches(word.lower()[:100], known, n=1, cutoff=0)[0]


def fields(node: Node) -> dict[str, Field]:
    if node.is_null:
        return {}
    if not isinstance(node.value, dict):
        raise ValueError("expected keys and values, like `key: value`")
    return node.value


def section(node: Node, readers: Mapping[str, Reader], where: str) -> dict[str, Any]:
    """Reads a mapping with known keys. Its errors name the file and the line."""
    try:
        entries = fields(node)
    except ValueError as error:
        raise node.error(f"{where}: {error}") from None
    values = {}
    for key, field in entries.items():
        if key not in readers:
            advice = f"the nearest valid key is {nearest(key, readers)!r}"
            raise field.key.error(f"unknown key {key!r} in {where}; {advice}")
        try:
            if not field.node.is_null:
                values[key] = readers[key](field.node)
        except ValueError as error:
            raise field.key.error(f"{key}: {error}") from None
    return values


def named(read: Callable[[str, Node], Any]) -> Reader:
    def read_each(node: Node) -> dict[str, Any]:
        for name, field in fields(node).items():
            if not NAME.fullmatch(name):
                raise field.key.error(
                    f"{name!r} cannot be a name: use lower-case letters, digits, - and _, "
                    "and begin with a letter or a digit"
                )
        return {name: read(name, field.node) for name, field in fields(node).items()}

    return read_each


def text(node: Node) -> str:
    if not isinstance(node.value, str):
        kind = "list" if isinstance(node.value, list) else "mapping"
        raise ValueError(f"expected one value and found a {kind}; quote it if it is text")
    if "\0" in node.value:
        raise ValueError("it cannot hold a NUL character")
    return node.value


def word(node: Node) -> str:
    if not (value := text(node).strip()):
        raise ValueError("it cannot be empty")
    return value


def words(node: Node) -> tuple[str, ...]:
    return tuple(map(word, node.value)) if isinstance(node.value, list) else (word(node),)


def arguments(node: Node) -> tuple[str, ...]:
    if isinstance(node.value, list):
        return tuple(map(text, node.value))
    if len(line := text(node)) > _LONGEST_COMMAND:
        raise ValueError(f"as one line, it can have {_LONGEST_COMMAND:,} characters; write a list")
    return tuple(shlex.split(line))


def command(node: Node) -> tuple[str, ...]:
    argv = arguments(node)
    if not argv or not argv[0]:
        raise ValueError("name a program, like [tr, a-z, A-Z]")
    if isinstance(node.value, str) and {"|", "&&", "||", ";", ">", "<"} & set(argv):
        raise ValueError("no shell runs this; for pipes and redirection write [sh, -c, '...']")
    return argv


def boolean(node: Node) -> bool:
    if (value := _BOOLEANS.get(word(node).lower())) is None:
        raise ValueError(f"expected true or false, not {node.value!r}")
    return value


def count(at_least: int) -> Reader:
    def read(node: Node) -> int:
        value = word(node)
        if not re.fullmatch(r"[0-9]{1,10}", value) or not at_least <= int(value) <= _LARGEST_COUNT:
            raise ValueError(f"expected a whole number from {at_least} up, not {value!r}")
        return int(value)

    return read


def duration(node: Node) -> float:
    return parse_duration(text(node))


def idle_timeout(node: Node) -> float | None:
    return parse_idle_timeout(text(node))


def time_limit(node: Node) -> float:
    return above_zero(duration(node))


def memory(node: Node) -> int:
    size = parse_size(text(node))
    if size < SMALLEST_MEMORY:
        least = format_size(SMALLEST_MEMORY)
        raise ValueError(f"{format_size(size)} is less than a sandbox needs ({least}); try 256Mi")
    return size


def cpu(node: Node) -> float:
    return above_zero(parse_cpu(text(node)))


def percentage(node: Node) -> float:
    if not (match := re.fullmatch(r"([0-9]{1,6}(?:\.[0-9]+)?)\s*%?", word(node))):
        raise ValueError(f"expected a percentage, like 70 or 70%, not {node.value!r}")
    if float(match[1]) < 1:
        raise ValueError(f"{node.value} is under 1%; for seventy percent write 70")
    return float(match[1])


def choice(kind: type[Choice]) -> Callable[[Node], Choice]:
    def read(node: Node) -> Choice:
        try:
            return kind(word(node).lower())
        except ValueError:
            raise ValueError(f"expected {' or '.join(kind)}, not {node.value!r}") from None

    return read


def variables(read: Reader) -> Reader:
    def read_each(node: Node) -> dict[str, Any]:
        values = {}
        for name, field in fields(node).items():
            try:
                if not name or re.search(r"[=\0]", name):
                    raise ValueError("a variable's name cannot be empty or hold =")
                values[name] = read(field.node)
            except ValueError as error:
                raise field.key.error(f"{name}: {error}") from None
        return values

    return read_each
