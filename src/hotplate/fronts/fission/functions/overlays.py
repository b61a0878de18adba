"""The pod that an environment or a container function asks for, merged by Fission's rules."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from hotplate.documents.typed import Invalid
from hotplate.fronts.fission.resources import reading, schema
from hotplate.fronts.fission.resources.resource_cache import Unusable
from hotplate.fronts.fission.resources.schema import Object
from hotplate.model.pods import AGENT_CONTAINER, FUNCTION_CONTAINER

_PAIRED = ("containers", "initContainers")
_UNIQUE = ("ports", "env", "volumeMounts", "volumes")
_REFUSED = ("hostNetwork", "hostPID", "hostIPC", "serviceAccountName", "serviceAccount")
_LEFT_OUT = ("ephemeralContainers", "overhead", "readinessGates", "resources", "schedulingGates")
"""Fields that Fission does not pass on, and with which a pod might be refused or never be ready."""
_FETCHER = "fetcher"
_SHARED_VOLUMES = {"userfunc": "/userfunc", "secrets": "/secrets", "configmaps": "/configs"}
_NAMED_PORTS = {"http-env": 8888, "http-fetcher": 8000}


@dataclass(frozen=True, slots=True)
class Pod:
    container: schema.Container
    """The fields of the function's container that hotplate acts on."""
    whole_container: Object
    rest: Object
    """The pod's spec without that container."""
    unread: tuple[str, ...]
    """The paths of the fields that mean nothing outside a cluster."""


def pod_of_environment(environment: schema.Environment) -> Pod:
    """Raises `Unusable`."""
    runtime, name = environment.spec.runtime, environment.metadata.name
    with _reading("spec.runtime"):
        podspec = _merge({}, runtime.podspec)
        listed = {each["name"]: each for each in podspec.get("containers", ())}
        if (given := runtime.container.get("name", "")) in listed:
            name = given
        # There is no fetcher for this entry to change.
        if name != _FETCHER and _FETCHER in listed:
            podspec["containers"].remove(listed[_FETCHER])
        own = _merge({"image": runtime.image}, runtime.container) | {"name": name}
        spec = _merge({"containers": [own]}, podspec)
        _add_what_fission_provides(spec, spec["containers"][0])
        return _split(spec, name, "spec.runtime")


def pod_of_container(function: schema.Function) -> Pod:
    """Raises `Unusable`."""
    with _reading("spec"):
        pod = _split(_merge({}, function.spec.podspec), function.metadata.name, "spec")
    if not pod.container.image or len(pod.container.ports) != 1:
        name = function.metadata.name
        raise Unusable(f"its podspec needs a container named {name}, with an image and one port")
    return pod


@contextlib.contextmanager
def _reading(path: str) -> Iterator[None]:
    try:
        yield
    except Invalid as error:
        raise Unusable(str(error)) from None
    except (TypeError, AttributeError, KeyError):
        raise Unusable(f"{path}.podspec does not have the shape of a pod's spec") from None


def _split(spec: Object, name: str, path: str) -> Pod:
    _check_safety(spec)
    unread: list[str] = []
    own: Object = next((each for each in spec.get("containers", ()) if each["name"] == name), {})
    container = reading.read(schema.Container, own, f"{path}.container", unread)
    _rename_containers(spec, own)
    rest = spec | {"containers": [each for each in spec.get("containers", ()) if each is not own]}
    unread += [f"{path}.podspec.{key}" for key, value in rest.items() if value]
    rest = {key: value for key, value in rest.items() if key not in _LEFT_OUT}
    return Pod(container, own, rest, tuple(unread))


def _add_what_fission_provides(spec: Object, own: Object) -> None:
    """Adds those of Fission's own volumes and named ports that the spec refers to."""
    declared = {each["name"] for each in spec.get("volumes", ())}
    mounts = [mount for each in _containers(spec) for mount in each.get("volumeMounts", ())]
    for name in sorted({each["name"] for each in mounts} & _SHARED_VOLUMES.keys() - declared):
        spec.setdefault("volumes", []).append({"name": name, "emptyDir": {}})
        if all(each["mountPath"] != _SHARED_VOLUMES[name] for each in own.get("volumeMounts", ())):
            mount = {"name": name, "mountPath": _SHARED_VOLUMES[name]}
            own.setdefault("volumeMounts", []).append(mount)
    used = {each.get("port", "") for each in _mappings_in(own)} & _NAMED_PORTS.keys()
    for name in sorted(used - {each.get("name") for each in own.get("ports", ())}):
        own.setdefault("ports", []).append({"name": name, "containerPort": _NAMED_PORTS[name]})


def _rename_containers(spec: Object, own: Object) -> None:
    """Frees the names of hotplate's two containers, and follows the references to any name."""
    others = [each for each in _containers(spec) if each is not own]
    names = {own.get("name"): FUNCTION_CONTAINER}
    for each in others:
        if each["name"] in (FUNCTION_CONTAINER, AGENT_CONTAINER):
            names[each["name"]] = each["name"] = f"{each['name']}-sidecar"
    for each in _mappings_in(spec):
        if (field := each.get("resourceFieldRef")) and field.get("containerName", "") in names:
            field["containerName"] = names[field["containerName"]]


def _containers(spec: Object) -> list[Object]:
    return [each for key in _PAIRED for each in spec.get(key, ())]


def _mappings_in(value: object) -> Iterator[Object]:
    if isinstance(value, dict):
        yield value
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _mappings_in(each)


def _merge(below: Object, above: Object) -> Object:
    """Lays a copy of `above` over `below`."""
    merged = dict(below)
    for key, value in above.items():
        under = below.get(key)
        if value is None or value == []:  # which Fission takes for a missing key
            continue
        if key in _PAIRED:
            by_name = {each["name"]: each for each in under or ()}
            for each in value:
                by_name[each["name"]] = _merge(by_name.get(each["name"], {}), each)
            merged[key] = list(by_name.values())
        elif isinstance(value, dict):
            merged[key] = _merge(under or {}, value)
        elif isinstance(value, list):
            merged[key] = _appended(key, under or [], value)
        elif value != "":
            merged[key] = value
    return merged


def _appended(key: str, below: list[Any], above: list[Any]) -> list[Any]:
    if key in _UNIQUE:
        taken = {each["name"] for each in below if each.get("name")}
        if repeated := taken & {each.get("name") for each in above}:
            raise Unusable(f"its pod has {min(repeated)} twice in {key}")
    return below + [_merge({}, each) if isinstance(each, dict) else each for each in above]


def _check_safety(spec: Object) -> None:
    found = [key for key in _REFUSED if spec.get(key)]
    found += ["hostPath" for each in spec.get("volumes", ()) if "hostPath" in each]
    for container in _containers(spec):
        security = container.get("securityContext", {})
        found += [key for key in ("privileged", "allowPrivilegeEscalation") if security.get(key)]
        found += set(security.get("capabilities", {}).get("add", ())) - {"NET_BIND_SERVICE"}
    if found:
        raise Unusable(f"its pod may not have {found[0]}")
