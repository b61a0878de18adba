"""A zygote that the scheduler counts as a sandbox. It loads a function, or makes its imports."""

import asyncio
import contextlib
import socket
import time
from dataclasses import replace
from typing import Any, Protocol

import psutil

from hotplate.aio import deadlines
from hotplate.aio.tasks import finish_in_thread
from hotplate.backends.process.instance import ProcessInstance
from hotplate.backends.process.isolation import limits_without_cgroups
from hotplate.backends.process.memory_watch import MemoryLimit, resident
from hotplate.backends.process.slot import Slot
from hotplate.backends.process.zygote import Zygote
from hotplate.engine.backend import Exit, Instance, InstanceListener, LoadSpec
from hotplate.model.errors import CallError, Reason
from hotplate.model.function import Function

_FORK_TIMEOUT = 20.0


class Fork(Protocol):
    async def __call__(self, sandbox_id: str, *arguments: Any, **role: Any) -> ProcessInstance:
        """`role` is as for `ProcessInstance.start`."""


class ParentInstance(Instance):
    id: str

    def __init__(self, sandbox_id: str, zygote: Zygote, slot: Slot, fork: Fork) -> None:
        self.id = sandbox_id
        self.used_at = time.monotonic()
        self._zygote = zygote
        self._slot = slot
        self._fork = fork
        self._memory_limit = MemoryLimit()
        self._is_checked = False
        self._is_stopping = False
        zygote.users += 1

    @property
    def location(self) -> str:
        return f"pid {self._zygote.pid}"

    @property
    def is_running(self) -> bool:
        return self._zygote.is_current

    async def ready(self) -> None:
        await self._zygote.ready()

    async def connect(self) -> socket.socket:
        connection, self._zygote.connection = self._zygote.connection, None
        assert connection is not None
        return connection

    def watch(self, listener: InstanceListener) -> None:
        self._zygote.output.listen(listener.wrote)
        self._zygote.on_outdated.add(listener.leaving)
        self._zygote.exit.add_done_callback(
            lambda _: None if self._is_stopping else listener.exited()
        )

    async def claim(self, function: Function) -> LoadSpec:
        zygote = self._zygote
        try:
            spec = await self._slot.fill(function)
        except OSError as error:
            message = f"cannot give the sandbox its code: {error}"
            raise CallError(Reason.START_FAILED, message) from None
        limits = limits_without_cgroups(function, zygote.cgroup, namespaces=zygote.spec.namespaces)
        if "processes" in limits:  # which counts its forks' processes too
            limits["processes"] *= 1 + min(function.scaling.max_instances, 64)
        if "memory" in limits:
            await finish_in_thread(self._limit_memory, function.memory)
        return replace(spec, own_limits=limits)

    def _limit_memory(self, memory: int) -> None:
        """The process that the server started is a launcher, whose child has the imports."""
        with contextlib.suppress(psutil.NoSuchProcess):
            children = psutil.Process(self._zygote.pid).children()
            held = sum(resident(each.pid) for each in children)
            self._memory_limit.apply(self._zygote.pid, held + memory)

    async def fork(self, sandbox_id: str) -> Instance:
        """Until one has loaded, each fork checks what it has lost and what it shares."""
        if not self._zygote.is_current:
            raise CallError(Reason.START_FAILED, "its parent has ended, or a volume was replaced")
        self.used_at = time.monotonic()
        try:
            async with deadlines.timeout(_FORK_TIMEOUT):
                instance = await self._fork(sandbox_id, check=not self._is_checked)
        except TimeoutError:
            message = f"a fork took over {_FORK_TIMEOUT:g}s, so one of its fork hooks hangs"
            raise CallError(Reason.START_TIMEOUT, message) from None
        instance.on_loaded = self._fork_loaded
        return instance

    def _fork_loaded(self, function: Function, seconds: float) -> None:
        self._is_checked = True

    def flush_output(self) -> None:
        self._zygote.output.flush()

    def ran_out_of_memory(self) -> bool:
        return self._memory_limit.was_passed or self._zygote.cgroup.had_memory_kill()

    async def stop(self) -> Exit:
        self._is_stopping = True
        self._zygote.stop()
        self._memory_limit.remove()
        ended = await asyncio.shield(self._zygote.exit)
        return replace(ended, out_of_memory=True) if self._memory_limit.was_passed else ended
