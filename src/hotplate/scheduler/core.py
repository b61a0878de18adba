"""The scheduler's events. Each takes the time, and returns what is to be done about it."""

import math
from collections.abc import Collection, Hashable

from hotplate.model.errors import CallError, Reason
from hotplate.model.function import Function, Template
from hotplate.scheduler import policies
from hotplate.scheduler.accounting import SchedulerState
from hotplate.scheduler.actions import Action, Changed, Revoke, Scale
from hotplate.scheduler.definitions import Definitions, not_found
from hotplate.scheduler.dispatch import Dispatch
from hotplate.scheduler.idle import IdleManager
from hotplate.scheduler.keepalive.predictor import Predictor
from hotplate.scheduler.lifecycle import State
from hotplate.scheduler.scaler import Scaler
from hotplate.scheduler.state import Abilities, FunctionState, Group, Lease, Pool, Sandbox

RESTART_DELAY = 1.0
"""Seconds before `min_instances` restarts a sandbox that crashed, which slows a crash loop."""

_SHUTTING_DOWN = CallError(Reason.SHUTTING_DOWN, "the server is shutting down", retry_after=1.0)
_LOST = CallError(Reason.CRASHED, "the sandbox stopped answering")


class Scheduler:
    """Takes events and returns actions. A late report that has ceased to apply is ignored."""

    def __init__(
        self,
        abilities: Abilities,
        memory_budget: int | None = None,
        id_prefix: str = "s",
        *,
        auto_idle: bool = False,
    ) -> None:
        """`auto_idle` turns `Scaling.auto_idle` on for every function."""
        self.state = SchedulerState(abilities, memory_budget, id_prefix)
        self.draining = False
        self._short_of_memory = False
        self._closed = False
        self._timers = self.state.timers
        self._scaler = Scaler(self.state, self._fail)
        self._idle = IdleManager(self.state)
        self.predictor = Predictor(self.state, self._idle, for_all=auto_idle)
        self._dispatch = Dispatch(self.state, self._scaler, self._idle, self.predictor)
        self._parents = self._scaler.parents
        self._definitions = Definitions(
            self.state, self._dispatch, self._idle, self.predictor, self._parents
        )

    def __repr__(self) -> str:
        return f"<Scheduler: {len(self.state.sandboxes)} sandboxes, {self.state.leases} leases>"

    # What is defined

    def define(self, function: Function, now: float) -> list[Action]:
        """Adds or changes a function. Waiting calls move to a new revision; the old one drains."""
        self._timers.now = now
        self._definitions.define(function)
        return self._settle()

    def remove(self, name: str, now: float) -> list[Action]:
        self._timers.now = now
        self._definitions.remove(name)
        return self._settle()

    def resize_pool(self, template: Template, size: int, now: float) -> list[Action]:
        self._timers.now = now
        self._definitions.resize_pool(template, size)
        return self._settle()

    def prewarm(self, name: str, count: int, now: float) -> list[Action]:
        """Starts sandboxes ahead, once, until the function has `count`. See `Scaling.warm_up`."""
        self._timers.now = now
        if (function_state := self.state.functions.get(name)) and not function_state.refusal:
            group = function_state.groups[None]
            group.floor = count
            self.state.mark_dirty(group)
        return self._settle()

    def preload(
        self, plan: Hashable, template: Template, functions: Collection[Function], now: float
    ) -> list[Action]:
        """Asks for a parent to fork these functions' sandboxes from. With none, it is retired."""
        self._timers.now = now
        if self._scaler.prewarm:
            self._parents.preload(plan, template, functions)
        return self._settle()

    def begin_trial(
        self, lease: Lease, function: Function, now: float, *, may_be_new: bool = False
    ) -> list[Action]:
        """Loads a candidate revision beside the current one, and then grants the lease."""
        self._timers.now = now
        if self.draining:
            return [Revoke(lease, _SHUTTING_DOWN)]
        self._definitions.add_candidate(lease, function, may_be_new=may_be_new)
        return self._settle()

    def end_trial(self, lease: Lease, promote: Function | None, now: float) -> list[Action]:
        """Discards the candidate, or defines `promote` with the candidate's sandbox kept warm."""
        self._timers.now = now
        if promote:
            self._definitions.promote(lease, promote)
        else:
            self._definitions.discard_candidate(lease)
        return self._settle()

    # Calls

    def submit(self, lease: Lease, now: float, *, again: bool = False) -> list[Action]:
        """Queues a lease. A `Grant` or a `Revoke` follows, unless the lease is released first.

        `again` is for a call that never reached the sandbox it was given: it goes to the front.
        """
        self._timers.now = now
        function_state = self.state.functions.get(lease.function)
        if self._closed or (self.draining and not again):
            return [Revoke(lease, _SHUTTING_DOWN)]
        if function_state is None or function_state.refusal:
            refusal = function_state and function_state.refusal
            return [Revoke(lease, refusal or not_found(lease.function))]
        group = self.state.group(function_state, lease.sharing_key)
        self._dispatch.submit(lease, group, again=again)
        return self._settle()

    def release(self, lease: Lease, now: float) -> list[Action]:
        self._timers.now = now
        self._dispatch.release(lease)
        return self._settle()

    def renew(self, lease: Lease, term: float, now: float) -> list[Action]:
        self._timers.now = now
        self._dispatch.renew(lease, term)
        return self._settle()

    def used(self, sandbox: Sandbox, now: float) -> list[Action]:
        """The sandbox has served somebody who holds no lease, so its idle time begins again."""
        self._timers.now = now
        if sandbox.is_serving and not sandbox.leases and sandbox.group:
            self._idle.restart(sandbox, sandbox.group)
            self.predictor.used(sandbox.group)
        return self._settle()

    # Sandboxes

    def started(self, sandbox: Sandbox, now: float) -> list[Action]:
        self._timers.now = now
        if sandbox.state is State.STARTING:
            self.state.move(sandbox, State.GENERIC)
            if sandbox.parent:
                sandbox.parent.has_forked = True
            if sandbox.pool:
                self._timers.cancel(sandbox.timer)
                self._add_spare(sandbox, sandbox.pool)
            elif sandbox.as_parent and not sandbox.function:
                self._parents.became_ready(sandbox.as_parent)
            else:
                self._scaler.specialize(sandbox)
        return self._settle()

    def loaded(self, sandbox: Sandbox, now: float) -> list[Action]:
        self._timers.now = now
        if sandbox.state is State.LOADING and sandbox.as_parent:
            self._parents.became_ready(sandbox.as_parent)
        elif sandbox.state is State.LOADING:
            self._make_ready(sandbox, "loaded")
        return self._settle()

    def cannot_fork(self, sandbox: Sandbox, now: float) -> list[Action]:
        """The sandbox's parent could not fork, so the sandbox is being started without it."""
        self._timers.now = now
        self._parents.cannot_fork(sandbox, "it cannot fork")
        return self._settle()

    def failed(self, sandbox: Sandbox, error: CallError, now: float) -> list[Action]:
        """The sandbox could not start or load, or has broken since. It takes no new call."""
        self._timers.now = now
        self._fail(sandbox, error)
        return self._settle()

    def retire(
        self, sandbox: Sandbox, cause: str, now: float, *, spoiled: bool = False
    ) -> list[Action]:
        """Drains the sandbox without counting a failure, so no back-off follows."""
        self._timers.now = now
        sandbox.spoiled |= spoiled
        self.state.retire(sandbox, cause)
        return self._settle()

    def lost(self, sandbox: Sandbox, now: float) -> list[Action]:
        """The sandbox has stopped answering. The cause follows with `exited`."""
        self._timers.now = now
        if sandbox.state in (State.GENERIC, State.READY, State.PAUSED, State.PARENT):
            self._note_failure(sandbox, _LOST)
            self.state.retire(sandbox, _LOST.message)
        return self._settle()

    def exited(self, sandbox: Sandbox, error: CallError | None, now: float) -> list[Action]:
        """The sandbox is gone: as asked, or with `error`, which its remaining calls are given."""
        self._timers.now = now
        if sandbox.state is not State.GONE:
            self._note_failure(sandbox, error or _LOST)
            self.state.remove(sandbox, error.message if error else "", error)
            self._parents.leave(sandbox)
            for lease in list(sandbox.leases):
                self._dispatch.revoke(lease, error or _LOST)
            self._fail_if_no_sandbox(sandbox.group)
        return self._settle()

    def claim_lost(self, sandbox: Sandbox, now: float) -> list[Action]:
        """Another server claimed the sandbox first, so it is forgotten and not stopped."""
        self._timers.now = now
        if sandbox.state is not State.GONE:
            self.state.remove(sandbox, "claimed by another server")
            self._parents.leave(sandbox)
        return self._settle()

    def found(
        self, sandbox_id: str, holds: Template | Function, now: float, *, ready: bool = True
    ) -> tuple[Sandbox, list[Action]]:
        """The backend has a sandbox that nobody asked for: generic, or for a function.

        One that is not `ready` goes on as if it had been started.
        """
        self._timers.now = now
        template = holds if isinstance(holds, Template) else holds.template()
        sandbox = self.state.add(template, "found", found_as=sandbox_id)
        if isinstance(holds, Template):
            is_wanted = self._adopt_generic(sandbox, self.state.pools.get(holds))
        else:
            is_wanted = self._adopt_loaded(sandbox, holds)
        if not is_wanted:
            self.state.retire(sandbox, "found, but not wanted")
        elif not ready:
            self.state.actions.append(Changed(sandbox, State.STARTING, "found"))
            self._scaler.limit_start(sandbox)
        elif sandbox.pool:
            self.state.move(sandbox, State.GENERIC, "found")
            self._add_spare(sandbox, sandbox.pool)
        else:
            self._make_ready(sandbox, "found")
        return sandbox, self._settle()

    def scale_failed(self, name: str, error: CallError, now: float) -> list[Action]:
        """The backend cannot bring up a function's group."""
        self._timers.now = now
        function_state = self.state.functions.get(name)
        if function_state and not function_state.removed and not function_state.groups[None].live:
            group = function_state.groups[None]
            self._back_off(function_state, error)
            self._fail_if_no_sandbox(group)
            if group.scale and not policies.minimum(group):
                self.state.actions.append(Scale(function_state.function, 0))
            group.scale = 0
        return self._settle()

    # Readings

    def cpu_measured(self, name: str, cores: float, now: float) -> list[Action]:
        """`cores` is what the function's sandboxes have lately used between them."""
        self._timers.now = now
        function_state = self.state.functions.get(name)
        if function_state and function_state.function.scaling.target_cpu:
            self._scale_on_cpu(function_state.groups[None], cores)
        return self._settle()

    def memory_measured(self, now: float, *, short: bool) -> list[Action]:
        """While the machine is short of memory, each report evicts a quarter of what is idle."""
        self._timers.now = now
        self._short_of_memory = short
        self._update_prewarm()
        state = self.state
        idle = len(state.generic) + len(state.idle_parents) + len(state.memory.idle)
        for _ in range(math.ceil(idle / 4) * short):
            self._scaler.evict_one(state.memory, "the machine is short of memory")
        return self._settle()

    def limit_sandboxes(self, most: int, now: float) -> list[Action]:
        """There are descriptors for `most` sandboxes. Idle ones beyond that are evicted."""
        self._timers.now = now
        state = self.state
        state.count.capacity = most
        while state.count.used - state.count.releasing > most:
            if not self._scaler.evict_one(state.memory, "the server is short of descriptors"):
                break
        state.dirty_limits[state.memory] = None
        return self._settle()

    def resumed(self, pause: float, grace: float, now: float) -> list[Action]:
        """The server was stalled for `pause` seconds, which count against no call or start."""
        self._timers.now = now
        self._timers.postpone_deadlines(pause, grace)
        return self._settle()

    def next_due(self) -> float:
        return self._timers.next_due()

    def tick(self, now: float) -> list[Action]:
        """Fires the timers that are due. Call it at `next_due()`."""
        self._timers.now = now
        while self._timers.fire_next():
            self._scaler.settle()
        return self._settle()

    # Shutdown

    def drain(self, now: float) -> list[Action]:
        """Refuses new calls. Those already accepted, waiting ones too, run to their end."""
        self._timers.now = now
        self.draining = True
        self._update_prewarm()
        return self._settle()

    def close(self, now: float) -> list[Action]:
        """Ends every lease, and stops every sandbox or leaves it for the next server."""
        self._timers.now = now
        self.draining = self._closed = True
        self._update_prewarm()
        state = self.state
        for lease in list(state.candidates):
            self._definitions.discard_candidate(lease, _SHUTTING_DOWN)
        for function_state in state.functions.values():
            for group in function_state.groups.values():
                self._dispatch.fail_waiting(group, _SHUTTING_DOWN)
        for sandbox in list(state.sandboxes.values()):
            reusable = sandbox.state in (State.GENERIC, State.READY, State.PAUSED)
            if state.abilities.detach and reusable and not sandbox.leases:
                state.detach(sandbox)
                continue
            state.retire(sandbox, "shutting down")
            for lease in list(sandbox.leases):
                self._dispatch.revoke(lease, _SHUTTING_DOWN)
        return self._settle()

    def _settle(self) -> list[Action]:
        state = self.state
        if state.dirty_groups or state.dirty_limits or state.short_pools:
            self._scaler.settle()
        actions, state.actions = state.actions, []
        return actions

    def _update_prewarm(self) -> None:
        prewarm = not (self.draining or self._short_of_memory)
        if prewarm != self._scaler.prewarm:
            self._scaler.prewarm = prewarm
            for function_state in self.state.functions.values():
                self._mark_all_dirty(function_state)

    def _mark_all_dirty(self, function_state: FunctionState) -> None:
        for group in function_state.groups.values():
            self.state.mark_dirty(group)

    def _add_spare(self, sandbox: Sandbox, pool: Pool) -> None:
        pool.spares[sandbox] = None
        pool.backoff.reset()
        self.state.short_pools[pool] = None
        self.state.dirty_limits[self.state.memory] = None

    def _make_ready(self, sandbox: Sandbox, cause: str) -> None:
        assert sandbox.group is not None
        self._idle.clear_timers(sandbox)
        sandbox.ready_at = self._timers.now
        self.state.move(sandbox, State.READY, cause)
        self.predictor.became_ready(sandbox, sandbox.group)
        function_state = sandbox.group.function_state
        if function_state.backoff.error:
            function_state.backoff.reset()
            self._mark_all_dirty(function_state)
        self.state.mark_dirty(sandbox.group)
        self._dispatch.offer(sandbox, sandbox.origin)

    def _adopt_generic(self, sandbox: Sandbox, pool: Pool | None) -> bool:
        self.state.set_owned(sandbox, self.state.abilities.own_groups)
        if pool is None or self._closed:
            return False
        if not sandbox.owned and (len(pool.members) >= pool.size or self._over_budget()):
            return False
        self.state.add_to_pool(sandbox, pool)
        return True

    def _adopt_loaded(self, sandbox: Sandbox, function: Function) -> bool:
        function_state = self.state.functions.get(function.name)
        if not function_state or function_state.refusal:
            return False
        if function_state.function.revision != function.revision:
            return False
        group, instances = function_state.groups[None], function_state.instances
        self.state.set_owned(sandbox, group.owned)
        # In a cluster it runs whether we use it or not, so it need not wait for ours to drain.
        replaces_one = self.state.abilities.own_groups and len(group.live) < instances.capacity
        has_room = (instances.fits(1) or replaces_one) and not self._over_budget()
        if self._closed or not (group.owned or has_room):
            return False
        self.state.bind(sandbox, group)
        sandbox.bound_at = -math.inf  # whoever waits for it has been waiting for its start
        self.state.mark_dirty(group)
        return True

    def _over_budget(self) -> bool:
        return self.state.memory.used > self.state.memory.capacity

    def _fail(self, sandbox: Sandbox, error: CallError) -> None:
        was_starting, sandbox.spoiled = sandbox.is_starting, True
        self._note_failure(sandbox, error)
        self.state.retire(sandbox, error.message, error)
        self._fail_if_no_sandbox(group := sandbox.group)
        if not (was_starting and group and group.owned):
            return
        if not group.live and not policies.minimum(group):
            self.state.actions.append(Scale(group.function_state.function, 0))

    def _note_failure(self, sandbox: Sandbox, error: CallError) -> None:
        now, group = self._timers.now, sandbox.group
        if pool := sandbox.pool:
            self._timers.after(pool.backoff.failed(error, now), self._scaler.refill_soon, pool)
        elif group and sandbox.is_starting:
            self._back_off(group.function_state, error)
        elif group and sandbox.is_serving:
            group.restart_at = now + RESTART_DELAY
            self._timers.after(RESTART_DELAY, self.state.mark_dirty, group)

    def _back_off(self, function_state: FunctionState, error: CallError) -> None:
        already = function_state.backoff.active(self._timers.now)
        delay = function_state.backoff.failed(error, self._timers.now)
        if not already:
            self._timers.after(delay, self._mark_all_dirty, function_state)

    def _fail_if_no_sandbox(self, group: Group | None) -> None:
        """Calls with no sandbox left to wait for get the cause now, and not at their timeout."""
        now = self._timers.now
        if group and not group.live and (error := group.function_state.backoff.refusal(now)):
            self._dispatch.fail_waiting(group, error)

    def _scale_on_cpu(self, group: Group, cores: float) -> None:
        serving = [each for each in group.live if each.is_serving]
        # A reading taken while some are still starting says little about what is needed.
        if group.owned or not serving or len(serving) < len(group.live):
            return
        scaling, cpu = group.function_state.function.scaling, group.function_state.cpu
        busy = policies.needed_for_calls(group)
        wanted = cpu.decide(scaling, len(serving), cores, busy, self._timers.now)
        group.floor = min(max(wanted, scaling.min_instances), scaling.max_instances)
        serving.sort(key=lambda sandbox: len(sandbox.leases), reverse=True)
        for sandbox in serving[max(group.floor, scaling.keep_instances) :]:
            self.state.retire(sandbox, "below the CPU target")
        self.state.mark_dirty(group)
