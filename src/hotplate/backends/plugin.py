"""How a backend is offered to the application: what its entry point names, and what it is given."""

import os
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hotplate import plugins
from hotplate.artifacts.bake import Bake
from hotplate.artifacts.dependency_sets import DependencySets
from hotplate.artifacts.images import ImageCatalog
from hotplate.artifacts.pins import Pins
from hotplate.artifacts.supplier import SharedArtifacts, Supplier
from hotplate.artifacts.targets import Artifact
from hotplate.backends.containers.archives import Archives
from hotplate.clients.registry import Registries, RegistrySettings
from hotplate.engine.backend import Backend
from hotplate.model.errors import SetupError
from hotplate.model.facility import Facility
from hotplate.settings import RunSettings
from hotplate.store.state_folder import StateFolder
from hotplate.store.state_location import state_home


@dataclass(frozen=True, slots=True)
class Folders:
    """Where one engine's backend keeps its files."""

    state: StateFolder
    caches: StateFolder
    """The state folder too, except in a single run, whose caches and volumes outlast its state."""
    private: Sequence[Path] = ()
    """Paths that no sandbox may see, besides `private_paths`."""
    part: str = ""
    """Tells apart several engines that have the same backend."""
    bake: Bake | None = field(default=None, kw_only=True)
    """That of the served folder. An upload's is never read, since sets are not one project's."""
    shared: SharedArtifacts | None = field(default=None, kw_only=True)
    """Where sets and builds are kept for all the servers, if there is a database."""
    on_use: Callable[[Artifact, Path], object] = field(default=lambda *_: None, kw_only=True)

    def supplier(self, folder: Path) -> Supplier:
        return Supplier(folder, self.bake, self.shared, on_use=self.on_use)

    def dependency_sets(self) -> DependencySets:
        folder = self.caches.dependency_sets
        return DependencySets(folder, self.supplier(folder), pins(self.caches))

    @property
    def is_single_run(self) -> bool:
        return self.state is not self.caches


@dataclass(frozen=True, slots=True)
class BackendPlugin:
    """What an entry point in `hotplate.backends` names. Only `create` is required."""

    create: Callable[[RunSettings, Folders], Backend]
    """Makes the backend, which the engine then opens. It may raise `SetupError`."""
    runs_images: bool = False
    """Sandboxes are containers, so a function may be given as an image."""
    is_cluster: bool = False
    """Sandboxes are Kubernetes pods, which do not use this machine's memory."""
    memory_budget: Callable[[Any, int], Awaitable[int]] | None = None
    """The default budget, given the backend and this machine's memory. With None, there is none."""
    preflight: Callable[[Mapping[str, str]], Awaitable[list[Facility]]] | None = None
    """What `hotplate doctor` reports about the backend, given the environment's variables."""


def backend_plugin(name: str) -> BackendPlugin:
    """The installed backend of that name. Raises `SetupError`."""
    if not isinstance(plugin := plugins.load(plugins.BACKENDS, name), BackendPlugin):
        raise SetupError(f"the entry point of the backend {name!r} does not name a BackendPlugin")
    return plugin


def private_paths(state: StateFolder) -> list[Path]:
    """The server's own files, which are never part of a source and never seen by a sandbox."""
    # Its parts too, in case the state folder is the project's folder itself.
    # And our own output, which could otherwise change a source each time that it was reloaded.
    outputs = [Path(f"/dev/fd/{number}").resolve() for number in (1, 2)]
    return [state.path, *state.parts(), state_home(), *filter(os.path.isfile, outputs)]


def pins(state: StateFolder) -> Pins:
    return Pins(state.path / "pins.json")


def archives(settings: RunSettings, folders: Folders) -> Archives:
    sets = folders.dependency_sets()
    return Archives(folders.state.sandboxes / f"supplies{folders.part}", sets, settings.variables)


def registries(settings: RunSettings) -> Registries:
    access = RegistrySettings(
        settings.variables,
        settings.registry_ca,
        settings.insecure_registry,
        settings.registry_logins,
    )
    return Registries(access)


def image_catalog(settings: RunSettings, caches: StateFolder) -> ImageCatalog:
    return ImageCatalog(registries(settings), caches.image_cache, settings.image_refresh)
