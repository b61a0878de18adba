"""One sandbox: a container, with its agent and its output."""

import asyncio
import contextlib
import math
import socket
import time
from collections.abc import Awaitable, Callable, Iterable
from typing import Any

from hotplate.aio.retry import retry
from hotplate.aio.tasks import Tasks, finish
from hotplate.backends.containers import layout
from hotplate.backends.containers.agent_link import AgentLink, Linked, has_hung_up
from hotplate.backends.containers.archives import Archives
from hotplate.backends.containers.mounts import scratch_folders
from hotplate.backends.docker import spec
from hotplate.backends.docker.api import DockerError
from hotplate.backends.docker.daemon import CONTAINER, Daemon
from hotplate.backends.docker.guard import GuardContainer
from hotplate.backends.docker.output import AttachStream
from hotplate.backends.docker.volumes import make_writable
from hotplate.backends.sandbox import SLOT, with_last_line
from hotplate.engine.backend import ClaimLost, Exit, InstanceListener, LoadSpec
from hotplate.model.backoff import Backoff
from hotplate.model.errors import CallError, Reason
from hotplate.model.function import Function, Template
from hotplate.model.image import Image
from hotplate.model.units import MIB, format_size

_MAX_IN_MEMORY = 4 * MIB
_CONNECT_BACKOFF = Backoff(0.005, 0.005)
_UNREACHABLE_AFTER = 20.0
_EVENT_DELAY = 2.0
"""How long the daemon usually takes, at most, to report an end that has happened."""
_DIE_EVENT_TIMEOUT = 30.0
"""The longest time from a kill to its `die` event, which a busy daemon sends after cleaning up."""
_DISCONNECT_TIMEOUT = 30.0
"""How long a container is kept while the daemon cannot be reached."""
_PAUSE_LAG = 5.0
"""How long a busy daemon may be wrong about whether a container is paused."""
_API_BACKOFF = Backoff(0.25, 0.25)
_LOST = "was lost with the connection to Docker"


