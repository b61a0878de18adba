"""The pod that an environment or a container function asks for, merged by Fission's rules."""

from dataclasses import dataclass
from typing import Any

from hotplate.documents.typed import Invalid
from hotplate.fronts.fission.resources import reading, schema
from hotplate.fronts.fission.resources.resource_cache import Unusable
from hotplate.fronts.fission.resources.schema import Object

_PAIRED = ("containers", "initContainers")
_UNIQUE = ("ports", "env", "volumeMounts", "volumes")
_REFUSED = ("hostNetwork", "hostPID", "hostIPC", "serviceAccountName", "serviceAccount")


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
    own = {"containers": [{"image": runtime.image} | runtime.container | {"name": name}]}
    return _split(own, runtime.podspec, name, "spec.runtime")


def pod_of_container(function: schema.Function) -> Pod:
    """Raises `Unusable`."""
    pod = _split({}, function.spec.podspec, function.metadata.name, "spec")
    if not pod.container.image or len(pod.container.ports) != 1:
        name = function.metadata.name
        raise Unusable(f"its podspec needs a container named {name}, with an image and one port")
    return pod


def _split(below: Object, podspec: Object, name: str, path: str) -> Pod:
    unread: list[str] = []
    try:
        spec = _merge(below, podspec)
        _check_safety(spec)
        containers = spec.pop("containers", [])
        own: Object = next((each for each in containers if each["name"] == name), {})
        rest = spec | {"containers": [each for each in containers if each is not own]}
        container = reading.read(schema.Container, own, f"{path}.container", unread)
    except Invalid as error:
        raise Unusable(str(error)) from None
    except (TypeError, AttributeError, KeyError):
        raise Unusable(f"{path}.podspec does not have the shape of a pod's spec") from None
    unread += [f"{path}.podspec.{key}" for key, value in rest.items() if value]
    return Pod(container, own, rest, tuple(unread))


def _merge(below: Object, above: Object) -> Object:
    merged = dict(below)
    for key, value in above.items():
        under = below.get(key)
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
    return below + above


def _check_safety(spec: Object) -> None:
    found = [key for key in _REFUSED if spec.get(key)]
    found += ["hostPath" for each in spec.get("volumes", ()) if "hostPath" in each]
    for container in (each for key in _PAIRED for each in spec.get(key, ())):
        security = container.get("securityContext", {})
        found += [key for key in ("privileged", "allowPrivilegeEscalation") if security.get(key)]
        found += set(security.get("capabilities", {}).get("add", ())) - {"NET_BIND_SERVICE"}
    if found:
        raise Unusable(f"its pod may not have {found[0]}")
