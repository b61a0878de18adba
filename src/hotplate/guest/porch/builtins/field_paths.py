"""Follows a replacement's paths, where all versions of kustomize agree on where they lead."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from .document import Document
from .selection import regular_expression
from .values import Declined, Quoted, plain, readable

_PART = re.compile(r"\[[^.]*?\](?=\.|$)|\[.*?\](?=\.|$)|(?:\\\.|[^.])+")
_FILTER = re.compile(r"\[([^=]*)=(.+)\]")
_INDEX = re.compile(r"[0-9]{1,9}")
_UNUSUAL = re.compile(r"|-|[-+]?[0-9]+|\[.*|\s.*|.*\s", re.DOTALL)

Slot = tuple[Any, Any]
"""A map or a list, and a key or an index in it."""


class Untyped(str):
    """A scalar that a replacement created. Its last text decides its type."""

    __slots__ = ()


def split(path: str) -> list[str]:
    """The parts of a path like `ports.[name=web].port`. Brackets or a backslash protect a dot."""
    written = _PART.findall(path)
    parts = [
        (part.strip("[]") if re.fullmatch(r"\[[^=]*\.[^=]*\]", part) else part).replace("\\.", ".")
        for part in written
    ]
    is_unusual = any(_UNUSUAL.fullmatch(each) and not _is_of_a_list(each) for each in parts)
    if not parts or is_unusual or ".".join(written) != path.removeprefix("."):
        raise Declined(f"the path {path[:100]!r} is not of the usual forms")
    return parts


def source(item: Any, parts: list[str]) -> Slot | None:
    """The field at a path, where a filter takes the first element that is equal."""
    holder, key = [item], 0
    for part in parts:
        if part == "*":
            raise Declined("a source's path has a wildcard")
        holder = _enter(holder[key], part)
        if not (keys := _equal(holder, part)):
            return None
        key = keys[0]
    return holder, key


@dataclass
class Targets:
    """Finds the fields at a path, where a filter is a regular expression."""

    document: Document
    create: bool
    only_equal: bool
    """Declines wherever a source's path would lead elsewhere, as in the oldest version."""

    def find(self, value: Any, parts: list[str]) -> Iterator[Slot]:
        part, rest = parts[0], parts[1:]
        holder = _enter(value, part)
        if rest and part.startswith("[="):
            raise Declined(f"a path goes on after {part}")
        keys = self._matching(holder, part)
        if self.only_equal and (part == "*" or keys != _equal(holder, part)[:1]):
            raise Declined(f"this version has no wildcards or regular expressions for {part}")
        if not keys and self.create and part != "*":
            keys = [self._add(holder, part, rest)]
        elif not keys and _INDEX.fullmatch(part):
            raise Declined(f"a list has no element {part}")
        for key in keys:
            yield from self.find(holder[key], rest) if rest else [(holder, key)]

    def _matching(self, holder: Any, part: str) -> list[Any]:
        if part == "*":
            return list(range(len(holder)))
        if not (condition := _FILTER.fullmatch(part)):
            return _equal(holder, part)
        name, pattern = condition.groups()
        search, indexes = regular_expression(pattern).search, []
        for index, field in _fields(holder, name):
            slot = (holder[index], name) if name else (holder, index)
            is_match = bool(search(field))
            if is_match != bool(search(self._as_written(slot))) or (field == pattern) > is_match:
                raise Declined(f"{part} matches {field[:100]!r} or not, by its quotes or comments")
            indexes += [index] if is_match else []
        return indexes

    def _as_written(self, slot: Slot) -> str:
        """What kustomize applies a filter to."""
        (holder, key), node = slot, self.document.node_at(*slot)
        text = holder[key]
        if not re.fullmatch(r"[\w/$(=.-][\w./@+=$():, -]*(?<![ :])|", text, re.ASCII):
            return f"'{text}'"
        if isinstance(text, Quoted):
            text = f"'{text}'" if node and node.style == "'" else f'"{text}"'
        if isinstance(holder, list):
            return " ".join([text, *self.document.comments(node)])
        return f"{text}{self.document.line_comment(node)}"

    def _add(self, holder: Any, part: str, rest: list[str]) -> Any:
        new: Any = ([] if _is_of_a_list(rest[0]) else {}) if rest else None
        if rest[:1] == ["*"]:
            raise Declined("it would have to create a list for a wildcard")
        if isinstance(holder, dict):
            holder[plain(part)] = new
            return part
        if condition := _FILTER.fullmatch(part):
            name, text = condition.groups()
            if not re.fullmatch(r"[\w./=:-]+", text):
                raise Declined(f"it would have to create an element for the pattern {part}")
            new = {plain(name): Untyped(text)} if name else Untyped(text)
        elif int(part) != len(holder) or self.only_equal:
            raise Declined(f"a list has no element {part}")
        holder.append(new)
        return len(holder) - 1


def _is_of_a_list(part: str) -> bool:
    return bool(part == "*" or _INDEX.fullmatch(part) or _FILTER.fullmatch(part))


def _enter(value: Any, part: str) -> Any:
    if isinstance(readable(value), str):
        raise Declined(f"a path leads to `{part}` within a scalar, which may hold JSON or YAML")
    if isinstance(value, list) != _is_of_a_list(part):
        raise Declined(f"a path has `{part}` at a {'list' if isinstance(value, list) else 'map'}")
    return value


def _equal(holder: Any, part: str) -> list[Any]:
    if isinstance(holder, dict):
        return [part] if part in holder else []
    if condition := _FILTER.fullmatch(part):
        return [index for index, field in _fields(holder, condition[1]) if field == condition[2]]
    return [int(part)] if int(part) < len(holder) else []


def _fields(elements: list[Any], name: str) -> Iterator[tuple[int, str]]:
    """What a filter compares: a field of each map or, with no name, each element itself."""
    for index, element in enumerate(map(readable, elements)):
        if name and isinstance(element, dict) and name not in element:
            continue
        field = readable(element.get(name)) if isinstance(element, dict) else element
        if not isinstance(field, str) or isinstance(element, dict) != bool(name):
            raise Declined("a filter would have to compare something other than a scalar")
        yield index, field
