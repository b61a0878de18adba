"""apply-replacements: kustomize's `replacements`."""

import copy
import re
from collections.abc import Iterator
from typing import Any

from .resource_list import Failed, Resource, ResourceList, as_handler, group_of, is_cluster_wide
from .values import Raw, dig, plain, typed

_DEFAULT_PATH = "metadata.name"
_IDENTITY = ("group", "version", "kind", "name", "namespace")
_BY_METADATA = {"labelSelector": "labels", "annotationSelector": "annotations"}
_REQUIREMENT = re.compile(
    r"\s*(!?)\s*([\w./-]+)\s*(?:(==|!=|=)\s*([\w.-]*)|\s(in|notin)\s*\(([^)]*)\))?\s*(?:,|$)"
)
_PART = re.compile(r"\[[^\]]*\](?=\.|$)|(?:\\\.|[^.])+")
_FILTER = re.compile(r"\[([^=]*)=(.*)\]")

Slot = tuple[Any, Any]
"""A map or a list, and a key or an index in it."""


def apply_replacements(resources: ResourceList) -> None:
    if not resources.config_is("fn.kpt.dev/v1alpha1", "ApplyReplacements"):
        raise Failed("the functionConfig has to be an ApplyReplacements of fn.kpt.dev/v1alpha1")
    for replacement in _list_of(dict, resources.config, "replacements"):
        has_source = any(dig(replacement, key) is not None for key in ("source", "sourceValue"))
        if not has_source or not dig(replacement, "targets"):
            raise Failed("replacements must specify a source and at least one target")
        value = _value(resources.items, replacement)
        for target in _list_of(dict, replacement, "targets"):
            for item in [each for each in resources.items if _is_selected(each, target)]:
                for path in _list_of(str, target, "fieldPaths") or [_DEFAULT_PATH]:
                    _put(item, path, value, dig(target, "options") or {})


def _value(items: list[Resource], replacement: Resource) -> Any:
    source, literal = dig(replacement, "source"), dig(replacement, "sourceValue")
    if literal is not None:
        if source:
            raise Failed("source and sourceValue are mutually exclusive")
        return plain(str(literal))
    named = [f"{key} {source[key]}" for key in _IDENTITY if dig(source, key)]
    described = ", ".join(named) or "an empty source"
    matches = [each for each in items if _has_identity(each, source)]
    if len(matches) != 1:
        raise Failed(f"{'multiple matches for' if matches else 'nothing selected by'} {described}")
    path = str(dig(source, "fieldPath") or _DEFAULT_PATH)
    value = _value_at(matches[0], path)
    if typed(value) in (None, {}, []):
        raise Failed(f"fieldPath `{path}` is missing for the source, {described}")
    delimiter, index = _splitting(dig(source, "options"), value)
    if delimiter and not 0 <= index < len(value.split(delimiter)):
        raise Failed(f"options.index {index} is out of bounds for value {value}")
    return value.split(delimiter)[index] if delimiter else copy.deepcopy(value)


def _is_selected(item: Resource, target: Resource) -> bool:
    if not isinstance(select := dig(target, "select"), dict):
        raise Failed("a target must specify resources to select")
    for reject in _list_of(dict, target, "reject"):
        for keys, matches in ((_IDENTITY, _has_identity), (_BY_METADATA, _has_metadata)):
            if any(dig(reject, key) for key in keys) and matches(item, reject):
                return False
    return _has_identity(item, select) and _has_metadata(item, select)


def _has_identity(resource: Resource, selector: Resource) -> bool:
    namespace = dig(resource, "metadata", "namespace") or "default"
    own = {
        "group": group_of(resource),
        "version": str(resource.get("apiVersion", "")).rpartition("/")[2],
        "kind": resource.get("kind"),
        "name": dig(resource, "metadata", "name"),
        "namespace": "" if is_cluster_wide(resource) else namespace,
    }
    return all(own[key] == selector[key] for key in _IDENTITY if dig(selector, key))


