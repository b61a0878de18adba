"""Gets the sandbox ready, and then serves its function through the switchboard."""

from __future__ import annotations

import contextlib
import gc
import json
import os
import socket
import sys
import threading
from typing import Any, Callable

from ..python import failures
from ..python.channel import leave
from ..python.preload import preload
from ..python.serve import serve
from . import node_relay
from .door import Door
from .init import SETTINGS
from .switchboard import Switchboard

_UNCLAIMED_FOR = 120.0
_KILL_COUNTS = ("/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control")


def main(listener: int | str, asked_to_stop: int | str, own_python: str = "") -> None:
    """`own_python` says that this interpreter is the image's, and not the portable bundle's."""
    sys.dont_write_bytecode = True
    settings = json.loads(os.environ.pop(SETTINGS))
    for descriptor in (listener, asked_to_stop):
        os.set_inheritable(int(descriptor), False)
    switchboard = Switchboard(int(asked_to_stop), shared=settings["shared"])
    door = Door(socket.socket(fileno=int(listener)), settings["secret"], switchboard)
    failures.ran_out_of_memory = _memory_kills()
    if not settings["shared"]:
        threading.Thread(target=_leave_if_forgotten, args=(door,), daemon=True).start()
    try:
        run = _prepare(settings, switchboard, own_python=bool(own_python))
    except BaseException as error:
        door.open(failures.describe(error, "load_failed"))
        threading.Event().wait()
    gc.enable()
    door.open(None)
    run()


def _prepare(
    settings: dict[str, Any], switchboard: Switchboard, *, own_python: bool
) -> Callable[[], None]:
    if settings["runtime"] == "node":
        return node_relay.start(switchboard, settings["preload"])
    if own_python:
        # The image's own, which -I has ignored.
        sys.path += filter(None, os.environ.get("PYTHONPATH", "").split(":"))
        preload(settings["python_packages"], settings["preload"], own_packages=True)
    elif settings["runtime"] == "python":
        raise failures.Failure("its image has no python3 on its PATH")
    else:
        preload(None, (), own_packages=False)
    return lambda: serve(switchboard, None)


def _leave_if_forgotten(door: Door) -> None:
    """Its server may have been killed while it was starting."""
    if not door.was_used.wait(_UNCLAIMED_FOR):
        leave()


def _memory_kills() -> Callable[[], bool]:
    """A container's engine reports these too, but later than the call that they end."""
    seen = 0

    def had_another() -> bool:
        nonlocal seen
        before = seen
        for path in _KILL_COUNTS:
            with contextlib.suppress(OSError, ValueError), open(path) as file:
                seen = int(dict(line.split() for line in file).get("oom_kill", 0))
        return seen > before

    return had_another
