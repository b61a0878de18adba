"""The entry point of `--backend docker`."""

import hashlib
import os
import socket

from hotplate.artifacts.bundle import Bundles
from hotplate.backends.containers.image_resolution import DefaultImages
from hotplate.backends.docker.backend import DockerBackend
from hotplate.backends.docker.settings import ConnectMode, DockerSettings
from hotplate.backends.docker.trial import examine
from hotplate.backends.plugin import BackendPlugin, Folders, archives, image_catalog
from hotplate.settings import RunSettings

MEMORY_SHARE = 0.75


def _create(settings: RunSettings, folders: Folders) -> DockerBackend:
    # A run has no state of its own to be known by, so all of one user's runs clear up together.
    user = f"{socket.gethostname()} {os.getuid()}".encode()
    identity = user if folders.is_single_run else folders.state.own_key()
    own = DockerSettings(
        owner=hashlib.sha256(identity).hexdigest()[:16],
        shares_owner=folders.is_single_run,
        images=DefaultImages(settings.python_image, settings.node_image),
        variables=settings.variables,
        runtime=settings.docker_runtime,
        reach=ConnectMode(settings.docker_reach),
        host_config=settings.docker_host_config,
        parallel_starts=settings.max_parallel_starts,
        volumes=folders.caches.volumes,
        server=folders.state.working.number,
        is_another_running=folders.state.working.is_another_s,
    )
    catalog = image_catalog(settings, folders.caches)
    bundles = Bundles(folders.caches.image_cache / "bundle")
    return DockerBackend(own, archives(settings, folders), catalog, bundles)


async def _memory_budget(backend: DockerBackend, machine_memory: int) -> int:
    return int(MEMORY_SHARE * (await backend.memory() or machine_memory))


plugin = BackendPlugin(_create, runs_images=True, memory_budget=_memory_budget, preflight=examine)
