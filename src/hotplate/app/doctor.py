"""`hotplate doctor`: tries a backend and the database, and reports what they offer and lack."""

import asyncio
import importlib.util
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from hotplate import descriptors, plugins
from hotplate.backends.plugin import backend_plugin
from hotplate.backends.process.backend import ProcessBackend
from hotplate.backends.process.machine import MachineMemory
from hotplate.backends.process.plugin import OVERCOMMIT
from hotplate.extras import how_to_install
from hotplate.model.errors import SetupError
from hotplate.model.facility import Facility
from hotplate.store.state_folder import StateFolder
from hotplate.store.state_location import find_running_server

_FEW_DESCRIPTORS = 4096


@dataclass(frozen=True, slots=True)
class DoctorReport:
    memory: int
    budget: int
    isolation: list[Facility]
    tools: list[Facility]
    backends: dict[str, list[Facility]]
    """By name, for each installed backend that has something to report."""
    database: list[Facility] = field(default_factory=list)


def with_running_server(variables: Mapping[str, str], state_dir: Path | None) -> dict[str, str]:
    """Adds the backend's settings of the server that commands would talk to, if one runs."""
    try:
        state = StateFolder(state_dir) if state_dir else find_running_server()
    except (SetupError, OSError):
        return dict(variables)
    settings = (state.server() or {}).get("settings", {})
    return {**{name: value for name, value in settings.items() if value}, **variables}


async def examine(variables: Mapping[str, str], backend: str | None = None) -> DoctorReport:
    """Reports on one backend, or else on all that are installed."""
    isolation, tools = await _processes(variables) if backend in (None, "process") else ([], [])
    names, memory = (
        [backend] if backend else plugins.names(plugins.BACKENDS),
        MachineMemory().usable,
    )
    found = await asyncio.gather(*(_preflight(name, variables) for name in names))
    backends = {name: each for name, each in zip(names, found, strict=True) if each}
    url = variables.get("HOTPLATE_DATABASE")
    database = await asyncio.to_thread(_database, url) if url else []
    return DoctorReport(memory, memory * OVERCOMMIT, isolation, tools, backends, database)


async def _processes(variables: Mapping[str, str]) -> tuple[list[Facility], list[Facility]]:
    with tempfile.TemporaryDirectory(prefix="hotplate-") as folder:
        backend = ProcessBackend(Path(folder, "sandboxes"), variables=variables)
        try:
            await backend.open()
            tools = [*await backend.optional_tools(), _open_files()]
        finally:
            await backend.close()
    return [*backend.protections], tools


def _database(url: str) -> list[Facility]:
    if not importlib.util.find_spec("psycopg"):
        return [Facility("psycopg", False, "it is not installed", how_to_install("postgres"))]
    from hotplate.store.postgres.preflight import examine

    return examine(url)


async def _preflight(name: str, variables: Mapping[str, str]) -> list[Facility]:
    try:
        plugin = backend_plugin(name)
        return await plugin.preflight(variables) if plugin.preflight else []
    except SetupError as error:
        return [Facility("plugin", False, str(error), "upgrade its package, or uninstall it")]


def _open_files() -> Facility:
    limit = descriptors.limit()
    sandboxes = descriptors.shared() // descriptors.FOR_A_SANDBOX
    return Facility(
        "open files",
        limit >= _FEW_DESCRIPTORS,
        f"{limit} descriptors, of which {descriptors.reserve()} are a reserve: room for about "
        f"{sandboxes} sandboxes, less a quarter of one for each caller; idle ones make room",
        "raise the hard limit: `ulimit -Hn`, LimitNOFILE= in systemd, or --ulimit nofile in Docker",
    )
