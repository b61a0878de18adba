"""The objects that we make, as plain values."""

import json
import math
from collections.abc import Hashable
from dataclasses import replace

from hotplate import __version__
from hotplate.backends.containers import layout, mounts
from hotplate.backends.kubernetes import names, standalone, volumes
from hotplate.backends.kubernetes.cluster import Cluster
from hotplate.backends.kubernetes.merging import overlay
from hotplate.backends.kubernetes.resources import within_limits
from hotplate.backends.sandbox import NOBODY, SLOT
from hotplate.clients.kubernetes.api import Object
from hotplate.model.function import Environment, Function, Strategy, Template, WebServer
from hotplate.model.image import Image
from hotplate.model.pods import (
    AGENT_CONTAINER,
    FUNCTION_CONTAINER,
    REVISION_LABEL,
    PodOptions,
    legal,
)

BUNDLE_IN_IMAGE = "/opt/hotplate/bundle"

_GRACE = 300
_DEFAULT_CPU_REQUEST = 0.1
_LEAST_CPU_REQUEST = 0.025
_DEFAULT_CPU_TARGET = 80
_KEY_FOLDER = "/.hotplate/key"
CONFINED = {
    "allowPrivilegeEscalation": False,
    "readOnlyRootFilesystem": True,
    "capabilities": {"drop": ["ALL"]},
}
_UNCONFINED = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["NET_RAW"]}}
_LOADED = {"tcpSocket": {"port": layout.LOADED_PORT}, "periodSeconds": 1}
POD = {"apiVersion": "v1", "kind": "Pod"}
DEPLOYMENT = {"apiVersion": "apps/v1", "kind": "Deployment"}
AS_NOBODY = {"runAsUser": NOBODY, "runAsGroup": NOBODY}


def options_in(given: Hashable) -> PodOptions:
    return given if isinstance(given, PodOptions) else PodOptions()


def pool_name(cluster: Cluster, template: Template) -> str:
    environment, settings = template.environment, cluster.settings
    stem = options_in(template.options).name or f"{settings.installation}-pool-{environment.name}"
    same = replace(environment, pool_size=0, dependencies=())
    digests = [each.identity for each in environment.dependencies]
    whole = (replace(template, environment=same), digests, settings.images.of(environment))
    # Only if set, so that other pools keep their names.
    unlisted = [environment.mounts] if environment.mounts else []
    return f"{legal(stem)}-{names.fingerprint(whole, settings_hash(cluster), *unlisted)}"


def function_name(cluster: Cluster, function: Function) -> str:
    """The name of a function's Deployment, and the prefix of its pods' names."""
    installation = cluster.settings.installation
    stem = options_in(function.own_options).name or f"{installation}-{function.name}"
    identity = function.name if function.standalone else names.revision_key(function)
    return f"{legal(stem)}-{names.fingerprint(installation, identity)}"


def settings_hash(cluster: Cluster) -> str:
    """A hash of those settings whose change makes a running pod out of date."""
    settings = cluster.settings
    template = json.dumps(settings.pod_template, sort_keys=True)
    return names.fingerprint(
        settings.installation, settings.agent_image, template, settings.pod_services, __version__
    )


def metadata_of(function: Function) -> Object:
    """The metadata of a pod that is for this function."""
    own = options_in(function.own_options)
    ours = {names.REVISION_KEY: names.revision_key(function), REVISION_LABEL: function.revision}
    ours[names.FUNCTION] = legal(function.name, 63)
    return {"labels": dict(own.labels) | ours, "annotations": dict(own.annotations)}


def pod_template(
    cluster: Cluster,
    template: Template,
    image: Image,
    function: Function | None = None,
    payload: standalone.Payload | None = None,
) -> Object:
    """A pod's template. The operator's wins over our defaults, but not over the agent's needs.

    A standalone function needs its `payload`.
    """
    own = options_in(function.own_options if function else None)
    own_layers = [json.loads(own.pod), {"metadata": metadata_of(function)}] if function else []
    if own.port:
        return overlay(*own_layers, {"metadata": {"labels": cluster.labels}})
    shared = options_in(template.options)
    layers = [
        _defaults(template, image, function),
        volumes.pod_defaults(cluster.settings.installation, template.environment),
        {"spec": {"serviceAccountName": cluster.access.account_of(shared, own)}},
        cluster.settings.pod_template,
        json.loads(shared.pod),
        {"metadata": {"labels": dict(shared.labels), "annotations": dict(shared.annotations)}},
    ]
    layers.insert(0, _least_cpu(*layers, *own_layers))
    mounted = _mounted(json.loads(shared.pod), *own_layers)
    if not (function and payload):
        required = _required(cluster, template, image, mounted)
        return within_limits(overlay(*layers, *own_layers, required))
    load_from = standalone.FOLDERS[standalone.LOAD]
    settings = {"port": standalone.port_of(function), "load_from": load_from}
    pod = overlay(
        *layers, *own_layers, _required(cluster, template, image, mounted, standalone=settings)
    )
    return within_limits(overlay(pod, _standalone(pod, function, payload)))


