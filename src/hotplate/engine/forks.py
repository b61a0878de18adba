"""The supervisors of a parent and of its forks. `scheduler/parents.py` says when each starts."""

import asyncio
import logging
from typing import cast

from hotplate.engine.backend import BaseBackend, Forking, ForkSource, Instance
from hotplate.engine.driver import Driver, now
from hotplate.engine.supervisor import Supervisor
from hotplate.model.errors import CallError, Reason
from hotplate.model.function import Function
from hotplate.scheduler.lifecycle import State
from hotplate.scheduler.state import Sandbox

log = logging.getLogger(__name__)

_STOPPED = CallError(Reason.SANDBOX_LOST, "its parent was stopped")


class ParentSupervisor(Supervisor):
    """Passes a failed start or load to the forks that wait, which report it as their own."""

    def __init__(self, driver: Driver, sandbox: Sandbox, found: Instance | None) -> None:
        super().__init__(driver, sandbox, found)
        self._has_settled = asyncio.Event()
        self.failure: CallError | None = None
        """Why it never became ready, unless it was stopped."""

    async def until_loaded(self) -> None:
        """Raises the `CallError` with which the parent failed."""
        if not self._sandbox.ready_at:
            await self._has_settled.wait()
        if not self._sandbox.ready_at:
            raise (self.failure or _STOPPED).copy()

    async def fork(self, sandbox_id: str) -> Instance | None:
        """A fork, or None if there can be none. The first such failure is logged."""
        try:
            return await cast(ForkSource, self.instance).fork(sandbox_id)
        except CallError as error:
            if self._sandbox.state is State.PARENT:
                self._warn(self.slots.output.redactor.error(error).message)
            return None

    def _warn(self, cause: str) -> None:
        function, parent = self._sandbox.function, self._sandbox.as_parent
        if function and parent and not parent.has_forked:
            name = function.name
            log.warning("%s cannot be forked, so each sandbox loads as usual: %s", name, cause)
        else:
            log.warning(
                "the parent %s is replaced, since a fork failed: %s", self._sandbox.id, cause
            )

    async def _start(self, backend: BaseBackend) -> Instance:
        sandbox = self._sandbox
        assert sandbox.as_parent is not None
        start_parent = cast(Forking, backend).start_parent
        return await start_parent(sandbox.id, sandbox.template, sandbox.as_parent.plan)

    async def _specialize(self, function: Function) -> None:
        await super()._specialize(function)
        self._has_settled.set()

    def _failed(self, error: CallError) -> None:
        self._settle(error)
        self._driver.apply(self._driver.scheduler.retire(self._sandbox, error.message, now()))

    def _ended(self, death: CallError | None) -> None:
        self._settle(death)
        super()._ended(death if self._sandbox.ready_at else None)

    def _settle(self, failure: CallError | None) -> None:
        self.failure = self.failure or failure
        self._has_settled.set()


class ForkSupervisor(Supervisor):
    def __init__(self, driver: Driver, sandbox: Sandbox, parent: ParentSupervisor) -> None:
        super().__init__(driver, sandbox, None)
        self._parent = parent

    async def _start(self, backend: BaseBackend) -> Instance:
        await self._parent.until_loaded()
        if instance := await self._parent.fork(self._sandbox.id):
            return instance
        self._driver.apply(self._driver.scheduler.cannot_fork(self._sandbox, now()))
        return await super()._start(backend)
