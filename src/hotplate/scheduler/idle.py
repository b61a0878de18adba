"""What happens to a sandbox that has no call: a pause after a grace, removal after a timeout."""

from hotplate.scheduler import policies
from hotplate.scheduler.accounting import SchedulerState
from hotplate.scheduler.actions import Pause, Scale
from hotplate.scheduler.lifecycle import State
from hotplate.scheduler.state import Group, Sandbox


class IdleManager:
    """Keeps idle timers. A call leaves them running, and one that fires early is set again."""

    def __init__(self, state: SchedulerState) -> None:
        self._state = state
        self._timers = state.timers

    def begin(self, sandbox: Sandbox, group: Group) -> None:
        state, timers, scaling = self._state, self._timers, group.function_state.function.scaling
        sandbox.idle_since = timers.now
        if not sandbox.owned:
            for limit in (state.memory, group.function_state.instances):
                limit.idle[sandbox] = None
                if limit.waiting:
                    state.dirty_limits[limit] = None
            if history := group.function_state.history:
                value = policies.value_when_idle(group, history, timers.now)
                state.memory.set_value(sandbox, value)
        if sandbox.timer is None:
            sandbox.timer = timers.after(_timeout(group), self._expire, sandbox)
        if scaling.pause_after is not None and state.abilities.pause and not sandbox.pause_timer:
            sandbox.pause_timer = timers.after(scaling.pause_after, self._pause, sandbox)

    def restart(self, sandbox: Sandbox, group: Group) -> None:
        self._state.memory.forget_idle(sandbox)
        group.function_state.instances.forget_idle(sandbox)
        self.begin(sandbox, group)

    def recheck(self, group: Group) -> None:
        """Checks the group's idle sandboxes again, after its prediction or timeout has changed."""
        for sandbox in list(group.open):
            if sandbox.is_serving and not sandbox.leases:
                self._timers.cancel(sandbox.timer)
                self._expire(sandbox)

    def clear_timers(self, sandbox: Sandbox) -> None:
        self._timers.cancel(sandbox.timer)
        self._timers.cancel(sandbox.pause_timer)
        sandbox.timer = sandbox.pause_timer = None

    def _left(self, sandbox: Sandbox, period: float) -> float:
        left = sandbox.idle_since + period - self._timers.now
        # Less than this could be lost in rounding, and the timer would fire for ever.
        return left if left > 1e-6 else 0.0

    def _pause(self, sandbox: Sandbox) -> None:
        assert sandbox.group is not None
        sandbox.pause_timer = None
        grace = sandbox.group.function_state.function.scaling.pause_after
        if grace is None or sandbox.leases or sandbox.state is not State.READY:
            return
        if left := self._left(sandbox, grace):
            sandbox.pause_timer = self._timers.after(left, self._pause, sandbox)
        else:
            self._state.move(sandbox, State.PAUSED, "idle")
            self._state.actions.append(Pause(sandbox))

    def _expire(self, sandbox: Sandbox) -> None:
        group = sandbox.group
        assert group is not None
        sandbox.timer = None
        if sandbox.leases:
            return
        if left := self._left(sandbox, _timeout(group)):
            sandbox.timer = self._timers.after(left, self._expire, sandbox)
        elif group.owned:
            self._scale_to_zero(group)
        elif policies.may_expire(group):
            self._state.evict(sandbox, "idle")

    def _scale_to_zero(self, group: Group) -> None:
        """Empties a group that the backend owns, once its last member has been idle long enough."""
        function = group.function_state.function
        if function.scaling.min_instances or function.scaling.keep_instances or group.predicted:
            return
        if any(member.leases or member.timer for member in group.live):
            return
        self._state.actions.append(Scale(function, 0))
        for member in list(group.live):
            self._state.evict(member, "idle")


def _timeout(group: Group) -> float:
    return group.idle_timeout or group.function_state.function.scaling.idle_timeout
