"""The built-in set-namespace, which moves resources and references to them to a namespace."""

import re
from collections.abc import Iterator

from .resource_list import Failed, Resource, ResourceList, as_handler, strings_at
from .scopes import is_namespaced
from .tags import Variant
from .values import WORDS, Declined, dig, is_string, string_at

_OLDEST = Variant.NAMESPACE_WITHOUT_ORIGINS
_ORIGIN = "internal.kpt.dev/upstream-identifier"
_ORIGIN_FORM = re.compile(r"\|[A-Z][a-zA-Z0-9]*\|([a-z0-9-]{1,63}|~C)\|([a-z0-9-]{1,63})")
_NO_NAMESPACE = "~C"
_DEPENDS_ON = "config.kubernetes.io/depends-on"
_REFERENCE = re.compile(r"([-.\w]*)/namespaces/([-.\w]*)/([-.\w]*)/([-.\w]*)", re.ASCII)
_BINDINGS = ("ClusterRoleBinding", "RoleBinding")
_FIELDS = {
    "Namespace": ("v1", "metadata.name"),
    "APIService": ("apiregistration.k8s.io/v1", "spec.service.namespace"),
    "CustomResourceDefinition": (
        "apiextensions.k8s.io/v1",
        "spec.conversion.webhook.clientConfig.service.namespace",
    ),
}
"""Where a cluster-wide kind names a namespace, and in which apiVersion."""

NamespaceField = tuple[Resource, str, str]
"""Where a namespace stands, under which key, and what it was upstream."""


def set_namespace(resources: ResourceList) -> None:
    try:
        new, matcher = _settings(resources)
    except Failed as failure:
        if resources.variants == {_OLDEST}:
            raise
        if _OLDEST in resources.variants:
            raise Declined(f"{failure}, which is a failure only in {_OLDEST}") from None
        resources.report("error", str(failure))  # and yet later versions exit with 0
        return
    items = [each for each in resources.items if not _is_local(each)]
    _check_origins(items, has_matcher=bool(matcher))
    for item in items:
        if not _origin(item):
            resources.report("warning", f"{_title(item)} has no upstream origin")
    if _OLDEST in resources.variants:
        _check_oldest(items, new, matcher)
    _move_dependencies(items, new, matcher)
    changed = []
    for holder, key, origin in [field for each in items for field in _namespace_fields(each)]:
        old = string_at(holder, key) or "default"
        wanted = new if matcher in ("", old, origin) else old
        if wanted in WORDS:
            raise Declined(f"the real function writes the namespace {wanted!r} with no quotes")
        changed += [old] if old != wanted else []
        holder[key] = wanted
    olds = " ".join(sorted(set(changed)))
    summary = f'namespace [{olds}] updated to "{new}", {len(changed)} value(s) changed'
    resources.report("info", summary if changed else f'all matching namespaces are already "{new}"')


def _settings(resources: ResourceList) -> tuple[str, str]:
    config, new = resources.config, ""
    if (data := resources.config_map()) is not None:
        if dig(config, "metadata", "name") == "kptfile.kpt.dev":
            new = data.get("name", "")
        config = data
    elif not resources.config_is(
        "fn.kpt.dev/v1alpha1", "SetNamespace", ("namespace", "namespaceMatcher")
    ):
        raise Failed("the functionConfig has to be a ConfigMap or a SetNamespace")
    if not (new := string_at(config, "namespace") or new):
        raise Failed("the functionConfig gives no `namespace`")
    return new, string_at(config, "namespaceMatcher")


def _is_local(item: Resource) -> bool:
    if not isinstance(dig(item, "metadata"), dict):
        raise Declined("a resource has no metadata")
    mark = string_at(item, "metadata", "annotations", "config.kubernetes.io/local-config")
    return mark not in ("", "false")


def _origin(item: Resource) -> tuple[str, str] | None:
    """The namespace and the name that a resource had upstream."""
    if not (given := string_at(item, "metadata", "annotations", _ORIGIN)):
        return None
    if not (found := _ORIGIN_FORM.search(given)):
        raise Declined(f"{given[:100]!r} is not an upstream identifier")
    return found[1], found[2]


def _title(item: Resource) -> str:
    return f"{item.get('kind')} {dig(item, 'metadata', 'name')}"