def sample_pod() -> Object:
    """A pod with a function's defaults, for a dry run."""
    pod = _defaults(Template(Environment("sample")), Image(""), None)
    pod = overlay(_least_cpu(pod), pod)
    for each in (*pod["spec"]["initContainers"], *pod["spec"]["containers"]):
        each["image"] = "hotplate"
    return overlay(pod, {"metadata": {"generateName": "hotplate-"}})


def bare_pod(cluster: Cluster, name: str, template: Object) -> Object:
    metadata = leased(cluster, name, {names.POD: name})
    return overlay(template, {"metadata": metadata, "spec": {"restartPolicy": "Never"}})


def service_name(pod: Object) -> str:
    """The name of a pod's Service. It has part of the uid, as an earlier pod's may linger."""
    return f"{names.name_of(pod)[:56].rstrip('-')}-{pod['metadata']['uid'][:6]}"


def pod_service(cluster: Cluster, pod: Object, options: PodOptions) -> Object:
    port = {"name": "tcp", "port": options.port or layout.AGENT_PORT, "appProtocol": "tcp"}
    selector = cluster.labels | {names.POD: names.name_of(pod)}
    ours = {
        "metadata": _owned_by(cluster, pod, POD) | {"name": service_name(pod)},
        "spec": {"selector": selector, "publishNotReadyAddresses": True},
    }
    return overlay({"spec": {"ports": [port]}}, json.loads(options.service), ours)


def deployment(cluster: Cluster, name: str, role: str, template: Object, replicas: int) -> Object:
    """A Deployment, whose pods are tied to it by the label `role`."""
    if role == names.GROUP and "readinessProbe" not in _function_container(template):
        probed = {"name": FUNCTION_CONTAINER, "readinessProbe": _LOADED}
        template = overlay({"spec": {"containers": [probed]}}, template)
    template = overlay(template, {"metadata": {"labels": {role: name}}})
    return {
        "metadata": leased(cluster, name, template["metadata"]["labels"]),
        "spec": {
            "replicas": replicas,
            "revisionHistoryLimit": 1,
            "selector": {"matchLabels": {role: name}},
            "template": template,
        },
    }


def standalone_deployment(deployment: Object, function: Function) -> Object:
    """Makes a Deployment one that rolls, and gives up no pod before its successor is ready."""
    metadata = {"annotations": {names.STANDALONE: function.name}}
    spec = {"strategy": {"rollingUpdate": {"maxUnavailable": 0}}}
    return overlay(deployment, {"metadata": metadata, "spec": spec})


def group_service(cluster: Cluster, group: Object, function: Function) -> Object:
    entry = function.entry
    port = {"name": "tcp-agent", "port": layout.AGENT_PORT}
    if isinstance(entry, WebServer):
        target = standalone.PORT_NAME if function.standalone else entry.port or layout.AUTO_PORT
        port = {"name": "http", "port": 80, "targetPort": target}
    ours = {
        "metadata": _owned_by(cluster, group, DEPLOYMENT),
        "spec": {"selector": group["spec"]["selector"]["matchLabels"], "ports": [port]},
    }
    return overlay(ours, json.loads(options_in(function.own_options).service))


