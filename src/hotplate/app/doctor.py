"""`hotplate doctor`: starts a real sandbox, and reports what protects it."""

import asyncio
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from hotplate import descriptors, plugins
from hotplate.backends.plugin import backend_plugin
from hotplate.backends.process.backend import ProcessBackend
from hotplate.backends.process.machine import MachineMemory
from hotplate.backends.process.plugin import OVERCOMMIT
from hotplate.model.errors import SetupError
from hotplate.model.facility import Facility

_FEW_DESCRIPTORS = 4096


@dataclass(frozen=True, slots=True)
class DoctorReport:
    memory: int
    budget: int
    isolation: list[Facility]
    tools: list[Facility]
    backends: dict[str, list[Facility]]
    """By name, for each installed backend that has something to report."""


async def examine(variables: Mapping[str, str]) -> DoctorReport:
    with tempfile.TemporaryDirectory(prefix="hotplate-") as folder:
        backend = ProcessBackend(Path(folder, "sandboxes"), variables=variables)
        try:
            await backend.open()
            tools = [*await backend.optional_tools(), _open_files()]
        finally:
            await backend.close()
    names, memory = plugins.names(plugins.BACKENDS), MachineMemory().usable
    found = await asyncio.gather(*(_preflight(name, variables) for name in names))
    backends = {name: each for name, each in zip(names, found, strict=True) if each}
    return DoctorReport(memory, memory * OVERCOMMIT, [*backend.protections], tools, backends)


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
