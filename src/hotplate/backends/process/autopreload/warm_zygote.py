"""A zygote that has made some imports, and the one fork of it that waits ready."""

import asyncio
import contextlib
import itertools
import time
from typing import Protocol

from hotplate.aio import deadlines
from hotplate.aio.tasks import Tasks
from hotplate.backends.process.instance import ProcessInstance
from hotplate.backends.process.zygote import Zygote
from hotplate.model.errors import CallError, Reason
from hotplate.model.function import Template

HEAD_START = 0.03
"""Seconds for which a first call has the CPU to itself, before any housekeeping."""
_FORK_TIMEOUT = 20.0

_numbers = itertools.count(1)


class Fork(Protocol):
    async def __call__(
        self, sandbox_id: str, template: Template, zygote: Zygote | None, *, trial: bool = ...
    ) -> ProcessInstance: ...


class WarmZygote:
    def __init__(self, zygote: Zygote, template: Template, fork: Fork) -> None:
        self.used_at = time.monotonic()
        self._zygote = zygote
        self._template = template
        self._fork = fork
        self._spare: ProcessInstance | None = None
        self._refilling = Tasks()
        self._is_open = False

    @property
    def is_usable(self) -> bool:
        return self._is_open and self._zygote.alive

    async def open(self) -> None:
        """Waits for the zygote's first fork, or raises `CallError`. Either way, call `close`."""
        await self._zygote.ready()
        self._spare = await self._new_fork()
        self._is_open = True
        if not self._template.environment.pool_size:
            await self._stop_spare()

    async def take(self) -> ProcessInstance | None:
        """A fork, or None if the zygote has failed, after which it is not used again."""
        self.used_at = time.monotonic()
        if self._spare and self._spare.has_ended:
            await self._stop_spare()
        spare, self._spare = self._spare, None
        if self._template.environment.pool_size and self._is_open and not self._refilling:
            self._refilling.spawn(self._refill(), "fork a spare")
        try:
            return spare or await self._new_fork()
        except CallError:
            self._is_open = False
            return None

    async def close(self) -> None:
        """Stops the spare fork and retires the zygote, which stays while it has sandboxes."""
        self._is_open = False
        await self._refilling.cancel()
        await self._stop_spare()
        self._zygote.retire()

    async def _refill(self) -> None:
        await asyncio.sleep(HEAD_START)
        with contextlib.suppress(CallError):  # `take` meets the error itself
            self._spare = self._spare or await self._new_fork()

    async def _new_fork(self) -> ProcessInstance:
        name = f"preloaded.{next(_numbers)}"
        try:
            async with deadlines.timeout(_FORK_TIMEOUT):  # a package's fork hook may hang
                return await self._fork(name, self._template, self._zygote)
        except TimeoutError:
            raise CallError(Reason.START_TIMEOUT, "its zygote cannot fork") from None

    async def _stop_spare(self) -> None:
        spare, self._spare = self._spare, None
        if spare:
            await spare.stop()
