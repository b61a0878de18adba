"""One sandbox: a fork of a zygote, with its cgroup, its slot and its pipes."""

import asyncio
import contextlib
import os
import signal
import socket
import struct
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import psutil

from hotplate.agent.hello import UNSAFE
from hotplate.aio.tasks import finish_in_thread
from hotplate.backends.host_volumes import HostVolumes
from hotplate.backends.process import network
from hotplate.backends.process.cgroups import Cgroup
from hotplate.backends.process.guard import Guard, needs_guard
from hotplate.backends.process.isolation import (
    limits_without_cgroups,
    raise_oom_score,
    set_from_outside,
)
from hotplate.backends.process.memory_watch import MemoryLimit
from hotplate.backends.process.pipes import OutputPipes
from hotplate.backends.process.recycler import Recycler
from hotplate.backends.process.slot import Slot
from hotplate.backends.process.workspace import Workspace
from hotplate.backends.process.zygote import KILLED, Zygote
from hotplate.backends.sandbox import with_last_line
from hotplate.engine.backend import ClaimLost, Exit, Instance, InstanceListener, LoadSpec
from hotplate.model.errors import CallError, Reason
from hotplate.model.function import Function, Network, Template, WebServer
from hotplate.terminal import printable

_CREDENTIALS = struct.Struct("iII")
_STOP_TIMEOUT = 30.0


