"""apply-replacements: kustomize's `replacements`."""

import copy
from dataclasses import dataclass
from typing import Any

from . import field_paths
from .field_paths import Slot, Targets, Untyped
from .resource_list import Failed, Resource, ResourceList, as_handler, check_fields
from .selection import IDENTITY, check_selector, has_identity, is_selected
from .tags import Variant
from .values import (
    Declined,
    Quoted,
    Raw,
    dig,
    is_string,
    plain,
    readable,
    same,
    string_at,
    type_of,
    typed,
)

_DEFAULT_PATH = "metadata.name"
_OLDEST = Variant.REPLACEMENTS_API_10


@dataclass(frozen=True)
class _Options:
    delimiter: str
    index: int
    create: bool

    @classmethod
    def of(cls, holder: Resource) -> "_Options":
        given = dig(holder, "options")
        check_fields({} if given is None else given, ("delimiter", "index", "create"))
        index, create = typed(dig(given, "index")), typed(dig(given, "create"))
        if type(index) not in (int, type(None)) or type(create) not in (bool, type(None)):
            raise Declined("`options.index` is not a whole number, or `create` not a boolean")
        return cls(string_at(given, "delimiter"), index or 0, bool(create))


@dataclass(frozen=True)
class _Source:
    slot: Slot
    whole: Any
    """What the slot held when the replacement began."""
    text: str | None
    """The scalar, or the part of it that the options pick."""


def apply_replacements(resources: ResourceList) -> None:
    if not resources.config_is("fn.kpt.dev/v1alpha1", "ApplyReplacements", ["replacements"]):
        raise Failed("the functionConfig has to be an ApplyReplacements of fn.kpt.dev/v1alpha1")
    for replacement in _list_at(resources.config, "replacements"):
        check_fields(replacement, ("source", "sourceValue", "targets"))
        source = _source(resources, replacement)
        for target in _list_at(replacement, "targets"):
            _apply(resources, source, target)
    resources.items = _settled(resources.items)


def _source(resources: ResourceList, replacement: Resource) -> _Source:
    selector, literal = dig(replacement, "source"), dig(replacement, "sourceValue")
    if dig(replacement, "targets") is None or (selector is None and literal is None):
        raise Failed("replacements must specify a source and at least one target")
    if literal is not None:
        if _OLDEST in resources.variants:
            raise Declined(f"{_OLDEST} has no `sourceValue`")
        if selector is not None:
            raise Failed("source and sourceValue are mutually exclusive")
        literal = Untyped(string_at(replacement, "sourceValue"))
        return _Source(([literal], 0), literal, literal)
    check_fields(selector, (*IDENTITY, "fieldPath", "options"))
    named = [f"{key} {selector[key]}" for key in IDENTITY if string_at(selector, key)]
    described, options = ", ".join(named) or "an empty source", _Options.of(selector)
    matches = [each for each in resources.items if has_identity(each, selector)]
    if len(matches) != 1:
        raise Failed(f"{'multiple matches for' if matches else 'nothing selected by'} {described}")
    path = string_at(selector, "fieldPath") or _DEFAULT_PATH
    slot = field_paths.source(matches[0], field_paths.split(path))
    if not slot or typed(whole := readable(slot[0][slot[1]])) in (None, {}, []):
        raise Failed(f"fieldPath `{path}` is missing for the source, {described}")
    text = whole if isinstance(whole, str) else None
    if options.delimiter:
        parts = _split(text, options)
        if not 0 <= options.index < len(parts):
            raise Failed(f"options.index {options.index} is out of bounds for value {text}")
        text = parts[options.index]
    return _Source(slot, copy.deepcopy(whole), text)


