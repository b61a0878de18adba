"""What `hotplate doctor` reports of the daemon, on which it tries two containers."""

import contextlib
import secrets
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from hotplate.artifacts.bundle import Bundles
from hotplate.artifacts.dependency_sets import DependencySets
from hotplate.artifacts.images import ImageCatalog
from hotplate.backends.containers import layout
from hotplate.backends.containers.archives import Archives
from hotplate.backends.containers.image_resolution import DefaultImages
from hotplate.backends.docker.api import DockerApi, DockerError
from hotplate.backends.docker.backend import DockerBackend
from hotplate.backends.docker.endpoint import find_endpoint
from hotplate.backends.docker.networks import leaving_no_network
from hotplate.backends.docker.preflight import SEPARATION, unreachable
from hotplate.backends.docker.settings import ConnectMode, DockerSettings
from hotplate.clients.registry import Registries, RegistrySettings
from hotplate.model.errors import CallError, SetupError
from hotplate.model.facility import Facility
from hotplate.model.function import NO_RUNTIME, Environment, Template
from hotplate.model.image import Reference
from hotplate.model.language import NODE, PYTHON

_TRIAL = "test container"
_CONNECT = "import socket, sys; socket.create_connection((*sys.argv[1:],), 0.5)"


async def examine(variables: Mapping[str, str]) -> list[Facility]:
    """Reports on the daemon. It pulls nothing, and leaves nothing there."""
    try:
        settings = _settings(variables)
        api = DockerApi(find_endpoint(variables))
        try:
            await api.negotiate_version()
            async with leaving_no_network(api):
                with tempfile.TemporaryDirectory(prefix="hotplate-") as folder:
                    return await _examine(api, settings, Path(folder))
        finally:
            await api.close()
    except (SetupError, DockerError) as error:
        return [unreachable(error)]


def _settings(variables: Mapping[str, str]) -> DockerSettings:
    """The settings that a server would take from these variables. Raises `SetupError`."""
    try:
        image = Reference.parse(variables.get("HOTPLATE_PYTHON_IMAGE") or PYTHON.default_image)
        reach = ConnectMode(variables.get("HOTPLATE_DOCKER_REACH") or ConnectMode.AUTO)
    except ValueError as error:
        raise SetupError(str(error)) from None
    images = DefaultImages(str(image), NODE.default_image)
    runtime = variables.get("HOTPLATE_DOCKER_RUNTIME")
    return DockerSettings(secrets.token_hex(8), images, variables, runtime, reach)


async def _examine(api: DockerApi, settings: DockerSettings, folder: Path) -> list[Facility]:
    archives = Archives(folder / "sandboxes", DependencySets(folder / "sets"), {})
    catalog = ImageCatalog(Registries(RegistrySettings(settings.variables)), folder)
    backend = DockerBackend(settings, archives, catalog, Bundles(folder / "bundle"))
    try:
        await backend.open(cast(Any, None))  # it has nothing to pull or build
        if not backend.protections[0].active:
            return backend.protections
        return await _with_trial(api, backend, settings.images.python)
    finally:
        await backend.close()


async def _with_trial(api: DockerApi, backend: DockerBackend, name: str) -> list[Facility]:
    """The daemon's own account of itself, corrected by what happens to real containers."""
    found = backend.protections
    if not (image := await _local_image(api, name)):
        detail = f"none was tried, since the engine does not have {name} yet"
        return [*found, Facility(_TRIAL, False, detail, f"docker pull {name}")]
    try:
        connects = await _one_reaches_another(api, backend, name, image)
    except (CallError, OSError) as error:
        failed = replace(found[0], active=False, detail=f"{found[0].detail}: {error}")
        return [replace(failed, remedy="see docs/server/docker.md"), *found[1:]]
    for index, each in enumerate(found):
        if connects and each.name == SEPARATION and each.active:
            detail = "one container reached another, though their network forbids it"
            remedy = "turn on `iptables` in daemon.json, and net.bridge.bridge-nf-call-iptables"
            found[index] = replace(each, active=False, detail=detail, remedy=remedy)
    return [*found, Facility(_TRIAL, True, f"{name} started, and answered")]


async def _local_image(api: DockerApi, name: str) -> str | None:
    """The id of the image, or of any of its repository: a server pulls by digest, with no tag."""
    if image := await api.find(f"images/{name}/json"):
        return str(image["Id"])
    wanted = f"{Reference.parse(name).name}@"
    for each in await api.call("GET", "images/json"):
        with contextlib.suppress(ValueError):  # an image with no name is listed as <none>@<none>
            listed = map(Reference.parse, each["RepoDigests"] or ())
            if any(str(reference).startswith(wanted) for reference in listed):
                return str(each["Id"])
    return None


async def _one_reaches_another(
    api: DockerApi, backend: DockerBackend, name: str, image_id: str
) -> bool:
    template = Template(Environment("doctor", NO_RUNTIME, image=name, pinned=image_id))
    async with contextlib.AsyncExitStack() as stack:
        first = await backend.start("doctor", template)
        stack.push_async_callback(first.stop)
        second = await backend.start("doctor", template)
        stack.push_async_callback(second.stop)
        container = second.location.removeprefix("container ")
        described = await api.call("GET", f"containers/{container}/json")
        [network] = described["NetworkSettings"]["Networks"].values()
        python = layout.agent_command()[:-2]  # the bundle's, without the agent and its module
        command = [*python, "-c", _CONNECT, network["IPAddress"], str(layout.AGENT_PORT)]
        return await first.link.run(command, {}, len) == 0
