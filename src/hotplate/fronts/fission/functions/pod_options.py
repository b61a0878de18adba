"""The labels and shapes that Fission gives its Kubernetes objects."""

import hashlib
import json

from hotplate.fronts.fission.functions.overlays import Pod
from hotplate.fronts.fission.resources import schema
from hotplate.fronts.fission.resources.schema import Object
from hotplate.fronts.fission.settings import FissionSettings
from hotplate.model.pods import AGENT_CONTAINER, FUNCTION_CONTAINER, Pairs, PodOptions

GENERATION = "fission.io/function-generation"
SERVED = {"fission.io/served": "true"}
MANAGED_BY = {"fission.io/managed-by": "fission"}

_SET_BY_THE_AGENT = ("name", "image", "command", "args")
_CONTAINER_GRACE = 360
_PER_CONTAINER = (
    "container.apparmor.security.beta.kubernetes.io",
    "container.seccomp.security.alpha.kubernetes.io",
)
_NAMING_A_CONTAINER = (
    "kubectl.kubernetes.io/default-container",
    "kubectl.kubernetes.io/default-logs-container",
)
_POD_INFO = [
    {"path": each, "fieldRef": {"fieldPath": f"metadata.{each}"}} for each in ("name", "namespace")
]


def function_labels(function: schema.Function) -> dict[str, str]:
    metadata = function.metadata
    return {
        "executorType": function.spec.executor,
        "functionName": metadata.name,
        "functionNamespace": metadata.namespace,
        "functionUid": metadata.uid,
        **({schema.VERSION_LABEL: function.version} if function.version else {}),
    }


def for_pool(environment: schema.Environment, pod: Pod, resources: schema.Resources) -> PodOptions:
    metadata, template = environment.metadata, _template(pod, resources, environment)
    runtime = hashlib.sha256(f"{pod.container.image} {template}".encode()).hexdigest()[:16]
    labels = _environment_labels(environment) | {"executorType": schema.POOLMGR, "managed": "true"}
    labels["fission.io/env-runtime-hash"] = runtime
    is_live = bool(metadata.resource_version)
    if is_live:  # Fission's executor would take any pod with this label for its own
        del labels["environmentUid"]
    return PodOptions(
        name=f"poolmgr-{metadata.name}-{metadata.namespace}",
        labels=_pairs(labels),
        annotations=_annotations(metadata, pod),
        pod=template,
        account=schema.FETCHER_ACCOUNT,
        relabel_later=is_live,
    )


def for_specialized(function: schema.Function, settings: FissionSettings) -> PodOptions:
    metadata = function.metadata
    labels = function_labels(function) | {"managed": "false", GENERATION: str(metadata.generation)}
    is_served = settings.function_services and not function.spec.once_only
    return PodOptions(
        name=f"poolmgr-{metadata.name}-{metadata.namespace}",
        labels=_pairs(labels),
        serving_labels=_pairs(SERVED) if is_served else (),
        linger=function.spec.timeout if settings.has_outside_callers else 0,
    )


def for_deployment(
    function: schema.Function,
    environment: schema.Environment | None,
    pod: Pod,
    resources: schema.Resources,
) -> PodOptions:
    metadata = function.metadata
    labels = _environment_labels(environment) if environment else {}
    labels |= metadata.labels | function_labels(function)
    autoscaler = _autoscaler(function.spec.strategy, pod)
    return PodOptions(
        name=f"{function.spec.executor}-{function.version or metadata.name}-{metadata.namespace}",
        labels=_pairs(labels),
        annotations=_annotations(environment.metadata if environment else metadata, pod),
        pod=_template(pod, resources, environment),
        account=schema.FETCHER_ACCOUNT if environment else "",
        service=json.dumps({"metadata": {"labels": labels | MANAGED_BY}}, sort_keys=True),
        autoscaler=json.dumps({"metadata": {"labels": labels}, "spec": autoscaler}),
    )


def _template(pod: Pod, resources: schema.Resources, environment: schema.Environment | None) -> str:
    own = {key: value for key, value in pod.whole_container.items() if key not in _SET_BY_THE_AGENT}
    # Null takes away the memory limit that hotplate would set.
    unlimited = {"memory": None}
    amounts = {"requests": unlimited | resources.requests, "limits": unlimited | resources.limits}
    own |= {"name": FUNCTION_CONTAINER, "resources": amounts}
    grace = environment.spec.termination_grace_period if environment else _CONTAINER_GRACE
    spec: Object = {"terminationGracePeriodSeconds": grace, "enableServiceLinks": True} | pod.rest
    if environment:
        spec.pop("automountServiceAccountToken", None)  # the account may read every Secret
        if secret := environment.spec.imagepullsecret:
            _add(spec, "imagePullSecrets", {"name": secret})
        _add(spec, "volumes", {"name": "podinfo", "downwardAPI": {"items": _POD_INFO}})
        _add(own, "volumeMounts", {"name": "podinfo", "mountPath": "/etc/podinfo"})
    _add(spec, "containers", own)
    _add(spec, "initContainers", {"name": AGENT_CONTAINER, "resources": amounts})
    return json.dumps({"spec": spec}, sort_keys=True)


def _add(to: Object, key: str, item: Object) -> None:
    to[key] = [item, *to.get(key, ())]


def _autoscaler(strategy: schema.ExecutionStrategy, pod: Pod) -> Object:
    spec: Object = {"behavior": strategy.hpa_behavior} if strategy.hpa_behavior else {}
    metrics = list(strategy.hpa_metrics)
    if metrics and strategy.cpu_target:
        target = {"type": "Utilization", "averageUtilization": strategy.cpu_target}
        metrics.insert(0, {"type": "Resource", "resource": {"name": "cpu", "target": target}})
    if metrics:
        spec["metrics"] = [_of_our_container(each, pod.container.name) for each in metrics]
    return spec


def _of_our_container(metric: Object, its_name: str) -> Object:
    measured = metric.get("resource") or metric.get("containerResource")
    if not isinstance(measured, dict) or measured.get("container", its_name) != its_name:
        return metric
    measured = measured | {"container": FUNCTION_CONTAINER}
    return {"type": "ContainerResource", "containerResource": measured}


def _environment_labels(environment: schema.Environment) -> dict[str, str]:
    metadata = environment.metadata
    return metadata.labels | {
        "environmentName": metadata.name,
        "environmentNamespace": metadata.namespace,
        "environmentUid": metadata.uid,
    }


def _annotations(metadata: schema.Metadata, pod: Pod) -> Pairs:
    """A resource's annotations, with our name for its container.

    kubectl's copy of the resource is left out, since its changes would replace pods.
    """
    annotations, name = dict(metadata.annotations), pod.container.name
    annotations.pop("kubectl.kubernetes.io/last-applied-configuration", None)
    for prefix in _PER_CONTAINER:
        annotations.pop(f"{prefix}/fetcher", None)
        if f"{prefix}/{name}" in annotations:
            annotations[f"{prefix}/{FUNCTION_CONTAINER}"] = annotations.pop(f"{prefix}/{name}")
    for key in _NAMING_A_CONTAINER:
        if annotations.get(key) == name:
            annotations[key] = FUNCTION_CONTAINER
    return _pairs(annotations)


def _pairs(mapping: dict[str, str]) -> Pairs:
    return tuple(sorted(mapping.items()))
