"""What every part of the backend shares: the API, the installation's key, images and packages."""

import base64
import logging
import platform
import secrets
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from hotplate.agent.handshake import derive
from hotplate.aio.tasks import Tasks
from hotplate.artifacts.bundle import matches_host
from hotplate.artifacts.images import ImageCatalog
from hotplate.artifacts.targets import Target
from hotplate.backends.containers.agent_link import AgentLink
from hotplate.backends.containers.archives import Archives, Start, builder_for
from hotplate.backends.containers.layout import AGENT_PORT
from hotplate.backends.kubernetes import names, status
from hotplate.backends.kubernetes.pod_access import PodAccess
from hotplate.backends.kubernetes.pod_leases import PodLeases
from hotplate.backends.kubernetes.settings import KubernetesSettings
from hotplate.clients.kubernetes.api import SECRETS, Api, Object, allowing
from hotplate.clients.registry import ImageNotFound, RegistryError
from hotplate.engine.backend import BackendListener
from hotplate.model.errors import CallError, ImagePullError, Reason, SetupError
from hotplate.model.function import Dependencies, Environment, Function, Handler
from hotplate.model.image import Image, Platform, Reference

log = logging.getLogger(__name__)

PLATFORM = Platform.of_machine(platform.machine())
"""The platform of the nodes, which is taken to be that of the server."""
UNKNOWN_IMAGE = Image("")


@dataclass(frozen=True, slots=True)
class Installation:
    secret: str
    key: str = field(repr=False)
    uid: str

    @classmethod
    async def find(cls, api: Api, name: str) -> "Installation":
        """Reads the installation's Secret, or makes it. Raises `ApiError` and `SetupError`."""
        secret = f"{name}-key"
        if (found := await api.get(SECRETS, secret)) is None:
            metadata = {"name": secret, "labels": {names.INSTALLATION: name}}
            data = {"key": secrets.token_hex(32)}
            with allowing(409):
                await api.create(SECRETS, {"metadata": metadata, "stringData": data})
            found = await api.call("GET", api.path(SECRETS, secret))
        return cls.of(found)

    @classmethod
    def of(cls, found: Object) -> "Installation":
        """From its Secret. Raises `SetupError`."""
        secret = names.name_of(found)
        key = base64.b64decode((found.get("data") or {}).get("key", "")).strip()
        if len(key) < 16 or not key.isascii():
            raise SetupError(f"the Secret {secret} needs a `key` of 16 or more ASCII characters")
        return cls(secret, key.decode(), found["metadata"]["uid"])

    async def verify(self, api: Api) -> None:
        """Raises `CallError` if the Secret is gone: Kubernetes would delete whatever we make."""
        found = await api.get(SECRETS, self.secret)
        if not found or found["metadata"]["uid"] != self.uid:
            message = f"the Secret {self.secret} has been deleted or replaced; restart the server"
            raise CallError(Reason.START_FAILED, message)

    @property
    def as_owner(self) -> list[Object]:
        """Owner references to the Secret, so that deleting it removes everything else."""
        return [{"apiVersion": "v1", "kind": "Secret", "name": self.secret, "uid": self.uid}]


@dataclass(frozen=True, slots=True)
class Cluster:
    api: Api
    settings: KubernetesSettings
    installation: Installation
    leases: PodLeases
    catalog: ImageCatalog
    listener: BackendListener
    archives: Archives
    start: Start
    access: PodAccess
    ask_a_node: Callable[[str], Awaitable[Image]]
    """Describes an image that the registry will not describe to us."""
    background: Tasks = field(default_factory=Tasks)
    """Requests that nobody waits for, until the server stops."""

    @property
    def labels(self) -> dict[str, str]:
        return {names.INSTALLATION: self.settings.installation}

    @property
    def selector(self) -> str:
        return f"{names.INSTALLATION}={self.settings.installation}"

    def agent_of(self, pod: Object, service: str = "", port: int | None = None) -> AgentLink:
        """A link to the pod, or through its Service. Raises `OSError` while it has no address."""
        if not (address := status.address(pod)):
            raise ConnectionRefusedError("it has no address")
        host = f"{service}.{self.api.namespace}" if service else address
        secret = derive(self.installation.key, pod["metadata"]["uid"])
        return AgentLink(host, port or AGENT_PORT, secret, direct=not service)

    def packages(
        self, dependencies: Dependencies, environment: Environment
    ) -> AbstractAsyncContextManager[Path]:
        """The archive of a set of packages, built in a pod if need be."""
        name = self.settings.images.of(environment)
        image, target = environment.pinned or name, Target.of_image(name, environment.pinned)
        builder = partial(builder_for, environment, self.settings.images, self.start)
        own_uv = matches_host(PLATFORM)
        return self.archives.packages(dependencies, image, builder, own_uv=own_uv, target=target)

    async def look_up_digest(self, name: str) -> str | None:
        reference = Reference.parse(name)
        try:
            return str(reference.pinned((await self.catalog.describe(reference, PLATFORM)).digest))
        except RegistryError as error:
            log.info("%s; leaving %s to the nodes", error, name)
            return None

    async def image_for(self, function: Function) -> Image:
        needed = not isinstance(function.entry, Handler) and not function.entry.argv
        return await self.image(function.environment, needed=needed)

    async def image(self, environment: Environment, *, needed: bool = False) -> Image:
        """Describes an environment's image, if pinned or `needed`. Nodes may pull one we cannot."""
        needed = needed or bool(environment.server and not environment.server.argv)
        if not environment.pinned and not needed:
            return UNKNOWN_IMAGE
        name = environment.pinned or self.settings.images.of(environment)
        try:
            return await self.catalog.describe(Reference.parse(name), PLATFORM)
        except RegistryError as error:
            message = f"cannot look up {name}: {error}"
            if environment.pinned or isinstance(error, ImageNotFound):
                raise ImagePullError(Reason.START_FAILED, message) from None
        try:
            return await self.ask_a_node(name)
        except CallError as error:
            message += f". Nor could a node: {error.message}"
            raise ImagePullError(Reason.START_FAILED, message) from None
