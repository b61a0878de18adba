"""Picks resources by their identity, labels and annotations, as kustomize does."""

import re

from .resource_list import Failed, Resource, group_of
from .scopes import is_cluster_wide
from .values import dig

IDENTITY = ("group", "version", "kind", "name", "namespace")
BY_METADATA = {"labelSelector": "labels", "annotationSelector": "annotations"}

_REQUIREMENT = re.compile(
    r"\s*(!?)\s*([\w./-]+)\s*(?:(==|!=|=)\s*([\w.-]*)|\s(in|notin)\s*\(([^)]*)\))?\s*(?:,|$)"
)


def has_identity(resource: Resource, selector: Resource) -> bool:
    own = {
        "group": group_of(resource),
        "version": str(resource.get("apiVersion", "")).rpartition("/")[2],
        "kind": resource.get("kind"),
        "name": dig(resource, "metadata", "name"),
        "namespace": ""
        if is_cluster_wide(resource)
        else dig(resource, "metadata", "namespace") or "default",
    }
    return all(own[key] == selector[key] for key in IDENTITY if dig(selector, key))


def has_metadata(resource: Resource, selector: Resource) -> bool:
    return all(
        _meets(dig(resource, "metadata", field) or {}, str(dig(selector, key) or "").strip())
        for key, field in BY_METADATA.items()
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
