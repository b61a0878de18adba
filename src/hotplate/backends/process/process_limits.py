"""The limits that stand in for missing cgroups."""

import contextlib
import math
import os
import random
import resource
import sys
from typing import Any

import psutil

from hotplate.backends.process.cgroups import Cgroup
from hotplate.backends.process.isolation import counts_processes_by_namespace
from hotplate.backends.sandbox import MAX_PROCESSES
from hotplate.model.function import Function


def limits_without_cgroups(
    function: Function, cgroup: Cgroup, *, namespaces: bool
) -> dict[str, Any]:
    limits: dict[str, Any] = {}
    if sys.platform != "linux":
        return limits
    if not cgroup.has("memory"):
        limits["memory"] = function.memory
    if not cgroup.has("pids") and namespaces and counts_processes_by_namespace():
        limits["processes"] = MAX_PROCESSES
    if function.cpu and not cgroup.has("cpu"):
        cores = list(os.sched_getaffinity(0))
        limits["cores"] = random.sample(cores, min(math.ceil(function.cpu), len(cores)))
    return limits


def set_from_outside(pid: int, limits: dict[str, Any]) -> None:
    """Sets the limits on another process, since Node.js has no way to set its own."""
    with contextlib.suppress(OSError, psutil.Error):
        process = psutil.Process(pid)
        if "memory" in limits:
            process.rlimit(
                resource.RLIMIT_DATA, (process.memory_info().data + limits["memory"],) * 2
            )
        if "processes" in limits:
            process.rlimit(resource.RLIMIT_NPROC, (limits["processes"],) * 2)
        for thread in process.threads() if "cores" in limits else ():
            os.sched_setaffinity(thread.id, limits["cores"])
