"""Gets sandboxes for the groups that want them, within the limits, and refills the pools.

A group that wants a sandbox waits in line twice: for its function's maximum, then for the memory
budget. Only the head of a line is ever looked at, so the work does not grow with its length.
"""

from collections.abc import Callable

from hotplate.model.errors import CallError, Reason
from hotplate.model.function import Scaling
from hotplate.model.invocation import StartKind
from hotplate.model.units import format_duration
from hotplate.scheduler import policies
from hotplate.scheduler.accounting import Limit, SchedulerState
from hotplate.scheduler.actions import Scale, Specialize, Start
from hotplate.scheduler.lifecycle import State
from hotplate.scheduler.quota import Urgency
from hotplate.scheduler.state import Group, Pool, Sandbox

REFILL_DELAY = 0.01
"""A replacement would compete for the CPU with the very call that the pool is there to speed up."""


class Scaler:
    def __init__(self, fleet: SchedulerState, fail: Callable[[Sandbox, CallError], None]) -> None:
        self._fleet = fleet
        self._timers = fleet.timers
        self._fail = fail
        self.ahead = True
        """Whether to start sandboxes that no call is waiting for."""

    def settle(self) -> None:
        """Acts on whatever the event has changed."""
        fleet = self._fleet
        while fleet.changed_groups or fleet.changed_limits:
            if fleet.changed_groups:
                self._reconsider(fleet.changed_groups.popitem(last=False)[0])
            else:
                self._serve(fleet.changed_limits.popitem(last=False)[0])
        if fleet.short_pools and self.ahead and not fleet.memory.waiting:
            self._refill()

    def refill_soon(self, pool: Pool) -> None:
        self._fleet.short_pools[pool] = None

    def specialize(self, sandbox: Sandbox) -> None:
        assert sandbox.function is not None
        self._fleet.move(sandbox, State.LOADING, sandbox.origin)
        self._fleet.actions.append(Specialize(sandbox, sandbox.function))

    def limit_start(self, sandbox: Sandbox) -> None:
        sandbox.timer = self._timers.deadline(_start_timeout(sandbox), self._too_slow, sandbox)

    def yields(self, sandbox: Sandbox, group: Group) -> bool:
        """Retires a sandbox that has just ended a call, if a poorer group needs the room."""
        fleet, now = self._fleet, self._timers.now
        if not fleet.memory.waiting and not group.family.instances.waiting:
            return False
        for limit in (fleet.memory, group.family.instances):
            if limit.first() is group:
                # It cannot gain from itself, and must not hide those behind it.
                limit.join(group, limit.waiting[group])
                fleet.changed_limits[limit] = None
            other = limit.first()
            if other is None or other is group or self._will_fit(limit, other):
                continue
            # One with other calls may take long to go; give it a turn before asking another.
            patient = not sandbox.leases or now - limit.yielded_at >= policies.TURN
            if patient and policies.should_yield(sandbox, other, now):
                limit.yielded_at = now
                fleet.evict(sandbox, f"made room for {other.family.function.name}")
                return True
        return False

    def evict_one(self, limit: Limit, cause: str, to: Group | None = None) -> bool:
        """Evicts a generic sandbox or else an idle one, and says whether there was one."""
        fleet = self._fleet
        if limit is fleet.memory and fleet.generic:
            fleet.evict(next(iter(fleet.generic)), cause)
            return True
        while limit.idle:
            sandbox = limit.first_to_go()
            assert sandbox.group is not None
            if not policies.may_evict(sandbox.group):
                limit.reserve(sandbox)
            elif sandbox.group is to:
                return False  # it would only be started again
            else:
                fleet.evict(sandbox, cause)
                return True
        if limit.reserved and to and limit.waiting[to] is Urgency.STRANDED:
            fleet.evict(next(iter(limit.reserved)), cause)
            return True
        return False

    def _reconsider(self, group: Group) -> None:
        if group.owned:
            self._leave_line(group)
            self._scale_up(group)
            return
        urgency = policies.urgency(group, self._timers.now, ahead=self.ahead)
        if urgency is not None:
            if group.line is None or group.line.waiting[group] is not urgency:
                self._join_line(group, group.line or group.family.instances, urgency)
            return
        if group.line is not None:
            self._leave_line(group)
        if not group.live and not group.waiting and group.sharing_key is not None:
            groups = group.family.groups
            if groups.get(group.sharing_key) is group:
                del groups[group.sharing_key]

    def _join_line(self, group: Group, limit: Limit, urgency: Urgency) -> None:
        if group.line is not None:
            group.line.leave(group)
        group.line = limit
        limit.join(group, urgency)
        self._fleet.changed_limits[limit] = None

    def _leave_line(self, group: Group) -> None:
        if group.line is not None:
            group.line.leave(group)
            group.line = None
            self._fleet.changed_limits[self._fleet.memory] = None
            self._fleet.changed_limits[group.family.instances] = None

    def _serve(self, limit: Limit) -> None:
        """Takes one step for the head of the line. Whatever it changes brings us back."""
        fleet, group = self._fleet, limit.first()
        if group is None:
            return
        urgency = policies.urgency(group, self._timers.now, ahead=self.ahead)
        instances = group.family.instances
        if urgency is None:
            self._leave_line(group)
        elif limit is fleet.memory and not instances.fits(1):
            self._join_line(group, instances, urgency)
            fleet.changed_limits[limit] = None
        elif not all(each.fits(cost) for each, cost in self._costs(limit, group)):
            cause = f"made room for {group.family.function.name}"
            if not self._will_fit(limit, group) and self.evict_one(limit, cause, group):
                fleet.changed_limits[limit] = None
        elif limit is instances:
            self._join_line(group, fleet.memory, urgency)
        else:
            self._leave_line(group)
            self._launch(group)
            fleet.touch(group)

    def _will_fit(self, limit: Limit, group: Group) -> bool:
        return all(each.will_fit(cost) for each, cost in self._costs(limit, group))

    def _costs(self, line: Limit, group: Group) -> list[tuple[Limit, int]]:
        """What one more sandbox would take of each limit that the line is for."""
        if line is not self._fleet.memory:
            return [(line, 1)]
        fleet, memory, spare = self._fleet, group.family.function.memory, self._spare(group)
        if spare is None:
            return [(line, memory), (fleet.count, 1)]
        if not spare.owned:
            return [(line, memory - spare.memory)]
        # The backend replaces a spare of its own, so claims alone could pass any limit.
        if line.used - fleet.owned_memory + memory > line.capacity:
            return [(line, max(memory - fleet.owned_memory, 1)), (fleet.count, 1)]
        return [(line, memory - spare.memory), (fleet.count, 1)]

    def _spare(self, group: Group) -> Sandbox | None:
        template = group.family.pool_template
        pool = self._fleet.pools.get(template) if template else None
        return next(iter(pool.spares), None) if pool else None

    def _launch(self, group: Group) -> None:
        fleet, function = self._fleet, group.family.function
        if sandbox := self._spare(group):
            assert sandbox.pool is not None
            self._timers.after(REFILL_DELAY, self.refill_soon, sandbox.pool)
            sandbox.origin = StartKind.POOL
            fleet.set_owned(sandbox, False)
            fleet.bind(sandbox, group)
            self.specialize(sandbox)
        else:
            is_guess = group.foreseen > len(group.live) >= policies.needed_for_calls(group)
            sandbox = fleet.add(
                function.template(), "a call is likely" if is_guess else "cold start"
            )
            fleet.bind(sandbox, group)
            fleet.actions.append(Start(sandbox))
        self.limit_start(sandbox)
        if function.scaling.target_cpu and group.sharing_key is None:
            group.family.cpu.note(len(group.live), self._timers.now)

    def _scale_up(self, group: Group) -> None:
        family = group.family
        if family.refusal or family.backoff.active(self._timers.now):
            return
        ahead = policies.wanted_ahead(group) if self.ahead else 0
        size = max(ahead, 1 if group.waiting and not group.live else 0)
        if size > group.scale:
            group.scale = size
            if not group.live:
                group.scaled_at = self._timers.now
            self._fleet.actions.append(Scale(family.function, size))

    def _refill(self) -> None:
        fleet = self._fleet
        while fleet.short_pools:
            pool = next(iter(fleet.short_pools))
            is_short = len(pool.members) < pool.size and not fleet.abilities.own_groups
            hopeless = pool.template.memory > fleet.memory.capacity
            if not is_short or hopeless or pool.backoff.active(self._timers.now):
                del fleet.short_pools[pool]
                continue
            if not fleet.memory.fits(pool.template.memory) or not fleet.count.fits(1):
                return
            sandbox = fleet.add(pool.template, "for the pool")
            fleet.add_to_pool(sandbox, pool)
            fleet.actions.append(Start(sandbox))
            self.limit_start(sandbox)
            fleet.short_pools.move_to_end(pool)

    def _too_slow(self, sandbox: Sandbox) -> None:
        name = sandbox.function.name if sandbox.function else sandbox.template.environment.name
        limit = _start_timeout(sandbox)
        message = f"{name} was still {sandbox.state} after {format_duration(limit)}"
        self._fail(sandbox, CallError(Reason.START_TIMEOUT, message))


def _start_timeout(sandbox: Sandbox) -> float:
    return (sandbox.function.scaling if sandbox.function else Scaling()).start_timeout
