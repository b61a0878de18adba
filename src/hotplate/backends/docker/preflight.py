"""What protects functions on this daemon, and what is missing."""

from collections.abc import Mapping
from typing import Any

from hotplate.backends.docker.api import DockerApi, DockerError
from hotplate.backends.docker.endpoint import find_endpoint
from hotplate.model.errors import SetupError
from hotplate.model.facility import Facility

_LIMITS = {
    "MemoryLimit": "memory limits",
    "CpuCfsQuota": "CPU limits",
    "PidsLimit": "process limits",
}


async def examine(variables: Mapping[str, str]) -> list[Facility]:
    """Reports on the daemon for `hotplate doctor`, and changes nothing."""
    try:
        api = DockerApi(find_endpoint(variables))
        try:
            await api.negotiate_version()
            return assess(await api.call("GET", "info"), None)
        finally:
            await api.close()
    except (SetupError, DockerError) as error:
        return [unreachable(error)]


def unreachable(error: Exception) -> Facility:
    remedy = "start Docker, or say where it is with DOCKER_HOST"
    return Facility("Docker", False, str(error), remedy, required=True)


def assess(info: dict[str, Any], runtime: str | None) -> list[Facility]:
    runtimes, chosen = info.get("Runtimes") or {}, runtime or info.get("DefaultRuntime", "")
    has_runtime = not runtime or runtime in runtimes
    detail = f"version {info.get('ServerVersion')}, with {chosen}"
    if not has_runtime:
        detail = f"Docker has no runtime called {runtime}, only {', '.join(sorted(runtimes))}"
    remedy = "add it to `runtimes` in the engine's daemon.json"
    docker = Facility("Docker", has_runtime, detail, remedy, required=True)
    return [docker, _seccomp(info), *(_limit(info, key) for key in _LIMITS)]


def _seccomp(info: dict[str, Any]) -> Facility:
    options = info.get("SecurityOptions") or ()
    is_on = any(each.startswith("name=seccomp") and "unconfined" not in each for each in options)
    detail = "Docker's profile" if is_on else "the engine applies no system call filter"
    remedy = "take `seccomp-profile` out of the engine's daemon.json"
    return Facility("seccomp", is_on, detail, remedy, required=True)


def _limit(info: dict[str, Any], key: str) -> Facility:
    detail = f"cgroup v{info.get('CgroupVersion', 1)}" if info.get(key) else "not enforced"
    remedy = "delegate that cgroup controller to the engine"
    return Facility(_LIMITS[key], bool(info.get(key)), detail, remedy)
