"""What a container is created with."""

import os
import posixpath
from collections.abc import Iterable, Mapping
from typing import Any

from hotplate.backends.containers import layout
from hotplate.backends.containers.mounts import agent_settings, scratch_folders, targets
from hotplate.backends.host_volumes import Located
from hotplate.backends.sandbox import CPU_PERIOD, MAX_PROCESSES, NOBODY, OOM_SCORE, SLOT, cpu_quota
from hotplate.model.function import Environment, Template
from hotplate.model.image import Image
from hotplate.model.network import allowed

LARGE_SLOT = "/.hotplate/function"
"""A slot on disk, for code that would take too much of the memory limit in the usual tmpfs."""
PORT = f"{layout.AGENT_PORT}/tcp"

_TMPFS = "rw,exec,nosuid,nodev,mode=1777"


def limits(memory: int, cpu: float | None) -> dict[str, int]:
    wanted = {"Memory": memory, "MemorySwap": memory}
    if cpu:
        wanted |= {"CpuPeriod": CPU_PERIOD, "CpuQuota": cpu_quota(cpu)}
    return wanted


def user_of(environment: Environment, image: Image) -> int | None:
    """The number of the user that a container runs as, unless its image gives only a name."""
    user = (_other_user(environment, image) or image.user or "0").partition(":")[0]
    return 0 if user == "root" else int(user) if user.isdecimal() else None


def _other_user(environment: Environment, image: Image) -> str:
    """An image that is a function keeps its own user. Code of ours never runs as root."""
    if environment.is_function or image.user.partition(":")[0] not in ("", "0", "root"):
        return ""
    if environment.mounts and os.getuid():  # so that the files are the server's, as a process's are
        return f"{os.getuid()}:{os.getgid()}"
    return f"{NOBODY}:{NOBODY}"


def binds(environment: Environment, located: list[Located]) -> list[dict[str, Any]]:
    """The function's own mounts. No removal of a container or a volume touches a bind's source."""
    return [
        {
            "Type": "bind",
            "Source": source.path,
            "Target": target,
            "ReadOnly": mount.volume.read_only,
        }
        for (mount, target), source in zip(targets(environment), located, strict=True)
    ]


def container(
    template: Template,
    image: Image,
    secret: str,
    mounts: list[Any],
    network: str,
    *,
    publish: bool,
    inodes: Mapping[str, int] | None = None,
    oom_code: int | None = None,
) -> dict[str, Any]:
    """`inodes` are what the agent is to find at those paths."""
    environment = template.environment
    more = agent_settings(environment) | ({"inodes": inodes} if inodes else {})
    more |= {"oom_code": oom_code} if oom_code else {}
    if allowed(template.network) is not None:
        more["guarded"] = True
    variables = layout.container_variables(template, image, secret=secret, shared=False, **more)
    is_function = environment.is_function
    on_disk = [*scratch_folders(environment), *([] if is_function else [LARGE_SLOT])]
    in_memory = [each for each in ("/tmp", *([] if is_function else [SLOT])) if each not in on_disk]
    host = {
        **limits(template.memory, template.cpu),
        "PidsLimit": MAX_PROCESSES,
        "OomScoreAdj": OOM_SCORE,
        "CapDrop": ["ALL" if environment.is_confined else "NET_RAW"],
        "SecurityOpt": ["no-new-privileges"],
        "ReadonlyRootfs": environment.is_confined,
        "Tmpfs": dict.fromkeys(in_memory, _TMPFS),
        "Mounts": [*mounts, *({"Type": "volume", "Target": folder} for folder in on_disk)],
        "NetworkMode": network,
        "PortBindings": {PORT: [{"HostIp": "127.0.0.1", "HostPort": ""}]} if publish else {},
        "LogConfig": {"Type": "none"},
        "AutoRemove": True,
        "Init": False,
    }
    return {
        "Image": image.digest,
        "Entrypoint": layout.agent_command(),
        "Cmd": [],
        "Env": [f"{name}={value}" for name, value in variables.items()],
        "User": _other_user(environment, image),
        "ExposedPorts": {PORT: {}},
        "Healthcheck": {"Test": ["NONE"]},
        "StopSignal": "SIGTERM",
        "StopTimeout": 10,  # Docker's default. Podman's would be to kill at once.
        "HostConfig": host,
    }


def with_labels(
    config: dict[str, Any], labels: dict[str, str], own: dict[str, str], declared: Iterable[str]
) -> dict[str, Any]:
    """`own` labels the volumes that go with the container, which a daemon that restarts forgets.

    Those that the image has `declared` are asked for here, or the daemon would make them bare.
    """
    host = config["HostConfig"]
    mounts = list(host.get("Mounts") or ())
    taken = {each["Target"] for each in mounts} | {*(host.get("Tmpfs") or ())}
    taken |= {part for each in host.get("Binds") or () for part in each.split(":")[1:2]}
    folders = set(map(posixpath.normpath, declared)) - set(map(posixpath.normpath, taken))
    mounts += ({"Type": "volume", "Target": each} for each in sorted(folders) if each[0] == "/")
    labelled = {"VolumeOptions": {"Labels": labels | own}}
    mounts = [
        labelled | each if each["Type"] == "volume" and "Source" not in each else each
        for each in mounts
    ]
    return config | {"Labels": labels, "HostConfig": host | {"Mounts": mounts}}
