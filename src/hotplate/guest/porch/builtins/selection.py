"""Which resources a replacement selects, where all versions of kustomize agree on it."""

import functools
import re
from typing import Any

import re2

from .document import expand
from .resource_list import Resource, check_fields
from .values import Declined, dig, readable, string_at

IDENTITY = ("group", "version", "kind", "name", "namespace")
BY_METADATA = {"labelSelector": "labels", "annotationSelector": "annotations"}

_NAME = r"[A-Za-z0-9](?:[A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?"
_DOMAIN = r"(?=[^/]{1,253}/)[a-z0-9](?:(?:-*|\.)[a-z0-9])*/"
_REQUIREMENT = re.compile(
    rf" *(!?) *(?!(?:not)?in\b)((?:{_DOMAIN})?{_NAME})"
    rf"(?: *(==|!=|=) *({_NAME})?| +(in|notin) *\(( *{_NAME} *(?:, *{_NAME} *)*)\))? *(?:,(?!$)|$)"
)
_EARLIER = {"name": "previousNames", "namespace": "previousNamespaces", "kind": "previousKinds"}
_QUIET = re2.Options()
_QUIET.log_errors = False


@functools.lru_cache(64)
def regular_expression(pattern: str) -> Any:
    """A pattern in Go's syntax. Raises `Declined`."""
    try:
        if r"\C" not in pattern:  # which only RE2 has
            return re2.compile(pattern, _QUIET)
    except re2.error:
        pass
    raise Declined(f"{pattern[:100]!r} is not a regular expression")


def check_selector(selector: Any) -> None:
    check_fields(selector, (*IDENTITY, *BY_METADATA))
    for key in IDENTITY:
        regular_expression(string_at(selector, key))
    for key in BY_METADATA:
        _requirements(string_at(selector, key))


def is_selected(item: Resource, target: Resource, *, knows_default: bool) -> bool:
    """`knows_default` says that this version takes a missing namespace for `default`."""

    def decide(*, by_pattern: bool) -> bool:
        def matches(selector: Resource) -> bool:
            unset = "" if by_pattern and not knows_default else "default"
            return has_identity(item, selector, by_pattern=by_pattern, unset=unset)

        named = (each for each in rejects if any(dig(each, key) for key in IDENTITY))
        return matches(target["select"]) and not any(map(matches, named))

    rejects = dig(target, "reject") or []
    exactly, by_pattern = decide(by_pattern=False), decide(by_pattern=True)
    if not (exactly or by_pattern) or not has_metadata(item, target["select"]):
        return False
    if any(any(map(e.get, BY_METADATA)) and has_metadata(item, e) for e in map(_set, rejects)):
        return False
    if exactly != by_pattern:
        name = f"{dig(item, 'kind')} {dig(item, 'metadata', 'name')}"
        raise Declined(
            f"whether {name} is a target depends on whether selectors are regular expressions"
        )
    return True


def has_identity(
    item: Resource, selector: Resource, *, by_pattern: bool = False, unset: str = "default"
) -> bool:
    """`unset` is the namespace of a resource that has none."""

    def matches(identity: dict[str, str]) -> bool:
        identity["namespace"] = identity["namespace"] or unset
        return all(
            regular_expression(text).fullmatch(identity[key])
            if by_pattern
            else identity[key] == text
            for key, text in _set(selector).items()
            if key in IDENTITY
        )

    own = _identity(item)
    answer = matches(own)
    if any(matches(own | earlier) != answer for earlier in _earlier_identities(item)):
        raise Declined(f"an earlier name of {own['name']} decides whether it is selected")
    return answer


def has_metadata(item: Resource, selector: Resource) -> bool:
    for key, field in BY_METADATA.items():
        for name, values, is_wanted in _requirements(string_at(selector, key)):
            given = dig(item, "metadata", field) or {}
            if not isinstance(given, dict) or not isinstance(readable(given.get(name, "")), str):
                raise Declined(f"a resource's {field} are not a map of scalars")
            if (name in given and (values is None or given[name] in values)) != is_wanted:
                return False
    return True


def _set(selector: Resource) -> dict[str, str]:
    return {key: selector[key] for key in selector if dig(selector, key)}


def _identity(item: Resource) -> dict[str, str]:
    paths = ("apiVersion",), ("kind",), ("metadata", "name"), ("metadata", "namespace")
    found = [dig(item, *path) or "" for path in paths]
    if not all(isinstance(each, str) for each in found) or found[0].count("/") > 1:
        raise Declined("a resource has no valid apiVersion, kind and name")
    group, _, version = found[0].rpartition("/")
    return dict(zip(IDENTITY, (group, version, *found[1:]), strict=True))


def _earlier_identities(item: Resource) -> list[dict[str, str]]:
    """What kustomize has noted of a resource that it renamed."""
    metadata = dig(item, "metadata")
    notes = expand(metadata.get("annotations")) if isinstance(metadata, dict) else None
    if not isinstance(notes, dict) or not any(key.endswith("/previousNames") for key in notes):
        return []
    keys = (f"internal.config.kubernetes.io/{each}" for each in _EARLIER.values())
    lists = [string_at(notes, key).split(",") for key in keys]
    if len(set(map(len, lists))) > 1 or not lists[0][0]:
        raise Declined("a resource's earlier names are not in the usual form")
    return [dict(zip(_EARLIER, each, strict=True)) for each in zip(*lists, strict=True)]


@functools.lru_cache(64)
def _requirements(selector: str) -> list[tuple[str, list[str] | None, bool]]:
    """Each key of a label selector, the values that it is compared with, and whether to match."""
    position, requirements = 0, []
    while position < len(selector):
        found = _REQUIREMENT.match(selector, position)
        if not found or (found[1] and (found[3] or found[5])):
            raise Declined(f"{selector[:100]!r} is not a label selector of the usual forms")
        absent, key, sign, value, word, listed = found.groups("")
        values = [value] if sign else listed.replace(" ", "").split(",") if word else None
        requirements.append((key, values, not (absent or sign == "!=" or word == "notin")))
        position = found.end()
    return requirements
