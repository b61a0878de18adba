"""Joins the scheduler to the event loop: its clock, and the order of its actions."""

import asyncio
import logging
import math
import time
from collections import deque
from collections.abc import Callable

from hotplate.aio.supervision import current_health
from hotplate.engine.observer import Observers
from hotplate.model.errors import CallError, Reason
from hotplate.model.limits import Limits
from hotplate.scheduler.actions import Action, Grant, Revoke
from hotplate.scheduler.core import Scheduler

# The loop's own clock is only good to a millisecond under uvloop.
now = time.monotonic

log = logging.getLogger(__name__)

_LONGEST_SLEEP = 0.5
"""A pause of the server is measured by how late the timer fires, and so to within this."""
_SHORTEST_STALL = 0.05


class Driver:
    """What calls and supervisors share. They pass each event's actions to `apply`."""

    def __init__(
        self,
        scheduler: Scheduler,
        carry_out: Callable[[Action], None],
        observer: Observers,
        limits: Limits,
    ) -> None:
        self.scheduler = scheduler
        self.observer = observer
        self.limits = limits
        self.loop = asyncio.get_running_loop()
        self._carry_out = carry_out
        self.timers = scheduler.state.timers
        self._pending: deque[Action] = deque()
        self._applying = False
        self._timer: asyncio.TimerHandle | None = None
        self._due_at = self._fires_at = math.inf
        self._was_late = False
        self._health = current_health()
        self._watchers: list[tuple[Callable[[], bool], asyncio.Future[None]]] = []

    def apply(self, actions: list[Action]) -> None:
        pending = self._pending
        pending += actions
        # Carrying out an action can cause an event, whose actions have to wait their turn.
        if self._applying:
            return
        if pending:
            self._applying = True
            try:
                while pending:
                    action = pending.popleft()
                    try:
                        self._carry_out(action)
                    except Exception as error:
                        self._report(action, error)
            finally:
                self._applying = False
        # A timer that is overdue stays, since it measures the pause.
        if (due := self.timers.next_due()) < self._due_at and now() < self._fires_at:
            self._set_timer(due)
        if self._watchers:
            self._wake_watchers()

    async def until(self, condition: Callable[[], bool]) -> None:
        """Waits for something to be true of the scheduler's state."""
        if condition():
            return
        watcher = (condition, self.loop.create_future())
        self._watchers.append(watcher)
        try:
            await watcher[1]
        finally:
            self._watchers.remove(watcher)

    def stop(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._due_at = -math.inf

    def _wake_watchers(self) -> None:
        for condition, met in self._watchers:
            try:
                if not met.done() and condition():
                    met.set_result(None)
            except Exception as error:
                met.set_exception(error)

    def _report(self, action: Action, error: Exception) -> None:
        """The other actions go on. A call that this one was for must not be left waiting."""
        log.error("the action %s failed", type(action).__name__, exc_info=error)
        if isinstance(action, Grant) and action.lease.owner:
            failure = CallError(Reason.SANDBOX_LOST, f"the call could not be passed on: {error!r}")
            self._pending.append(Revoke(action.lease, failure))
            self._pending += self.scheduler.retire(action.sandbox, failure.message, now())
            self._pending += self.scheduler.release(action.lease, now())

    def _set_timer(self, due: float) -> None:
        if self._timer:
            self._timer.cancel()
        moment = now()
        delay = min(max(due - moment, 0.001), _LONGEST_SLEEP)
        self._due_at, self._fires_at = due, moment + delay
        self._timer = self.loop.call_later(delay, self._on_timer)

    def _on_timer(self) -> None:
        late = now() - self._fires_at
        self._due_at = self._fires_at = math.inf
        actions: list[Action] = []
        try:
            if late > _SHORTEST_STALL:
                # The grace lets waiting replies be read. It is not given twice in a row, or nothing
                # would time out on a loop that is always late.
                grace = 0 if self._was_late else min(late, _LONGEST_SLEEP)
                actions += self.scheduler.resumed(late, grace, now())
            self._was_late = late > _SHORTEST_STALL
            actions += self.scheduler.tick(now())
        except Exception as error:
            self._health.fail("scheduler", error)
        self.apply(actions)