def _apply(resources: ResourceList, source: _Source, target: Resource) -> None:
    check_fields(target, ("select", "reject", "fieldPaths", "options"))
    if dig(target, "select") is None:
        raise Failed("a target must specify resources to select")
    for selector in (target["select"], *_list_at(target, "reject")):
        check_selector(selector)
    paths, options = _list_at(target, "fieldPaths") or [_DEFAULT_PATH], _Options.of(target)
    if not all(map(is_string, paths)):
        raise Declined("`fieldPaths` is not a list of strings")
    may_be_oldest = _OLDEST in resources.variants
    targets = Targets(resources.document, options.create, only_equal=may_be_oldest)
    knows_default = Variant.LATEST not in resources.variants
    for item in resources.items:
        if not is_selected(item, target, knows_default=knows_default):
            continue
        for path in paths:
            slots = list(targets.find(item, field_paths.split(path)))
            if not slots:
                # The oldest version skips a missing field.
                error = Declined if may_be_oldest else Failed
                raise error(f'unable to find field "{path}" in replacement target')
            for slot in slots:
                slot[0][slot[1]] = _new_value(resources, source, slot, options)


def _new_value(resources: ResourceList, source: _Source, slot: Slot, options: _Options) -> Any:
    old, text, document = readable(slot[0][slot[1]]), source.text, resources.document
    nodes = [node for each in (source.slot, slot) if (node := document.node_at(*each))]
    is_oldest = resources.variants == {_OLDEST}
    if not same(source.slot[0][source.slot[1]], source.whole):
        raise Declined("a replacement changes its own source")
    if text is None and (options.delimiter or (isinstance(old, str) and not is_oldest)):
        raise Declined("it would have to put a map or a list in place of a scalar")
    if options.delimiter:
        parts, index = _split("" if old is None else old, options), options.index
        parts[max(index, 0) : index + 1 if index >= 0 else 0] = [str(text)]
        text = options.delimiter.join(parts)
    if text is None or isinstance(old, dict | list):
        within = [each for node in nodes for each in node.walk()]
        if any(map(document.comments, nodes)) or any(each.anchor for each in within):
            raise Declined("a map or a list to copy or replace has comments or anchors")
        if any(each.start == each.end for each in within if each not in nodes):
            raise Declined("a map or a list has a missing value, which in braces becomes a string")
        return copy.deepcopy(source.whole) if text is None else _with_text(source.whole, text)
    target = Untyped() if old is None else old
    if _OLDEST not in resources.variants:
        return _with_text(target, text)
    if any(each.anchor or document.line_comment(each) for each in nodes):
        raise Declined(f"{_OLDEST} gives a target the comment and the anchor of its source")
    # Porch's own copy has this tag too, and a later kustomize.
    new = _with_text(source.whole, text)
    if _fits(target, text) and not same(_settled(_with_text(target, text)), _settled(new)):
        raise Declined(f"{_OLDEST} gives a target the type of its source")
    return new if is_oldest else _with_text(target, text)


def _fits(scalar: str, text: str) -> bool:
    own = type_of(scalar) if isinstance(scalar, Raw) else "str"
    return "doubtful" not in (own, type_of(text)) and own in ("str", type_of(text))


def _with_text(scalar: str, text: str) -> str:
    """A scalar with other text. As in kustomize, it keeps its type and its quotes."""
    if isinstance(scalar, Quoted | Untyped):
        return type(scalar)(text)
    if not _fits(scalar, text):
        raise Declined(f"it would have to put {text[:100]!r} in place of `{scalar or 'null'}`")
    return str(text) if is_string(scalar) and type_of(text) != "str" else plain(text)


def _settled(value: Any) -> Any:
    """A copy in which the created scalars have their types."""
    if isinstance(value, dict):
        return {key: _settled(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_settled, value))
    if isinstance(value, Untyped) and not value:
        raise Declined("it would have to create a field with no text")
    return plain(value) if isinstance(value, Untyped) else value


def _split(value: Any, options: _Options) -> list[str]:
    if not isinstance(value, str):
        raise Failed("the delimiter option can only be used with scalars")
    return str(value).split(options.delimiter)


def _list_at(holder: Resource, key: str) -> list[Any]:
    if not isinstance(given := dig(holder, key), list | None):
        raise Declined(f"`{key}` is not a list")
    return given or []


handler = as_handler(apply_replacements)
