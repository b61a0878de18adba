"""Puts an engine together, and loads a project for it."""

import contextlib
import hashlib
import os
import socket
from collections.abc import AsyncIterator, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from hotplate.app.settings import RunSettings
from hotplate.artifacts.bundle import Bundles
from hotplate.artifacts.dependency_sets import DependencySets
from hotplate.artifacts.images import ImageCatalog
from hotplate.artifacts.snapshots import Snapshots
from hotplate.backends.containers.archives import Archives
from hotplate.backends.containers.image_resolution import DefaultImages
from hotplate.backends.docker.backend import DockerBackend
from hotplate.backends.docker.settings import ConnectMode, DockerSettings
from hotplate.backends.kubernetes.backend import KubernetesBackend
from hotplate.backends.kubernetes.settings import KubernetesSettings, read_pod_template
from hotplate.backends.process.backend import ProcessBackend
from hotplate.backends.process.machine import MachineMemory
from hotplate.clients.registry import Registries, RegistrySettings
from hotplate.engine.backend import Provider
from hotplate.engine.core import Engine, EngineSettings
from hotplate.engine.observer import Observer
from hotplate.engine.runtime import Runtime
from hotplate.model.errors import SetupError
from hotplate.project.load import LoadContext, Project, load_project
from hotplate.runtimes.agent.session import AgentRuntime
from hotplate.runtimes.http.session import HttpRuntime
from hotplate.store.keepalive import KeepAliveFile
from hotplate.store.state_folder import StateFolder
from hotplate.store.state_location import state_home

PROCESS_OVERCOMMIT = 4
"""Forks share most of their pages, and few come near their limit."""
DOCKER_SHARE = 0.75


@dataclass(frozen=True, slots=True)
class Folders:
    state: StateFolder
    caches: StateFolder
    """The same, but for a single run, whose state goes with it."""
    private: Sequence[Path] = ()
    """What else a process must not see."""
    part: str = ""
    """Tells apart several engines that have the same backend."""

    @property
    def is_single_run(self) -> bool:
        return self.state is not self.caches


def load(settings: RunSettings, state: StateFolder, path: Path | None = None) -> Project:
    """The one at `path`, or else the one that the settings name. This blocks."""
    surroundings = LoadContext(
        snapshot=Snapshots(state.snapshots).take,
        variables=settings.variables,
        revision_key=state.key(),
        private=private_paths(state),
        limits=settings.limits,
    )
    return load_project(path or settings.path, surroundings)


@contextlib.asynccontextmanager
async def running_engine(
    settings: RunSettings,
    folders: Folders,
    observers: Iterable[Observer],
    runtime: Runtime | None = None,
    *,
    needs_agent: bool = True,
) -> AsyncIterator[tuple[Engine, Provider]]:
    if settings.backend == "kubernetes" and needs_agent and not settings.containers.agent_image:
        raise SetupError("pods get their agent from hotplate's image; name it with --agent-image")
    machine = MachineMemory()
    backend: Provider
    budget: int | None = None
    is_short = None if settings.backend == "kubernetes" else machine.is_short
    if settings.backend == "docker":
        backend = docker = _docker(settings, folders)
        budget = int(DOCKER_SHARE * (await docker.memory() or machine.usable))
    elif settings.backend == "kubernetes":
        backend = _kubernetes(settings, folders)
    else:
        backend = _process(settings, folders)
        budget = PROCESS_OVERCOMMIT * machine.usable
    engine_name = f"{settings.backend}-{folders.part}".removesuffix("-")
    own = EngineSettings(
        settings.memory_budget or budget,
        settings.limits,
        is_short,
        auto_idle=settings.auto_idle,
        notebook=KeepAliveFile(folders.state.learned / f"{engine_name}.jsonl"),
    )
    runtime = runtime or HttpRuntime(AgentRuntime(settings.limits))
    async with Engine(backend, runtime, observers, own) as engine:
        missing = [each for each in backend.protections if each.required and not each.active]
        if missing and settings.require_isolation:
            lines = (
                f"\n  {each.name}: {each.detail}\n    remedy: {each.remedy}" for each in missing
            )
            raise SetupError("--require-isolation is set, but this is missing:" + "".join(lines))
        yield engine, backend


def private_paths(state: StateFolder) -> list[Path]:
    # Its parts too, in case the state folder is the project's folder itself.
    # And our own output, which could otherwise change a source each time that it was reloaded.
    outputs = [Path(f"/dev/fd/{number}").resolve() for number in (1, 2)]
    return [state.path, *state.parts(), state_home(), *filter(Path.is_file, outputs)]


def _process(settings: RunSettings, folders: Folders) -> ProcessBackend:
    return ProcessBackend(
        folders.state.sandboxes / "process",
        [*private_paths(folders.state), *folders.private],
        sets=DependencySets(folders.caches.dependency_sets),
        variables=settings.variables,
        learners=folders.state.preloads,
    )


def _docker(settings: RunSettings, folders: Folders) -> DockerBackend:
    containers = settings.containers
    # A run has no state of its own to be known by, so all of one user's runs clear up together.
    identity = f"{socket.gethostname()} {os.getuid()}".encode()
    own = DockerSettings(
        owner=hashlib.sha256(
            identity if folders.is_single_run else folders.state.key()
        ).hexdigest()[:16],
        shares_owner=folders.is_single_run,
        images=DefaultImages(containers.python_image, containers.node_image),
        variables=settings.variables,
        runtime=containers.docker_runtime,
        reach=ConnectMode(containers.docker_reach),
        host_config=containers.docker_host_config,
        parallel_starts=containers.max_parallel_starts,
    )
    bundles = Bundles(folders.caches.image_cache / "bundle")
    return DockerBackend(own, _supplies(settings, folders), catalog(settings, folders), bundles)


def _kubernetes(settings: RunSettings, folders: Folders) -> KubernetesBackend:
    given = settings.containers
    own = KubernetesSettings(
        agent_image=given.agent_image,
        images=DefaultImages(given.python_image, given.node_image),
        variables=settings.variables,
        namespace=given.namespace,
        installation=given.installation,
        pod_template=read_pod_template(given.pod_template) if given.pod_template else {},
        pod_services=given.pod_services,
        hold_for=given.hold_for,
        server=hashlib.sha256(folders.state.key()).hexdigest()[:8]
        if not folders.is_single_run
        else "",
        leaves_pods=given.leaves_pods and not folders.is_single_run,
    )
    return KubernetesBackend(own, _supplies(settings, folders), catalog(settings, folders))


def _supplies(settings: RunSettings, folders: Folders) -> Archives:
    sets = DependencySets(folders.caches.dependency_sets)
    return Archives(folders.state.sandboxes / f"supplies{folders.part}", sets, settings.variables)


def catalog(settings: RunSettings, folders: Folders) -> ImageCatalog:
    containers = settings.containers
    access = RegistrySettings(
        settings.variables,
        containers.registry_ca,
        containers.insecure_registry,
        containers.registry_logins,
    )
    return ImageCatalog(Registries(access), folders.caches.image_cache, containers.image_refresh)
