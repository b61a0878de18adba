"""What protects functions and the machine here, what stands in for a lack, and how to fix it."""

import contextlib
import functools
import math
import os
import random
import resource
import sys
from pathlib import Path
from typing import Any

import psutil

from hotplate.agent.paths import RESERVE
from hotplate.backends.process.cgroups import Cgroup, Cgroups
from hotplate.backends.process.machine import kernel_version
from hotplate.backends.process.zygote import Confinement
from hotplate.backends.sandbox import MAX_PROCESSES, OOM_SCORE
from hotplate.model.facility import Facility
from hotplate.model.function import Function

_LANDLOCK_SCOPES_SINCE = 6
_CGROUP_REMEDY = (
    "give the server a cgroup of its own: `systemd-run --user --scope -p Delegate=yes hotplate ...`"
    ", or Delegate=yes in its unit"
)
_NAMESPACE_SWITCHES = {
    "user/max_user_namespaces": ("0", "set the sysctl user.max_user_namespaces above 0"),
    "kernel/unprivileged_userns_clone": ("0", "set the sysctl kernel.unprivileged_userns_clone=1"),
    "kernel/apparmor_restrict_unprivileged_userns": (
        "1",
        "give this Python an AppArmor profile that allows userns, or set the sysctl "
        "kernel.apparmor_restrict_unprivileged_userns=0",
    ),
}


@functools.cache
def counts_processes_by_namespace() -> bool:
    """Whether RLIMIT_NPROC counts by user namespace, as it does from Linux 5.14."""
    return kernel_version() >= (5, 14)


def assess(no_namespaces: str, confinement: Confinement, cgroups: Cgroups) -> list[Facility]:
    """The protections in force. `no_namespaces` is why namespaces cannot be used, or empty."""
    return [
        _namespaces(no_namespaces),
        _files(not no_namespaces, confinement),
        _seccomp(confinement),
        _user(confinement),
        _abstract_sockets(not no_namespaces, confinement),
        *_limits(not no_namespaces, cgroups),
    ]


def _namespaces(problem: str) -> Facility:
    if not problem:
        detail = "user, mount, PID, IPC and UTS; network too where a function needs it"
        return Facility("namespaces", True, detail, required=True)
    detail = f"{problem}; functions can list the machine's processes"
    return Facility("namespaces", False, detail, _namespace_remedy(), required=True)


def _namespace_remedy() -> str:
    if sys.platform != "linux":
        return "run hotplate on Linux, or in a Linux virtual machine"
    for setting, (off, remedy) in _NAMESPACE_SWITCHES.items():
        file = Path("/proc/sys", setting)
        if file.exists() and file.read_text().strip() == off:
            return remedy
    return (
        "in a container, allow user namespaces; for Docker that is `--security-opt "
        "seccomp=unconfined --security-opt apparmor=unconfined "
        "--security-opt systempaths=unconfined`"
    )


def _files(namespaces: bool, confinement: Confinement) -> Facility:
    seen = "the system, the interpreter and their own code, read-only"
    if namespaces:
        return Facility("file isolation", True, f"{seen}; a private /tmp")
    if confinement.checks_attributes:
        detail = f"by Landlock: {seen}; $TMPDIR in place of /tmp and /dev/shm"
        return Facility("file isolation", True, detail)
    if confinement.landlock:
        detail = f"by Landlock: {seen}; but they can change the modes of their user's files"
        remedy = "allow namespaces, or run hotplate where no other program intercepts system calls"
        return Facility("file isolation", False, detail, remedy)
    detail = "functions can read and write whatever their user can, the state folder included"
    return Facility("file isolation", False, detail, "use Linux 5.13 or later, with Landlock on")


def _seccomp(confinement: Confinement) -> Facility:
    if not confinement.missing_seccomp:
        detail = "a system call filter, no capabilities and no new privileges"
        return Facility("seccomp", True, detail, required=True)
    detail = f"{confinement.missing_seccomp}; without namespaces, `network: none` has no effect"
    return Facility("seccomp", False, detail, "use Linux on x86-64 or arm64", required=True)


def _user(confinement: Confinement) -> Facility:
    if not confinement.is_root:
        return Facility("unprivileged user", True, "functions do not run as root", required=True)
    detail = "functions run as root: there is no other user here who can reach the interpreter"
    remedy = "start hotplate as another user, or install Python outside root's home folder"
    return Facility("unprivileged user", False, detail, remedy, required=True)


def _abstract_sockets(namespaces: bool, confinement: Confinement) -> Facility:
    filtered = not namespaces and not confinement.missing_seccomp
    if filtered or confinement.landlock >= _LANDLOCK_SCOPES_SINCE:
        return Facility("socket isolation", True, "the host's Unix sockets are out of reach")
    detail = "functions with `network: outbound` can reach abstract Unix sockets, such as X11's"
    return Facility("socket isolation", False, detail, "use Linux 6.12 or later, with Landlock on")


def _limits(namespaces: bool, cgroups: Cgroups) -> list[Facility]:
    linux = sys.platform == "linux"
    counted = linux and namespaces and counts_processes_by_namespace()
    fallbacks = {
        "memory": ("memory limits", linux and "the server measures each sandbox instead"),
        "cpu": ("CPU limits", linux and "`cpu` is rounded up and set as affinity instead"),
        "pids": ("process limits", counted and f"RLIMIT_NPROC allows {MAX_PROCESSES} instead"),
    }
    protections = []
    for controller, (name, fallback) in fallbacks.items():
        if cgroup := cgroups.places.get(controller):
            protections.append(Facility(name, True, f"cgroup v{2 if cgroup.unified else 1}"))
        else:
            detail = f"no cgroup ({cgroups.problems[controller]}); {fallback or 'not enforced'}"
            remedy = _CGROUP_REMEDY if linux else _namespace_remedy()
            protections.append(Facility(name, False, detail, remedy))
    return protections


def limits_without_cgroups(
    function: Function, cgroup: Cgroup, *, namespaces: bool
) -> dict[str, Any]:
    """The rlimits and affinity that stand in for whichever cgroups the sandbox lacks."""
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


def raise_oom_score(pid: int) -> None:
    with contextlib.suppress(OSError), open(f"/proc/{pid}/oom_score_adj", "wb", 0) as score:
        score.write(b"%d" % OOM_SCORE)


def set_from_outside(pid: int, limits: dict[str, Any]) -> None:
    """Sets the limits on another process, since Node.js has no way to set its own."""
    with contextlib.suppress(OSError, psutil.Error):
        process = psutil.Process(pid)
        if "memory" in limits:
            most = process.memory_info().data + limits["memory"] + RESERVE
            process.rlimit(resource.RLIMIT_DATA, (most, most))
        if "processes" in limits:
            process.rlimit(resource.RLIMIT_NPROC, (limits["processes"],) * 2)
        for thread in process.threads() if "cores" in limits else ():
            os.sched_setaffinity(thread.id, limits["cores"])