class DockerInstance(Linked):
    def __init__(
        self,
        sandbox_id: str,
        template: Template,
        image: Image,
        daemon: Daemon,
        archives: Archives,
        has_current_mounts: Callable[[], Awaitable[bool]] | None = None,
        guard: GuardContainer | None = None,
    ) -> None:
        self._guard = guard
        self._has_current_mounts = has_current_mounts
        self.id = sandbox_id
        self._name = daemon.new_name(sandbox_id)
        self._path = f"containers/{self._name}"
        self._template, self._image = template, image
        self._daemon, self._api, self._archives = daemon, daemon.api, archives
        self._output = AttachStream()
        self._listener: InstanceListener | None = None
        self._connection: socket.socket | None = None
        self._is_running = self._is_paused = False
        self._died: asyncio.Future[tuple[int, bool]] = asyncio.get_running_loop().create_future()
        self._memory_kill_at = -math.inf
        self._taken = ""
        self._is_killed = False
        self._stopping: asyncio.Task[Exit] | None = None
        self._attaching = asyncio.Lock()
        self._tasks = Tasks()
        daemon.watchers[self._name] = self._on_event

    @property
    def location(self) -> str:
        return f"container {self._name}"

    async def create(self, config: dict[str, Any], declared: Iterable[str]) -> None:
        """Creates the container. The caller calls `stop` if this or a later step fails."""
        if self._guard:
            config = await self._guard.create(config)
        config = spec.with_labels(config, self._daemon.labels, {CONTAINER: self._name}, declared)
        # A request that was abandoned could still take effect, after the clearing up.
        await finish(self._api.call("POST", "containers/create", config, name=self._name))
        for folder in scratch_folders(self._template.environment):
            await make_writable(self._daemon, self._name, folder)

    async def launch(self, secret: str) -> None:
        if self._guard:
            await self._guard.start()
        await self._attach()
        await finish(self._start())
        owner = self._guard.name if self._guard else self._name
        network = (await self._api.find(f"containers/{owner}/json") or {}).get(
            "NetworkSettings", {}
        )
        addresses = [each["IPAddress"] for each in (network.get("Networks") or {}).values()]
        if published := (network.get("Ports") or {}).get(spec.PORT):
            host = (await self._daemon.info()).reach.connect_to
            self.link = AgentLink(host, int(published[0]["HostPort"]), secret, direct=False)
        elif any(addresses):
            # A guard's firewall lets only the agent's port be reached.
            self.link = AgentLink(addresses[0], layout.AGENT_PORT, secret, direct=not self._guard)
        else:
            raise await self._start_error()

    async def wait_ready(self) -> None:
        try:
            await retry(self._connect, OSError, _CONNECT_BACKOFF, timeout=_UNREACHABLE_AFTER)
        except OSError as error:
            message = "cannot reach a new container at {}:{}".format(*self.link.address)
            why = f"{error.strerror or 'no answer'}; see --docker-reach"
            raise CallError(Reason.START_FAILED, f"{message}: {why}") from None

    def watch(self, listener: InstanceListener) -> None:
        self._listener = listener
        self._output.listen(listener.wrote)
        if self._died.done():
            asyncio.get_running_loop().call_soon(listener.exited)

    async def connect(self) -> socket.socket:
        assert self._connection is not None
        return self._connection.dup()

    async def claim(self, function: Function) -> LoadSpec:
        if self._has_current_mounts and not await self._has_current_mounts():
            raise ClaimLost
        try:
            if (function.memory, function.cpu) != (self._template.memory, self._template.cpu):
                await self._resize(function)
            slot = await self._send_code(function) if function.code else SLOT
        except (OSError, DockerError) as error:
            # If it has died in the pool, that cancels this, and the call gets another.
            await asyncio.wait([self._died], timeout=_EVENT_DELAY)
            message = f"cannot give the container its limits and code: {error}"
            raise CallError(Reason.START_FAILED, message) from None
        return layout.load_spec(function, self._image, slot)

    def flush_output(self) -> None:
        """Only tells the reader to expect output, since any that is on its way is with Docker."""
        self._output.expect()

    def ran_out_of_memory(self, within: float = _EVENT_DELAY) -> bool:
        """Whether it had an OOM kill just now. An older one may have been of a mere child."""
        at, self._memory_kill_at = self._memory_kill_at, -math.inf
        return time.monotonic() - at < within

    async def pause(self) -> None:
        self._is_paused = True
        await self._set_paused(True)

    async def resume(self) -> None:
        await self._set_paused(False)
        self._is_paused = False
        await self._attach_again()  # which the daemon refuses while it is paused

    async def cpu_seconds(self) -> float:
        try:
            query = {"stream": False, "one-shot": True}
            stats = await self._api.call("GET", f"{self._path}/stats", **query)
            return int(stats["cpu_stats"]["cpu_usage"]["total_usage"]) / 1e9
        except (DockerError, LookupError, TypeError) as error:
            raise OSError(str(error)) from None

    async def stop(self) -> Exit:
        self._stopping = self._stopping or asyncio.create_task(self._stop(), name=f"stop {self.id}")
        return await asyncio.shield(self._stopping)

    async def _start(self) -> None:
        await self._api.call("POST", f"{self._path}/start")
        self._is_running = True

    async def _connect(self) -> None:
        try:
            self._connection = await self.link.serve()
        except OSError:
            if self._died.done() or self._output.has_ended:
                raise await self._start_error() from None
            raise
        except CallError as error:
            message = f"environment {self._template.environment.name}: {error.message}"
            await self.stop()  # for the rest of its output
            output = self._output.tail.decode(errors="replace")
            raise type(error)(error.reason, message, output + error.detail) from None

    async def _set_paused(self, paused: bool) -> None:
        """Pauses or resumes, retrying through a brief disconnection or a busy daemon's lag."""
        began, may_have_worked = time.monotonic(), False

        async def attempt() -> None:
            if not may_have_worked or (await self._state())["Paused"] != paused:
                action = "pause" if paused else "unpause"
                await finish(self._api.call("POST", f"{self._path}/{action}"))

        def check(error: Any) -> None:
            nonlocal may_have_worked
            may_have_worked |= error.status is None
            is_lagging = "paused" in error.message and time.monotonic() - began < _PAUSE_LAG
            if error.status == 404 or not (may_have_worked or is_lagging):
                raise error

        await retry(attempt, DockerError, _API_BACKOFF, timeout=_DISCONNECT_TIMEOUT, report=check)

    async def _state(self) -> dict[str, Any]:
        return dict((await self._api.call("GET", f"{self._path}/json"))["State"])

    async def _resize(self, function: Function) -> None:
        limits = spec.limits(function.memory, function.cpu)
        try:
            await self._api.update(self._name, limits)
        except DockerError as error:
            if function.memory < self._template.memory and "usage" in error.message:
                message = f"its environment alone takes more than {format_size(function.memory)}"
                raise CallError(Reason.OUT_OF_MEMORY, message) from None
            raise

    async def _send_code(self, function: Function) -> str:
        async with self._archives.using_code(function) as archive:
            folder = function.environment.code_at
            if folder or archive.stat().st_size <= _MAX_IN_MEMORY:
                await self.link.unpack(contextlib.nullcontext(archive), folder or SLOT)
                return SLOT
            with archive.open("rb") as file:
                await self._api.upload(self._name, spec.LARGE_SLOT, file)
        return spec.LARGE_SLOT

    async def _start_error(self) -> CallError:
        await asyncio.wait([self._died], timeout=_EVENT_DELAY)
        ended = await self.stop()
        output = self._output.tail.decode(errors="replace").strip()
        if ended.out_of_memory:
            message = f"a new container went past its limit of {format_size(self._template.memory)}"
            return CallError(Reason.OUT_OF_MEMORY, message, output)
        message = with_last_line(f"a new container {ended}", output)
        return CallError(Reason.START_FAILED, message, output)

    def _on_event(self, action: str, attributes: dict[str, str]) -> None:
        if action == "oom":
            self._memory_kill_at = time.monotonic()
        elif action == "kill" and not self._is_killed:
            self._mark_lost("was stopped from outside hotplate")
        elif action == "die" and not self._died.done():
            was_memory = self.ran_out_of_memory(_EVENT_DELAY if self._taken else _DIE_EVENT_TIMEOUT)
            self._died.set_result((int(attributes["exitCode"]), was_memory))
            if self._listener and not self._stopping:
                self._listener.exited()

    async def _attach(self) -> None:
        reading = await self._output.attach(self._api, self._name)
        reading.add_done_callback(lambda _: self._tasks.spawn(self._output_ended(), "attach"))

    async def _output_ended(self) -> None:
        """Attaches again, unless a `die` event follows: else only the stream was lost."""
        await asyncio.wait([self._died], timeout=_API_BACKOFF.first)
        await self._attach_again()

    async def _attach_again(self) -> None:
        """Attaches to a running container whose stream has ended, or gives it up as lost."""
        errors = DockerError, TimeoutError
        async with self._attaching:
            with contextlib.suppress(*errors):
                await retry(self._try_to_attach, errors, _API_BACKOFF, timeout=_DISCONNECT_TIMEOUT)
            if self._is_detached():
                self._mark_lost(_LOST)

    async def _try_to_attach(self) -> None:
        if not self._is_detached():
            return
        with DockerError.allowing(404):
            async with asyncio.timeout(_DISCONNECT_TIMEOUT):
                if not (await self._state())["Running"]:
                    raise DockerError(409, "its `die` event has not come yet")
                await self._attach()
            return
        await asyncio.wait([self._died], timeout=_EVENT_DELAY)

    def _is_detached(self) -> bool:
        is_running = not (self._died.done() or self._stopping or self._is_paused)
        return is_running and self._output.has_ended

    def _mark_lost(self, how: str) -> None:
        self._taken = self._taken or how
        if self._listener and not self._stopping:
            self._listener.leaving()

    async def _stop(self) -> Exit:
        await self._tasks.close()
        if self._connection and has_hung_up(self._connection):
            # It is ending by itself, and killing it would hide the cause.
            await asyncio.wait([self._died], timeout=_EVENT_DELAY)
        if self._is_running and not self._died.done():
            await self._kill()
        if self._connection:
            self._connection.close()
        await self._output.close(_EVENT_DELAY if self._died.done() else 0)
        del self._daemon.watchers[self._name]
        self._daemon.remove(self._name)
        if self._guard:
            await self._guard.remove()
        code, killed = self._died.result() if self._died.done() else (None, False)
        out_of_memory = killed or self.ran_out_of_memory()
        return Exit.of_container(code, out_of_memory=out_of_memory, taken=self._taken)

    async def _kill(self) -> None:
        self._is_killed = True
        with contextlib.suppress(DockerError):
            # However busy the daemon is, it answers only once it has sent the event.
            await self._api.kill(self._name, is_paused=self._is_paused)
            await asyncio.wait([self._died], timeout=_EVENT_DELAY)
        if not self._died.done():
            # Its agent ends when we hang up, and the daemon's return clears up the rest.
            self._taken = self._taken or _LOST