def _has_metadata(resource: Resource, selector: Resource) -> bool:
    return all(
        _meets(dig(resource, "metadata", field) or {}, str(dig(selector, key) or "").strip())
        for key, field in _BY_METADATA.items()
    )


def _meets(labels: dict[str, str], selector: str) -> bool:
    position, matches = 0, []
    while position < len(selector):
        if (found := _REQUIREMENT.match(selector, position)) is None:
            raise Failed(f"{selector!r} is not a selector")
        absent, key, sign, value, word, values = found.groups()
        accepted = [value] if sign else [each.strip() for each in (values or "").split(",")]
        is_there = labels.get(key) in accepted if sign or word else key in labels
        matches.append(is_there != bool(absent or sign == "!=" or word == "notin"))
        position = found.end()
    return all(matches)


def _put(item: Resource, path: str, value: Any, options: Resource) -> None:
    create = typed(dig(options, "create")) is True
    try:
        slots = list(_fields_at(item, _split_path(path) or [""], create=create))
    except re.error as error:
        raise Failed(f"{path!r} has a filter that is not a regular expression: {error}") from None
    if not slots:
        verb = "find or create" if create else "find"
        raise Failed(f'unable to {verb} field "{path}" in replacement target')
    for holder, key in slots:
        holder[key] = _merged(holder[key], value, options)


def _merged(old: Any, value: Any, options: Resource) -> Any:
    delimiter, index = _splitting(options, old or "", value)
    if delimiter:
        parts = str(old or "").split(delimiter)
        parts[max(index, 0) : index + 1 if index >= 0 else 0] = [value]
        value = delimiter.join(parts)
    if not isinstance(value, str) or isinstance(old, dict | list):
        return copy.deepcopy(value)
    # A string stays one. Anything else takes the text as YAML would read it.
    return plain(value) if old is None or isinstance(old, Raw) else str(value)


def _splitting(options: Any, *values: Any) -> tuple[str, int]:
    delimiter, index = str(dig(options, "delimiter") or ""), typed(dig(options, "index")) or 0
    if delimiter and not all(isinstance(each, str) for each in values):
        raise Failed("the delimiter option can only be used with scalars")
    if not isinstance(index, int):
        raise Failed(f"options.index has to be a whole number, not {index!r}")
    return delimiter, index


def _list_of(kind: type, holder: Resource, key: str) -> list[Any]:
    given = dig(holder, key) or []
    if not isinstance(given, list) or not all(isinstance(each, kind) for each in given):
        raise Failed(f"{key} has to be a list of {'objects' if kind is dict else 'strings'}")
    return given


def _split_path(path: str) -> list[str]:
    """The parts of a path like `ports.[name=web].port`. Brackets or a backslash protect a dot."""
    parts = (part.replace("\\.", ".").strip() for part in _PART.findall(path))
    return [part.strip("[]") if part[:1] == "[" and "=" not in part else part for part in parts]


def _value_at(value: Any, path: str) -> Any:
    """The value at a path, or None. A filter takes the first element that is equal."""
    for part in _split_path(path):
        slots = _step(value, part, exact=True) if part != "*" else []
        if not slots:
            return None
        value = slots[0][0][slots[0][1]]
    return value


def _fields_at(value: Any, parts: list[str], *, create: bool) -> Iterator[Slot]:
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
        yield from _fields_at(holder[key], rest, create=create)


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
        fields = [_field(item, key) for item in value]
        texts = ((n, field) for n, field in enumerate(fields) if isinstance(field, str))
        return [(value, n) for n, field in texts if re.search(pattern, field)]
    return [(value, n) for n in range(len(value))] if part == "*" else []


def _field(item: Any, key: str) -> Any:
    """What a filter compares: a field of a map or, with no key, the item itself."""
    if isinstance(item, dict):
        return item.get(key)
    return None if key else item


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


handler = as_handler(apply_replacements)
