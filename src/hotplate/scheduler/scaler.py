"""Gets sandboxes for the groups that want them, within the limits, and refills the pools.

A group that wants a sandbox queues twice: for its function's maximum, then for the memory
budget. Only the head of a queue is ever looked at, so the work does not grow with its length.
"""

from collections.abc import Callable

from hotplate.model.errors import CallError, Reason
from hotplate.model.function import Function, Scaling
from hotplate.model.invocation import StartKind
from hotplate.model.units import format_duration
from hotplate.scheduler import policies
from hotplate.scheduler.accounting import Limit, SchedulerState
from hotplate.scheduler.actions import Scale, Specialize, Start
from hotplate.scheduler.lifecycle import State
from hotplate.scheduler.parents import Parents
from hotplate.scheduler.quota import Priority
from hotplate.scheduler.state import Group, Pool, Sandbox

REFILL_DELAY = 0.01
"""Seconds before a pool refills. Sooner, it would take CPU from the call that it speeds up."""


class Scaler:
    def __init__(self, state: SchedulerState, fail: Callable[[Sandbox, CallError], None]) -> None:
        self.parents = Parents(state)
        self._state = state
        self._timers = state.timers
        self._fail = fail
        self.prewarm = True
        """Whether to start sandboxes that no call is waiting for."""

    def settle(self) -> None:
        """Acts on whatever the event has changed."""
        state = self._state
        while state.dirty_groups or state.dirty_limits:
            if state.dirty_groups:
                self._reconcile(state.dirty_groups.popitem(last=False)[0])
            else:
                self._serve(state.dirty_limits.popitem(last=False)[0])
        if state.short_pools and self.prewarm and not state.memory.waiting:
            self._refill()

    def refill_soon(self, pool: Pool) -> None:
        self._state.short_pools[pool] = None

    def specialize(self, sandbox: Sandbox) -> None:
        assert sandbox.function is not None
        sandbox.loading_at = self._timers.now
        self._state.move(sandbox, State.LOADING, sandbox.origin)
        self._state.actions.append(Specialize(sandbox, sandbox.function))

    def limit_start(self, sandbox: Sandbox) -> None:
        limit = _start_timeout(sandbox)
        sandbox.timer = self._timers.deadline(limit, self._start_timed_out, sandbox)

    def preempt(self, sandbox: Sandbox, group: Group) -> bool:
        """Retires a sandbox that has just ended a call, if a group with fewer needs the room."""
        state, now = self._state, self._timers.now
        if not state.memory.waiting and not group.function_state.instances.waiting:
            return False
        for limit in (state.memory, group.function_state.instances):
            if limit.first() is group:
                # It cannot gain from itself, and must not hide those behind it.
                limit.join(group, limit.waiting[group])
                state.dirty_limits[limit] = None
            other = limit.first()
            if other is None or other is group or self._will_fit(limit, other):
                continue
            # One with other calls may take long to go; give it time before asking another.
            is_due = not sandbox.leases or now - limit.preempted_at >= policies.TIME_SLICE
            if is_due and policies.should_preempt(sandbox, other, now):
                limit.preempted_at = now
                state.evict(sandbox, f"made room for {other.function_state.function.name}")
                return True
        return False

    def evict_one(self, limit: Limit, cause: str, to: Group | None = None) -> bool:
        """Evicts a generic sandbox, a parent or an idle sandbox, and says whether there was one."""
        state = self._state
        if limit is state.memory and (unused := self._unused(to)):
            state.evict(unused, cause)
            return True
        while limit.idle:
            sandbox = limit.next_victim()
            assert sandbox.group is not None
            if not policies.may_evict(sandbox.group):
                limit.reserve(sandbox)
            elif sandbox.group is to:
                return False  # it would only be started again
            else:
                state.evict(sandbox, cause)
                return True
        if limit.reserved and to and limit.waiting[to] is Priority.NO_SANDBOX:
            state.evict(next(iter(limit.reserved)), cause)
            return True
        return False

    def _unused(self, to: Group | None) -> Sandbox | None:
        """A generic sandbox, or else a parent that has no fork and that `to` can do without."""
        state = self._state
        if state.generic:
            return next(iter(state.generic))
        function = to and to.function_state.function
        needed = function and self.parents.is_needed_by(function) and self.parents.of(function)
        return next((each.sandbox for each in state.idle_parents if each is not needed), None)

    def _reconcile(self, group: Group) -> None:
        if group.owned:
            self._dequeue(group)
            self._scale_up(group)
            return
        priority = policies.priority(group, self._timers.now, prewarm=self.prewarm)
        if priority is not None:
            if group.queued_for is None or group.queued_for.waiting[group] is not priority:
                self._enqueue(group, group.queued_for or group.function_state.instances, priority)
            return
        self._dequeue(group)
        if not group.live and not group.waiting and group.sharing_key is not None:
            groups = group.function_state.groups
            if groups.get(group.sharing_key) is group:
                del groups[group.sharing_key]

    def _enqueue(self, group: Group, limit: Limit, priority: Priority) -> None:
        if group.queued_for is not None:
            group.queued_for.leave(group)
        group.queued_for = limit
        limit.join(group, priority)
        self._state.dirty_limits[limit] = None

    def _dequeue(self, group: Group) -> None:
        if group.queued_for is not None:
            group.queued_for.leave(group)
            group.queued_for = None
            self._state.dirty_limits[self._state.memory] = None
            self._state.dirty_limits[group.function_state.instances] = None

    def _serve(self, limit: Limit) -> None:
        """Takes one step for the head of the queue. Any change marks the limit dirty again."""
        state, group = self._state, limit.first()
        if group is None:
            return
        priority = policies.priority(group, self._timers.now, prewarm=self.prewarm)
        instances = group.function_state.instances
        if priority is None:
            self._dequeue(group)
        elif limit is state.memory and not instances.fits(1):
            self._enqueue(group, instances, priority)
            state.dirty_limits[limit] = None
        elif not all(each.fits(cost) for each, cost in self._costs(limit, group)):
            cause = f"made room for {group.function_state.function.name}"
            if not self._will_fit(limit, group) and self.evict_one(limit, cause, group):
                state.dirty_limits[limit] = None
        elif limit is instances:
            self._enqueue(group, state.memory, priority)
        else:
            self._dequeue(group)
            self._launch(group)
            state.mark_dirty(group)

    def _will_fit(self, limit: Limit, group: Group) -> bool:
        return all(each.will_fit(cost) for each, cost in self._costs(limit, group))

    def _costs(self, limit: Limit, group: Group) -> list[tuple[Limit, int]]:
        """What one more sandbox would take of each limit that this queue waits for."""
        if limit is not self._state.memory:
            return [(limit, 1)]
        state, function, spare = self._state, group.function_state.function, self._spare(group)
        memory = function.memory
        if spare is None:
            count = 2 if self._lacks_parent(function) else 1
            return [(limit, count * memory), (state.count, count)]
        if not spare.owned:
            return [(limit, memory - spare.memory)]
        # The backend replaces a spare of its own, so claims alone could pass any limit.
        if limit.used - state.owned_memory + memory > limit.capacity:
            return [(limit, max(memory - state.owned_memory, 1)), (state.count, 1)]
        return [(limit, memory - spare.memory), (state.count, 1)]

    def _lacks_parent(self, function: Function) -> bool:
        return self.parents.is_needed_by(function) and not self.parents.of(function)

    def _spare(self, group: Group) -> Sandbox | None:
        function, template = group.function_state.function, group.function_state.pool_template
        pool = None
        if parent := self.parents.of(function):
            pool = parent.pool
        elif template and not self.parents.is_needed_by(function):
            pool = self._state.pools.get(template)
        return next(iter(pool.spares), None) if pool else None

    def _launch(self, group: Group) -> None:
        state, function = self._state, group.function_state.function
        if sandbox := self._spare(group):
            assert sandbox.pool is not None
            self._timers.after(REFILL_DELAY, self.refill_soon, sandbox.pool)
            sandbox.origin = StartKind.POOL
            state.set_owned(sandbox, False)
            state.bind(sandbox, group)
            self.specialize(sandbox)
        else:
            is_predicted = group.predicted > len(group.live) >= policies.needed_for_calls(group)
            cause = "a call is likely" if is_predicted else "cold start"
            if self._lacks_parent(function):
                self.parents.start(function)
            sandbox = state.add_fork(function.template(), cause, self.parents.of(function))
            state.bind(sandbox, group)
            state.actions.append(Start(sandbox))
        self.limit_start(sandbox)
        if function.scaling.target_cpu and group.sharing_key is None:
            group.function_state.cpu.note(len(group.live), self._timers.now)

    def _scale_up(self, group: Group) -> None:
        function_state = group.function_state
        if function_state.refusal or function_state.backoff.active(self._timers.now):
            return
        prewarm = policies.prewarm_target(group) if self.prewarm else 0
        size = max(prewarm, 1 if group.waiting and not group.live else 0)
        if size > group.scale:
            group.scale = size
            if not group.live:
                group.scaled_at = self._timers.now
            self._state.actions.append(Scale(function_state.function, size))

    def _refill(self) -> None:
        state = self._state
        while state.short_pools:
            pool = next(iter(state.short_pools))
            is_short = len(pool.members) < pool.size and not state.abilities.own_groups
            never_fits = pool.template.memory > state.memory.capacity
            if not is_short or never_fits or pool.backoff.active(self._timers.now):
                del state.short_pools[pool]
                continue
            if not state.memory.fits(pool.template.memory) or not state.count.fits(1):
                return
            sandbox = state.add_fork(pool.template, "for the pool", pool.parent)
            state.add_to_pool(sandbox, pool)
            state.actions.append(Start(sandbox))
            self.limit_start(sandbox)
            state.short_pools.move_to_end(pool)

    def _start_timed_out(self, sandbox: Sandbox) -> None:
        name = sandbox.function.name if sandbox.function else sandbox.template.environment.name
        limit = _start_timeout(sandbox)
        message = f"{name} was still {sandbox.state} after {format_duration(limit)}"
        self._fail(sandbox, CallError(Reason.START_TIMEOUT, message))


def _start_timeout(sandbox: Sandbox) -> float:
    return (sandbox.function.scaling if sandbox.function else Scaling()).start_timeout
