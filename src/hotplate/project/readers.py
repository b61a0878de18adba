"""Readers for the kinds of value that hotplate.yaml has. Each raises `ValueError` with advice."""

import difflib
import re
import shlex
from collections.abc import Callable, Collection
from enum import StrEnum
from typing import Annotated, Any, TypeVar

from hotplate.documents.typed import Converter, Invalid, KeyPath, field_shapes, is_null
from hotplate.model.units import MIB, format_size, parse_size

Choice = TypeVar("Choice", bound=StrEnum)

NAME = re.compile(r"[a-z0-9][a-z0-9_-]*")
SMALLEST_MEMORY = 8 * MIB

_ALIKE = 0.75
_MAX_COUNT = 1_000_000_000
_MAX_COMMAND = 131_072
"""The longest command on one line, because shlex takes quadratic time over a long word."""
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def nearest(word: str, known: Collection[str]) -> str:
    return difflib.get_close_matches(word.lower()[:100], known, n=1, cutoff=0)[0]


def near(word: str, known: Collection[str]) -> str | None:
    """What `word` may be a slip for: a name spelled alike, or the one that it is a part of."""
    word = word.lower()[:100].replace("-", "_")
    spellings = {name.lower(): name for name in known}
    holders = [name for name in spellings if word in re.split(r"[_/]", name)]
    found = holders if len(holders) == 1 else difflib.get_close_matches(word, spellings, 1, _ALIKE)
    return spellings[found[0]] if found else None


def suggest(word: str, known: Collection[str], noun: str) -> str:
    """Advice on a name that is not among `known`, which are all listed if none is near."""
    if name := near(word, known):
        return f"the nearest valid {noun} is {name!r}"
    return f"the valid {noun}s are {', '.join(sorted(known))}"


def section(value: object, keys: Any) -> dict[str, Any]:
    """Reads a mapping with the keys of the TypedDict `keys`. Raises `Invalid`."""
    settings: dict[str, Any] = _StrictConverter().convert(value, keys)
    return settings


class UnknownKey(Invalid):
    """The key at the end of the path is not a valid one. The problem is the advice."""


class _StrictConverter(Converter):
    def on_unknown_key(self, shape: Any, path: KeyPath, value: object) -> None:
        raise UnknownKey(suggest(str(path[-1]), field_shapes(shape), "key"), path)

    def mapping(self, value: object, item_shape: Any = None) -> dict[str, Any]:
        if not isinstance(value, dict) and not is_null(value):
            raise ValueError("expected keys and values, like `key: value`")
        return value if isinstance(value, dict) else {}


def text(value: object) -> str:
    if isinstance(value, list | dict):
        kind = "list" if isinstance(value, list) else "mapping"
        raise ValueError(f"expected one value and found a {kind}; quote it if it is text")
    if "\0" in str(value):
        raise ValueError("it cannot hold a NUL character")
    return str(value)


def word(value: object) -> str:
    if not (stripped := text(value).strip()):
        raise ValueError("it cannot be empty")
    return stripped


def words(value: object) -> tuple[str, ...]:
    return tuple(map(word, value)) if isinstance(value, list) else (word(value),)


def arguments(value: object) -> tuple[str, ...]:
    if isinstance(value, list):
        return tuple(map(text, value))
    if len(line := text(value)) > _MAX_COMMAND:
        raise ValueError(f"as one line, it can have {_MAX_COMMAND:,} characters; write a list")
    return tuple(shlex.split(line))


def command(value: object) -> tuple[str, ...]:
    argv = arguments(value)
    if not argv or not argv[0]:
        raise ValueError("name a program, like [tr, a-z, A-Z]")
    if isinstance(value, str) and {"|", "&&", "||", ";", ">", "<"} & set(argv):
        raise ValueError("no shell runs this; for pipes and redirection write [sh, -c, '...']")
    return argv


def boolean(value: object) -> bool:
    if (result := _BOOLEANS.get(word(value).lower())) is None:
        raise ValueError(f"expected true or false, not {value!r}")
    return result


def count(at_least: int) -> Callable[[object], int]:
    def read(value: object) -> int:
        digits = word(value)
        if not re.fullmatch(r"[0-9]{1,10}", digits) or not at_least <= int(digits) <= _MAX_COUNT:
            raise ValueError(f"expected a whole number from {at_least} up, not {digits!r}")
        return int(digits)

    return read


def memory(value: object) -> int:
    size = parse_size(text(value))
    if size < SMALLEST_MEMORY:
        least = format_size(SMALLEST_MEMORY)
        raise ValueError(f"{format_size(size)} is less than a sandbox needs ({least}); try 256Mi")
    return size


def percentage(value: object) -> float:
    if not (match := re.fullmatch(r"([0-9]{1,6}(?:\.[0-9]+)?)\s*%?", word(value))):
        raise ValueError(f"expected a percentage, like 70 or 70%, not {value!r}")
    if float(match[1]) < 1:
        raise ValueError(f"{value} is under 1%; for seventy percent write 70")
    return float(match[1])


def choice(kind: type[Choice]) -> Callable[[object], Choice]:
    def read(value: object) -> Choice:
        name = word(value).lower()
        try:
            return kind(name)
        except ValueError:
            raise ValueError(f"expected {' or '.join(kind)}, not {value!r}") from None

    return read


def variable_name(name: str) -> str:
    if not name or re.search(r"[=\0]", name):
        raise ValueError("a variable's name cannot be empty or hold =")
    return name


Word = Annotated[str, word]
Flag = Annotated[bool, boolean]
