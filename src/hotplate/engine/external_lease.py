"""A lease on a slot for someone who talks to the sandbox without the engine, or for a candidate."""

import asyncio
from collections.abc import Callable

from hotplate.engine.backend import Instance
from hotplate.engine.driver import Driver, now
from hotplate.engine.slots import Slots
from hotplate.model.errors import CallError
from hotplate.model.function import Function
from hotplate.scheduler.state import Lease


class ExternalLease:
    """A slot that is held for its term, unless it is renewed or released."""

    def __init__(self, driver: Driver, function: str, term: float, sharing_key: str | None) -> None:
        self._driver = driver
        self._term = term
        self._lease = self._first = Lease(self, function, sharing_key, term)
        self._slots: asyncio.Future[Slots] = driver.loop.create_future()

    @property
    def held(self) -> bool:
        return self._lease.sandbox is not None

    @property
    def instance(self) -> Instance:
        return self._slots.result().instance

    @property
    def sandbox(self) -> str:
        return self._slots.result().sandbox.id

    async def acquire(self) -> None:
        """Waits for a slot in a running sandbox. Raises `CallError`."""
        self._driver.apply(self._driver.scheduler.submit(self._lease, now()))
        slots = await self._slots
        await slots.until_running()
        slots.note_use()

    async def try_out(
        self, function: Function, is_wanted: Callable[[], bool] = lambda: True
    ) -> None:
        """Loads a candidate and promotes it, or raises `CallError` if it does not load."""
        loaded = None
        try:
            await self.begin_trial(function)
            loaded = function if is_wanted() else None
        finally:
            self.end_trial(loaded)

    async def begin_trial(self, function: Function, *, may_be_new: bool = False) -> None:
        """Loads a candidate, or raises `CallError`. Either way, `end_trial` has to follow."""
        driver, lease = self._driver, self._lease
        driver.apply(driver.scheduler.begin_trial(lease, function, now(), may_be_new=may_be_new))
        await self._slots

    def end_trial(self, promote: Function | None) -> None:
        """Ends the trial, even if a call has taken over its slot."""
        self._driver.apply(self._driver.scheduler.end_trial(self._first, promote, now()))

    def transfer(self) -> tuple[Lease, Slots]:
        """Hands the slot, which must be `held`, to the caller, who then has to release it."""
        lease, self._lease = self._lease, Lease(self, self._lease.function)
        return lease, self._slots.result()

    def renew(self) -> None:
        self._driver.apply(self._driver.scheduler.renew(self._lease, self._term, now()))

    def release(self) -> None:
        self._driver.apply(self._driver.scheduler.release(self._lease, now()))

    def granted(self, slots: Slots) -> None:
        if not self._slots.done():
            self._slots.set_result(slots)

    def revoked(self, error: CallError) -> None:
        if not self._slots.done():
            self._slots.set_exception(error.copy())