def _check_origins(items: list[Resource], *, has_matcher: bool) -> None:
    """Declines the origins that the catalog's function refuses and Porch's copy accepts."""
    origins = set()
    for item in items:
        if (origin := _origin(item)) and is_namespaced(item):
            if origin[0] == _NO_NAMESPACE:
                raise Declined(f"{_title(item)} has a namespace, but its upstream origin has none")
            origins.add(origin[0])
    if len(origins) > 1 and not has_matcher:
        found = ", ".join(sorted(origins))
        raise Declined(
            f"the resources come from several namespaces ({found}); set `namespaceMatcher`"
        )


def _namespace_fields(item: Resource) -> Iterator[NamespaceField]:
    namespace, name = _origin(item) or ("", "")
    version, kind = string_at(item, "apiVersion"), string_at(item, "kind")
    if not version or not kind or version.count("/") > 1:
        raise Declined("a resource has no valid apiVersion and kind")
    if is_namespaced(item):
        yield item["metadata"], "namespace", namespace
    elif kind in _BINDINGS:
        yield from ((each, "namespace", "") for each in _subjects(item))
    elif kind in _FIELDS and version.rpartition("/")[2] == "v1":
        usual_version, path = _FIELDS[kind]
        *keys, key = path.split(".")
        if version != usual_version:
            raise Declined(f"the real function may take {version} for {usual_version}")
        yield _made(item, keys), key, name if kind == "Namespace" else ""


def _made(holder: Resource, keys: list[str]) -> Resource:
    """The map at a path. The real function adds it, even to a CRD that has no webhook."""
    for key in keys:
        if dig(holder, key) is None and key not in holder:
            holder[key] = {}
        if not isinstance(holder := dig(holder, key), dict):
            raise Declined(f"`{key}` is not a map")
    return holder


def _subjects(binding: Resource) -> list[Resource]:
    """The subjects that have a namespace."""
    subjects = dig(binding, "subjects") or []
    if not isinstance(subjects, list) or not all(isinstance(each, dict) for each in subjects):
        raise Declined("a binding's subjects are not all simple maps")
    return [each for each in subjects if "namespace" in each]


def _reference_to(item: Resource) -> str:
    group = string_at(item, "apiVersion").rpartition("/")[0]
    namespace = string_at(item, "metadata", "namespace")
    name = name if is_string(name := dig(item, "metadata", "name")) else ""
    if "namespace" not in item["metadata"]:
        namespace = "default" if is_namespaced(item) else _NO_NAMESPACE
    return f"{group}/namespaces/{namespace}/{item.get('kind')}/{name}"


def _dependency(item: Resource) -> str:
    return string_at(item, "metadata", "annotations", _DEPENDS_ON)


def _move_dependencies(items: list[Resource], new: str, matcher: str) -> None:
    dependents = list(filter(_dependency, items))
    known = set(map(_reference_to, items)) if dependents else set()
    for item in dependents:
        for reference in (given := _dependency(item)).split(","):
            found = _REFERENCE.fullmatch(reference.strip())
            if found and found[0] in known and matcher in ("", found[2]) and found[2] != new:
                if found[0] != given:
                    raise Declined("the real function leaves a list in `depends-on` as it is")
                strings_at(item, "metadata", "annotations")  # or the real function sees none
                moved = f"{found[1]}/namespaces/{new}/{found[3]}/{found[4]}"
                item["metadata"]["annotations"][_DEPENDS_ON] = moved


def _check_oldest(items: list[Resource], new: str, matcher: str) -> None:
    """Declines what the oldest version answers otherwise than the later ones."""
    references = {_reference_to(each): each for each in items}
    names = {(each["kind"], dig(each, "metadata", "name")) for each in items if "kind" in each}
    for item in items:
        for holder, key, origin in _namespace_fields(item):
            if matcher not in ("", string_at(holder, key) or "default", origin):
                raise Declined(f"{_OLDEST} has no `namespaceMatcher`")
        if item["kind"] in _BINDINGS:
            if not dig(item, "subjects"):
                raise Declined(f"{_OLDEST} adds `subjects` to a binding that has none")
            if is_namespaced(item) and any(each["namespace"] != new for each in _subjects(item)):
                raise Declined(f"{_OLDEST} moves the subjects of a RoleBinding too")
        found = _REFERENCE.fullmatch(_dependency(item))
        if found and found[2] != new and (found[3], found[4]) in names:
            other = references.get(found[0])
            is_exact = other and dig(other, "metadata", "namespace") and is_namespaced(other)
            if not (is_exact and found[1] and is_namespaced(item) and matcher in ("", found[2])):
                raise Declined(f"{_OLDEST} has other rules for `depends-on: {found[0]}`")


handler = as_handler(set_namespace)
