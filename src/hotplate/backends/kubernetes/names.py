"""The names and labels of what we make."""

import hashlib

from hotplate.clients.kubernetes.api import Object
from hotplate.model.function import Function
from hotplate.model.network import AllowList, NetworkAccess

INSTALLATION = "hotplate.dev/installation"
POOL = "hotplate.dev/pool"
"""The label of a generic pod. Its value is the name of the pool's Deployment."""
REVISION_KEY = "hotplate.dev/holds"
"""The label of a pod that is for a function. Its value is from `revision_key`."""
GROUP = "hotplate.dev/group"
"""The label of a dedicated function's pod. Its value is the name of the Deployment."""
POD = "hotplate.dev/pod"
"""The label of a pod with no Deployment. Its value is the pod's name, for a Service to select."""
RETIRED = "hotplate.dev/retired"
"""The label of a pod that lingers for callers who bypass us. Its value is the port they call."""
FUNCTION = "hotplate.dev/function"
STANDALONE = "hotplate.dev/standalone"
"""The annotation of a standalone function's Deployment. Its value is the function's name."""
VOLUME = "hotplate.dev/volume"
"""The label of a named volume's claim."""
VOLUMES_OF = "hotplate.dev/volumes-of"
"""The label of a pod that mounts a named volume. Those with one value share a node."""
NETWORK = "hotplate.dev/network"
"""The label by which a pod's NetworkPolicy selects it. Its value is from `network_value`."""


def fingerprint(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:10]


def revision_key(function: Function) -> str:
    return fingerprint(function.name, function.revision)


def network_value(access: NetworkAccess) -> str:
    if isinstance(access, AllowList):
        return f"allow-{fingerprint(sorted(set(map(str, access.destinations))))}"
    return access.value


def name_of(item: Object) -> str:
    return str(item["metadata"]["name"])


def label(item: Object | None, key: str) -> str | None:
    value: str | None = (item["metadata"].get("labels") or {}).get(key) if item else None
    return value


def standalone_function(deployment: Object) -> str | None:
    name: str | None = (deployment["metadata"].get("annotations") or {}).get(STANDALONE)
    return name


def deployment_of(pod: Object) -> str | None:
    return label(pod, POOL) or label(pod, GROUP)


def is_same(item: Object, other: Object) -> bool:
    """Whether two objects are versions of one, and not two that have had the same name."""
    return bool(item["metadata"]["uid"] == other["metadata"]["uid"])


def is_deleted(item: Object) -> bool:
    return "deletionTimestamp" in item["metadata"]


def is_leaving(item: Object) -> bool:
    return is_deleted(item) or label(item, RETIRED) is not None
