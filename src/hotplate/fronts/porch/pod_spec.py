"""The pod that a function's image runs as in a cluster, made from Porch's templates."""

import base64
import contextlib
import json
import logging
import platform
from dataclasses import dataclass, replace

from hotplate.artifacts.images import ImageCatalog
from hotplate.clients import krm
from hotplate.clients.kubernetes.api import PODS, SECRETS, Api, ApiError, Object, allowing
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


@dataclass(eq=False, repr=False)
class TemplatePodSpec:
    api: Api
    templates: Templates
    catalog: ImageCatalog
    settings: PorchSettings
    _needs_pull_secret = False

    async def running_images(self) -> list[str]:
        """The images that have pods already."""
        pods = await self.api.items(PODS, labelSelector=IMAGE_LABEL)
        annotations = (pod["metadata"].get("annotations") or {} for pod in pods)
        return [each[REFERENCE] for each in annotations if REFERENCE in each]

    async def complete(self, function: Function, ref: ImageRef, overrides: Object) -> Function:
        """The function with all that its pods need. Raises `CallError`."""
        settings, reference = self.settings, Reference.parse(str(ref))
        try:
            image = await self.catalog.describe(reference, _PLATFORM)
        except RegistryError as error:
            raise CallError(Reason.START_FAILED, str(error)) from None
        if not (entrypoint := image.entrypoint or image.command):
            raise CallError(Reason.START_FAILED, "the image has no entrypoint and no command")
        limit = settings.max_request_body_size
        flags = ["--port", str(krm.WRAPPER_PORT), "--max-request-body-size", str(limit)]
        arguments = [*flags, "--", *entrypoint]
        wrapper = settings.wrapper_server_image or ""
        pod = self.templates.pod(str(ref), arguments, wrapper, overrides)
        if settings.enable_private_registries and ref.prefix not in CATALOGS:
            self._needs_pull_secret = True
            await self._sync_pull_secret()
            secrets = pod["spec"].setdefault("imagePullSecrets", [])
            if (ours := {"name": settings.registry_auth_secret_name}) not in secrets:
                secrets.append(ours)
        name = legal(f"{ref.base}-{ref.tag.replace('.', '')}")
        options = PodOptions(
            name,
            labels=((IMAGE_LABEL, f"{name}-{image.digest.partition(':')[2][:8]}"),),
            annotations=((REFERENCE, str(ref)),),
            pod=json.dumps(pod, sort_keys=True),
            service=json.dumps(self.templates.service(), sort_keys=True),
            port=krm.WRAPPER_PORT,
            fresh_names=True,
        )
        pinned = replace(function.environment, pinned=str(reference.pinned(image.digest)))
        return replace(function, environment=pinned, own_options=options, memory=_memory_of(pod))

    async def reconcile(self) -> None:
        """Puts back what the next pod will need, and looks for changes that no watch reports."""
        await self.templates.refresh()
        try:
            if self._needs_pull_secret:
                await self._sync_pull_secret()
        except ApiError as error:
            log.warning("the pull Secret was not checked: %s", error)

    async def _sync_pull_secret(self) -> None:
        """Copies the registries' logins to a Secret in the pods' namespace, for nodes to use."""
        file = self.settings.registry_auth_secret_path
        name = self.settings.registry_auth_secret_name
        try:
            logins = file.read_bytes()
        except OSError as error:
            # The image may be public, or the Secret there already.
            log.warning("the pull Secret stays as it is: cannot read %s: %s", file, error.strerror)
            return
        secret = {
            "metadata": {"name": name},
            "type": "kubernetes.io/dockerconfigjson",
            "data": {".dockerconfigjson": base64.b64encode(logins).decode()},
        }
        current = await self.api.get(SECRETS, name)
        with allowing(409):  # another replica is doing the same
            if current is None:
                await self.api.create(SECRETS, secret)
            elif current.get("data") != secret["data"]:
                path = self.api.path(SECRETS, name)
                await self.api.call("PUT", path, current | {"data": secret["data"]})


def _memory_of(pod: Object) -> int:
    """The pod's memory limit, which is only for messages. Zero if it has none."""
    with contextlib.suppress(KeyError, ValueError):
        return parse_size(str(pod["spec"]["containers"][0]["resources"]["limits"]["memory"]))
    return 0
