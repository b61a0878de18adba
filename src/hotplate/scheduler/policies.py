"""The scheduler's choices, as small functions of the state. None of them changes anything."""

import math
from collections.abc import Callable

from hotplate.model.function import Function, Placement, Scaling
from hotplate.scheduler.keepalive.demand import DECAY_TIME
from hotplate.scheduler.quota import Priority
from hotplate.scheduler.state import FunctionHistory, FunctionState, Group, Sandbox

TIME_SLICE = 1.0
"""Seconds that a function keeps its only sandbox before one with none may preempt it."""

_QUICKEST_START = 0.001


def _most_recently_used(group: Group) -> Sandbox:
    return next(reversed(group.open))


def _least_loaded(group: Group) -> Sandbox:
    # Ties go to the one used longest ago, which makes a round robin.
    return min(group.open, key=lambda sandbox: len(sandbox.leases))


PLACEMENTS: dict[Placement, Callable[[Group], Sandbox]] = {
    Placement.PACK: _most_recently_used,
    Placement.SPREAD: _least_loaded,
}


def calls_per_sandbox(scaling: Scaling) -> int:
    """The load past which another sandbox is wanted."""
    most = scaling.concurrency
    return min(most, scaling.scale_at or most, scaling.max_calls or most)


def needed_for_calls(group: Group) -> int:
    load = group.running + len(group.waiting)
    return -(-load // calls_per_sandbox(group.function_state.function.scaling))


def minimum(group: Group) -> int:
    """The group's `min_instances`. Sharing keys cannot be guessed, so their groups have none."""
    return group.function_state.function.scaling.min_instances if group.sharing_key is None else 0


def prewarm_target(group: Group) -> int:
    wanted = max(minimum(group), group.floor, group.predicted)
    return min(wanted, group.function_state.function.scaling.max_instances)


def ready_forks(function: Function) -> int:
    """How many sandboxes to keep ready, so that `max_calls` makes no call wait for a fork."""
    calls = function.scaling.max_calls
    return -(-function.environment.pool_size // calls) if calls else 0


def priority(group: Group, now: float, *, prewarm: bool) -> Priority | None:
    """How badly the group needs another sandbox, if it may have one at all."""
    function_state, live = group.function_state, len(group.live)
    if live >= function_state.function.scaling.max_instances:
        return None
    if function_state.refusal or function_state.backoff.active(now):
        return None
    if needed_for_calls(group) > live:
        return Priority.OVERLOADED if live else Priority.NO_SANDBOX
    if prewarm and now >= group.restart_at and prewarm_target(group) > live:
        return Priority.PREWARM
    return None


def may_expire(group: Group) -> bool:
    scaling = group.function_state.function.scaling
    return len(group.live) > max(minimum(group), scaling.keep_instances, group.predicted)


def may_evict(group: Group) -> bool:
    """Whether the group has a sandbox to spare. Otherwise two could evict each other for ever."""
    return len(group.live) > max(minimum(group), needed_for_calls(group))


def size(function_state: FunctionState) -> int:
    """The function's memory, and at least 1, so that it can be divided by."""
    return max(function_state.function.memory, 1)


def value_when_idle(group: Group, history: FunctionHistory, now: float) -> float:
    """The value of keeping an idle sandbox of the group: start cost times frequency, for each byte.

    Frequency decays at one rate for all. So as a logarithm, with the time added, it can be compared
    with values taken at other times, and no idle sandbox need ever be valued again.
    """
    frequency, tracker = 1.0, history.trackers.get(group.sharing_key)
    if tracker and tracker.demand.need < len(tracker.demand.levels):
        level = tracker.demand.levels[tracker.demand.need]
        frequency = max(level.frequency * math.exp((level.since - now) / DECAY_TIME), frequency)
    start_cost = max(history.start_cost, _QUICKEST_START)
    return math.log(start_cost * frequency / size(group.function_state)) + now / DECAY_TIME


def should_preempt(sandbox: Sandbox, to: Group, now: float) -> bool:
    """Whether a busy sandbox should go, to make room for a group that has fewer."""
    assert sandbox.group is not None
    if sandbox.owned or not to.waiting:
        return False
    if to.function_state.is_candidate and any(lease.renewed for lease in sandbox.leases):
        return False  # it might never drain, and would serve nobody in the meantime
    mine, theirs = len(sandbox.group.live), len(to.live)
    if mine > max(theirs + 1, minimum(sandbox.group)):
        return True
    return theirs == 0 and now - sandbox.ready_at >= TIME_SLICE
