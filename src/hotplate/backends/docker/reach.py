"""Where this server stands towards the daemon: how it reaches containers, and names its files."""

import contextlib
import ipaddress
import os
import re
import socket
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from hotplate.backends.docker.api import DockerApi
from hotplate.backends.docker.facts import is_desktop, is_podman, is_rootless
from hotplate.backends.docker.networks import Network
from hotplate.backends.docker.settings import ConnectMode
from hotplate.model.errors import CallError, Reason

_LOOPBACK = "127.0.0.1"
_DESKTOP_HOST = "host.docker.internal"
_MOUNTS = Path("/proc/self/mountinfo")
# Docker and Podman both bind a container's /etc/hostname from a folder that has its id for a name.
_OWN_ID = re.compile(r"/([0-9a-f]{64})(?:/userdata)?/hostname /etc/hostname ")


@dataclass(frozen=True, slots=True)
class Reach:
    routable: bool = False
    """Whether containers' own addresses can be reached. Otherwise each has a published port."""
    publish_on: str = _LOOPBACK
    connect_to: str = _LOOPBACK
    obstacle: str = ""
    """Why no container can be reached from here, and what to do about it."""
    own_mounts: dict[str, str] | None = None
    """In one of the daemon's containers: its mounts, and their sources on the daemon's machine."""

    def translate(self, host_config: dict[str, Any]) -> dict[str, Any]:
        """Puts the daemon's paths and address in place of ours. Raises `CallError`."""
        mounts = [
            each | {"Source": self._on_daemon(each["Source"])} if each["Type"] == "bind" else each
            for each in host_config.get("Mounts", ())
        ]
        any_port = [{"HostIp": self.publish_on, "HostPort": ""}]
        ports = dict.fromkeys(host_config.get("PortBindings", ()), any_port)
        return host_config | {"Mounts": mounts, "PortBindings": ports}

    def _on_daemon(self, path: str) -> str:
        if self.own_mounts is None:
            return path
        ours = PurePosixPath(path)
        target = max(filter(ours.is_relative_to, self.own_mounts), key=len, default=None)
        if target is None or not self.own_mounts[target]:
            message = f"{path} is only in hotplate's own container, where Docker cannot mount it"
            raise CallError(Reason.START_FAILED, f"{message}; put it on a volume or a bind mount")
        return str(self.own_mounts[target] / ours.relative_to(target))


async def find_reach(
    api: DockerApi, info: dict[str, Any], network: Network, mode: ConnectMode
) -> Reach:
    if (own := await _own_container(api)) is None:
        is_local = mode is ConnectMode.AUTO and _is_local(info, network)
        return Reach(is_local or mode is ConnectMode.ADDRESS)
    mounts = _mounts_of(own)
    if mode is not ConnectMode.AUTO:
        return Reach(mode is ConnectMode.ADDRESS, own_mounts=mounts)
    if own["HostConfig"]["NetworkMode"] == "host":
        return Reach(_is_local(info, network), own_mounts=mounts)
    if is_desktop(info):
        return Reach(connect_to=_DESKTOP_HOST, own_mounts=mounts)
    # Joining the sandboxes' network would be of no use, since it keeps its containers apart.
    if not is_rootless(info) and (gateway := await _gateway(api, own)):
        return Reach(publish_on=gateway, connect_to=gateway, own_mounts=mounts)
    cause = "the engine is rootless" if is_rootless(info) else "its network has no gateway"
    obstacle = f"hotplate's own container cannot reach others, since {cause}"
    return Reach(obstacle=f"{obstacle}; run it with --network host", own_mounts=mounts)


async def _own_container(api: DockerApi) -> dict[str, Any] | None:
    """The container whose network this process is in, if it is one of this daemon's."""
    try:
        found = _OWN_ID.search(_MOUNTS.read_text(errors="replace"))
    except OSError:  # as on macOS
        return None
    return await api.find(f"containers/{found[1]}/json") if found else None


def _mounts_of(container: dict[str, Any]) -> dict[str, str] | None:
    """None if the container only lends us its network, as the first of a pod does."""
    mounts = {each["Destination"]: each.get("Source", "") for each in container["Mounts"] or ()}
    return mounts if mounts and all(map(os.path.lexists, mounts)) else None


async def _gateway(api: DockerApi, container: dict[str, Any]) -> str | None:
    """An address of the daemon's machine on one of the container's own bridges."""
    for name, each in (container["NetworkSettings"]["Networks"] or {}).items():
        network = await api.call("GET", f"networks/{name}")
        if each["Gateway"] and network["Driver"] == "bridge" and not network["Internal"]:
            return str(each["Gateway"])
    return None


def _is_local(info: dict[str, Any], network: Network) -> bool:
    """Whether the network's bridge is one of this machine's own interfaces."""
    if is_rootless(info) or is_desktop(info):
        return False
    if is_podman(info):  # whose bridge exists only while a container is on it
        return info.get("KernelVersion") == os.uname().release
    for block in network["IPAM"]["Config"] or ():
        subnet = ipaddress.ip_network(block["Subnet"], strict=False)
        with contextlib.suppress(OSError), socket.socket() as probe:
            probe.bind((block.get("Gateway") or str(subnet[1]), 0))
            return True
    return False
