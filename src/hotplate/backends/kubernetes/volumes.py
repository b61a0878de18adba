"""Functions' volumes in a cluster: claims, folders of the node, and a claim for each named one.

Claims have no owner and are never deleted, so they outlast the installation.
"""

import json
import logging
import posixpath
from collections.abc import Sequence

from hotplate.backends.containers import mounts
from hotplate.backends.kubernetes import names
from hotplate.backends.sandbox import NOBODY
from hotplate.clients.kubernetes.api import Api, ApiError, Object, allowing
from hotplate.model.errors import Reason
from hotplate.model.function import Environment, Function
from hotplate.model.mounts import Volume
from hotplate.model.pods import AGENT_CONTAINER, FUNCTION_CONTAINER, legal

log = logging.getLogger(__name__)

CLAIMS = "api/v1/persistentvolumeclaims"

_SIZE = "1Gi"
_WHOLE_VOLUMES = "/.hotplate/volumes"


class Claims:
    """Makes the claims of named volumes."""

    def __init__(self, api: Api, installation: str) -> None:
        self._api, self._installation = api, installation
        self._known: set[str] = set()

    async def provide(self, functions: Sequence[Function]) -> list[Function]:
        """The functions, each with a defect if it cannot have its mounts."""
        volumes = {mount.volume for each in functions for mount in each.environment.mounts}
        problems = {volume: await self._provide(volume) for volume in volumes}

        def checked(function: Function) -> Function:
            own = (problems[each.volume] for each in function.environment.mounts)
            problem = next(filter(None, own), mounts.unmountable(function.environment))
            return function.with_defect(Reason.START_FAILED, problem) if problem else function

        return list(map(checked, functions))

    async def _provide(self, volume: Volume) -> str | None:
        if volume.is_in_project:
            advice = "give it a claim, a node's absolute path, or neither"
            return f"the volume {volume.name} is in the project, which pods cannot see; {advice}"
        if not volume.is_named:
            return None
        name = claim_name(self._installation, volume)
        try:
            if not await self._api.get(CLAIMS, name):
                with allowing(409):
                    await self._api.create(CLAIMS, self._claim(name, volume))
        except ApiError as error:
            if not (error.is_transient and name in self._known):
                return f"the volume {volume.name} needs the claim {name}: {error.message}"
        if name not in self._known:
            self._known.add(name)
            log.info("the volume %s is kept in the claim %s", volume.name, name)
        return None

    def _claim(self, name: str, volume: Volume) -> Object:
        labels = {names.INSTALLATION: self._installation, names.VOLUME: legal(volume.name, 63)}
        spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": _SIZE}}}
        return {"metadata": {"name": name, "labels": labels}, "spec": spec}


def claim_name(installation: str, volume: Volume) -> str:
    stem = legal(f"{installation}-{volume.project}-{volume.name}", 52)
    return volume.claim or f"{stem}-{names.fingerprint(installation, volume.project, volume.name)}"


def pod_defaults(installation: str, environment: Environment) -> Object:
    """The layer that an operator's pod template may override."""
    volumes = [each.volume for each in environment.mounts if not each.volume.path]
    pod: Object = {"metadata": {}, "spec": {}}
    if any(not each.read_only for each in volumes):  # a new claim is root's alone
        owned = {"fsGroup": NOBODY, "fsGroupChangePolicy": "OnRootMismatch"}
        pod["spec"]["securityContext"] = owned
    if named := next((each for each in volumes if each.is_named), None):
        # Only one node can have such a claim. By project, since a pod may mount several of them.
        labels = {names.VOLUMES_OF: names.fingerprint(installation, named.project)}
        term = {"labelSelector": {"matchLabels": labels}, "topologyKey": "kubernetes.io/hostname"}
        together = {"requiredDuringSchedulingIgnoredDuringExecution": [term]}
        pod["metadata"]["labels"] = labels
        pod["spec"]["affinity"] = {"podAffinity": together}
    return pod


def pod_mounts(installation: str, environment: Environment) -> Object:
    """The layer that mounts each part. The init container has whole volumes, to check the parts."""
    if not environment.mounts:
        return {}
    volumes: dict[str, Object] = {}
    own, checks = [], []
    for mount, target in mounts.targets(environment):
        source, folder = _source(installation, mount.volume)
        # By its source, since a pod that has one claim under two names never starts.
        name = f"hotplate-volume-{names.fingerprint(source)}"
        is_read_only = mount.volume.read_only
        if not is_read_only or name not in volumes:
            volumes[name] = _volume(source, read_only=is_read_only)
        part = posixpath.join(folder, mount.exposed).rstrip("/")
        own.append({"name": name, "mountPath": target, "subPath": part, "readOnly": is_read_only})
        checks.append(
            {
                "name": str(mount),
                "root": f"{_WHOLE_VOLUMES}/{name}/{folder}".rstrip("/"),
                "part": mount.part,
                "is_folder": mount.is_folder,
                "read_only": is_read_only,
                "mode": None if is_read_only else 0o777 if mount.volume.is_named else 0o775,
            }
        )
    agent = {
        "name": AGENT_CONTAINER,
        "env": [{"name": "HOTPLATE_MOUNTS", "value": json.dumps(checks).replace("$", "$$")}],
        "volumeMounts": [{"name": it, "mountPath": f"{_WHOLE_VOLUMES}/{it}"} for it in volumes],
    }
    spec = {
        "initContainers": [agent],
        "containers": [{"name": FUNCTION_CONTAINER, "volumeMounts": own}],
        "volumes": [{"name": name} | each for name, each in volumes.items()],
    }
    return {"spec": spec}


def _source(installation: str, volume: Volume) -> tuple[str, str]:
    """A claim's name or a node's folder, and the volume's folder within that.

    A deployed folder is reached from the allowed one, since the kubelet follows a link in a
    `hostPath` and none that leaves by a `subPath`.
    """
    if not volume.path:
        return claim_name(installation, volume), ""
    top = volume.allowed_in or volume.path
    return top, volume.path.removeprefix(top).strip("/")


def _volume(source: str, *, read_only: bool) -> Object:
    if source[0] == "/":
        return {"hostPath": {"path": source, "type": "Directory"}}
    return {"persistentVolumeClaim": {"claimName": source, "readOnly": read_only}}
