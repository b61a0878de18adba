"""The entry point of `--backend process`."""

from hotplate.backends.plugin import BackendPlugin, Folders, private_paths
from hotplate.backends.process.backend import ProcessBackend
from hotplate.settings import RunSettings

OVERCOMMIT = 4
"""The budget over the machine's memory: forks share most pages, and few come near their limit."""


def _create(settings: RunSettings, folders: Folders) -> ProcessBackend:
    return ProcessBackend(
        folders.state.sandboxes / "process",
        [*private_paths(folders.state), *folders.private],
        sets=folders.dependency_sets(),
        variables=settings.variables,
        learners=folders.state.preloads,
        volumes=folders.caches.volumes,
    )


async def _memory_budget(backend: ProcessBackend, machine_memory: int) -> int:
    return OVERCOMMIT * machine_memory


plugin = BackendPlugin(_create, memory_budget=_memory_budget)
