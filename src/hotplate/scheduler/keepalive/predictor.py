"""`idle_timeout: auto`: follows each function's habits, and sets how many sandboxes it holds.

It only ever sets `Group.foreseen` and `Group.idle_timeout`. `Supply` and `IdleManager` do the rest,
within the same limits as always.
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
from hotplate.scheduler.keepalive.interarrival import LINGER
from hotplate.scheduler.state import FunctionState, Group, Learned, Lease, Sandbox, Track

COLD_START_WORTH = 8 * 60.0
"""Seconds of an idle GiB that are worth spending to save one cold start."""
MOST_KEYS = 32
"""Sharing keys that are followed for one function: those that called last."""

_SLACK = 0.001
"""Keeps rounding from putting a review just before the change that it is for."""


class Predictor:
    def __init__(self, fleet: SchedulerState, idling: IdleManager, *, for_all: bool) -> None:
        self._fleet = fleet
        self._timers = fleet.timers
        self._idling = idling
        self._for_all = for_all
        self._undefined: OrderedDict[str, Learned] = OrderedDict()
        """Some fronts define a function only when it is called, and remove it when it rests."""
        self._unsaved: OrderedDict[Learned, None] = OrderedDict()

    # What is defined

    def follow(self, family: FunctionState) -> None:
        function = family.function
        if self._for_all or function.scaling.auto_idle:
            learned = self._undefined.pop(function.name, None) or Learned(function.name)
            family.learned, learned.family = learned, family
            for track in learned.tracks.values():
                self._review(track)

    def leave(self, family: FunctionState) -> None:
        if learned := family.learned:
            for track in learned.tracks.values():
                self._drop(track)
            family.learned = learned.family = None
            self._set_aside(learned)

    # What happens

    def call_began(self, lease: Lease, group: Group, learned: Learned) -> None:
        track = learned.tracks.get(group.sharing_key) or self._add_track(learned, group)
        learned.tracks.move_to_end(track.sharing_key)
        lease.track = track
        track.calls += 1
        habits, need = track.habits, _need(track, group.family)
        if habits.need >= need:
            return
        while habits.need < need:
            habits.rise(self._timers.now, learned.start_cost)
        self._unsaved[learned] = None
        if need > group.foreseen or (
            need == group.foreseen and habits.levels[need - 1].wants_spare(_worth(group.family))
        ):
            self._review(track)

    def call_ended(self, lease: Lease, track: Track) -> None:
        lease.track = None
        track.calls -= 1
        learned, habits, now = track.learned, track.habits, self._timers.now
        need = _need(track, learned.family) if learned.family else 0
        if habits.need <= need:
            return
        while habits.need > need:
            habits.fall(now)
        self._unsaved[learned] = None
        if track.timer is None or track.timer[0] > now + LINGER + _SLACK:
            self._review_at(track, now + LINGER)

    def used(self, group: Group) -> None:
        """By somebody who holds no lease, which counts as a call that takes no time."""
        if learned := group.family.learned:
            lease = Lease(None, learned.name)
            self.call_began(lease, group, learned)
            assert lease.track is not None
            self.call_ended(lease, lease.track)

    def became_ready(self, sandbox: Sandbox, group: Group) -> None:
        began, group.scaled_at = group.scaled_at if group.owned else sandbox.bound_at, -math.inf
        if (learned := group.family.learned) and began > -math.inf:
            cost = self._timers.now - began
            learned.start_cost = (cost + (learned.start_cost or cost)) / 2

    def foresees(self, name: str) -> bool:
        """Whether a sandbox is being held for it, or is yet to be started."""
        family = self._fleet.families.get(name)
        learned = family.learned if family else None
        return learned is not None and any(each.timer for each in learned.tracks.values())

    # Across restarts

    def recall(self, lessons: Iterable[KeepAliveSnapshot], now: float, wall_time: float) -> None:
        """Before any function is defined."""
        for lesson in lessons:
            taken_at = now - max(wall_time - lesson.time, 0.0)
            learned = Learned(lesson.function, lesson.start_cost)
            for key, levels in lesson.habits[-MOST_KEYS:]:
                learned.tracks[key] = Track(learned, key, Demand.recall(levels, taken_at))
            self._set_aside(learned)

    @property
    def unsaved(self) -> int:
        """Functions that have been called since their last lesson was taken."""
        return len(self._unsaved)

    def next_lesson(self, now: float, wall_time: float) -> KeepAliveSnapshot | None:
        if not self._unsaved:
            return None
        learned = self._unsaved.popitem(last=False)[0]
        habits = [(key, track.habits.lessons(now)) for key, track in learned.tracks.items()]
        return KeepAliveSnapshot(learned.name, wall_time, learned.start_cost, habits)

    def _set_aside(self, learned: Learned) -> None:
        self._undefined[learned.name] = learned
        if len(self._undefined) > MOST_UNDEFINED:
            self._unsaved.pop(self._undefined.popitem(last=False)[1], None)

    def _add_track(self, learned: Learned, group: Group) -> Track:
        if len(learned.tracks) >= MOST_KEYS:
            oldest = learned.tracks.popitem(last=False)[1]
            if left_behind := self._drop(oldest):
                self._idling.look_again(left_behind)
        track = learned.tracks[group.sharing_key] = Track(learned, group.sharing_key, Demand())
        return track

    def _drop(self, track: Track) -> Group | None:
        """Its group goes back to the fixed timeout."""
        self._review_at(track, math.inf)
        assert track.learned.family is not None
        if group := track.learned.family.groups.get(track.sharing_key):
            group.foreseen, group.idle_timeout = 0, None
            self._fleet.touch(group)
        return group

    def _review_at(self, track: Track, moment: float) -> None:
        self._timers.cancel(track.timer)
        track.timer = None
        learned = track.learned
        if moment < math.inf and learned.family and learned.tracks.get(track.sharing_key) is track:
            track.timer = self._timers.after(
                moment + _SLACK - self._timers.now, self._review, track
            )

    def _review(self, track: Track) -> None:
        family, learned = track.learned.family, track.learned
        assert family is not None
        lead = 2 * learned.start_cost
        wanted, until = track.habits.outlook(self._timers.now, _worth(family), lead)
        self._review_at(track, until)
        group, most = self._fleet.group(family, track.sharing_key), _most(family)
        group.foreseen = min(wanted, most, len(group.live) + self._room(family))
        # Of sandboxes past the last level nothing is known, except that they go with it.
        group.idle_timeout = LINGER if wanted < most else None
        self._fleet.touch(group)
        if len(group.live) > group.foreseen:
            self._idling.look_again(group)

    def _room(self, family: FunctionState) -> int:
        """A guess takes only what is free: it evicts nothing, and keeps no call waiting."""
        memory, instances = self._fleet.memory, family.instances
        if memory.waiting or instances.waiting:
            return 0
        fitting = (memory.capacity - memory.used) / policies.size(family)
        counts = (each.capacity - each.used for each in (instances, self._fleet.count))
        return max(int(min(fitting, *counts)), 0)


def _worth(family: FunctionState) -> float:
    """The seconds of holding one of its sandboxes that saving a cold start pays for.

    Size counts only up to a GiB, or the largest would not be started even for a punctual timer.
    """
    assert family.learned is not None
    times_smaller: float = max(GIB / policies.size(family), 1.0)
    # In whole seconds, since each change means planning again.
    return COLD_START_WORTH * times_smaller + LINGER * round(family.learned.start_cost)


def _most(family: FunctionState) -> int:
    """Where the backend or a CPU target sizes the group, only its first sandbox is learned."""
    scaling = family.function.scaling
    if scaling.target_cpu or family.groups[None].owned:
        return 1
    return min(scaling.max_instances, MOST_LEVELS)


def _need(track: Track, family: FunctionState) -> int:
    if track.calls <= 1:
        return track.calls
    return min(
        -(-track.calls // policies.calls_per_sandbox(family.function.scaling)), _most(family)
    )
