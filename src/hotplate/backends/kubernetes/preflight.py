"""Whether a cluster can be reached, and allows what the backend needs."""

import asyncio
from collections.abc import Mapping

from hotplate.clients.kubernetes.api import Api, ApiError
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
}


async def examine(variables: Mapping[str, str]) -> list[Facility]:
    """Reports on the cluster for `hotplate doctor`, and changes nothing."""
    try:
        api = await Api.connect(variables, variables.get("HOTPLATE_NAMESPACE"))
        try:
            async with asyncio.timeout(5):
                return [await describe(api), *[await permissions(api, name) for name in _NEEDS]]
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
    return Facility(f"rights: {name}", not lacking, detail, "grant the Role of hotplate's chart")
