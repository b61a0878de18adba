"""The Docker daemon, which may come and go: its facts, its events, and what we own on it."""

import asyncio
import contextlib
import ipaddress
import itertools
import logging
import os
import secrets
import socket
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import psutil

from hotplate.aio.retry import retry
from hotplate.aio.single_flight import SingleFlight
from hotplate.aio.tasks import Tasks
from hotplate.backends.docker.api import DockerApi, DockerError
from hotplate.backends.docker.settings import ConnectMode, DockerSettings
from hotplate.model.backoff import Backoff
from hotplate.model.image import Platform

log = logging.getLogger(__name__)

OWNER = "hotplate.owner"
PROCESS = "hotplate.process"
CONTAINER = "hotplate.container"
"""The label of a volume that belongs to one container. Its value is the container's name."""

_NETWORK_LABEL = "hotplate.network"
_NO_ICC = {"com.docker.network.bridge.enable_icc": "false"}
_RECONNECT_BACKOFF = Backoff(0.25, 1.0)
_NETWORK_BACKOFF = Backoff(1.0, 1.0, jitter=1.0)
_VOLUME_BACKOFF = Backoff(0.01, 0.1)
_PARALLEL_REMOVALS = 2
_VOLUME_TIMEOUT = 10.0

OnEvent = Callable[[str, dict[str, str]], None]


@dataclass(frozen=True, slots=True)
class DaemonInfo:
    platform: Platform
    raw: dict[str, Any]
    routable: bool
    """Whether containers' addresses can be reached from here."""


