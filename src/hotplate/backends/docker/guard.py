"""A sandbox's network guard: a second container, which starts first and lends it its network.

So the firewall is up before any of the image runs. See docs/contributing/egress.md.
"""

import asyncio
import io
import json
import tarfile
from typing import Any

import psutil

from hotplate.aio.tasks import finish
from hotplate.backends.containers import layout
from hotplate.backends.docker import spec
from hotplate.backends.docker.api import DockerApi, DockerError
from hotplate.backends.docker.daemon import Daemon
from hotplate.backends.docker.facts import is_gvisor, kernel_version
from hotplate.backends.docker.output import AttachStream
from hotplate.backends.docker.settings import DockerSettings
from hotplate.backends.egress import cannot_enforce, guard_policy
from hotplate.backends.sandbox import OOM_SCORE
from hotplate.model.errors import CallError, Reason
from hotplate.model.network import NetworkAccess
from hotplate.model.units import MIB

NETWORK = "bridge"
"""The engine's default network. On any other, its DNS server would need a way round the guard."""

_IMAGE = "localhost/hotplate-empty:1"
_SINCE = (5, 14)
"""From then on, a socket tells which network it is in."""
_MEMORY = 64 * MIB
_MOST_THREADS = 320
_NETWORK_KEYS = ("NetworkMode", "PortBindings", "Dns", "DnsSearch", "DnsOptions", "ExtraHosts")


def obstacle(info: dict[str, Any], settings: DockerSettings) -> str:
    """Why no guard can work with this daemon and these settings, or empty if one can."""
    mode = str(settings.host_config.get("NetworkMode", NETWORK))
    if mode == "host" or mode.startswith("container:"):
        return f"the network `{mode}` is shared with others"
    if is_gvisor(info, settings.runtime):
        return "under gVisor each container has a kernel of its own, which no guard can act in"
    if () < kernel_version(info) < _SINCE:
        return "the engine's Linux is older than {}.{}".format(*_SINCE)
    return ""


async def empty_image(api: DockerApi) -> str:
    """An image with no files, so that nothing of a function's runs with a guard's capabilities."""
    if not await api.find(f"images/{_IMAGE}/json"):
        tarfile.open(fileobj=(archive := io.BytesIO()), mode="w").close()
        query = {"fromSrc": "-", "repo": _IMAGE}  # Podman 4 ignores a separate `tag`
        async with api.stream("POST", "images/create", archive.getvalue(), **query) as response:
            await response.read()
    return _IMAGE


class GuardContainer:
    def __init__(self, sandbox_id: str, access: NetworkAccess, image: str, daemon: Daemon) -> None:
        self.name = daemon.new_name(f"guard-{sandbox_id}")
        self._access, self._image, self._daemon = access, image, daemon
        self._output = AttachStream()

    async def create(self, sandbox: dict[str, Any]) -> dict[str, Any]:
        """Takes over the network of a sandbox's configuration, and returns what is left."""
        host, policy = dict(sandbox["HostConfig"]), guard_policy(self._access)
        assert policy is not None
        policy["not_public"] = [*policy["not_public"], *_own_addresses()]
        own: dict[str, Any] = {
            "Image": self._image,
            "Entrypoint": [*layout.agent_command("egress.container"), str(layout.AGENT_PORT)],
            "Env": [f"HOTPLATE_POLICY={json.dumps(policy)}"],
            "ExposedPorts": sandbox["ExposedPorts"],
            "Labels": self._daemon.labels,
            "HostConfig": {
                **{key: host.pop(key) for key in _NETWORK_KEYS if key in host},
                **spec.limits(_MEMORY, None),
                "PidsLimit": _MOST_THREADS,
                "OomScoreAdj": OOM_SCORE,
                "CapDrop": ["ALL"],
                "CapAdd": ["NET_ADMIN", "NET_BIND_SERVICE", "SYS_PTRACE", "DAC_READ_SEARCH"],
                "SecurityOpt": ["no-new-privileges"],
                "Mounts": [each for each in host["Mounts"] if each["Target"] == layout.BUNDLE],
                "Runtime": host["Runtime"],
                "LogConfig": {"Type": "none"},
                "AutoRemove": True,
                "Init": False,
            },
        }
        await finish(self._daemon.api.call("POST", "containers/create", own, name=self.name))
        shared = dict.fromkeys(("NetworkMode", "PidMode"), f"container:{self.name}")
        return sandbox | {"ExposedPorts": {}, "HostConfig": host | shared}

    async def start(self) -> None:
        """Returns once the firewall is up. Raises `CallError`."""
        api, ready = self._daemon.api, asyncio.Event()
        errors = bytearray()
        self._output.listen(
            lambda stream, data: ready.set() if stream == "stdout" else errors.extend(data)
        )
        reading = await self._output.attach(api, self.name)
        try:
            await finish(api.call("POST", f"containers/{self.name}/start"))
        except DockerError as error:
            raise DockerError(error.status, cannot_enforce(self._access, error.message)) from None
        reading.add_done_callback(lambda _: ready.set())
        await ready.wait()
        if reading.done():
            last_line = errors.decode(errors="replace").strip().rpartition("\n")[2]
            raise self._failure(last_line or "its guard's container ended")
        await self._output.close(0)

    async def remove(self) -> None:
        await self._output.close(0)
        self._daemon.remove(self.name)

    def _failure(self, cause: str) -> CallError:
        return CallError(Reason.START_FAILED, cannot_enforce(self._access, cause))


def _own_addresses() -> list[str]:
    """This machine's, which a container cannot find out. The engine usually runs here too."""
    addresses = (each for of_one in psutil.net_if_addrs().values() for each in of_one)
    return [each.address.partition("%")[0] for each in addresses if "INET" in each.family.name]
