"""What a function's image runs as: a pod from Porch's templates, or a container with the agent."""

import base64
import contextlib
import json
import logging
import platform
from dataclasses import replace
from typing import Protocol

from hotplate.artifacts.images import ImageCatalog
from hotplate.clients import krm
from hotplate.clients.kubernetes.api import SECRETS, Api, ApiError, Object, allowing
from hotplate.clients.registry import RegistryError
from hotplate.fronts.porch.names import CATALOGS, ImageRef
from hotplate.fronts.porch.settings import PorchSettings
from hotplate.fronts.porch.templates import IMAGE_LABEL, Templates
from hotplate.model.errors import CallError, Reason
from hotplate.model.function import Function
from hotplate.model.image import Platform, Reference
from hotplate.model.pods import PodOptions, legal
from hotplate.model.units import parse_size

log = logging.getLogger(__name__)

REFERENCE = "fn.kpt.dev/reference"

_PLATFORM = Platform.of_machine(platform.machine())


class PodSpec(Protocol):
    """Completes a function for its backend. By default there is nothing to add."""

    async def running_images(self) -> list[str]:
        """The images that have pods already."""
        return []

    async def complete(
        self, function: Function, image_ref: ImageRef, overrides: Object
    ) -> Function:
        """The function with all that its sandboxes need. Raises `CallError`."""
        return function

    async def reconcile(self) -> None:
        """Puts back what the next pod will need, should somebody have removed it."""
        return


class AgentPodSpec(PodSpec):
    """The agent runs the entrypoint, so the function is complete as it is."""


class TemplatePodSpec:
    def __init__(
        self, api: Api, templates: Templates, catalog: ImageCatalog, settings: PorchSettings
    ) -> None:
        self._api, self._templates = api, templates
        self._catalog, self._settings = catalog, settings
        self._needs_pull_secret = False

    async def running_images(self) -> list[str]:
        pods = await self._api.call("GET", self._api.path("api/v1/pods"), labelSelector=IMAGE_LABEL)
        annotations = (pod["metadata"].get("annotations") or {} for pod in pods["items"])
        return [each[REFERENCE] for each in annotations if REFERENCE in each]

    async def complete(
        self, function: Function, image_ref: ImageRef, overrides: Object
    ) -> Function:
        settings, reference = self._settings, Reference.parse(str(image_ref))
        try:
            image = await self._catalog.describe(reference, _PLATFORM)
        except RegistryError as error:
            raise CallError(Reason.START_FAILED, str(error)) from None
        if not (entrypoint := image.entrypoint or image.command):
            raise CallError(Reason.START_FAILED, "the image has no entrypoint and no command")
        limit = settings.max_request_body_size
        flags = f"--port {krm.WRAPPER_PORT} --max-request-body-size {limit}"
        arguments = [*flags.split(), "--", *entrypoint]
        pod = self._templates.pod(
            str(image_ref), arguments, settings.wrapper_server_image or "", overrides
        )
        if settings.enable_private_registries and image_ref.prefix not in CATALOGS:
            self._needs_pull_secret = True
            await self._sync_pull_secret()
            secrets = pod["spec"].setdefault("imagePullSecrets", [])
            if (ours := {"name": settings.registry_auth_secret_name}) not in secrets:
                secrets.append(ours)
        name = legal(f"{image_ref.base}-{image_ref.tag.replace('.', '')}")
        options = PodOptions(
            name,
            labels=((IMAGE_LABEL, f"{name}-{image.digest.partition(':')[2][:8]}"),),
            annotations=((REFERENCE, str(image_ref)),),
            pod=json.dumps(pod, sort_keys=True),
            service=json.dumps(self._templates.service(), sort_keys=True),
            port=krm.WRAPPER_PORT,
        )
        environment = replace(function.environment, pinned=str(reference.pinned(image.digest)))
        return replace(
            function, environment=environment, own_options=options, memory=_memory_of(pod)
        )

    async def reconcile(self) -> None:
        try:
            if self._needs_pull_secret:
                await self._sync_pull_secret()
        except ApiError as error:
            log.warning("the pull Secret was not checked: %s", error)

    async def _sync_pull_secret(self) -> None:
        """Copies the registries' logins to a Secret in the pods' namespace, for nodes to use."""
        settings = self._settings
        try:
            logins = settings.registry_auth_secret_path.read_bytes()
        except OSError as error:
            # The image may be public, or the Secret there already.
            log.warning(
                "the pull Secret stays as it is: cannot read %s: %s", error.filename, error.strerror
            )
            return
        secret = {
            "metadata": {"name": settings.registry_auth_secret_name},
            "type": "kubernetes.io/dockerconfigjson",
            "data": {".dockerconfigjson": base64.b64encode(logins).decode()},
        }
        current = await self._api.get(SECRETS, settings.registry_auth_secret_name)
        with allowing(409):  # another replica is doing the same
            if current is None:
                await self._api.create(SECRETS, secret)
            elif current.get("data") != secret["data"]:
                path = self._api.path(SECRETS, settings.registry_auth_secret_name)
                await self._api.call("PUT", path, current | {"data": secret["data"]})


def _memory_of(pod: Object) -> int:
    """The pod's memory limit, which is only for messages. Zero if it has none."""
    with contextlib.suppress(KeyError, ValueError):
        return parse_size(str(pod["spec"]["containers"][0]["resources"]["limits"]["memory"]))
    return 0
