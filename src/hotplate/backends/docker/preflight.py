"""What protects functions on this daemon, and what is missing."""

from dataclasses import replace
from typing import Any

from hotplate.backends.docker import guard
from hotplate.backends.docker.daemon import DaemonInfo
from hotplate.backends.docker.facts import has_cgroups, is_gvisor, is_podman, runtime_problem
from hotplate.backends.docker.settings import DockerSettings
from hotplate.model.facility import Facility

SEPARATION = "container network"

_LIMITS = {
    "MemoryLimit": "memory limits",
    "CpuCfsQuota": "CPU limits",
    "PidsLimit": "process limits",
}


def unreachable(error: Exception) -> Facility:
    remedy = "start Docker, or say where it is with DOCKER_HOST"
    return Facility("Docker", False, str(error), remedy, required=True)


def describe(info: DaemonInfo, settings: DockerSettings) -> list[Facility]:
    """What `assess` finds, and what follows from the network and from where this server runs."""
    engine, *others = assess(info.raw, settings.runtime)
    if info.reach.obstacle:
        remedy = "change that container's network, or run hotplate outside a container"
        engine = replace(engine, active=False, detail=info.reach.obstacle, remedy=remedy)
    if obstacle := guard.obstacle(info.raw, settings):
        detail = f"{obstacle}; functions with `network: public` or `allow` do not start"
        remedy = "use runc or crun, a bridge network, and Linux 5.14 or later"
        others.append(Facility("network guard", False, detail, remedy))
    return [engine, *others, _separation(info)]


def assess(info: dict[str, Any], runtime: str | None) -> list[Facility]:
    version = f"{'Podman' if is_podman(info) else 'version'} {info.get('ServerVersion')}"
    problem = runtime_problem(info, runtime)
    detail = problem or f"{version}, with {runtime or info.get('DefaultRuntime', '')}"
    remedy = "add it to `runtimes` in the engine's daemon.json"
    if is_podman(info):
        remedy = "make it the `runtime` in containers.conf"
    docker = Facility("Docker", not problem, detail, remedy, required=True)
    return [docker, _seccomp(info, runtime), *(_limit(info, key) for key in _LIMITS)]


def _separation(info: DaemonInfo) -> Facility:
    cause, remedy = "the engine has no br_netfilter", "run `modprobe br_netfilter` as root"
    if is_podman(info.raw):
        cause = "Podman has no setting against that"
        remedy = "use Docker, or serve only functions that may trust each other"
    detail = f"containers can reach each other's ports, since {cause}"
    if info.separates:
        detail = "containers cannot reach each other"
    return Facility(SEPARATION, info.separates, detail, remedy, required=True)


def _seccomp(info: dict[str, Any], runtime: str | None) -> Facility:
    if is_gvisor(info, runtime):  # which ignores the engine's profile
        return Facility("seccomp", True, "gVisor answers system calls itself", required=True)
    options = info.get("SecurityOptions") or ()
    is_on = any(each.startswith("name=seccomp") and "unconfined" not in each for each in options)
    detail = "Docker's profile" if is_on else "the engine applies no system call filter"
    remedy = "take `seccomp-profile` out of the engine's daemon.json"
    return Facility("seccomp", is_on, detail, remedy, required=True)


def _limit(info: dict[str, Any], key: str) -> Facility:
    if not has_cgroups(info):
        remedy = "run the engine with cgroup v2 and systemd, or as root"
        return Facility(_LIMITS[key], False, "not enforced, as the engine has no cgroups", remedy)
    detail = f"cgroup v{info.get('CgroupVersion', 1)}" if info.get(key) else "not enforced"
    remedy = "delegate that cgroup controller to the engine"
    return Facility(_LIMITS[key], bool(info.get(key)), detail, remedy)
