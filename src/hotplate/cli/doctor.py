"""`hotplate doctor`: starts a real sandbox, and reports what protects it."""

import asyncio
import dataclasses
import json
import os
import platform
import tempfile
from pathlib import Path

from hotplate import __version__, descriptors
from hotplate.app.factory import PROCESS_OVERCOMMIT
from hotplate.backends.docker import preflight as docker
from hotplate.backends.kubernetes import preflight as kubernetes
from hotplate.backends.process.backend import ProcessBackend
from hotplate.backends.process.machine import MachineMemory
from hotplate.model.facility import Facility
from hotplate.model.units import format_size
from hotplate.terminal import printable

_FEW_DESCRIPTORS = 4096


async def examine(*, as_json: bool) -> None:
    with tempfile.TemporaryDirectory(prefix="hotplate-") as folder:
        backend = ProcessBackend(Path(folder, "sandboxes"), variables=os.environ)
        try:
            await backend.open()
            tools = await backend.optional_tools()
        finally:
            await backend.close()
    tools.append(_open_files())
    protections, memory = backend.protections, MachineMemory().usable
    containers, cluster = await asyncio.gather(
        docker.examine(os.environ), kubernetes.examine(os.environ)
    )
    if as_json:
        found = {
            "isolation": protections,
            "tools": tools,
            "docker": containers,
            "kubernetes": cluster,
        }
        listed = {key: list(map(dataclasses.asdict, each)) for key, each in found.items()}
        print(json.dumps({"version": __version__, "memory": memory, **listed}, indent=2))
        return
    system = f"{platform.system()} {platform.release()}, {platform.machine()}"
    print(f"hotplate {__version__} on Python {platform.python_version()}, {system}")
    budget = format_size(memory * PROCESS_OVERCOMMIT)
    print(f"{format_size(memory)} of usable memory, so the default budget is {budget}\n")
    _print_all([*protections, *tools])
    enough = all(each.active for each in protections if each.required)
    print(f"\n--require-isolation would {'start' if enough else 'refuse to start'} here.")
    print("\nFor --backend docker:")
    _print_all(containers)
    print("\nFor --backend kubernetes:")
    _print_all(cluster)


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


def _print_all(facilities: list[Facility]) -> None:
    for each in facilities:
        print(f"{'ok' if each.active else 'missing':<8} {each.name:<18} {printable(each.detail)}")
        if not each.active:
            print(f"{'':<27} remedy: {each.remedy}")
