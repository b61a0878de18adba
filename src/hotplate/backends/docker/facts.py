"""What a daemon's `/info` says of the kind of engine that it is."""

import re
from typing import Any


def is_podman(info: dict[str, Any]) -> bool:
    return "BuildahVersion" in info


def is_rootless(info: dict[str, Any]) -> bool:
    return bool(info.get("Rootless")) or "name=rootless" in (info.get("SecurityOptions") or ())


def is_desktop(info: dict[str, Any]) -> bool:
    return "Docker Desktop" in info.get("OperatingSystem", "")


def has_cgroups(info: dict[str, Any]) -> bool:
    """Only cgroup v2 can be delegated to a user, whatever Podman reports of its limits."""
    is_v1 = str(info.get("CgroupVersion", 1)) == "1"
    return info.get("CgroupDriver") != "none" and not (is_rootless(info) and is_v1)


def is_gvisor(info: dict[str, Any], runtime: str | None) -> bool:
    """Whether that runtime, or else the default one, is runsc under any name."""
    name = runtime or info.get("DefaultRuntime", "")
    entry = (info.get("Runtimes") or {}).get(name) or {}
    return any(
        "runsc" in each for each in (name, entry.get("path", ""), entry.get("runtimeType", ""))
    )


def kernel_version(info: dict[str, Any]) -> tuple[int, ...]:
    """Empty if the daemon does not say."""
    return tuple(map(int, re.findall(r"\d+", info.get("KernelVersion") or "")[:2]))


def has_containerd_store(info: dict[str, Any]) -> bool:
    return ["driver-type", "io.containerd.snapshotter.v1"] in (info.get("DriverStatus") or ())


def runtime_problem(info: dict[str, Any], runtime: str | None) -> str | None:
    """Why containers cannot be given that runtime, if they cannot."""
    usual, offered = info.get("DefaultRuntime"), sorted(info.get("Runtimes") or ())
    if not runtime or runtime == usual:
        return None
    if runtime not in offered:
        return f"Docker has no runtime called {runtime}, only {', '.join(offered)}"
    if is_podman(info):
        return f"Podman would use {usual} in place of {runtime}, unless containers.conf names that"
    return None