def autoscaler(cluster: Cluster, group: Object, function: Function) -> Object:
    scaling = function.scaling
    percent = round(scaling.target_cpu or _DEFAULT_CPU_TARGET)
    target = {"type": "Utilization", "averageUtilization": percent}
    cpu = {"name": "cpu", "container": FUNCTION_CONTAINER, "target": target}
    window = min(round(scaling.scale_down_after), 3600)
    spec = {
        "scaleTargetRef": DEPLOYMENT | {"name": names.name_of(group)},
        "minReplicas": max(scaling.min_instances, 1),
        "maxReplicas": scaling.max_instances,
        "metrics": [{"type": "ContainerResource", "containerResource": cpu}],
        "behavior": {"scaleDown": {"stabilizationWindowSeconds": window}},
    }
    ours = {"metadata": _owned_by(cluster, group, DEPLOYMENT), "spec": spec}
    return overlay(ours, json.loads(options_in(function.own_options).autoscaler))


def leased(cluster: Cluster, name: str, labels: Object) -> Object:
    """The metadata of an object that belongs to the installation, with our lease on it."""
    lease, owners = cluster.leases.new(), cluster.installation.as_owner
    return {"name": name, "labels": labels, "annotations": lease, "ownerReferences": owners}


def _owned_by(cluster: Cluster, owner: Object, kind: Object) -> Object:
    references = [reference_to(owner, kind)]
    return {"name": names.name_of(owner), "labels": cluster.labels, "ownerReferences": references}


def reference_to(owner: Object, kind: Object) -> Object:
    return kind | {"name": names.name_of(owner), "uid": owner["metadata"]["uid"]}


def _defaults(template: Template, image: Image, function: Function | None) -> Object:
    """A pod's defaults, at the Pod Security Standard `restricted` or, unconfined, `baseline`."""
    scaling = function.scaling if function else None
    request = (scaling and scaling.cpu_request) or template.cpu
    if not request and scaling and scaling.strategy is Strategy.DEDICATED:
        request = _DEFAULT_CPU_REQUEST  # or its autoscaler would have nothing to measure against
    limits = {"memory": str(template.memory), "cpu": _cores(template.cpu)}
    resources = {"limits": limits, "requests": limits | {"cpu": _cores(request)}}
    # Kubernetes can tell that a user is not root only from its number.
    user, _, group = image.user.partition(":")
    own = {"runAsUser": int(user)} if user.isdigit() and int(user) else None
    if own and group.isdigit():
        own["runAsGroup"] = int(group)
    is_confined = template.environment.is_confined
    security: Object = {"seccompProfile": {"type": "RuntimeDefault"}}
    if is_confined:
        security |= {"runAsNonRoot": True, **(own or AS_NOBODY)}
    if template.own_ports:
        security["sysctls"] = [{"name": "net.ipv4.ip_unprivileged_port_start", "value": "0"}]
    each = {"resources": overlay(resources), "terminationMessagePolicy": "FallbackToLogsOnError"}
    privileges = CONFINED if is_confined else _UNCONFINED
    grace = max(_GRACE, math.ceil(function.timeout) if function else 0)
    spec = {
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "terminationGracePeriodSeconds": grace,
        "securityContext": security,
        "initContainers": [
            {"name": AGENT_CONTAINER, "securityContext": CONFINED | AS_NOBODY, **each}
        ],
        "containers": [{"name": FUNCTION_CONTAINER, "securityContext": privileges, **each}],
    }
    return {"metadata": {"labels": {"app.kubernetes.io/managed-by": "hotplate"}}, "spec": spec}


def _least_cpu(*layers: Object) -> Object:
    """A layer to go beneath these, by which a quota admits the pod and a busy node gives it time.

    A container with only a limit is left alone, since Kubernetes then requests the limit.
    """
    spec, requests = overlay(*layers)["spec"], {"cpu": _cores(_LEAST_CPU_REQUEST)}
    own = {"initContainers": AGENT_CONTAINER, "containers": FUNCTION_CONTAINER}
    unlimited = {
        kind: [{"name": name, "resources": {"requests": requests}}]
        for kind, name in own.items()
        for each in spec.get(kind, ())
        if each.get("name") == name and "cpu" not in each.get("resources", {}).get("limits", ())
    }
    return {"spec": unlimited}


def _mounted(*layers: Object) -> set[str]:
    """The folders of the function's container at which these layers mount a volume."""
    containers = overlay(*layers).get("spec", {}).get("containers", ())
    own = (each for each in containers if each.get("name") == FUNCTION_CONTAINER)
    return {mount.get("mountPath") for each in own for mount in each.get("volumeMounts", ())}


