"""Runs the imports that a function's file begins with, without the function."""

from __future__ import annotations

import gc
import json
import os
import select
import socket
import time

from ..fork_safety import Unsafe, capture_state, check_unchanged
from .watch import ImportMonitor

Import = tuple[str, list[str]]
"""A module, and the names that are taken from it."""
_NICENESS = 10


def set_variables(variables: dict[str, str]) -> None:
    os.environ.update(variables)
    if "TZ" in variables:
        time.tzset()


def run_import(module: str, names: list[str]) -> None:
    imported = __import__(module, fromlist=names)
    for name in names:
        if name != "*":
            getattr(imported, name)


def import_ahead(imports: list[Import], variables: dict[str, str]) -> None:
    """Runs the imports in a zygote. They passed a probe, but may differ, so they are checked."""
    set_variables(variables)
    before = capture_state()
    for module, names in imports:
        run_import(module, names)
    check_unchanged(before)
    gc.freeze()


def run_probe(server: socket.SocketType) -> None:
    """Makes imports one by one in a sandbox that is thrown away, and says how far they are safe.

    The server sends a line of JSON. Each line of the answer is about one import: the seconds that
    it took, or why it is unsafe, which ends the probe.
    """
    os.nice(_NICENESS)
    with open(server.fileno(), "rb", closefd=False) as lines:
        request = json.loads(lines.readline())
    set_variables(request["variables"])
    # Not `memfd_create`, which a Python that was built for an old libc lacks, as conda's is.
    printed, output = os.pipe()
    os.set_blocking(output, False)
    for descriptor in (1, 2):
        os.dup2(output, descriptor)
    # Many libraries have it look up $HOME, for a folder of packages that no sandbox has.
    __import__("sysconfig").get_config_vars()
    monitor = ImportMonitor(request)
    before = capture_state()
    for module, names in request["imports"]:
        began = time.perf_counter()
        result: float | str
        try:
            run_import(module, names)
            result = time.perf_counter() - began
            check_unchanged(before)
            monitor.check()
            if select.select([printed], [], [], 0)[0]:
                raise Unsafe("prints something")
        except Unsafe as error:
            result = str(error)
        except BaseException as error:
            result = monitor.effects[0] if monitor.effects else f"raises {type(error).__name__}"
        server.sendall(json.dumps(result).encode() + b"\n")
        if isinstance(result, str):
            return
