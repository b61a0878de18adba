"""kustomize's paths to fields, such as `spec.containers.[name=app].image`."""

import re
from collections.abc import Iterator
from typing import Any

from .values import dig

Slot = tuple[Any, Any]
"""A map or a list, and a key or an index in it."""

_PART = re.compile(r"\[[^\]]*\](?=\.|$)|(?:\\\.|[^.])+")
_FILTER = re.compile(r"\[([^=]*)=(.*)\]")


def split(path: str) -> list[str]:
    """A path's parts. Brackets or a backslash keep a dot within a key."""
    parts = (part.replace("\\.", ".").strip() for part in _PART.findall(path))
    return [
        part.strip("[]") if part.startswith("[") and "=" not in part else part for part in parts
    ]


def source(resource: Any, path: str) -> Any:
    """The value at a path, or None. A filter takes the first element that is equal."""
    value = resource
    for part in split(path):
        slots = _step(value, part, exact=True) if part != "*" else []
        if not slots:
            return None
        value = slots[0][0][slots[0][1]]
    return value


def targets(value: Any, parts: list[str], *, create: bool) -> Iterator[Slot]:
    """The fields at a path, where a filter is a regular expression. A new field holds None."""
    part, rest = parts[0], parts[1:]
    slots = _step(value, part, exact=False)
    if not slots and create:
        slots = _create(value, part)
    for holder, key in slots:
        if not rest:
            yield holder, key
            continue
        if create and dig(holder[key]) is None:
            holder[key] = [] if _is_of_a_list(rest[0]) else {}
        yield from targets(holder[key], rest, create=create)


def _is_of_a_list(part: str) -> bool:
    return part.isdecimal() or part == "*" or bool(_FILTER.fullmatch(part))


def _step(value: Any, part: str, *, exact: bool) -> list[Slot]:
    if isinstance(value, dict):
        return [(value, part)] if part in value else []
    if not isinstance(value, list):
        return []
    if part.isdecimal():
        return [(value, int(part))] if int(part) < len(value) else []
    if condition := _FILTER.fullmatch(part):
        key, text = condition.groups()
        pattern = rf"\A{re.escape(text)}\Z" if exact else text
        fields = [e.get(key) if isinstance(e, dict) else None if key else e for e in value]
        texts = ((n, field) for n, field in enumerate(fields) if isinstance(field, str))
        return [(value, n) for n, field in texts if re.search(pattern, field)]
    return [(value, n) for n in range(len(value))] if part == "*" else []


def _create(value: Any, part: str) -> list[Slot]:
    if isinstance(value, dict) and not _FILTER.fullmatch(part) and part != "*":
        value[part] = None
        return [(value, part)]
    condition = _FILTER.fullmatch(part)
    if isinstance(value, list) and (condition or part == str(len(value))):
        field, text = condition.groups() if condition else ("", None)
        value.append({field: text} if field else text)
        return [(value, len(value) - 1)]
    return []