class ProcessInstance(Instance):
    id: str

    def __init__(
        self,
        sandbox_id: str,
        template: Template,
        zygote: Zygote,
        cgroup: Cgroup,
        space: Workspace,
        volumes: HostVolumes | None = None,
        recycler: Recycler | None = None,
    ) -> None:
        self.id = sandbox_id
        self.pid = 0
        self._template = template
        self.zygote = zygote
        self._cgroup = cgroup
        self._workspace = space
        self._volumes = volumes
        self._recycler = recycler
        self._memory = template.memory
        self._memory_limit = MemoryLimit()
        self._slot = Slot(zygote.folders.slots / sandbox_id, zygote, sandbox_id, space)
        self.on_loaded: Callable[[Function, float], None] | None = None
        """Called with the function and the seconds that it took to load."""
        self.output = OutputPipes()
        self._connection: socket.socket | None = None
        self._dialer: network.Dialer | None = None
        self._user_network: network.UserNetwork | None = None
        self._guard: Guard | None = None
        self._port: int | None = None
        self._listener: InstanceListener | None = None
        self._exited: asyncio.Future[int | None] | None = None
        self._stopping: asyncio.Task[Exit] | None = None
        zygote.users += 1

    @property
    def location(self) -> str:
        return f"pid {self.pid}"

    @property
    def has_ended(self) -> bool:
        return self._exited is not None and self._exited.done()

    async def start(
        self, network_tool: str | None = None, guard: Guard | None = None, **role: object
    ) -> None:
        """Forks the sandbox. The caller calls `stop` if this fails.

        `network_tool` connects a network of its own to the outside, as `guard` does if the template
        needs it. `role` is what to run in place of an agent, a `program` or a `trial` of imports,
        or asks for a fork's `check`.
        """
        if needs_guard(self._template):
            if not (guard and self.zygote.spec.namespaces):
                raise CallError(Reason.START_FAILED, "its `network` needs namespaces and a guard")
            self._guard = guard
        await self.zygote.ready()
        async with self.zygote.forking:
            await self._fork(network_tool, role)
        raise_oom_score(self.pid)
        if network_tool:
            self._user_network = network.UserNetwork(network_tool, self.pid, self.zygote.pid)
            await self._user_network.until_up()

    async def _fork(self, network_tool: str | None, role: dict[str, object]) -> None:
        if used := self._recycler and self._recycler.take((self.zygote, self._memory)):
            self._slot, self._cgroup = used.slot, used.cgroup
            self._slot.rename(self.id)
            self._cgroup.rename(self.id)
        else:
            await finish_in_thread(self._make_slot_and_cgroup)
        self._connection, theirs = socket.socketpair()
        self._connection.setblocking(False)
        if sys.platform == "linux":
            # The kernel then tells us the fork's pid as we know it, outside its namespace.
            self._connection.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        descriptors = self.output.write_ends
        descriptors.insert(0, theirs.detach())
        offline = self._template.network is Network.NONE
        is_connected = bool(network_tool or self._guard)
        if self.zygote.spec.namespaces and (offline or is_connected):
            self._dialer = network.Dialer()
            descriptors.append(self._dialer.other_end)
        guard_settings = None
        if self._guard:
            to_guard, guard_settings = self._guard.attach(
                self._template, descriptors[2], self._kill
            )
            descriptors.append(to_guard.detach())
        # With no PID namespace, a zygote could use these files to move any process.
        joins_itself = self.zygote.spec.namespaces or not self.zygote.spec.runs_user_code
        for join_file in self._cgroup.join_files() if joins_itself else ():
            descriptors.append(os.open(join_file, os.O_WRONLY))
        self.output.write_ends = []
        self._exited = asyncio.get_running_loop().create_future()
        request = {
            "id": self.id,
            "network": "own" if is_connected else "none" if offline else "host",
            "resolver": network.RESOLVER if network_tool else None,
            "guard": guard_settings,
            "dialler": self._dialer is not None,
            "agent": self.zygote.spec.agent,
            "server": self._server_to_start(),
            # A cgroup counts files in /tmp as memory.
            "tmp_size": None if self._cgroup.has("memory") else self._template.memory,
        }
        self.zygote.fork(request | role, descriptors, self._on_exit)
        self.pid = await self._read_pid(self._connection)
        if not joins_itself:
            await finish_in_thread(self._cgroup.add, self.pid)

    async def wait(self) -> None:
        assert self._exited is not None
        await asyncio.shield(self._exited)

    async def dial(self, port: int) -> socket.socket:
        return await (self._dialer.dial() if self._dialer else network.dial_loopback(port))

    def watch(self, listener: InstanceListener) -> None:
        self._listener = listener
        self.output.listen(listener.wrote)
        self.zygote.on_outdated.add(listener.leaving)
        if self.has_ended:
            asyncio.get_running_loop().call_soon(listener.exited)

    async def connect(self) -> socket.socket:
        connection, self._connection = self._connection, None
        assert connection is not None
        return connection

    async def claim(self, function: Function) -> LoadSpec:
        if not self.zygote.check_view():
            raise ClaimLost
        spec, environment = self.zygote.spec, self._template.environment
        if self._volumes and not await self._volumes.are_current(environment, spec.volumes):
            self.zygote.retire()
            raise ClaimLost
        try:
            if function.memory != self._memory:
                self._cgroup.limit_memory(function.memory)
                self._memory = function.memory
            if function.cpu or function.scaling.target_cpu or spec.cpu:
                await finish_in_thread(self._cgroup.limit_cpu, function.cpu, self.pid)
            load_spec = LoadSpec(None) if spec.loads_function else await self._slot.fill(function)
        except OSError as error:
            message = f"cannot give the sandbox its limits and code: {error}"
            raise CallError(Reason.START_FAILED, message) from None
        limits = limits_without_cgroups(function, self._cgroup, namespaces=spec.namespaces)
        if "memory" in limits:
            self._memory_limit.apply(self.pid, function.memory)
        if spec.agent:
            set_from_outside(self.pid, limits)
        if isinstance(function.entry, WebServer):
            self._port = self._port or function.entry.port or network.free_port()
        on_loaded = self.on_loaded and partial(self.on_loaded, function)
        return replace(load_spec, own_limits=limits, port=self._port, on_loaded=on_loaded)

    def flush_output(self) -> None:
        self.output.flush()

    def ran_out_of_memory(self) -> bool:
        return self._memory_limit.was_passed or self._cgroup.had_memory_kill()

    async def pause(self) -> None:
        # Not the freezer: under v1 a frozen process would survive the server's death.
        self.zygote.signal(self.id, signal.SIGSTOP)

    async def resume(self) -> None:
        self.zygote.signal(self.id, signal.SIGCONT)

    async def cpu_seconds(self) -> float:
        if (seconds := self._cgroup.cpu_seconds()) is not None:
            return seconds
        try:
            return float(sum(psutil.Process(self.pid).cpu_times()[:4]))
        except psutil.Error as error:
            raise OSError(str(error)) from None

    async def stop(self) -> Exit:
        self._stopping = self._stopping or asyncio.create_task(self._stop(), name=f"stop {self.id}")
        return await asyncio.shield(self._stopping)

    def _server_to_start(self) -> dict[str, object] | None:
        environment = self._template.environment
        if (server := environment.server) is None:
            return None
        self._port = server.port or network.free_port()
        variables = dict(environment.server_variables)
        return {"argv": server.argv, "port": self._port, "variables": variables}

    def _make_slot_and_cgroup(self) -> None:
        if not self.zygote.spec.loads_function:  # whose forks keep its own slot
            self._slot.make()
        self._cgroup.make(self._memory)

    async def _read_pid(self, connection: socket.socket) -> int:
        await network.until_readable(connection)
        hello, extras, _, _ = connection.recvmsg(4096, socket.CMSG_SPACE(_CREDENTIALS.size))
        if hello.startswith(UNSAFE):
            raise CallError(Reason.START_FAILED, printable(hello[1:].decode(errors="replace")))
        if not hello:
            assert self._exited is not None
            ended = Exit(await asyncio.shield(self._exited))
            cause = "ran out of memory" if self.ran_out_of_memory() else str(ended)
            output = self.output.read_tail().strip()
            message = with_last_line(f"a new sandbox {cause}", output)
            raise CallError(Reason.START_FAILED, message, output)
        if sys.platform == "linux":
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 0)
            return int(_CREDENTIALS.unpack(extras[0][2])[0])
        return int(hello[1:])

    def _on_exit(self, code: int | None) -> None:
        assert self._exited is not None
        if self._exited.done():
            return
        self._exited.set_result(code)
        if code is None and self.pid and not self.zygote.spec.namespaces:
            with contextlib.suppress(OSError):  # with its zygote dead, nobody else will
                os.killpg(self.pid, signal.SIGKILL)
        if self._listener and not self._stopping:
            self._listener.exited()

    def _kill(self) -> None:
        self.zygote.signal(self.id, signal.SIGKILL)

    async def _stop(self) -> Exit:
        code = None
        if self._guard:
            self._guard.detach(self._kill)
        if self._exited:
            if not self._exited.done():
                self._kill()
                await asyncio.wait([self._exited], timeout=_STOP_TIMEOUT)
            if not self._exited.done():
                self.zygote.stop()  # it is stuck, and takes its forks with it
            code = await self._exited
        self._memory_limit.remove()
        if self._listener:
            self.zygote.on_outdated.discard(self._listener.leaving)
        taken = "was lost with its zygote" if self._exited and code is None else ""
        ended = Exit(code, self.ran_out_of_memory() and code in KILLED, taken)
        if taken and self.zygote.spec.loads_function:  # whose limit is the function's own
            ended = replace(
                ended, out_of_memory=(await asyncio.shield(self.zygote.exit)).out_of_memory
            )
        self.output.close()
        if self._connection:
            self._connection.close()
        if self._dialer:
            self._dialer.close()
        if ended.out_of_memory or not self._recycle():
            await self._workspace.clean_up(self._slot.code, self._clean_up)
        self.zygote.release()
        return ended

    def _recycle(self) -> bool:
        # What a sandbox wrote to a volume may still be charged to its cgroup.
        if self._user_network or self._template.environment.mounts:
            return False
        if not (self._recycler and self.pid and self.zygote.is_current):
            return False
        return self._recycler.keep((self.zygote, self._memory), self._slot, self._cgroup)

    def _clean_up(self) -> None:
        if self._user_network:
            self._user_network.close()
        self._cgroup.remove()
        self._slot.remove()
