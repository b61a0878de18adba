"""Which resources live in a namespace, as set-namespace sees it."""

from .resource_list import Resource
from .values import Declined, string_at

# The real function knows each kind only in certain versions.
_NAMESPACED = {
    ("", "v1"): "ConfigMap Endpoints Event LimitRange PersistentVolumeClaim Pod PodAttachOptions "
    "PodExecOptions PodPortForwardOptions PodProxyOptions PodTemplate ReplicationController "
    "ResourceQuota Secret Service ServiceAccount ServiceProxyOptions",
    ("apps", "v1"): "ControllerRevision DaemonSet Deployment ReplicaSet StatefulSet",
    ("autoscaling", "v1"): "Scale",
    ("autoscaling", "v1 v2beta1 v2beta2"): "HorizontalPodAutoscaler",
    ("batch", "v1"): "Job",
    ("batch", "v1 v1beta1"): "CronJob",
    ("coordination.k8s.io", "v1 v1beta1"): "Lease",
    ("discovery.k8s.io", "v1 v1beta1"): "EndpointSlice",
    ("events.k8s.io", "v1 v1beta1"): "Event",
    ("extensions", "v1beta1"): "Ingress",
    ("networking.k8s.io", "v1"): "NetworkPolicy",
    ("networking.k8s.io", "v1 v1beta1"): "Ingress",
    ("policy", "v1 v1beta1"): "PodDisruptionBudget",
    ("rbac.authorization.k8s.io", "v1 v1beta1"): "Role RoleBinding",
    ("storage.k8s.io", "v1beta1"): "CSIStorageCapacity",
}
_CLUSTER_WIDE = {
    ("", "v1"): "ComponentStatus Namespace Node NodeProxyOptions PersistentVolume",
    ("admissionregistration.k8s.io", "v1 v1beta1"): "MutatingWebhookConfiguration "
    "ValidatingWebhookConfiguration",
    ("apiextensions.k8s.io", "v1 v1beta1"): "CustomResourceDefinition",
    ("apiregistration.k8s.io", "v1 v1beta1"): "APIService",
    ("certificates.k8s.io", "v1 v1beta1"): "CertificateSigningRequest",
    ("flowcontrol.apiserver.k8s.io", "v1beta1"): "FlowSchema PriorityLevelConfiguration",
    ("networking.k8s.io", "v1 v1beta1"): "IngressClass",
    ("node.k8s.io", "v1 v1beta1"): "RuntimeClass",
    ("policy", "v1beta1"): "PodSecurityPolicy",
    ("rbac.authorization.k8s.io", "v1 v1beta1"): "ClusterRole ClusterRoleBinding",
    ("scheduling.k8s.io", "v1 v1beta1"): "PriorityClass",
    ("storage.k8s.io", "v1 v1beta1"): "CSIDriver CSINode StorageClass VolumeAttachment",
}
_KNOWN = {
    (group, kind): (table is _NAMESPACED, versions.split())
    for table in (_NAMESPACED, _CLUSTER_WIDE)
    for (group, versions), kinds in table.items()
    for kind in kinds.split()
}


def is_namespaced(resource: Resource) -> bool:
    """Whether a resource is namespaced. One of an unknown kind is if it has a namespace."""
    api_version, kind = string_at(resource, "apiVersion"), string_at(resource, "kind")
    group, _, version = api_version.rpartition("/")
    has_one = "namespace" in resource["metadata"]
    usually, versions = _KNOWN.get((group, kind), (has_one, []))
    if version not in versions and usually != has_one:
        raise Declined(f"the real function may not know the scope of a {kind} of {api_version}")
    return usually
