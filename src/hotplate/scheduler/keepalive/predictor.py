"""`idle_timeout: auto`: follows each function's demand, and sets how many sandboxes it holds.

The predictor only sets `Group.predicted` and `Group.idle_timeout`. `Scaler` and `IdleManager` do
the rest, within the same limits as always.
"""

import math
from collections import OrderedDict
from collections.abc import Iterable

from hotplate.model.lesson import MOST_UNDEFINED, KeepAliveSnapshot
from hotplate.model.units import GIB
from hotplate.scheduler import policies
from hotplate.scheduler.accounting import SchedulerState
from hotplate.scheduler.idle import IdleManager
from hotplate.scheduler.keepalive.demand import MOST_LEVELS, Demand
from hotplate.scheduler.keepalive.interarrival import MIN_KEEP_ALIVE
from hotplate.scheduler.state import (
    DemandTracker,
    FunctionHistory,
    FunctionState,
    Group,
    Lease,
    Sandbox,
)

COLD_START_BREAK_EVEN = 8 * 60.0
"""Seconds of an idle GiB that are worth spending to save one cold start."""
MOST_KEYS = 32
"""Sharing keys that are followed for one function: those that called last."""

_SLACK = 0.001
"""Keeps rounding from putting a new plan just before the change that it is for."""


