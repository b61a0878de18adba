"""Joins the scheduler to the event loop: its clock, and the order in which it is obeyed."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Callable

from hotplate.engine.observer import Observers
from hotplate.model.limits import Limits
from hotplate.scheduler.actions import Action
from hotplate.scheduler.core import Scheduler

# The loop's own clock is only good to a millisecond under uvloop.
now = time.monotonic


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
        self._next_due = scheduler.fleet.timers.next_due
        self._pending: deque[Action] = deque()
        self._applying = False
        self._alarm: asyncio.TimerHandle | None = None
        self._alarm_at = math.inf
        self._watchers: list[tuple[Callable[[], bool], asyncio.Future[None]]] = []

    def apply(self, actions: list[Action]) -> None:
        self._pending.extend(actions)
        # Carrying out an action can cause an event, whose actions have to wait their turn.
        if self._applying:
            return
        self._applying = True
        try:
            while self._pending:
                self._carry_out(self._pending.popleft())
        finally:
            self._applying = False
        if (due := self._next_due()) < self._alarm_at:
            self._set_alarm(due)
        for condition, met in self._watchers:
            if not met.done() and condition():
                met.set_result(None)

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
        if self._alarm:
            self._alarm.cancel()
        self._alarm_at = -math.inf

    def _set_alarm(self, due: float) -> None:
        if self._alarm:
            self._alarm.cancel()
        self._alarm_at = due
        self._alarm = self.loop.call_later(min(max(due - now(), 0.001), 3600), self._ring)

    def _ring(self) -> None:
        self._alarm_at = math.inf
        self.apply(self.scheduler.tick(now()))
