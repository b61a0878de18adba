"""The things that the scheduler keeps track of."""

from __future__ import annotations

import math
from collections import OrderedDict
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

from msgspec import Struct

from hotplate.model import backoff
from hotplate.model.errors import CallError
from hotplate.model.function import Function, Template
from hotplate.model.invocation import StartKind
from hotplate.scheduler.cpu import CpuScaler
from hotplate.scheduler.keepalive.demand import Demand
from hotplate.scheduler.lifecycle import State
from hotplate.scheduler.quota import Quota
from hotplate.scheduler.timers import Timer

FIRST_DELAY = 0.25
LONGEST_DELAY = 30.0
_DELAYS = backoff.Backoff(FIRST_DELAY, LONGEST_DELAY, jitter=0)  # the scheduler is deterministic


@dataclass(frozen=True, slots=True)
class Abilities:
    """What the backend can do beyond starting and stopping sandboxes."""

    pause: bool = False
    resize: bool = False
    """The backend can change a running sandbox's memory and CPU limits."""
    own_groups: bool = False
    """The backend sizes pools and dedicated functions itself, and scales the latter on CPU."""
    detach: bool = False
    """Sandboxes outlive the server, to be found by the next one."""
    fork: bool = field(default=False, repr=False)
    """Sandboxes can be forked from a parent."""


class Lease(Struct, eq=False):
    """A place in a function's queue that turns into a slot in one of its sandboxes."""

    owner: Any
    function: str
    sharing_key: str | None = None
    term: float | None = None
    """For a slot that is lent out: how long it lasts, after which it is simply taken back.

    Without one it lasts the function's timeout, and running past that retires the sandbox.
    """
    group: Group | None = None
    """The group whose queue the lease waits in, if it waits."""
    sandbox: Sandbox | None = None
    """The sandbox in which the lease holds a slot, if it does."""
    start: StartKind = StartKind.WARM
    renewed: bool = False
    """The lease has been renewed, as a stream's is, so there is no telling when it will end."""
    timer: Timer | None = None
    track: DemandTracker | None = None
    """The tracker that counts the lease, under `idle_timeout: auto`."""


@dataclass(eq=False, slots=True)
class Sandbox:
    id: str
    template: Template
    memory: int
    state: State = State.STARTING
    pool: Pool | None = None
    """The pool that the sandbox is a generic member of, if any."""
    group: Group | None = None
    function: Function | None = None
    """The revision that the sandbox holds, or is about to."""
    origin: StartKind = StartKind.COLD
    owned: bool = False
    """The backend decided that the sandbox should exist, so it is never evicted."""
    stopping: bool = False
    spoiled: bool = False
    """The sandbox has failed or is used up, so no other server should have it either."""
    leases: dict[Lease, None] = field(default_factory=dict)
    calls: int = 0
    created_at: float = 0.0
    bound_at: float = 0.0
    ready_at: float = 0.0
    idle_since: float = 0.0
    timer: Timer | None = None
    """Limits the sandbox's start, and later its idleness."""
    pause_timer: Timer | None = None
    parent: Parent | None = None
    """The parent that the sandbox is forked from, if any."""
    as_parent: Parent | None = None
    """Set if the sandbox is itself a parent."""
    loading_at: float = math.inf

    @property
    def is_starting(self) -> bool:
        return self.state in (State.STARTING, State.LOADING)

    @property
    def is_serving(self) -> bool:
        return self.state in (State.READY, State.PAUSED)


@dataclass(eq=False, slots=True)
class Parent:
    """What is known of a sandbox that others are forked from. See `parents.py`."""

    sandbox: Sandbox
    plan: Hashable
    """The backend's name for the imports that it makes, or None if it loads a function."""
    pool: Pool
    keys: list[Hashable] = field(default_factory=list)
    """What it is listed under in `SchedulerState.parents`."""
    forks: dict[Sandbox, None] = field(default_factory=dict)
    has_forked: bool = False


