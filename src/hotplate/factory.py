"""Puts an engine together from the settings, and loads a project for it."""

import contextlib
from collections.abc import AsyncIterator, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from hotplate.aio.tasks import Tasks
from hotplate.artifacts.built_code import BuiltCode
from hotplate.artifacts.snapshots import Snapshots
from hotplate.artifacts.supplier import SharedArtifacts
from hotplate.artifacts.targets import Kind, Target
from hotplate.backends.containers.image_resolution import DefaultImages
from hotplate.backends.plugin import Folders, backend_plugin, pins, private_paths
from hotplate.backends.process.machine import MachineMemory
from hotplate.backends.process.targets import build_target
from hotplate.backends.process.tools import Tools
from hotplate.engine.base_url import BaseUrl
from hotplate.engine.core import Engine, EngineSettings
from hotplate.engine.load_request import LoadOptions
from hotplate.engine.observer import Observer
from hotplate.engine.prompts import Terminal
from hotplate.engine.runtime import Runtime
from hotplate.functions.releases import Releases
from hotplate.functions.steps import Steps
from hotplate.functions.upkeep import Upkeep
from hotplate.model.errors import SetupError
from hotplate.model.function import Environment
from hotplate.project.baked import bake_of
from hotplate.project.load import LoadContext, Project, load_project
from hotplate.runtimes.agent.session import AgentRuntime
from hotplate.runtimes.http.session import HttpRuntime
from hotplate.settings import RunSettings
from hotplate.store.keepalive import KeepAliveFile
from hotplate.store.state_folder import StateFolder

if TYPE_CHECKING:
    from hotplate.store.postgres.shared import SharedState


def load(settings: RunSettings, state: StateFolder, path: Path | None = None) -> Project:
    """Loads the project at `path`, or else the one that the settings name. This blocks."""
    return load_project(path or settings.project, load_context(settings, state))


def load_context(settings: RunSettings, state: StateFolder) -> LoadContext:
    return LoadContext(
        snapshot=Snapshots(state.snapshots).take,
        variables=settings.variables,
        revision_key=state.key(),
        private=private_paths(state),
        limits=settings.limits,
    )


def server_folders(
    settings: RunSettings,
    state: StateFolder,
    shared: "SharedState | None",
    private: Sequence[Path] = (),
    part: str = "",
) -> Folders:
    """Those of a server, which takes sets and builds from its project's bake and its database."""
    store = _artifact_store(shared) if shared else None
    return Folders(state, state, private, part, bake=bake_of(settings.path), shared=store)


def upkeep(state: StateFolder, shared: "SharedState") -> Upkeep:
    """Its `share` copies a state folder's sets, builds and releases into the database."""
    return _upkeep(state, _artifact_store(shared))


def _upkeep(state: StateFolder, store: SharedArtifacts) -> Upkeep:
    folders = {Kind.SET: state.dependency_sets, Kind.BUILD: state.builds}
    return Upkeep(store, folders, pins(state), Releases(state.releases))


def _artifact_store(shared: "SharedState") -> SharedArtifacts:
    from hotplate.store.postgres.artifacts import ArtifactStore

    return ArtifactStore(shared)


def steps(
    settings: RunSettings, state: StateFolder, engine: Engine, folders: Folders | None = None
) -> Steps:
    """Runs builds and release commands, and keeps their results in `state`.

    `folders` are the engine's, for its bake and its database.
    """

    def key() -> bytes:
        state.path.mkdir(0o700, parents=True, exist_ok=True)  # a single run's may not be there yet
        return state.key()

    supplier = folders.supplier(state.builds) if folders else None
    built = BuiltCode(state.builds, settings.limits, supplier, pins(state))
    in_containers = backend_plugin(settings.backend).runs_images
    target_of = partial(build_target, Tools(settings.variables))
    if in_containers:
        target_of = partial(_image_target, settings, engine)
    releases = Releases(state.releases)
    return Steps(engine, built, releases, key, settings.variables, in_containers, target_of)


def _image_target(settings: RunSettings, engine: Engine, environment: Environment) -> Target:
    image = DefaultImages(settings.python_image, settings.node_image).of(environment)
    # Only a backend whose containers may run on another kind of machine says which.
    return Target.of_image(image, environment.pinned, getattr(engine.backend, "machine", None))


def default_runtime(
    settings: RunSettings, port: BaseUrl | None = None, terminal: Terminal | None = None
) -> Runtime:
    """`port` is the server's function port, which `--base-url` overrides."""
    options = LoadOptions(BaseUrl(settings.base_url) if settings.base_url else port, terminal)
    return HttpRuntime(AgentRuntime(settings.limits, options))


@contextlib.asynccontextmanager
async def running_engine(
    settings: RunSettings,
    folders: Folders,
    observers: Iterable[Observer],
    runtime: Runtime | None = None,
) -> AsyncIterator[Engine]:
    """An open engine, on the backend that the settings name. Raises `SetupError`."""
    plugin, machine = backend_plugin(settings.backend), MachineMemory()
    backend = plugin.create(settings, folders)
    budget = await plugin.memory_budget(backend, machine.usable) if plugin.memory_budget else None
    engine_name = f"{settings.backend}-{folders.part}".removesuffix("-")
    own = EngineSettings(
        settings.memory_budget or budget,
        settings.limits,
        None if plugin.is_cluster else machine.is_short,
        auto_idle=settings.auto_idle_timeout,
        notebook=KeepAliveFile(folders.state.learned / f"{engine_name}.jsonl"),
    )
    runtime = runtime or default_runtime(settings)
    async with Engine(backend, runtime, observers, own) as engine:
        protections = engine.backend.protections
        missing = [each for each in protections if each.required and not each.active]
        if missing and settings.require_isolation:
            lines = (
                f"\n  {each.name}: {each.detail}\n    remedy: {each.remedy}" for each in missing
            )
            raise SetupError("--require-isolation is set, but this is missing:" + "".join(lines))
        tasks = Tasks()
        if folders.shared:
            tasks.keep(_upkeep(folders.state, folders.shared).run, "share packages and builds")
        try:
            yield engine
        finally:
            await tasks.close()
