"""Replays one trace under several idle timeouts, on every core, and sums up each."""

import itertools
import math
import multiprocessing
import os
import signal
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from multiprocessing.sharedctypes import Synchronized

from hotplate.model.errors import SetupError
from hotplate.model.units import GIB, parse_idle_timeout
from hotplate.simulation.replay import Conditions, ReplayResult, replay
from hotplate.simulation.trace import Trace

CALLS_IN_A_PART = 10_000

_PERCENTILES = {"p50": 0.5, "p90": 0.9, "p99": 0.99, "p99.9": 0.999}
_PROGRESS_PERIOD = 0.2

_Job = tuple[Trace, float | None, Conditions]
_calls_made: "Synchronized[int]"
"""In a worker process, the count of calls that all workers have replayed."""


@dataclass(frozen=True, slots=True)
class Outcome:
    idle_timeout: str
    calls: int
    cold_starts: int
    idle_gb_hours: float
    sandbox_starts: int
    wait_ms: dict[str, float]
    latency_ms: dict[str, float]


def compare(
    trace: Trace,
    idle_timeouts: Sequence[str],
    conditions: Conditions,
    progress: Callable[[float], None] = lambda share: None,
) -> list[Outcome]:
    # Functions meet only in the budget. Without one they can be replayed apart.
    parts = [trace] if conditions.memory_budget else _split(trace)
    timeouts = map(parse_idle_timeout, idle_timeouts)
    jobs = [(part, timeout, conditions) for timeout in timeouts for part in parts]
    if trace.count <= CALLS_IN_A_PART:
        replays = iter([replay(*job) for job in jobs])
    else:
        replays = iter(_in_workers(jobs, progress))
    progress(1.0)
    return [_summarize(each, list(itertools.islice(replays, len(parts)))) for each in idle_timeouts]


def _split(trace: Trace) -> list[Trace]:
    count = min(-(-trace.count // CALLS_IN_A_PART), len(trace.functions))
    ordered = sorted(trace.functions, key=lambda each: -each.count)
    return [replace(trace, functions=ordered[first::count]) for first in range(count)]


def _in_workers(jobs: Sequence[_Job], progress: Callable[[float], None]) -> list[ReplayResult]:
    context = multiprocessing.get_context("spawn")
    made, total = context.Value("q", 0), sum(part.count for part, _, _ in jobs)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    with context.Pool(min(len(jobs), cores or 1), _begin, (made,)) as pool:
        workers = multiprocessing.active_children()
        results = pool.starmap_async(partial(replay, progress=_count), jobs, chunksize=1)
        while not results.ready():
            # The pool would replace it, and wait for ever for the part that it had.
            if not all(worker.is_alive() for worker in workers):
                raise SetupError("a worker was killed, perhaps for lack of memory")
            progress(made.value / total)
            results.wait(_PROGRESS_PERIOD)
        return results.get()


def _begin(calls_made: "Synchronized[int]") -> None:
    global _calls_made
    _calls_made = calls_made
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends its workers


def _count(calls: int) -> None:
    parent = multiprocessing.parent_process()
    if parent and not parent.is_alive():
        raise SystemExit
    with _calls_made.get_lock():
        _calls_made.value += calls


def _summarize(idle_timeout: str, replays: Sequence[ReplayResult]) -> Outcome:
    return Outcome(
        idle_timeout,
        calls=sum(len(each.waits) for each in replays),
        cold_starts=sum(each.cold_starts for each in replays),
        idle_gb_hours=round(sum(each.idle_byte_seconds for each in replays) / GIB / 3600, 6),
        sandbox_starts=sum(each.sandbox_starts for each in replays),
        wait_ms=_percentiles(each.waits for each in replays),
        latency_ms=_percentiles(each.latencies for each in replays),
    )


def _percentiles(seconds: Iterable[Iterable[float]]) -> dict[str, float]:
    ordered = sorted(itertools.chain.from_iterable(seconds)) or [0.0]
    return {
        name: round(1000 * ordered[math.ceil(share * len(ordered)) - 1], 1)
        for name, share in _PERCENTILES.items()
    }
