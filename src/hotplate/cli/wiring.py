"""Puts an engine together, and loads a project for it."""

from collections.abc import Iterable
from pathlib import Path

from hotplate.artifacts.dependency_sets import DependencySets
from hotplate.artifacts.snapshots import Snapshots
from hotplate.backends.process.backend import ProcessBackend
from hotplate.backends.process.machine import MachineMemory
from hotplate.cli.settings import RunSettings
from hotplate.cli.state_location import state_home
from hotplate.engine.core import Engine, EngineSettings
from hotplate.engine.observer import Observer
from hotplate.project.load import Project, Surroundings, load_project
from hotplate.runtimes.agent.session import AgentRuntime
from hotplate.runtimes.http.session import HttpRuntime
from hotplate.store.state_folder import StateFolder

PROCESS_OVERCOMMIT = 4
"""Forks share most of their pages, and few come near their limit."""


def load(settings: RunSettings, state: StateFolder) -> Project:
    """This blocks."""
    surroundings = Surroundings(
        snapshot=Snapshots(state.snapshots).take,
        variables=settings.variables,
        revision_key=state.key(),
        private=private_paths(state),
        limits=settings.limits,
    )
    return load_project(settings.path, surroundings)


def make_backend(
    settings: RunSettings, state: StateFolder, project: Project, sets: DependencySets
) -> ProcessBackend:
    return ProcessBackend(
        state.sandboxes,
        [*private_paths(state), project.folder, *project.secret_files],
        sets=sets,
        variables=settings.variables,
        require_isolation=settings.require_isolation,
    )


def make_engine(
    settings: RunSettings, backend: ProcessBackend, observers: Iterable[Observer]
) -> Engine:
    memory = MachineMemory()
    budget = settings.memory_budget or PROCESS_OVERCOMMIT * memory.usable
    engine_settings = EngineSettings(budget, settings.limits, memory.is_short)
    runtime = HttpRuntime(AgentRuntime(settings.limits))
    return Engine(backend, runtime, observers, engine_settings)


def private_paths(state: StateFolder) -> list[Path]:
    # Its parts too, in case the state folder is the project's folder itself.
    # And our own output, which could otherwise change a source each time that it was reloaded.
    outputs = [Path(f"/dev/fd/{number}").resolve() for number in (1, 2)]
    return [state.path, *state.parts(), state_home(), *filter(Path.is_file, outputs)]
