"""The Service and the autoscaler that go with a dedicated function's Deployment."""

from collections.abc import Collection

from hotplate.backends.kubernetes import manifests, names
from hotplate.backends.kubernetes.cluster import Cluster
from hotplate.backends.kubernetes.merging import replacing
from hotplate.clients.kubernetes.api import AUTOSCALERS, SERVICES, Api, Object, allowing
from hotplate.model.function import Function


async def apply(cluster: Cluster, item: Object, function: Function) -> None:
    """`item` is the Deployment as it was, so the function may have lost some of its labels."""
    api, dropped = cluster.api, item["spec"]["template"]["metadata"]["labels"]
    service = manifests.group_service(cluster, item, function)
    if function.standalone:
        await _create_or_patch(api, SERVICES, service, dropped)
    else:
        with allowing(409):
            await api.create(SERVICES, service)
    autoscaler = manifests.autoscaler(cluster, item, function)
    if merged := await _create_or_patch(api, AUTOSCALERS, autoscaler, dropped):
        # A merge keeps the settings that the function has given up.
        spec = replacing(merged["spec"], autoscaler["spec"])
        await api.patch(AUTOSCALERS, names.name_of(item), {"spec": spec})


async def _create_or_patch(
    api: Api, kind: str, item: Object, dropped: Collection[str]
) -> Object | None:
    """Returns the object if it was there already. It then loses the `dropped` labels."""
    with allowing(409):
        await api.create(kind, item)
        return None
    labels = dict.fromkeys(dropped) | item["metadata"]["labels"]
    metadata = item["metadata"] | {"labels": labels}
    return await api.patch(kind, names.name_of(item), item | {"metadata": metadata})
