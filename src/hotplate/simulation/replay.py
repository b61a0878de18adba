"""Plays the engine's part for the scheduler, and counts what its decisions cost."""

import math
from array import array
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from hotplate.model.function import UNLIMITED, Environment, Function, Handler, Scaling
from hotplate.model.invocation import StartKind
from hotplate.scheduler import actions
from hotplate.scheduler.core import Scheduler
from hotplate.scheduler.state import Abilities, Lease, Sandbox
from hotplate.scheduler.timers import Timers
from hotplate.simulation.trace import Trace, TracedFunction, TraceError

_SIMULATED = Function("", "", Handler(""), Environment("simulated"), timeout=math.inf)
_PROGRESS_EVERY = 2048


@dataclass(frozen=True, slots=True)
class Conditions:
    """What is the same for each timeout that is compared. What is not set comes from the trace."""

    seed: int = 0
    start_cost: float | None = None
    concurrency: int | None = None
    memory: int | None = None
    max_instances: int = Scaling().max_instances
    memory_budget: int | None = None


@dataclass(slots=True)
class ReplayResult:
    cold_starts: int = 0
    """Calls that waited while a sandbox of their function was starting."""
    sandbox_starts: int = 0
    idle_byte_seconds: float = 0.0
    waits: "array[float]" = field(default_factory=lambda: array("d"))
    latencies: "array[float]" = field(default_factory=lambda: array("d"))


@dataclass(slots=True)
class _Call:
    arrival: float
    duration: float
    met_a_start: bool = False


def replay(
    trace: Trace,
    idle_timeout: float | None,
    conditions: Conditions,
    progress: Callable[[int], None] = lambda calls: None,
) -> ReplayResult:
    """Replays a trace. An `idle_timeout` of None is `auto`. `progress` gets counts of calls."""
    simulation = _Simulation(trace, idle_timeout, conditions)
    for number, (arrival, duration, name) in enumerate(trace.calls(conditions.seed), 1):
        simulation.call(arrival, duration, name)
        if not number % _PROGRESS_EVERY:
            progress(_PROGRESS_EVERY)
    progress(trace.count % _PROGRESS_EVERY)
    return simulation.finish()


class _Simulation:
    def __init__(self, trace: Trace, idle_timeout: float | None, conditions: Conditions) -> None:
        self._scheduler = Scheduler(Abilities(), conditions.memory_budget)
        self._end = trace.length
        self._start_costs = {
            each.name: conditions.start_cost or each.start_cost for each in trace.functions
        }
        self._events = Timers()
        self._starting: Counter[str] = Counter()
        self._running: dict[Sandbox, int] = {}
        self._idle_since: dict[Sandbox, float] = {}
        self._result = ReplayResult()
        for each in trace.functions:
            self._apply(self._scheduler.define(_function(each, idle_timeout, conditions), 0.0))

    def call(self, arrival: float, duration: float, name: str) -> None:
        self._run_until(arrival)
        call = _Call(arrival, duration)
        self._apply(self._scheduler.submit(Lease(call, name), arrival))
        call.met_a_start = self._starting[name] > 0

    def finish(self) -> ReplayResult:
        self._run_until(max(self._end, self._events.now))
        self._apply(self._scheduler.drain(self._events.now))
        while (due := self._events.next_due()) < math.inf:
            self._run_until(due)
        for sandbox in list(self._idle_since):
            self._end_idle(sandbox)
        return self._result

    def _run_until(self, moment: float) -> None:
        scheduler, events = self._scheduler, self._events
        while (now := min(events.next_due(), scheduler.next_due())) <= moment:
            events.now = now
            if not events.fire_next():
                self._apply(scheduler.tick(now))
        events.now = moment

    def _apply(self, asked: list[actions.Action]) -> None:
        for action in asked:
            if isinstance(action, actions.Grant):
                self._begin_call(action.lease, action.sandbox)
            elif isinstance(action, actions.Start):
                self._begin_start(action.sandbox)
            elif isinstance(action, actions.Specialize):
                self._events.after(0.0, self._loaded, action.sandbox)
            elif isinstance(action, actions.Stop):
                self._events.after(0.0, self._exited, action.sandbox)
            elif isinstance(action, actions.Revoke):
                raise TraceError(action.error.message)

    def _begin_call(self, lease: Lease, sandbox: Sandbox) -> None:
        call: _Call = lease.owner
        self._result.cold_starts += call.met_a_start or lease.start is not StartKind.WARM
        self._result.waits.append(wait := self._events.now - call.arrival)
        self._result.latencies.append(wait + call.duration)
        self._end_idle(sandbox)
        self._running[sandbox] += 1
        self._events.after(call.duration, self._end_call, lease)

    def _end_call(self, lease: Lease) -> None:
        sandbox = lease.sandbox
        assert sandbox is not None
        self._running[sandbox] -= 1
        if not self._running[sandbox]:
            self._idle_since[sandbox] = self._events.now
        self._apply(self._scheduler.release(lease, self._events.now))

    def _begin_start(self, sandbox: Sandbox) -> None:
        self._result.sandbox_starts += 1
        self._starting[_name(sandbox)] += 1
        self._running[sandbox], self._idle_since[sandbox] = 0, self._events.now
        self._events.after(self._start_costs[_name(sandbox)], self._started, sandbox)

    def _started(self, sandbox: Sandbox) -> None:
        self._starting[_name(sandbox)] -= 1
        self._apply(self._scheduler.started(sandbox, self._events.now))

    def _loaded(self, sandbox: Sandbox) -> None:
        self._apply(self._scheduler.loaded(sandbox, self._events.now))

    def _exited(self, sandbox: Sandbox) -> None:
        self._end_idle(sandbox)
        del self._running[sandbox]
        self._apply(self._scheduler.exited(sandbox, None, self._events.now))

    def _end_idle(self, sandbox: Sandbox) -> None:
        since, until = self._idle_since.pop(sandbox, math.inf), min(self._events.now, self._end)
        if since < until:
            self._result.idle_byte_seconds += (until - since) * sandbox.memory


def _name(sandbox: Sandbox) -> str:
    assert sandbox.function is not None
    return sandbox.function.name


def _function(traced: TracedFunction, timeout: float | None, conditions: Conditions) -> Function:
    scaling = Scaling(
        concurrency=conditions.concurrency or traced.concurrency,
        max_instances=conditions.max_instances,
        idle_timeout=Scaling().idle_timeout if timeout is None else timeout,
        auto_idle=timeout is None,
        start_timeout=math.inf,
        max_queue=UNLIMITED,
    )
    memory = conditions.memory or traced.memory
    return replace(_SIMULATED, name=traced.name, memory=memory, scaling=scaling)
