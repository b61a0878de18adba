"""What an import can leave behind that a fork would lose, share with others, or trip over."""

from __future__ import annotations

import contextlib
import gc
import os
import resource
import signal
import sys
from typing import NamedTuple

_TIMERS = (signal.ITIMER_REAL, signal.ITIMER_VIRTUAL, signal.ITIMER_PROF)
_LIMITS = [getattr(resource, name) for name in dir(resource) if name.startswith("RLIMIT_")]
# What the zygote forks and confines with, and what green threads replace.
_RELIED_ON = ("os", "select", "signal", "socket", "_thread", "threading", "time", "json")


class Unsafe(Exception):
    """An import cannot be made ahead. The message completes "the import ..."."""


class ProcessState(NamedTuple):
    state: dict[str, object]
    """Values of the process, each keyed by what an import has done if the value changes."""
    functions: dict[tuple[str, str], object]


def capture_state() -> ProcessState:
    state = {
        "starts a thread": len(os.listdir("/proc/self/task")),
        "leaves a file or a socket open": os.listdir("/proc/self/fd"),
        "starts a process": _has_children(),
        "maps shared memory": _shared_memory(),
        "handles signals": (
            [signal.getsignal(number) for number in signal.valid_signals()],
            signal.pthread_sigmask(signal.SIG_BLOCK, ()),
        ),
        "sets a timer": [any(signal.getitimer(timer)) for timer in _TIMERS],
        "changes limits": (list(map(resource.getrlimit, _LIMITS)), os.sched_getaffinity(0)),
        "changes folder": os.readlink("/proc/self/cwd"),
        "changes sys.path": list(sys.path),
        "replaces stdout or stderr": (sys.stdout, sys.stderr),
        "switches the garbage collector": gc.isenabled(),
    }
    functions = {
        (module, name): value
        for module in _RELIED_ON
        for name, value in vars(sys.modules[module]).items()
        if callable(value)
    }
    return ProcessState(state, functions)


def check_unchanged(before: ProcessState) -> None:
    after = capture_state()
    for effect, state in before.state.items():
        if after.state[effect] != state:
            raise Unsafe(effect)
    for (module, name), function in before.functions.items():
        if after.functions.get((module, name)) is not function:
            raise Unsafe(f"patches {module}.{name}")


def _has_children() -> bool:
    with contextlib.suppress(ChildProcessError):
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        return True
    return False


def mappings() -> list[list[str]]:
    """Each memory mapping's addresses, permissions, offset, device, inode and any path."""
    with open("/proc/self/maps", errors="surrogateescape") as lines:
        return [line.rstrip("\n").split(None, 5) for line in lines]


def _shared_memory() -> list[str]:
    return [addresses for addresses, mode, *_ in mappings() if "w" in mode and "s" in mode]
