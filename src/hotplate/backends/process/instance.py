"""One sandbox: a fork of a zygote, with its cgroup, its slot and its pipes."""

import asyncio
import contextlib
import math
import os
import signal
import socket
import struct
import sys
from pathlib import Path

import psutil

from hotplate.backends.process.cgroups import MOST_PROCESSES, Cgroup
from hotplate.backends.process.isolation import counts_processes_by_namespace
from hotplate.backends.process.pipes import OutputPipes
from hotplate.backends.process.workspace import Workspace, make_folder, remove_tree
from hotplate.backends.process.zygote import Zygote
from hotplate.engine.backend import Exit, InstanceListener, Provision
from hotplate.engine.tasks import finish_in_thread
from hotplate.model.errors import CallError, Reason
from hotplate.model.function import Function, Template

_SLOT_INSIDE = "/function"
_CODE = "code"
_CREDENTIALS = struct.Struct("iII")
_STOP_TIMEOUT = 30.0
_OOM_SCORE = "500"


class ProcessInstance:
    def __init__(
        self, sandbox_id: str, template: Template, zygote: Zygote, cgroup: Cgroup, space: Workspace
    ) -> None:
        self.id = sandbox_id
        self.pid = 0
        self._template = template
        self._zygote = zygote
        self._cgroup = cgroup
        self._workspace = space
        self._slot = zygote.folders.slots / sandbox_id
        self._pipes = OutputPipes()
        self._connection: socket.socket | None = None
        self._listener: InstanceListener | None = None
        self._exited: asyncio.Future[int | None] | None = None
        self._stopping: asyncio.Task[Exit] | None = None
        zygote.users += 1

    @property
    def location(self) -> str:
        return f"pid {self.pid}"

    async def start(self) -> None:
        """The caller calls `stop` if this fails."""
        await self._zygote.ready()
        doors = await finish_in_thread(self._make_room)
        self._connection, theirs = socket.socketpair()
        self._connection.setblocking(False)
        if sys.platform == "linux":
            # The kernel then tells us the fork's pid as we know it, outside its namespace.
            self._connection.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        descriptors = self._pipes.write_ends
        descriptors.insert(0, theirs.detach())
        for door in doors:
            descriptors.append(os.open(door, os.O_WRONLY))
        self._pipes.write_ends = []
        self._exited = asyncio.get_running_loop().create_future()
        request = {
            "id": self.id,
            "network": self._template.network.value,
            # A cgroup counts files in /tmp as memory.
            "tmp_size": None if self._cgroup.has("memory") else self._template.memory,
        }
        self._zygote.fork(request, descriptors, self._on_exit)
        self.pid = await self._greeting(self._connection)
        with contextlib.suppress(OSError):
            # If the whole machine runs out, the kernel should take a sandbox and not the server.
            Path(f"/proc/{self.pid}/oom_score_adj").write_text(_OOM_SCORE)

    def watch(self, listener: InstanceListener) -> None:
        self._listener = listener
        self._pipes.listen(listener.wrote)
        if self._exited and self._exited.done():
            asyncio.get_running_loop().call_soon(listener.exited)

    async def connect(self) -> socket.socket:
        connection, self._connection = self._connection, None
        assert connection is not None
        return connection

    async def claim(self, function: Function) -> Provision:
        try:
            if function.memory != self._template.memory:
                self._cgroup.limit_memory(function.memory)
            if function.cpu or function.scaling.target_cpu:
                await finish_in_thread(self._cgroup.limit_cpu, function.cpu, self.pid)
            await self._workspace.place(function.code, self._slot / _CODE)
        except OSError as error:
            message = f"cannot give the sandbox its limits and code: {error}"
            raise CallError(Reason.START_FAILED, message) from None
        slot = _SLOT_INSIDE if self._zygote.namespaces else self._slot
        return Provision(f"{slot}/{_CODE}", self._own_limits(function))

    def flush_output(self) -> None:
        self._pipes.flush()

    def ran_out_of_memory(self) -> bool:
        return self._cgroup.had_memory_kill()

    async def pause(self) -> None:
        # Not the freezer: under v1 a frozen process would survive the server's death.
        self._zygote.signal(self.id, signal.SIGSTOP)

    async def resume(self) -> None:
        self._zygote.signal(self.id, signal.SIGCONT)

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

    def _make_room(self) -> list[Path]:
        make_folder(self._slot, 0o755)
        return self._cgroup.make(self._template.memory)

    async def _greeting(self, connection: socket.socket) -> int:
        loop = asyncio.get_running_loop()
        readable = asyncio.Event()
        loop.add_reader(connection.fileno(), readable.set)
        try:
            await readable.wait()
        finally:
            loop.remove_reader(connection.fileno())
        greeting, extras, _, _ = connection.recvmsg(32, socket.CMSG_SPACE(_CREDENTIALS.size))
        if not greeting:
            assert self._exited is not None
            ended = Exit(await asyncio.shield(self._exited))
            cause = "ran out of memory" if self.ran_out_of_memory() else str(ended)
            complaint = self._pipes.unheard.strip()
            last_line = complaint.rpartition("\n")[2]
            message = f"a new sandbox {cause}" + (f": {last_line}" if last_line else "")
            raise CallError(Reason.START_FAILED, message, complaint)
        if sys.platform == "linux":
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 0)
            return int(_CREDENTIALS.unpack(extras[0][2])[0])
        return int(greeting[1:])

    def _own_limits(self, function: Function) -> dict[str, object]:
        limits: dict[str, object] = {}
        if sys.platform != "linux":
            return limits
        if not self._cgroup.has("memory"):
            limits["memory"] = function.memory
        if (
            not self._cgroup.has("pids")
            and self._zygote.namespaces
            and counts_processes_by_namespace()
        ):
            limits["processes"] = MOST_PROCESSES
        if function.cpu and not self._cgroup.has("cpu"):
            cores = sorted(os.sched_getaffinity(0))
            first = hash(self.id) % len(cores)
            limits["cores"] = (cores[first:] + cores[:first])[: math.ceil(function.cpu)]
        return limits

    def _on_exit(self, code: int | None) -> None:
        assert self._exited is not None
        if self._exited.done():
            return
        self._exited.set_result(code)
        if code is None and self.pid and not self._zygote.namespaces:
            with contextlib.suppress(OSError):  # with its zygote dead, nobody else will
                os.killpg(self.pid, signal.SIGKILL)
        if self._listener and not self._stopping:
            self._listener.exited()

    async def _stop(self) -> Exit:
        code = None
        if self._exited:
            if not self._exited.done():
                self._zygote.signal(self.id, signal.SIGKILL)
                await asyncio.wait([self._exited], timeout=_STOP_TIMEOUT)
            if not self._exited.done():
                self._zygote.stop()  # it is stuck, and takes its forks with it
            code = await self._exited
        ended = Exit(code, self.ran_out_of_memory())
        self._pipes.close()
        if self._connection:
            self._connection.close()
        await asyncio.to_thread(self._clear_up)
        self._zygote.release()
        return ended

    def _clear_up(self) -> None:
        self._cgroup.remove()
        remove_tree(self._slot)
        if not self._zygote.namespaces:
            remove_tree(self._zygote.folders.scratch / self.id)
