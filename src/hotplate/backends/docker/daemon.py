"""The Docker daemon, which may come and go: its facts, its events, and what we own on it."""

import asyncio
import contextlib
import itertools
import logging
import os
import secrets
import signal
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import psutil

from hotplate.aio.retry import retry
from hotplate.aio.single_flight import SingleFlight
from hotplate.aio.tasks import Tasks
from hotplate.backends.docker.api import DockerApi, DockerError
from hotplate.backends.docker.facts import has_cgroups, is_gvisor, is_podman, runtime_problem
from hotplate.backends.docker.networks import Network, find_network, separates
from hotplate.backends.docker.reach import Reach, find_reach
from hotplate.backends.docker.settings import DockerSettings
from hotplate.engine.backend import Abilities
from hotplate.model.backoff import Backoff
from hotplate.model.errors import CallError, Reason
from hotplate.model.image import Platform

log = logging.getLogger(__name__)

OWNER = "hotplate.owner"
PROCESS = "hotplate.process"
SERVER = "hotplate.server"
CONTAINER = "hotplate.container"
"""The label of a volume that belongs to one container. Its value is the container's name."""

_PODMAN_OOM_CODE = 199
_LOW_PORTS = {"net.ipv4.ip_unprivileged_port_start": "0"}  # as Docker sets by itself
_EVENTS = ["die", "died", "kill", "oom"]  # Podman 4 sends `die`, but filters by its own `died`
_RECONNECT_BACKOFF = Backoff(0.25, 1.0)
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
    reach: Reach = field(default_factory=Reach)
    separates: bool = True
    """Whether containers are kept from reaching each other."""

    @property
    def oom_code(self) -> int | None:
        """The code for an agent to exit with after an OOM kill, where the daemon reports none."""
        return _PODMAN_OOM_CODE if is_podman(self.raw) else None

    def adapt(self, host_config: dict[str, Any], runtime: str | None) -> dict[str, Any]:
        """A container's HostConfig, as this daemon needs it. Raises `CallError`."""
        if problem := self.reach.obstacle or runtime_problem(self.raw, runtime):
            raise CallError(Reason.START_FAILED, problem)
        more = {"Sysctls": _LOW_PORTS} if is_podman(self.raw) else {}
        return self.reach.translate(host_config) | {"Runtime": runtime or "", **more}


class Daemon:
    def __init__(self, api: DockerApi, settings: DockerSettings) -> None:
        self.api = api
        self.labels = {
            OWNER: settings.owner,
            PROCESS: str(os.getpid()),
            SERVER: str(settings.server),
        }
        self.in_use: set[str] = set()
        """The names of our containers and volumes. Any other with our label is an orphan."""
        self.watchers: dict[str, OnEvent] = {}
        self._settings = settings
        self._info: SingleFlight[None, DaemonInfo] = SingleFlight()
        self._networks: SingleFlight[bool, Network] = SingleFlight()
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

    @property
    def known(self) -> DaemonInfo | None:
        """What `info` has found, unless the daemon has not been reached."""
        return self._info.done.get(None)

    def abilities(self) -> Abilities:
        """What can be done to a running container, as far as is known by now."""
        raw = self.known.raw if self.known else {}
        cgroups = has_cgroups(raw)
        # Debian's runsc has no `update` command.
        return Abilities(
            pause=cgroups, resize=cgroups and not is_gvisor(raw, self._settings.runtime)
        )

    async def network(self, *, internal: bool) -> str:
        await self.info()
        return str((await self._network(internal))["Id"])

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
        network = await self._network(internal=False)
        reach = await find_reach(self.api, info, network, self._settings.reach)
        platform = Platform(version["Arch"])
        return DaemonInfo(platform, info, reach.routable, reach, separates(network))

    async def _network(self, internal: bool) -> Network:
        return await self._networks.get(internal, lambda: find_network(self.api, internal=internal))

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
        server = labels.get(SERVER, "")
        if server.isdecimal() and self._settings.is_another_running(int(server)):
            return False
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

    async def _follow_events(self) -> None:
        filters = self._filters | {"type": ["container"], "event": _EVENTS}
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
        action, attributes = event["Action"], event["Actor"]["Attributes"]
        if not (watcher := self.watchers.get(attributes.get("name", ""))):
            return
        if self.api.is_podman and attributes.get("exitCode") == str(_PODMAN_OOM_CODE):
            watcher("oom", attributes)
            attributes["exitCode"] = str(128 + signal.SIGKILL)
        watcher(action, attributes)