def _required(
    cluster: Cluster, template: Template, image: Image, mounted: set[str], **more: object
) -> Object:
    """A writable folder that is `mounted` keeps its volume. `more` is for the agent's settings."""
    environment, settings = template.environment, cluster.settings
    packages = [layout.set_folder(each) for each in environment.dependencies]
    scratch = mounts.scratch_folders(environment)
    on_disk = (SLOT, *packages, *scratch)
    folders: Object = {"/tmp": {"medium": "Memory"}} | {folder: {} for folder in on_disk}
    for folder in mounted & {"/tmp", *scratch}:
        del folders[folder]
    variables = layout.container_variables(
        template,
        image,
        shared=True,
        secret_file=f"{layout.BUNDLE}/secret",
        awaited=packages,
        **mounts.agent_settings(environment),
        **more,
    )
    install = layout.agent_command("hosted.install", BUNDLE_IN_IMAGE)
    agent = {
        "name": AGENT_CONTAINER,
        "image": settings.agent_image,
        "command": [*install, layout.BUNDLE, f"{_KEY_FOLDER}/key", "$(POD_UID)"],
        "env": [{"name": "POD_UID", "valueFrom": {"fieldRef": {"fieldPath": "metadata.uid"}}}],
        "volumeMounts": [
            {"name": "hotplate-bundle", "mountPath": layout.BUNDLE},
            {"name": "hotplate-key", "mountPath": _KEY_FOLDER, "readOnly": True},
        ],
    }
    function = {
        "name": FUNCTION_CONTAINER,
        "image": environment.pinned or settings.images.of(environment),
        "command": layout.agent_command(),
        # Kubernetes would expand $(NAME).
        "env": [
            {"name": name, "value": value.replace("$", "$$")} for name, value in variables.items()
        ],
        "volumeMounts": [
            {"name": "hotplate-bundle", "mountPath": layout.BUNDLE, "readOnly": True},
            *({"name": f"hotplate-{n}", "mountPath": each} for n, each in enumerate(folders)),
        ],
    }
    key = {"secretName": cluster.installation.secret, "items": [{"key": "key", "path": "key"}]}
    own = [
        {"name": "hotplate-bundle", "emptyDir": {}},
        {"name": "hotplate-key", "secret": key},
        *({"name": f"hotplate-{n}", "emptyDir": each} for n, each in enumerate(folders.values())),
    ]
    pod = {
        "metadata": {
            "labels": cluster.labels | {names.NETWORK: names.network_value(template.network)}
        },
        "spec": {"initContainers": [agent], "containers": [function], "volumes": own},
    }
    return overlay(pod, volumes.pod_mounts(settings.installation, environment))


def _standalone(pod: Object, function: Function, payload: standalone.Payload) -> Object:
    """The layer that makes a whole pod template into a standalone function's."""
    assert function.standalone is not None
    own = _function_container(pod)
    port = {"name": standalone.PORT_NAME, "containerPort": standalone.port_of(function)}
    container: Object = {
        "name": FUNCTION_CONTAINER,
        "ports": [*own.get("ports", ()), port],
        "volumeMounts": payload.mounts(standalone.LOAD),
    }
    if "readinessProbe" in own and getattr(function.entry, "load", None):
        # That probe would pass as soon as the server listens. It begins only after this one.
        others = dict.fromkeys(own.get("startupProbe", ()))
        threshold = {"failureThreshold": math.ceil(function.scaling.start_timeout)}
        container["startupProbe"] = others | _LOADED | threshold
    agent: Object = {"name": AGENT_CONTAINER}
    if fetch := function.standalone.fetch:
        installs = next(
            each for each in pod["spec"]["initContainers"] if each["name"] == agent["name"]
        )
        code = [e for e in own["volumeMounts"] if e["mountPath"] == function.environment.code_at]
        agent["command"] = [*installs["command"], standalone.FOLDERS[standalone.FETCH], *fetch]
        agent["volumeMounts"] = code + payload.mounts(standalone.FETCH)
    spec = {"initContainers": [agent], "containers": [container], "volumes": payload.volumes()}
    return {"spec": spec}


def _function_container(pod: Object) -> Object:
    containers: list[Object] = pod["spec"]["containers"]
    return next(each for each in containers if each["name"] == FUNCTION_CONTAINER)


def _cores(amount: float | None) -> str | None:
    return f"{max(round(amount * 1000), 1)}m" if amount else None