class Daemon:
    def __init__(self, api: DockerApi, settings: DockerSettings) -> None:
        self.api = api
        self.labels = {OWNER: settings.owner, PROCESS: str(os.getpid())}
        self.in_use: set[str] = set()
        """The names of our containers and volumes. Any other with our label is an orphan."""
        self.watchers: dict[str, OnEvent] = {}
        self._settings = settings
        self._info: SingleFlight[None, DaemonInfo] = SingleFlight()
        self._networks: SingleFlight[bool, dict[str, Any]] = SingleFlight()
        self._filters = {"label": [f"{OWNER}={settings.owner}"]}
        self._last_event = 0
        self._removing = asyncio.Semaphore(_PARALLEL_REMOVALS)
        self.removals = Tasks()
        self._listening = Tasks()

    def listen(self) -> None:
        self._listening.keep(self._follow_events, "Docker's events")
        self._listening.keep(self._sweep_periodically, "remove leftovers")

    async def info(self) -> DaemonInfo:
        """Connects if need be. Raises `DockerError` while the daemon cannot be reached."""
        return await self._info.get(None, self._connect)

    async def network(self, *, internal: bool) -> str:
        return str((await self._networks.get(internal, lambda: self._find_network(internal)))["Id"])

    def forget_networks(self) -> None:
        self._networks.done.clear()

    def new_name(self, what: str) -> str:
        name = f"hotplate-{what}-{secrets.token_hex(3)}"
        self.in_use.add(name)
        return name

    def remove(self, name: str, kind: str = "containers") -> asyncio.Task[None]:
        """Removes a container or volume in the background. If that fails, a later sweep does."""
        return self.removals.spawn(self._remove(name, kind), f"remove {name}")

    async def close(self) -> None:
        await self._listening.cancel()
        await self._info.close()
        await self._networks.close()
        await self.removals.join()
        if self._info.done:
            self.in_use.clear()
            with contextlib.suppress(DockerError):
                await self._remove_orphans()
        await self.api.close()

    async def _connect(self) -> DaemonInfo:
        version = await self.api.negotiate_version()
        info = await self.api.call("GET", "info")
        await self._remove_orphans()
        self.forget_networks()
        network = await self._networks.get(False, lambda: self._find_network(False))
        reach = self._settings.reach
        is_local = reach is ConnectMode.AUTO and _is_local(info, network)
        return DaemonInfo(Platform(version["Arch"]), info, is_local or reach is ConnectMode.ADDRESS)

    async def _sweep_periodically(self) -> None:
        """Removes orphans. A request cut off, ours or a dead server's, can make one at any time."""
        while True:
            await asyncio.sleep(self._settings.sweep_every)
            if self._info.done:
                with contextlib.suppress(DockerError):
                    await self._remove_orphans()

    async def _remove_orphans(self) -> None:
        containers = await self.api.call("GET", "containers/json", all=True, filters=self._filters)
        named = {
            each["Names"][0].lstrip("/"): each["Labels"] for each in containers if each["Names"]
        }
        orphans = [name for name, labels in named.items() if self._is_orphan(name, labels)]
        await asyncio.gather(*map(self._remove, orphans))
        # The daemon lets go of a container's volumes only after it has stopped listing it.
        # While we have containers of our own, one of them may be what holds a volume.
        give_up = time.monotonic() + (0 if self.in_use else _VOLUME_TIMEOUT)
        for attempt in itertools.count(1):
            left = await self._orphaned_volumes()
            await asyncio.gather(*(self._remove(name, "volumes") for name in left))
            if not left or time.monotonic() >= give_up:
                return
            await asyncio.sleep(_VOLUME_BACKOFF.delay(attempt))

    async def _orphaned_volumes(self) -> list[str]:
        volumes = (await self.api.call("GET", "volumes", filters=self._filters))["Volumes"] or ()
        return [each["Name"] for each in volumes if self._is_orphan(each["Name"], each["Labels"])]

    def _is_orphan(self, name: str, labels: dict[str, str]) -> bool:
        process = labels.get(PROCESS, "")
        if self._settings.shares_owner and process != self.labels[PROCESS] and process.isdigit():
            return not psutil.pid_exists(int(process))
        return labels.get(CONTAINER, name) not in self.in_use

    async def _remove(self, name: str, kind: str = "containers") -> None:
        try:
            async with self._removing:
                try:
                    await self.api.call("DELETE", f"{kind}/{name}", force=True, v=True)
                except DockerError as error:
                    if error.status != 409 or kind != "containers":
                        raise
                    # The daemon is removing it already, as it does with any that has ended.
                    await self.api.call("POST", f"containers/{name}/wait", condition="removed")
        except DockerError as error:
            log.debug("%s was not removed: %s", name, error)
        finally:
            self.in_use.discard(name)

    async def _find_network(self, internal: bool) -> dict[str, Any]:
        """Finds or makes a network for all installations: a daemon has room for about thirty."""
        kind = "hotplate-offline" if internal else "hotplate"
        label = f"{_NETWORK_LABEL}={kind}"
        filters = {"label": [label]}
        while not (found := await self.api.call("GET", "networks", filters=filters)):
            wanted = {
                # Two servers may both make one. Under one name, the daemon would then use neither.
                "Name": f"{kind}-{secrets.token_hex(3)}",
                "Driver": "bridge",
                "Internal": internal,
                "Options": _NO_ICC,
                "Labels": {_NETWORK_LABEL: kind},
            }
            made = await self.api.call("POST", "networks/create", wanted)
            if len(found := await self.api.call("GET", "networks", filters=filters)) == 1:
                break
            # Another server has made one too. Both may give way, and one is then first next time.
            with contextlib.suppress(DockerError):
                await self.api.call("DELETE", f"networks/{made['Id']}")
            await asyncio.sleep(_NETWORK_BACKOFF.delay(1))
        for network in sorted(found, key=lambda each: each["Id"]):
            if _NO_ICC.items() <= network["Options"].items() and network["Internal"] == internal:
                return dict(network)
        raise DockerError(409, f"a Docker network with the label {label} is not ours; remove it")

    async def _follow_events(self) -> None:
        filters = self._filters | {"type": ["container"], "event": ["die", "kill", "oom"]}
        while True:
            try:
                await self.info()
            except DockerError as error:
                log.warning("%s; no container can start until it is back", error)
                await retry(self.info, DockerError, _RECONNECT_BACKOFF)
                log.info("Docker is back")
            with contextlib.suppress(DockerError):
                # From the last one seen, so that none is missed while the stream was down.
                since = f"{max(self._last_event // 10**9, 1)}"
                async for event in self.api.lines("GET", "events", since=since, filters=filters):
                    try:
                        self._dispatch(event)
                    except Exception:  # a new stream would begin with the same event
                        log.exception("an event of Docker's could not be acted on")
            self._info.done.clear()
            await asyncio.sleep(_RECONNECT_BACKOFF.delay(1))

    def _dispatch(self, event: dict[str, Any]) -> None:
        self._last_event = max(self._last_event, event["timeNano"])
        attributes = event["Actor"]["Attributes"]
        if watcher := self.watchers.get(attributes.get("name", "")):
            watcher(event["Action"], attributes)


def _is_local(info: dict[str, Any], network: dict[str, Any]) -> bool:
    """Whether the network's bridge is one of this machine's own interfaces."""
    rootless = "name=rootless" in (info.get("SecurityOptions") or ())
    if rootless or "Docker Desktop" in info.get("OperatingSystem", ""):
        return False
    for block in network["IPAM"]["Config"] or ():
        subnet = ipaddress.ip_network(block["Subnet"], strict=False)
        with contextlib.suppress(OSError), socket.socket() as probe:
            probe.bind((block.get("Gateway") or str(subnet[1]), 0))
            return True
    return False
