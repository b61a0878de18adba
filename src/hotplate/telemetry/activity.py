"""What calls have done lately, as bounded time series for the dashboard and `hotplate top`.

Calls add to their function's tally for the current step. All other work is done once a step, and
only for the functions that were called in it. Prometheus's histograms are not used, since their
buckets are too wide to read a median from.
"""

import asyncio
import math
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from msgspec import Struct

from hotplate.aio.pacing import in_steps
from hotplate.engine.builds import NOT_CALLS as NOT_CALLS
from hotplate.model.record import Record
from hotplate.telemetry.histograms import bucket_counts
from hotplate.telemetry.summary import Summary

STEP = 2.0

_GROWTH = 1.1
_BOUNDS = tuple(1e-5 * _GROWTH**power for power in range(240))
"""From 10 microseconds to most of a day. A bucket's middle is within 5% of all that it holds."""
_MAX_TALLIES = 50_000


class Tally(Struct, gc=False):
    calls: int = 0
    errors: int = 0
    cold: int = 0
    pool: int = 0
    buckets: dict[int, int] = {}
    longest: float = -1.0
    slowest: Record | None = None

    def add(self, other: "Tally", sign: int = 1) -> None:
        """Adds another tally's counts, or with a `sign` of -1 takes them away."""
        self.calls += sign * other.calls
        self.errors += sign * other.errors
        self.cold += sign * other.cold
        self.pool += sign * other.pool
        buckets = self.buckets
        for bucket, count in other.buckets.items():
            if total := buckets.get(bucket, 0) + sign * count:
                buckets[bucket] = total
            else:
                del buckets[bucket]

    def merge(self, other: "Tally") -> None:
        self.add(other)
        if other.longest > self.longest:
            self.longest, self.slowest = other.longest, other.slowest

    def quantile(self, share: float) -> float | None:
        """A quantile of the calls' latency in seconds, or None if there were no calls."""
        left = math.ceil(self.calls * share)
        for bucket in sorted(self.buckets):
            if (left := left - self.buckets[bucket]) <= 0:
                return round(_BOUNDS[0] * math.pow(_GROWTH, bucket - 0.5), 6)
        return None


NOTHING = Tally()


@dataclass(slots=True)
class Step:
    time: float
    """When the step ended, in seconds since the epoch."""
    seconds: float
    total: Tally
    functions: dict[str, Tally] | None
    """Each function's tally, or None once these have been dropped to make room."""

    def of(self, function: str | None) -> Tally | None:
        if function is None:
            return self.total
        return None if self.functions is None else self.functions.get(function, NOTHING)


class Window:
    """The latest steps, with their sums kept up to date so that reading them costs little."""

    def __init__(self, seconds: float, step: float, most_tallies: int) -> None:
        self.seconds, self.step = seconds, step
        self.steps: deque[Step] = deque()
        self.total = Tally()
        self.functions: defaultdict[str, Tally] = defaultdict(Tally)
        self._room = most_tallies

    def adding(
        self, time: float, seconds: float, total: Tally, functions: dict[str, Tally]
    ) -> Iterator[None]:
        """Adds to the last step, or begins one if that is full. Yields after each function."""
        if not self.steps or self.steps[-1].seconds > self.step - STEP / 2:
            self.steps.append(Step(time, 0.0, Tally(), {}))
        last = self.steps[-1]
        assert last.functions is not None
        last.time, last.seconds = time, last.seconds + seconds
        last.total.merge(total)
        self.total.add(total)
        for name, tally in functions.items():
            if name not in last.functions:
                last.functions[name] = Tally()
                self._room -= 1
            last.functions[name].merge(tally)
            self.functions[name].add(tally)
            yield
        if len(self.steps) > self.seconds / self.step:
            yield from self._forget_functions(self.steps[0])
            self.total.add(self.steps.popleft().total, -1)
        for step in self.steps:
            if self._room >= 0 or step is last:
                break
            yield from self._forget_functions(step)

    def forget(self, function: str) -> None:
        """Drops a function's history. Its calls stay in the totals."""
        if self.functions.pop(function, None) is not None:
            for step in self.steps:
                if step.functions and step.functions.pop(function, None) is not None:
                    self._room += 1

    def of(self, function: str | None) -> Tally:
        return self.total if function is None else self.functions.get(function, NOTHING)

    def slowest(self, function: str | None) -> Iterable[Record]:
        """The slowest call of each step."""
        tallies = (step.of(function) for step in self.steps)
        return (each.slowest for each in tallies if each and each.slowest)

    def _forget_functions(self, step: Step) -> Iterator[None]:
        while step.functions:
            name, tally = step.functions.popitem()
            self._room += 1
            self.functions[name].add(tally, -1)
            if not self.functions[name].calls:
                del self.functions[name]
            yield
        step.functions = None


class Activity:
    def __init__(
        self, most_tallies: int = _MAX_TALLIES, catch_up: Callable[[], Iterable[None]] = tuple
    ) -> None:
        """Past `most_tallies` in a window, each function's history is shortened.

        `catch_up` runs before a step ends, to `add` the calls that are missing. It yields often.
        """
        self._catch_up = catch_up
        self.windows = {"5m": Window(300, STEP, most_tallies), "1h": Window(3600, 30, most_tallies)}
        self._current: defaultdict[str, Tally] = defaultdict(Tally)
        self._removed = Tally()

    def count(self, record: Record) -> None:
        self.add(Summary([record]))

    def add(self, calls: Summary) -> None:
        tally = self._current[calls.function]
        tally.calls += len(calls.durations)
        tally.errors += calls.errors
        for bucket, count in bucket_counts(_BOUNDS, calls.durations):
            tally.buckets[bucket] = tally.buckets.get(bucket, 0) + count
        for (_, start), count in calls.kinds.items():
            tally.cold += count * (start == "cold")
            tally.pool += count * (start == "pool")
        if calls.durations[-1] > tally.longest:
            tally.longest, tally.slowest = calls.durations[-1], calls.slowest

    def forget(self, function: str) -> None:
        if tally := self._current.pop(function, None):
            self._removed.merge(tally)
        for window in self.windows.values():
            window.forget(function)

    def close_step(self, time: float, seconds: float) -> None:
        deque(self._closing_step(time, seconds), 0)

    def _closing_step(self, time: float, seconds: float) -> Iterator[None]:
        yield from self._catch_up()
        current, self._current = self._current, defaultdict(Tally)
        called = {name: each for name, each in current.items() if not name.startswith(NOT_CALLS)}
        total, self._removed = self._removed, Tally()
        total.slowest = total.slowest and total.slowest.without_detail()
        for tally in called.values():
            if tally.slowest and tally.slowest.detail:
                tally.slowest = tally.slowest.without_detail()
            total.merge(tally)
            yield
        for window in self.windows.values():
            yield from window.adding(time, seconds, total, called)

    async def run(self) -> None:
        while True:
            began = time.monotonic()
            await asyncio.sleep(STEP)
            async for _ in in_steps(self._closing_step(time.time(), time.monotonic() - began)):
                pass
