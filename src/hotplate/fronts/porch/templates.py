"""The templates that a function's pod and its Service are made from."""

import copy
import logging
from collections.abc import Callable

import yaml

from hotplate.clients import krm
from hotplate.clients.kubernetes.api import Api, ApiError, Object, allowing
from hotplate.clients.kubernetes.watch import Watch
from hotplate.fronts.porch.live_configs import GROUP
from hotplate.fronts.porch.settings import WRAPPER_FOLDER
from hotplate.fronts.porch.wrapper_bundle import MOUNTED_AT
from hotplate.guest.porch.builtins.yaml_errors import explain
from hotplate.model.errors import CallError, Reason, SetupError

log = logging.getLogger(__name__)

IMAGE_LABEL = "fn.kpt.dev/image"
VERSION = "fn.kpt.dev/template-version"

_POD = ("api/v1/podtemplates", "base-pod-template")
_SERVICE = (f"{GROUP}/servicetemplates", "base-service-template")
_SERVICE_TYPE = {"apiVersion": GROUP.removeprefix("apis/"), "kind": "ServiceTemplate"}
_POLICY = "terminationMessagePolicy"
_POD_KEYS = ("serviceAccountName", "securityContext")
_CONTAINER_KEYS = ("env", "envFrom")


def default_pod(wrapper_folder: str = WRAPPER_FOLDER) -> Object:
    mounts = [{"name": "wrapper-server-tools", "mountPath": MOUNTED_AT}]
    probe = [f"{MOUNTED_AT}/grpc-health-probe", "-addr", f"localhost:{krm.WRAPPER_PORT}"]
    variables = {
        "OTEL_METRICS_EXPORTER": "prometheus",
        "OTEL_TRACES_EXPORTER": "none",
        "OTEL_EXPORTER_PROMETHEUS_HOST": "0.0.0.0",
    }
    init = {"name": "copy-wrapper-server", "image": "replaced", "volumeMounts": mounts}
    init["command"] = ["cp", "-a", f"{wrapper_folder}/.", MOUNTED_AT]
    function = {
        "name": "function",
        "image": "replaced",
        "command": [f"{MOUNTED_AT}/wrapper-server"],
        "env": [{"name": name, "value": value} for name, value in variables.items()],
        "readinessProbe": {"exec": {"command": probe}},
        "volumeMounts": mounts,
    }
    return {
        "metadata": {"annotations": {"cluster-autoscaler.kubernetes.io/safe-to-evict": "true"}},
        "spec": {
            "initContainers": [init | {"imagePullPolicy": "IfNotPresent"}],
            "containers": [function],
            "volumes": [{"name": "wrapper-server-tools", "emptyDir": {}}],
        },
    }


def default_service() -> Object:
    port = {"port": krm.WRAPPER_PORT, "protocol": "TCP", "targetPort": krm.WRAPPER_PORT}
    return {"spec": {"type": "ClusterIP", "ports": [port], "selector": {IMAGE_LABEL: "replaced"}}}


