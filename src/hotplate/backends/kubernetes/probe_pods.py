"""Small pods that find something out for the server. They run no function."""

import asyncio
import contextlib
import secrets

from hotplate.aio.tasks import finish
from hotplate.backends.containers import layout
from hotplate.backends.kubernetes import manifests, names, status
from hotplate.backends.kubernetes.cluster import Cluster
from hotplate.backends.kubernetes.merging import overlay
from hotplate.clients.kubernetes.api import PODS, ApiError, Object
from hotplate.model.errors import CallError, Reason
from hotplate.model.pods import legal

POLL_INTERVAL = 0.2
START_TIMEOUT = 300.0

_RESOURCES = {
    "limits": {"memory": "64Mi", "cpu": "1"},
    "requests": {"memory": "16Mi", "cpu": "10m"},
}
_OF_FUNCTIONS = dict.fromkeys(("containers", "initContainers", "volumes", "readinessGates"))


def container(name: str, image: str | None, **more: object) -> Object:
    return {
        "name": name,
        "image": image,
        "resources": _RESOURCES,
        "securityContext": manifests.CONFINED | manifests.AS_NOBODY,
        "terminationMessagePolicy": "FallbackToLogsOnError",
        **more,
    }


def policy_probe(cluster: Cluster, *arguments: str) -> Object:
    """The layer of a pod that runs `agent/policy_probe.py`."""
    command = [*layout.agent_command("policy_probe", manifests.BUNDLE_IN_IMAGE), *arguments]
    return {
        "spec": {"containers": [container("probe", cluster.settings.agent_image, command=command)]}
    }


def manifest(cluster: Cluster, name: str, *layers: Object) -> Object:
    """A pod that is scheduled, and pulls its images, as functions' pods are."""
    spec = {
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "securityContext": {"seccompProfile": {"type": "RuntimeDefault"}, "runAsNonRoot": True},
    }
    own = {
        "metadata": {"labels": cluster.labels},
        "spec": _OF_FUNCTIONS | {"terminationGracePeriodSeconds": 0},
    }
    template = overlay({"spec": spec}, cluster.settings.pod_template, own, *layers)
    return manifests.bare_pod(cluster, name, template)


async def run(cluster: Cluster, *layers: Object) -> list[Object]:
    """Runs a pod, and returns how each of its containers ended. Raises `CallError`."""
    name = f"{legal(cluster.settings.installation)}-probe-{secrets.token_hex(4)}"
    api, wanted, made = cluster.api, manifest(cluster, name, *layers), list[Object]()
    ours = [each["name"] for each in wanted["spec"]["containers"]]  # a mesh may add its own

    async def create() -> None:
        made.append(await api.create(PODS, wanted))

    try:
        await finish(create())
        async with asyncio.timeout(START_TIMEOUT):
            began = asyncio.get_running_loop().time()
            # Renewing the lease reads the pod too.
            while not (ends := status.ends(pod := await _renewed(cluster, made[0]), ours)):
                check_start(cluster, pod, asyncio.get_running_loop().time() - began)
                await asyncio.sleep(POLL_INTERVAL * 2)
            return ends
    except TimeoutError:
        raise CallError(Reason.START_FAILED, f"the pod {name} did not end in time") from None
    finally:
        for each in made:
            with contextlib.suppress(ApiError):  # or it goes when its lease lapses
                await finish(api.delete(PODS, each, if_unchanged=False))


def check_start(cluster: Cluster, pod: Object, waited: float) -> None:
    """Raises `CallError` if the pod is not going to start."""
    is_late = waited > cluster.settings.wait_for_node
    if problem := status.start_error(pod) or (is_late and status.unschedulable(pod)):
        raise problem


async def _renewed(cluster: Cluster, pod: Object) -> Object:
    return await cluster.api.patch(PODS, names.name_of(pod), cluster.leases.renewal(pod))
