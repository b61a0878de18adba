"""What the built-in functions share: reading a ResourceList, and answering as a command would."""

from collections.abc import Callable
from typing import Any

import yaml

from .editing import rewrite
from .values import LOADER, dig, read
from .yaml_errors import explain

Resource = dict[str, Any]
Answer = tuple[bytes, int, dict[str, str]]

# Which of Kubernetes' own kinds live in a namespace, by their group.
_NAMESPACED = {
    "": "Binding ConfigMap Endpoints Event LimitRange PersistentVolumeClaim Pod PodTemplate "
    "ReplicationController ResourceQuota Secret Service ServiceAccount",
    "apps": "ControllerRevision DaemonSet Deployment ReplicaSet StatefulSet",
    "autoscaling": "HorizontalPodAutoscaler",
    "batch": "CronJob Job",
    "coordination.k8s.io": "Lease",
    "discovery.k8s.io": "EndpointSlice",
    "events.k8s.io": "Event",
    "extensions": "Ingress",
    "networking.k8s.io": "Ingress NetworkPolicy",
    "policy": "PodDisruptionBudget",
    "rbac.authorization.k8s.io": "Role RoleBinding",
    "resource.k8s.io": "ResourceClaim ResourceClaimTemplate",
    "storage.k8s.io": "CSIStorageCapacity",
}
_CLUSTER_WIDE = {
    "": "ComponentStatus Namespace Node PersistentVolume",
    "admissionregistration.k8s.io": "MutatingWebhookConfiguration ValidatingAdmissionPolicy "
    "ValidatingAdmissionPolicyBinding ValidatingWebhookConfiguration",
    "apiextensions.k8s.io": "CustomResourceDefinition",
    "apiregistration.k8s.io": "APIService",
    "certificates.k8s.io": "CertificateSigningRequest",
    "flowcontrol.apiserver.k8s.io": "FlowSchema PriorityLevelConfiguration",
    "networking.k8s.io": "IngressClass",
    "node.k8s.io": "RuntimeClass",
    "policy": "PodSecurityPolicy",
    "rbac.authorization.k8s.io": "ClusterRole ClusterRoleBinding",
    "scheduling.k8s.io": "PriorityClass",
    "storage.k8s.io": "CSIDriver CSINode StorageClass VolumeAttachment",
}
_KNOWN = {
    (group, kind): table is _NAMESPACED
    for table in (_NAMESPACED, _CLUSTER_WIDE)
    for group, kinds in table.items()
    for kind in kinds.split()
}


class Failed(Exception):
    """A built-in function's failure, which becomes an error result and an exit code of 1."""


class ResourceList:
    def __init__(self, document: Resource) -> None:
        self.items: list[Resource] = dig(document, "items") or []
        self.config: Resource = dig(document, "functionConfig") or {}
        self.results: list[Resource] = []
        self.log = ""

    def report(self, severity: str, message: str) -> None:
        self.results.append({"message": message, "severity": severity})

    def config_is(self, version: str, kind: str) -> bool:
        return (self.config.get("apiVersion"), self.config.get("kind")) == (version, kind)


def as_handler(work: Callable[[ResourceList], None]) -> Callable[[Any], Answer]:
    def handler(request: Any) -> Answer:
        try:
            text, root, document = _parse(request.body)
        except (yaml.YAMLError, ValueError, RecursionError) as error:
            return _answer(1, "", f"the input is not a ResourceList: {explain(error)}")
        resources, code = ResourceList(document), 0
        try:
            work(resources)
            if resources.items or dig(document, "items"):
                document["items"] = resources.items
        except Failed as failure:
            resources.report("error", str(failure))
            document, code = read(root), 1
        if resources.results:
            document["results"] = [*(dig(document, "results") or ()), *resources.results]
        return _answer(code, rewrite(text, root, document), resources.log)

    return handler


def group_of(resource: Resource) -> str:
    return str(resource.get("apiVersion", "")).rpartition("/")[0]


def is_namespaced(resource: Resource) -> bool:
    """Whether a resource is namespaced. One of an unknown kind is if it has a namespace."""
    has_one = bool(dig(resource, "metadata", "namespace"))
    return _KNOWN.get((group_of(resource), str(resource.get("kind"))), has_one)


def is_cluster_wide(resource: Resource) -> bool:
    return not _KNOWN.get((group_of(resource), str(resource.get("kind"))), True)


def _parse(body: bytes) -> tuple[str, yaml.Node, Resource]:
    text = body.decode("utf-8-sig").replace("\r\n", "\n")
    text += "" if text.endswith("\n") else "\n"
    root = yaml.compose(text, LOADER)
    document = read(root) if root else None
    if not root or not isinstance(document, dict) or document.get("kind") != "ResourceList":
        raise ValueError("it is not an object of that kind")
    items, config = dig(document, "items") or [], dig(document, "functionConfig") or {}
    if not isinstance(items, list) or not all(isinstance(each, dict) for each in [*items, config]):
        raise ValueError("its items and its functionConfig have to be objects")
    return text, root, document


def _answer(code: int, stdout: str, stderr: str) -> Answer:
    output = stdout.encode()
    headers = {"Exit-Code": str(code), "Stdout-Size": str(len(output))}
    return output + stderr.encode(errors="replace"), 500 if code else 200, headers