class Predictor:
    def __init__(self, state: SchedulerState, idle: IdleManager, *, for_all: bool) -> None:
        self._state = state
        self._timers = state.timers
        self._idle = idle
        self._for_all = for_all
        self._undefined: OrderedDict[str, FunctionHistory] = OrderedDict()
        """Histories of removed functions. Some fronts define one only while it is being called."""
        self._unsaved: OrderedDict[FunctionHistory, None] = OrderedDict()

    # What is defined

    def follow(self, function_state: FunctionState) -> None:
        function = function_state.function
        if self._for_all or function.scaling.auto_idle:
            history = self._undefined.pop(function.name, None) or FunctionHistory(function.name)
            function_state.history, history.function_state = history, function_state
            for tracker in history.trackers.values():
                self._replan(tracker)

    def leave(self, function_state: FunctionState) -> None:
        if history := function_state.history:
            for tracker in history.trackers.values():
                self._drop(tracker)
            function_state.history = history.function_state = None
            self._keep_undefined(history)

    # What happens

    def call_began(self, lease: Lease, group: Group, history: FunctionHistory) -> None:
        tracker = history.trackers.get(group.sharing_key) or self._add_tracker(history, group)
        history.trackers.move_to_end(tracker.sharing_key)
        lease.track = tracker
        tracker.calls += 1
        demand, need = tracker.demand, _need(tracker, group.function_state)
        if demand.need >= need:
            return
        while demand.need < need:
            demand.rise(self._timers.now, history.start_cost)
        self._unsaved[history] = None
        if need > group.predicted or (
            need == group.predicted
            and demand.levels[need - 1].wants_spare(_break_even(group.function_state))
        ):
            self._replan(tracker)

    def call_ended(self, lease: Lease, tracker: DemandTracker) -> None:
        lease.track = None
        tracker.calls -= 1
        history, demand, now = tracker.history, tracker.demand, self._timers.now
        need = _need(tracker, history.function_state) if history.function_state else 0
        if demand.need <= need:
            return
        while demand.need > need:
            demand.fall(now)
        self._unsaved[history] = None
        if tracker.timer is None or tracker.timer[0] > now + MIN_KEEP_ALIVE + _SLACK:
            self._replan_at(tracker, now + MIN_KEEP_ALIVE)

    def used(self, group: Group) -> None:
        """Counts a use by somebody who holds no lease, as a call that takes no time."""
        if history := group.function_state.history:
            lease = Lease(None, history.name)
            self.call_began(lease, group, history)
            assert lease.track is not None
            self.call_ended(lease, lease.track)

    def became_ready(self, sandbox: Sandbox, group: Group) -> None:
        began, group.scaled_at = group.scaled_at if group.owned else sandbox.bound_at, -math.inf
        if (history := group.function_state.history) and began > -math.inf:
            cost = self._timers.now - began
            history.start_cost = (cost + (history.start_cost or cost)) / 2

    def expects_calls(self, name: str) -> bool:
        """Whether a sandbox is being held for the function, or is yet to be started."""
        function_state = self._state.functions.get(name)
        history = function_state.history if function_state else None
        return history is not None and any(each.timer for each in history.trackers.values())

    # Across restarts

    def restore(self, snapshots: Iterable[KeepAliveSnapshot], now: float, wall_time: float) -> None:
        """Loads saved histories. Call it before any function is defined."""
        for snapshot in snapshots:
            taken_at = now - max(wall_time - snapshot.time, 0.0)
            history = FunctionHistory(snapshot.function, snapshot.start_cost)
            for key, levels in snapshot.habits[-MOST_KEYS:]:
                demand = Demand.restore(levels, taken_at)
                history.trackers[key] = DemandTracker(history, key, demand)
            self._keep_undefined(history)

    @property
    def unsaved(self) -> int:
        """How many functions have been called since their last snapshot."""
        return len(self._unsaved)

    def next_snapshot(self, now: float, wall_time: float) -> KeepAliveSnapshot | None:
        if not self._unsaved:
            return None
        history = self._unsaved.popitem(last=False)[0]
        demand = [(key, tracker.demand.snapshots(now)) for key, tracker in history.trackers.items()]
        return KeepAliveSnapshot(history.name, wall_time, history.start_cost, demand)

    def _keep_undefined(self, history: FunctionHistory) -> None:
        self._undefined[history.name] = history
        if len(self._undefined) > MOST_UNDEFINED:
            self._unsaved.pop(self._undefined.popitem(last=False)[1], None)

    def _add_tracker(self, history: FunctionHistory, group: Group) -> DemandTracker:
        if len(history.trackers) >= MOST_KEYS:
            oldest = history.trackers.popitem(last=False)[1]
            if orphaned := self._drop(oldest):
                self._idle.recheck(orphaned)
        key = group.sharing_key
        tracker = history.trackers[key] = DemandTracker(history, key, Demand())
        return tracker

    def _drop(self, tracker: DemandTracker) -> Group | None:
        """Stops predicting for the tracker's group, which goes back to the fixed timeout."""
        self._replan_at(tracker, math.inf)
        assert tracker.history.function_state is not None
        if group := tracker.history.function_state.groups.get(tracker.sharing_key):
            group.predicted, group.idle_timeout = 0, None
            self._state.mark_dirty(group)
        return group

    def _replan_at(self, tracker: DemandTracker, moment: float) -> None:
        self._timers.cancel(tracker.timer)
        tracker.timer = None
        is_followed = tracker.history.trackers.get(tracker.sharing_key) is tracker
        if moment < math.inf and tracker.history.function_state and is_followed:
            delay = moment + _SLACK - self._timers.now
            tracker.timer = self._timers.after(delay, self._replan, tracker)

    def _replan(self, tracker: DemandTracker) -> None:
        function_state, history = tracker.history.function_state, tracker.history
        assert function_state is not None
        lead = 2 * history.start_cost
        wanted, until = tracker.demand.forecast(self._timers.now, _break_even(function_state), lead)
        self._replan_at(tracker, until)
        group, most = self._state.group(function_state, tracker.sharing_key), _most(function_state)
        group.predicted = min(wanted, most, len(group.live) + self._room(function_state))
        # Of sandboxes past the last level nothing is known, except that they go with it.
        group.idle_timeout = MIN_KEEP_ALIVE if wanted < most else None
        self._state.mark_dirty(group)
        if len(group.live) > group.predicted:
            self._idle.recheck(group)

    def _room(self, function_state: FunctionState) -> int:
        """How many more sandboxes fit. A prediction evicts nothing, and keeps no call waiting."""
        memory, instances = self._state.memory, function_state.instances
        if memory.waiting or instances.waiting:
            return 0
        fitting = (memory.capacity - memory.used) / policies.size(function_state)
        counts = (each.capacity - each.used for each in (instances, self._state.count))
        return max(int(min(fitting, *counts)), 0)


def _break_even(function_state: FunctionState) -> float:
    """The seconds of holding one of its sandboxes that saving a cold start pays for.

    Size counts only up to a GiB, or the largest would not be started even for a punctual timer.
    """
    assert function_state.history is not None
    times_smaller: float = max(GIB / policies.size(function_state), 1.0)
    # In whole seconds, since each change means planning again.
    start_cost = round(function_state.history.start_cost)
    return COLD_START_BREAK_EVEN * times_smaller + MIN_KEEP_ALIVE * start_cost


def _most(function_state: FunctionState) -> int:
    """The most sandboxes to predict: one, if the backend or a CPU target sizes the group."""
    scaling = function_state.function.scaling
    if scaling.target_cpu or function_state.groups[None].owned:
        return 1
    return min(scaling.max_instances, MOST_LEVELS)


def _need(tracker: DemandTracker, function_state: FunctionState) -> int:
    if tracker.calls <= 1:
        return tracker.calls
    calls_per_sandbox = policies.calls_per_sandbox(function_state.function.scaling)
    return min(-(-tracker.calls // calls_per_sandbox), _most(function_state))