class Templates:
    def __init__(
        self, api: Api, on_change: Callable[[], None], wrapper_folder: str = WRAPPER_FOLDER
    ) -> None:
        self._api, self._on_change = api, on_change
        self._watches = {
            each: Watch(api, each[0], "", lambda *_: on_change()) for each in (_POD, _SERVICE)
        }
        self._defaults = {_POD: default_pod(wrapper_folder), _SERVICE: default_service()}
        self._config_map: str | None = None
        self._given: dict[tuple[str, str], Object] = {}
        """The templates that the ConfigMap has."""
        self._version = "inline-v1"

    async def open(self, config_map: str | None) -> None:
        """Reads the templates, or an older Porch's ConfigMap. Raises `ApiError`, `SetupError`."""
        if config_map:
            self._config_map = config_map
            await self._read_config_map(config_map)
            return
        for (kind, name), watch in self._watches.items():
            if not await watch.is_available():
                log.info("the usual %s is used: %s", name, watch.problem)
            elif name not in watch.items:
                template = self._defaults[kind, name]
                default: Object = {"metadata": {"name": name}, "template": template}
                if kind == _SERVICE[0]:
                    default |= _SERVICE_TYPE
                with allowing(403, 409):
                    watch.items[name] = await self._api.create(kind, default)

    async def refresh(self) -> None:
        """Reads the ConfigMap again, if there is one. Porch's Role does not allow a watch."""
        try:
            if self._config_map and await self._read_config_map(self._config_map):
                self._on_change()
        except (ApiError, SetupError) as error:
            log.warning("the templates stay as they are: %s", error)

    async def close(self) -> None:
        for watch in self._watches.values():
            await watch.close()

    def service(self) -> Object:
        service = self._current(_SERVICE)[0]
        service.get("spec", {}).pop("selector", None)  # the backend has a label for each pod
        return service

    def pod(self, image: str, arguments: list[str], wrapper: str, overrides: Object) -> Object:
        """The pod for an image, with `wrapper` as its init image. Raises `CallError`."""
        pod, version = self._current(_POD)
        pod["metadata"].setdefault("annotations", {})[VERSION] = version
        spec = pod["spec"]
        containers = spec.get("containers", ())
        function = next((each for each in containers if each.get("name") == "function"), None)
        if function is None:
            message = "the pod template has no container called function"
            raise CallError(Reason.START_FAILED, message)
        function["image"] = image
        if "@" not in image:
            function["imagePullPolicy"] = "Always"  # or a node would keep to what a tag used to be
        escaped = (each.replace("$", "$$") for each in arguments)
        function["args"] = [*function.get("args", ()), *escaped]
        for init in spec.get("initContainers", ())[:1]:
            if _POD not in self._given or not init.get("image"):  # Porch keeps a ConfigMap's
                init["image"] = wrapper
            _override(init, overrides.get("initContainer") or {})
        _override(spec["containers"][0], overrides.get("container") or {})
        # Kubernetes writes `File` into every PodTemplate, so there it is nobody's choice.
        is_stored = _POD[1] in self._watches[_POD].items
        for each in (*spec.get("initContainers", ()), *spec["containers"]):
            if is_stored or _POLICY not in each:
                each[_POLICY] = "FallbackToLogsOnError"  # or a failed start gives no cause
        spec |= {key: overrides[key] for key in _POD_KEYS if overrides.get(key)}
        return pod

    def _current(self, which: tuple[str, str]) -> tuple[Object, str]:
        found = self._watches[which].items.get(which[1])
        fallback = self._given.get(which, self._defaults[which])
        template = copy.deepcopy(found.get("template", {}) if found else fallback)
        metadata = template.get("metadata") or {}
        kept = {key: metadata[key] for key in ("labels", "annotations") if metadata.get(key)}
        version = found["metadata"]["resourceVersion"] if found else self._version
        return {"metadata": kept, "spec": template.get("spec") or {}}, version

    async def _read_config_map(self, name: str) -> bool:
        """Returns whether it has changed. Raises `ApiError` and `SetupError`."""
        path = f"api/v1/namespaces/{self._api.own_namespace}/configmaps/{name}"
        found = await self._api.call("GET", path)
        if (version := found["metadata"]["resourceVersion"]) == self._version:
            return False
        given = {}
        for which, key in ((_POD, "template"), (_SERVICE, "serviceTemplate")):
            if text := (found.get("data") or {}).get(key):
                try:
                    given[which] = dict(yaml.safe_load(text))
                except (yaml.YAMLError, ValueError, TypeError) as error:
                    message = f"{key} in the ConfigMap {name} is not valid: {explain(error)}"
                    raise SetupError(message) from None
        self._given, self._version = given, version
        return True


def _override(container: Object, given: Object) -> None:
    container |= {key: given[key] for key in _CONTAINER_KEYS if given.get(key)}
    if resources := {key: value for key, value in (given.get("resources") or {}).items() if value}:
        container["resources"] = container.get("resources", {}) | resources