@dataclass(eq=False, slots=True)
class StartBackoff:
    """Growing delays between starts that keep failing."""

    until: float = -math.inf
    error: CallError | None = None
    _failures: int = 0

    def reset(self) -> None:
        self.until, self.error, self._failures = -math.inf, None, 0

    def active(self, now: float) -> bool:
        return now < self.until

    def failed(self, error: CallError, now: float) -> float:
        """Returns the time to wait. Starts that were under way together count as one failure."""
        self.error = error
        if self.active(now):
            return self.until - now
        self._failures += 1
        delay = _DELAYS.delay(self._failures)
        self.until = now + delay
        return delay

    def refusal(self, now: float) -> CallError | None:
        """The last failure, for a call that would otherwise only wait for the next."""
        if self.error is None or not self.active(now):
            return None
        refusal = self.error.copy()
        refusal.retry_after = self.until - now
        return refusal


@dataclass(eq=False, slots=True)
class Pool:
    template: Template
    size: int = 0
    members: OrderedDict[Sandbox, None] = field(default_factory=OrderedDict)
    """Sandboxes that are starting or generic."""
    spares: OrderedDict[Sandbox, None] = field(default_factory=OrderedDict)
    """Members that are generic, and so ready to be claimed."""
    backoff: StartBackoff = field(default_factory=StartBackoff)
    parent: Parent | None = None
    """The parent that its members are forked from, if any."""


@dataclass(eq=False, slots=True)
class FunctionState:
    """One function, across its revisions and sharing keys."""

    function: Function
    instances: Quota[Group, Sandbox]
    pool_template: Template | None = None
    refusal: CallError | None = None
    groups: dict[str | None, Group] = field(default_factory=dict)
    waiting: int = 0
    backoff: StartBackoff = field(default_factory=StartBackoff)
    cpu: CpuScaler = field(default_factory=CpuScaler)
    removed: bool = False
    is_candidate: bool = False
    history: FunctionHistory | None = None
    """Set while the function's idle timeout is `auto`."""
    rejection: CallError | None = None
    """Why a newer revision was not taken up. It is only reported."""


@dataclass(eq=False, slots=True)
class Group:
    """The sandboxes that can stand in for each other, and the calls waiting for them."""

    function_state: FunctionState
    sharing_key: str | None
    waiting: OrderedDict[Lease, None] = field(default_factory=OrderedDict)
    live: dict[Sandbox, None] = field(default_factory=dict)
    """Sandboxes that will take calls: those from starting to paused."""
    open: OrderedDict[Sandbox, None] = field(default_factory=OrderedDict)
    """Sandboxes with a free slot, the most recently used last."""
    running: int = 0
    """Leases held on live sandboxes."""
    floor: int = 0
    """How many sandboxes warm-up or the CPU target asked for. It falls when one is removed."""
    predicted: int = 0
    """How many sandboxes the predictor says to hold. It too falls when one is removed."""
    idle_timeout: float | None = None
    """Replaces the function's idle timeout, for sandboxes beyond those predicted."""
    restart_at: float = 0.0
    """After a crash, nothing starts before this unless a call needs it."""
    owned: bool = False
    scale: int = 0
    """The size last asked of the backend, if that owns the group."""
    scaled_at: float = -math.inf
    """When the backend was asked for its first sandbox, until that is ready."""
    queued_for: Quota[Group, Sandbox] | None = None
    """The quota at which the group waits for another sandbox."""


@dataclass(eq=False, slots=True)
class FunctionHistory:
    """The past demand for one function. It outlasts the function's revisions, and its removal."""

    name: str
    start_cost: float = 0.0
    """Seconds until a sandbox is ready, as lately measured."""
    trackers: OrderedDict[str | None, DemandTracker] = field(default_factory=OrderedDict)
    """By sharing key, the most recently called last."""
    function_state: FunctionState | None = None


@dataclass(eq=False, slots=True)
class DemandTracker:
    """Follows one group's calls, also while there is no such group."""

    history: FunctionHistory
    sharing_key: str | None
    demand: Demand
    calls: int = 0
    """How many calls are waiting or running."""
    timer: Timer | None = None
    """Fires when the number of sandboxes to hold next changes."""
