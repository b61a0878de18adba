"""A sandbox whose process can be swapped for one that has made its function's imports."""

import asyncio
import socket
from dataclasses import replace
from functools import partial

from hotplate.aio.tasks import Tasks
from hotplate.backends.process.autopreload.preloader import HEAD_START, Preloader
from hotplate.backends.process.instance import ProcessInstance
from hotplate.engine.backend import Exit, Instance, InstanceListener, LoadSpec
from hotplate.model.function import Function


class AutopreloadInstance(Instance):
    """Swaps its process at the claim, since a pool is filled before the function is known."""

    id: str
    _listener: InstanceListener

    def __init__(
        self, sandbox_id: str, process: ProcessInstance, preloader: Preloader, *, is_preloaded: bool
    ) -> None:
        self.id = sandbox_id
        self._process = process
        self._preloader = preloader
        self._is_preloaded = is_preloaded
        self._cleanup = Tasks()

    async def claim(self, function: Function) -> LoadSpec:
        if self._is_preloaded:
            return await self._process.claim(function)
        if not (preloaded := await self._preloader.take(function)):
            load_spec = await self._process.claim(function)
            return replace(load_spec, on_loaded=partial(self._preloader.loaded, function))
        first, self._process = self._process, preloaded
        first.unwatch()
        self._cleanup.spawn(_stop_soon(first), f"stop the first process of {self.id}")
        preloaded.watch(self._listener)
        return replace(await preloaded.claim(function), connection=await preloaded.connect())

    async def stop(self) -> Exit:
        ended = await self._process.stop()
        await self._cleanup.join()
        return ended

    def watch(self, listener: InstanceListener) -> None:
        self._listener = listener
        self._process.watch(listener)

    # The rest is the process's own

    @property
    def location(self) -> str:
        return self._process.location

    async def connect(self) -> socket.socket:
        return await self._process.connect()

    async def dial(self, port: int) -> socket.socket:
        return await self._process.dial(port)

    def flush_output(self) -> None:
        self._process.flush_output()

    def ran_out_of_memory(self) -> bool:
        return self._process.ran_out_of_memory()

    async def pause(self) -> None:
        await self._process.pause()

    async def resume(self) -> None:
        await self._process.resume()

    async def cpu_seconds(self) -> float:
        return await self._process.cpu_seconds()


async def _stop_soon(process: ProcessInstance) -> None:
    await asyncio.sleep(HEAD_START)
    await process.stop()
