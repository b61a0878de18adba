"""Leases: from a function's queue to a slot in a sandbox, and back."""

import math

from hotplate.model.errors import CallError, Reason
from hotplate.model.function import Function, Placement
from hotplate.model.invocation import StartKind
from hotplate.model.units import format_duration
from hotplate.scheduler import policies
from hotplate.scheduler.accounting import SchedulerState
from hotplate.scheduler.actions import Grant, Resume, Revoke
from hotplate.scheduler.idle import IdleManager
from hotplate.scheduler.keepalive.predictor import Predictor
from hotplate.scheduler.lifecycle import State
from hotplate.scheduler.scaler import Scaler
from hotplate.scheduler.state import Group, Lease, Sandbox

# Looked up once: reaching an enum's member takes as long as a function call.
_WARM, _READY, _PAUSED, _PACK = StartKind.WARM, State.READY, State.PAUSED, Placement.PACK


class Dispatch:
    def __init__(
        self, state: SchedulerState, scaler: Scaler, idle: IdleManager, predictor: Predictor
    ) -> None:
        self._state = state
        self._timers = state.timers
        self._scaler = scaler
        self._idle = idle
        self._predictor = predictor

    def submit(self, lease: Lease, group: Group, *, again: bool) -> None:
        state, function_state = self._state, group.function_state
        scaling = function_state.function.scaling
        if group.open:
            state.leases += 1
            self._grant(lease, group, _WARM)
            # Otherwise a free slot means that there are enough sandboxes.
            if scaling.scale_at or scaling.max_calls:
                state.mark_dirty(group)
            if function_state.history:
                self._predictor.call_began(lease, group, function_state.history)
            return
        if len(group.live) < scaling.max_instances:
            state.mark_dirty(group)
        has_room = group.live and function_state.waiting < scaling.max_queue
        if not has_room and (refusal := self._refusal(group)):
            state.actions.append(Revoke(lease, refusal))
            return
        state.leases += 1
        function_state.waiting += 1
        lease.group = group
        group.waiting[lease] = None
        if again:
            group.waiting.move_to_end(lease, last=False)
        timeout = scaling.queue_timeout or scaling.start_timeout
        if function_state.is_candidate:  # which has no caller, and only its start is limited
            timeout = math.inf
        if scaling.busy_timeout and scaling.busy_timeout < timeout < math.inf:
            waiting = lease, timeout - scaling.busy_timeout
            lease.timer = self._timers.deadline(scaling.busy_timeout, self._busy_timed_out, waiting)
        else:
            lease.timer = self._timers.deadline(timeout, self._queue_timed_out, lease)
        if function_state.history:
            self._predictor.call_began(lease, group, function_state.history)

    def release(self, lease: Lease) -> None:
        """Ends a lease, whether it waits or holds a slot. A stray release changes nothing."""
        if lease.track is not None:
            self._predictor.call_ended(lease, lease.track)
        state, sandbox = self._state, lease.sandbox
        if sandbox is None:
            if lease.group is not None:
                state.mark_dirty(lease.group)
                self._dequeue(lease, lease.group)
                state.leases -= 1
            return
        self._timers.cancel(lease.timer)
        lease.sandbox = None
        del sandbox.leases[lease]
        state.leases -= 1
        if sandbox.state is _READY:
            self._reuse_slot(sandbox)
        elif sandbox.state is State.DRAINING and not sandbox.leases:
            state.stop(sandbox)

    def revoke(self, lease: Lease, error: CallError) -> None:
        self._state.actions.append(Revoke(lease, error))
        self.release(lease)

    def fail_waiting(self, group: Group, error: CallError) -> None:
        for lease in list(group.waiting):
            self.revoke(lease, error)

    def renew(self, lease: Lease, term: float) -> None:
        if lease.sandbox is not None:
            lease.renewed = True
            self._timers.cancel(lease.timer)
            lease.timer = self._timers.deadline(term, self._expired, lease)

    def offer(self, sandbox: Sandbox, start: StartKind = StartKind.WARM) -> None:
        """Gives a ready sandbox's free slots to waiting calls."""
        group = sandbox.group
        assert group is not None
        if group.queued_for:
            self._state.mark_dirty(group)
        if len(sandbox.leases) >= group.function_state.function.scaling.concurrency:
            group.open.pop(sandbox, None)
            return
        group.open[sandbox] = None
        group.open.move_to_end(sandbox)
        while group.waiting and group.open:
            lease = next(iter(group.waiting))
            self._dequeue(lease, group)
            self._grant(lease, group, start)
        if not sandbox.leases:
            self._idle.begin(sandbox, group)

    def _refusal(self, group: Group) -> CallError | None:
        function_state = group.function_state
        if not group.live and (failure := function_state.backoff.refusal(self._timers.now)):
            return failure
        scaling = function_state.function.scaling
        if function_state.waiting < scaling.max_queue:
            return None
        # With no queue at all, the call that brings a sandbox up must still be able to wait for it.
        if not function_state.waiting and len(group.live) < scaling.max_instances:
            return None
        name = function_state.function.name
        message = f"{name} is busy, and its queue of {scaling.max_queue} is full"
        return CallError(Reason.QUEUE_FULL, message, retry_after=1.0)

    def _dequeue(self, lease: Lease, group: Group) -> None:
        del group.waiting[lease]
        group.function_state.waiting -= 1
        lease.group = None
        self._timers.cancel(lease.timer)

    def _grant(self, lease: Lease, group: Group, start: StartKind) -> None:
        state, function = self._state, group.function_state.function
        scaling = function.scaling
        sandbox = policies.PLACEMENTS[scaling.placement](group)
        if not sandbox.leases:
            state.memory.forget_idle(sandbox)
            group.function_state.instances.forget_idle(sandbox)
            if sandbox.state is _PAUSED:
                state.move(sandbox, State.READY, "resumed")
                state.actions.append(Resume(sandbox))
        lease.start = start
        self._occupy(lease, sandbox, group, function)
        if scaling.max_calls is not None and sandbox.calls >= scaling.max_calls:
            sandbox.spoiled = True
            state.retire(sandbox, "took its last call")
            if sandbox.parent and sandbox.parent.plan is None:
                group.floor = max(group.floor, policies.ready_forks(function))
        elif len(sandbox.leases) >= scaling.concurrency:
            del group.open[sandbox]
        elif scaling.placement is not _PACK:  # which has chosen the last
            group.open.move_to_end(sandbox)

    def _occupy(self, lease: Lease, sandbox: Sandbox, group: Group, function: Function) -> None:
        lease.sandbox = sandbox
        lease.timer = self._timers.deadline(lease.term or function.timeout, self._expired, lease)
        sandbox.leases[lease] = None
        sandbox.calls += 1
        group.running += 1
        self._state.actions.append(Grant(lease, sandbox))

    def _reuse_slot(self, sandbox: Sandbox) -> None:
        """Finds a use for the slot that a call has just left."""
        group = sandbox.group
        assert group is not None
        group.running -= 1
        function = group.function_state.function
        if self._state.memory.waiting or group.function_state.instances.waiting:
            if not self._scaler.preempt(sandbox, group):
                self.offer(sandbox)
        elif (
            group.waiting
            and function.scaling.max_calls is None
            and len(sandbox.leases) + 1 == function.scaling.concurrency
        ):
            # What `offer` would do, without opening the sandbox only to fill it again.
            lease = next(iter(group.waiting))
            self._dequeue(lease, group)
            self._occupy(lease, sandbox, group, function)
        else:
            self.offer(sandbox)

    def _busy_timed_out(self, waiting: tuple[Lease, float]) -> None:
        lease, left = waiting
        group = lease.group
        assert group is not None
        if not group.live or any(each.is_starting for each in group.live):
            lease.timer = self._timers.deadline(left, self._queue_timed_out, lease)
        else:
            message = f"{lease.function} had no free slot in time: {self._wait_reason(group)}"
            self.revoke(lease, CallError(Reason.QUEUE_FULL, message, retry_after=1.0))

    def _queue_timed_out(self, lease: Lease) -> None:
        assert lease.group is not None
        function, why = lease.group.function_state.function, self._wait_reason(lease.group)
        limit = format_duration(function.scaling.start_timeout)
        message = f"{function.name} got no sandbox within its start_timeout of {limit}: {why}"
        self.revoke(lease, CallError(Reason.START_TIMEOUT, message))

    def _wait_reason(self, group: Group) -> str:
        if group.queued_for is self._state.memory and not self._state.count.fits(1):
            return "the limit on open files is taken by callers and busy sandboxes"
        if group.queued_for is self._state.memory:
            return "the memory budget is taken by sandboxes that are busy"
        if any(each.is_starting for each in group.live) or (group.owned and not group.live):
            return "it is still starting"
        if group.function_state.backoff.error:
            return f"its last start failed: {group.function_state.backoff.error.message}"
        if not group.function_state.function.scaling.max_instances:
            return "its build or its release command is still running"
        return "all that max_instances allows are busy"

    def _expired(self, lease: Lease) -> None:
        sandbox = lease.sandbox
        assert sandbox is not None
        assert sandbox.function is not None
        if lease.term is not None:
            self.revoke(lease, CallError(Reason.DEADLINE_EXCEEDED, "the lease was not renewed"))
            return
        limit = format_duration(sandbox.function.timeout)
        error = CallError(Reason.TIMEOUT, f"{lease.function} ran past its timeout of {limit}")
        sandbox.spoiled = True
        self._state.retire(sandbox, "a call timed out")
        self.revoke(lease, error)
