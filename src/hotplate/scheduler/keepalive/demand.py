"""How a group's need for sandboxes has risen and fallen, and so how many to hold now.

The need is a stack of levels: the first is needed while any call is in flight, the second while
one sandbox is too few, and so on. Each level learns its own gaps, so that a function keeps its
first sandbox for steady calls and gets its tenth only for the hourly burst.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from hotplate.model.lesson import LevelSnapshot
from hotplate.scheduler.keepalive.interarrival import MIN_KEEP_ALIVE, Interarrival

MOST_LEVELS = 32
DECAY_TIME = 3600.0
"""Seconds in which a past use comes to count for 1/e, when one sandbox must give way."""

_LONGEST_EXPOSURE = 86400.0
_AVERAGED_USES = 8
"""Uses over which a share is averaged."""


@dataclass(eq=False, slots=True)
class Level:
    since: float
    """When the level last became needed, or ceased to be."""
    interarrival: Interarrival = field(default_factory=Interarrival)
    frequency: float = 0.0
    """The level's uses, decayed to the time of `since`."""
    overflows: float = 0.0
    """Cold starts on the next level that a spare, started when this one filled, would save."""
    exposure: float = 0.0
    """The seconds for which such spares would have been held."""
    sudden: float = 0.0
    """The share of its uses that came so soon after the level below that a spare would be late."""

    @classmethod
    def restore(cls, saved: LevelSnapshot, taken_at: float) -> "Level":
        since, gaps = taken_at - saved.idle, Interarrival(saved.gaps)
        return cls(since, gaps, saved.frequency, saved.overflows, saved.exposure, saved.sudden)

    def toggle(self, now: float) -> float:
        """Marks the level as needed or not from `now`, and returns how long it was the other."""
        lasted, self.since = now - self.since, now
        self.frequency *= math.exp(-lasted / DECAY_TIME)
        if self.exposure > _LONGEST_EXPOSURE:
            self.overflows, self.exposure = self.overflows / 2, self.exposure / 2
        return lasted

    def wants_spare(self, break_even: float) -> bool:
        return self.overflows * break_even > self.exposure


@dataclass(eq=False, slots=True)
class Demand:
    levels: list[Level] = field(default_factory=list)
    need: int = 0

    @classmethod
    def restore(cls, snapshots: Sequence[LevelSnapshot], taken_at: float) -> "Demand":
        return cls([Level.restore(each, taken_at) for each in snapshots[:MOST_LEVELS]])

    def snapshots(self, now: float) -> list[LevelSnapshot]:
        return [
            LevelSnapshot(
                idle=0.0 if number < self.need else round(now - level.since, 3),
                gaps=level.interarrival.recent.copy(),
                frequency=level.frequency,
                overflows=level.overflows,
                exposure=level.exposure,
                sudden=level.sudden,
            )
            for number, level in enumerate(self.levels)
        ]

    def rise(self, now: float, start_cost: float) -> None:
        if self.need < len(self.levels):
            level = self.levels[self.need]
            gap = level.toggle(now)
        else:
            # Calls that have overlapped once are likely to go on piling up.
            level, gap = Level(now, overflows=float(self.need > 0)), math.inf
            self.levels.append(level)
        level.frequency += 1
        level.exposure += min(gap, MIN_KEEP_ALIVE)
        if gap > MIN_KEEP_ALIVE:
            level.interarrival.add(gap)
            if self.need:
                below = self.levels[self.need - 1]
                is_sudden = now - below.since <= start_cost
                below.overflows += not is_sudden
                uses = min(len(level.interarrival.recent) + 1, _AVERAGED_USES)
                level.sudden += (is_sudden - level.sudden) / uses
        self.need += 1

    def fall(self, now: float) -> None:
        self.need -= 1
        level = self.levels[self.need]
        busy = level.toggle(now)
        level.exposure += busy

    def forecast(self, now: float, break_even: float, lead: float) -> tuple[int, float]:
        """How many sandboxes to hold, and until when if no call comes or ends.

        A cold start costs as much as `break_even` idle seconds, and a start takes up to `lead`.
        """
        count, until = self.need, math.inf
        while True:
            start, end = self._next_hold(count, now, break_even)
            if start - lead > now:
                return count, min(until, start - lead)
            count, until = count + 1, min(until, end)

    def _next_hold(self, number: int, now: float, break_even: float) -> tuple[float, float]:
        levels = self.levels
        has_spare = 0 < number <= len(levels) and levels[number - 1].wants_spare(break_even)
        if has_spare:
            end = math.inf if number == self.need else levels[number - 1].since + MIN_KEEP_ALIVE
            if now < end:
                return now, end
        if number < len(levels):
            level = levels[number]
            if has_spare:
                # Holding saves only what the spare does not. In steps, so that plans last.
                break_even *= math.ceil(4 * level.sudden) / 4
            if window := level.interarrival.window(now - level.since, break_even):
                return level.since + window[0], level.since + window[1]
        return math.inf, math.inf
