"""The built-in set-namespace, which moves resources and references to them to a namespace."""

from collections.abc import Iterator
from typing import Any

from .resource_list import Resource, ResourceList, as_handler, group_of, is_namespaced
from .values import dig

_ORIGIN = "internal.kpt.dev/upstream-identifier"
_DEPENDS_ON = "config.kubernetes.io/depends-on"
_NO_NAMESPACE = "~C"
_CRD = ("apiextensions.k8s.io/v1", "CustomResourceDefinition")
_SERVICES = {
    _CRD: ("spec", "conversion", "webhook", "clientConfig", "service"),
    ("apiregistration.k8s.io/v1", "APIService"): ("spec", "service"),
}

NamespaceField = tuple[dict[str, Any], str, str]
"""Where a namespace stands, under which key, and what it was upstream."""


def set_namespace(resources: ResourceList) -> None:
    try:
        new, matcher = _settings(resources)
        items = [each for each in resources.items if not _is_local(each)]
        _check_origins(items, resources, has_matcher=bool(matcher))
    except ValueError as error:
        resources.report("error", str(error))  # and yet it exits with 0, as the original does
        return
    names = {_dependency_name(each) for each in items if is_namespaced(each)}
    changed = []
    for holder, key, origin in (field for each in items for field in _namespace_fields(each)):
        old = dig(holder, key) or "default"
        if origin != _NO_NAMESPACE and (not matcher or matcher in (old, origin)):
            changed += [old] if old != new else []
            holder[key] = new
    for annotations in filter(None, (dig(each, "metadata", "annotations") for each in items)):
        if isinstance(given := dig(annotations, _DEPENDS_ON), str):
            moved = (_moved(each, names, new, matcher) for each in given.split(","))
            annotations[_DEPENDS_ON] = ",".join(moved)
    olds = " ".join(sorted(set(changed)))
    summary = f'namespace [{olds}] updated to "{new}", {len(changed)} value(s) changed'
    resources.report("info", summary if changed else f'all matching namespaces are already "{new}"')


def _settings(resources: ResourceList) -> tuple[str, str]:
    config = resources.config
    if resources.config_is("v1", "ConfigMap"):
        is_package_context = dig(config, "metadata", "name") == "kptfile.kpt.dev"
        config = dig(config, "data") or {}
        new = dig(config, "namespace") or (dig(config, "name") if is_package_context else None)
    elif resources.config_is("fn.kpt.dev/v1alpha1", "SetNamespace"):
        new = dig(config, "namespace")
    else:
        raise ValueError("the functionConfig has to be a ConfigMap or a SetNamespace")
    if not new or not isinstance(new, str):
        raise ValueError("the functionConfig gives no `namespace`")
    return str(new), str(dig(config, "namespaceMatcher") or "")


def _check_origins(items: list[Resource], resources: ResourceList, *, has_matcher: bool) -> None:
    origins = set()
    for item in items:
        name = f"{item.get('kind')} {dig(item, 'metadata', 'name')}"
        if (origin := _origin(item)) is None:
            resources.report("warning", f"{name} has no upstream origin")
        elif is_namespaced(item):
            if origin[0] == _NO_NAMESPACE:
                raise ValueError(f"{name} has a namespace, but its upstream origin has none")
            origins.add(origin[0])
    if len(origins) > 1 and not has_matcher:
        found = ", ".join(sorted(origins))
        raise ValueError(
            f"the resources come from several namespaces ({found}); set `namespaceMatcher`"
        )


def _namespace_fields(item: Resource) -> Iterator[NamespaceField]:
    namespace, name = _origin(item) or ("", "")
    kind = item.get("apiVersion"), item.get("kind")
    if not isinstance(metadata := item.get("metadata"), dict):
        return
    if is_namespaced(item):
        yield metadata, "namespace", namespace
    elif kind == ("v1", "Namespace"):
        yield metadata, "name", name
    elif kind in _SERVICES:
        if isinstance(service := dig(item, *_SERVICES[kind]), dict):
            yield service, "namespace", ""
    elif kind[1] == "ClusterRoleBinding":
        subjects = dig(item, "subjects") or ()
        yield from ((each, "namespace", "") for each in subjects if dig(each, "namespace"))


def _origin(item: Resource) -> tuple[str, str] | None:
    """The namespace and the name that a resource had upstream."""
    parts = str(dig(item, "metadata", "annotations", _ORIGIN) or "").split("|")
    return (parts[2], parts[3]) if len(parts) == 4 else None


def _is_local(item: Resource) -> bool:
    mark = dig(item, "metadata", "annotations", "config.kubernetes.io/local-config")
    return bool(mark) and mark != "false"


def _dependency_name(item: Resource) -> str:
    namespace = dig(item, "metadata", "namespace") or "default"
    name = dig(item, "metadata", "name")
    return f"{group_of(item)}/namespaces/{namespace}/{item.get('kind')}/{name}"


def _moved(reference: str, names: set[str], new: str, matcher: str) -> str:
    parts = reference.split("/")
    if reference.strip() in names and matcher in ("", parts[2]):
        parts[2] = new
    return "/".join(parts)


handler = as_handler(set_namespace)
