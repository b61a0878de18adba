"""Whether a cluster can be reached, and allows what the backend needs."""

import asyncio
import contextlib
import socket
from collections.abc import Mapping

from hotplate.backends.containers.agent_link import connect
from hotplate.backends.containers.layout import AGENT_PORT
from hotplate.backends.kubernetes import manifests, names, status
from hotplate.backends.kubernetes.cluster import PLATFORM, Installation
from hotplate.clients.kubernetes.api import PODS, SECRETS, Api, ApiError, Object, allowing
from hotplate.model.errors import SetupError
from hotplate.model.facility import Facility

_REVIEWS = "apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
_NEEDS = {
    "pods": [("", "pods", "create delete get list patch watch")],
    "pools": [("apps", "deployments", "create delete get list patch watch")],
    "dedicated": [
        ("", "services", "create"),
        ("autoscaling", "horizontalpodautoscalers", "create patch"),
    ],
    "volumes": [("", "persistentvolumeclaims", "create get")],
    "network": [
        ("networking.k8s.io", "networkpolicies", "create delete get list patch watch"),
        ("", "services", "create get"),
    ],
}
_GRANT = "grant the Role of hotplate's chart"
_TIMEOUT = 10.0
_MOST_NODES = 100


async def examine(variables: Mapping[str, str]) -> list[Facility]:
    """Reports on the cluster for `hotplate doctor`, and changes nothing."""
    installation = variables.get("HOTPLATE_INSTALLATION") or "hotplate"
    try:
        api = await Api.connect(variables, variables.get("HOTPLATE_NAMESPACE"))
        try:
            async with asyncio.timeout(_TIMEOUT):
                found = [await describe(api), *[await permissions(api, name) for name in _NEEDS]]
                found += [await _key(api, installation), await _admission(api)]
                nodes = await _nodes(api)
                found += [_fitting(nodes)] if nodes is not None else []
                return [*found, await _pod_network(api, variables, nodes or [])]
        finally:
            await api.close()
    except (SetupError, ApiError, TimeoutError) as error:
        remedy = "point KUBECONFIG to a cluster, or install hotplate's chart in one"
        return [Facility("Kubernetes", False, str(error) or "it did not answer in time", remedy)]


async def describe(api: Api) -> Facility:
    version = (await api.call("GET", "version")).get("gitVersion")
    return Facility("Kubernetes", True, f"{version} at {api.url}, namespace {api.namespace}")


async def permissions(api: Api, name: str) -> Facility:
    lacking = []
    for group, resource, verbs in _NEEDS[name]:
        for verb in verbs.split():
            asked = {"namespace": api.namespace, "group": group, "resource": resource, "verb": verb}
            review = await api.call("POST", _REVIEWS, {"spec": {"resourceAttributes": asked}})
            lacking += [] if review["status"]["allowed"] else [f"{verb} {resource}"]
    detail = f"may not {', '.join(lacking)}" if lacking else "allowed"
    if name == "network" and not lacking:
        detail += "; whether policies are enforced is checked in each pod that needs one"
    return Facility(f"rights: {name}", not lacking, detail, _GRANT)


async def _key(api: Api, installation: str) -> Facility:
    name = f"{installation}-key"
    try:
        if found := await api.get(SECRETS, name):
            Installation.of(found)
        else:
            await api.call("POST", api.path(SECRETS), {"metadata": {"name": name}}, dryRun="All")
    except (ApiError, SetupError) as error:
        return Facility("key", False, str(error), f"set HOTPLATE_INSTALLATION, or {_GRANT}")
    return Facility("key", True, f"the Secret {name} can be {'read' if found else 'made'}")


async def _admission(api: Api) -> Facility:
    """A dry run meets a missing namespace, a quota and admission rules as a real pod would."""
    try:
        await api.call("POST", api.path(PODS), manifests.sample_pod(), dryRun="All")
    except ApiError as error:
        remedy = "choose another namespace with HOTPLATE_NAMESPACE, or suit it with --pod-template"
        return Facility("admission", False, error.message, remedy)
    return Facility("admission", True, "a pod with the default settings is accepted")


async def _nodes(api: Api) -> list[Object] | None:
    """Some of the nodes, if this account may see them."""
    with allowing(403):
        return list((await api.call("GET", "api/v1/nodes", limit=str(_MOST_NODES)))["items"])
    return None


def _fitting(nodes: list[Object]) -> Facility:
    def fits(node: Object) -> bool:
        taints, info = node["spec"].get("taints", ()), node["status"]["nodeInfo"]
        is_open = all(each["effect"] == "PreferNoSchedule" for each in taints)
        is_alike = f"{info['operatingSystem']}/{info['architecture']}" == str(PLATFORM)
        return is_alike and is_open and status.is_ready(node)

    count = sum(map(fits, nodes))
    detail = f"{count} of {len(nodes)} are ready, untainted and {PLATFORM}, as this machine is"
    remedy = "add such a node, or give tolerations in --pod-template; see also --wait-for-node"
    return Facility("nodes", count > 0, detail, remedy)


async def _pod_network(api: Api, variables: Mapping[str, str], nodes: list[Object]) -> Facility:
    how = None
    if variables.get("KUBERNETES_SERVICE_HOST") and not variables.get("KUBECONFIG"):
        how = "this is a pod of the cluster"
    elif any(map(_is_this_machine, nodes)):
        how = "this machine is one of the nodes"
    elif await _reaches_an_agent(api):
        how = "a function's pod answers"
    detail = how or "this machine is outside the cluster, and reaches no function's pod"
    remedy = (
        "run hotplate in the cluster, as its chart does, unless pods' addresses are routed here"
    )
    return Facility("pods' addresses", bool(how), detail, remedy)


def _is_this_machine(node: Object) -> bool:
    for each in node["status"].get("addresses", ()):
        family = socket.AF_INET6 if ":" in each["address"] else socket.AF_INET
        if each["type"] == "InternalIP":
            with contextlib.suppress(OSError), socket.socket(family) as trial:
                trial.bind((each["address"], 0))
                return True
    return False


async def _reaches_an_agent(api: Api) -> bool:
    with contextlib.suppress(ApiError, OSError):
        query = {"labelSelector": names.INSTALLATION, "fieldSelector": "status.phase=Running"}
        page = await anext(api.pages(PODS, **query))
        if pod := next(filter(status.is_running, page["items"]), None):
            async with asyncio.timeout(2):
                (await connect(status.address(pod) or "", AGENT_PORT)).close()
            return True
    return False
