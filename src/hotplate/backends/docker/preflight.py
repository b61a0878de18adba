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
    has_seccomp = any(
        option.startswith("name=seccomp") and "unconfined" not in option
        for option in info.get("SecurityOptions") or ()
    )
    return [
        Facility(
            "Docker",
            has_runtime,
            f"version {info.get('ServerVersion')}, with {chosen}"
            if has_runtime
            else f"Docker has no runtime called {runtime}, only {', '.join(sorted(runtimes))}",
            "add it to `runtimes` in the engine's daemon.json",
            required=True,
        ),
        Facility(
            "seccomp",
            has_seccomp,
            "Docker's profile" if has_seccomp else "the engine applies no system call filter",
            "take `seccomp-profile` out of the engine's daemon.json",
            required=True,
        ),
        *(
            Facility(
                name,
                bool(info.get(key)),
                f"cgroup v{info.get('CgroupVersion', 1)}" if info.get(key) else "not enforced",
                "delegate that cgroup controller to the engine",
            )
            for key, name in _LIMITS.items()
        ),
    ]
