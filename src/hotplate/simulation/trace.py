"""Calls to replay, wherever they were read from."""

import heapq
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from hotplate.model.errors import SetupError
from hotplate.model.function import DEFAULT_MEMORY

START_COSTS = {"process": 0.01, "docker": 0.3, "kubernetes": 2.0}
"""Roughly the seconds that each backend takes to bring up a small function, with no pool."""

Call = tuple[float, float]
"""When a call arrives and how long it runs, in seconds."""


class TraceError(SetupError):
    pass


@dataclass(frozen=True, slots=True)
class TracedFunction:
    name: str
    count: int
    calls: Callable[[random.Random], Iterable[Call]]
    """Yields the calls in order. What the trace does not say exactly is drawn at random."""
    memory: int = DEFAULT_MEMORY
    start_cost: float = START_COSTS["process"]
    concurrency: int = 1


@dataclass(frozen=True, slots=True)
class Trace:
    functions: Sequence[TracedFunction]
    length: float
    """The trace's length in seconds, up to which idle memory is counted."""
    warnings: Sequence[str] = ()

    @property
    def count(self) -> int:
        return sum(each.count for each in self.functions)

    def calls(self, seed: int) -> Iterator[tuple[float, float, str]]:
        """All calls in order, with their functions' names. Each function has its own generator."""

        def named(function: TracedFunction) -> Iterator[tuple[float, float, str]]:
            for arrival, duration in function.calls(random.Random(f"{seed} {function.name}")):
                yield arrival, duration, function.name

        return heapq.merge(*map(named, self.functions))
