"""Changes to what is defined: functions, their revisions, and the sizes of pools."""

from dataclasses import dataclass, replace

from hotplate.model.errors import CallError, Reason
from hotplate.model.function import Function, Strategy, Template
from hotplate.model.units import format_size
from hotplate.scheduler.accounting import Limit, SchedulerState
from hotplate.scheduler.actions import Revoke, Scale
from hotplate.scheduler.cpu import CpuScaler
from hotplate.scheduler.dispatch import Dispatch
from hotplate.scheduler.idle import IdleManager
from hotplate.scheduler.keepalive.predictor import Predictor
from hotplate.scheduler.parents import Parents
from hotplate.scheduler.quota import Quota
from hotplate.scheduler.state import FunctionState, Group, Lease, Pool


def not_found(name: str) -> CallError:
    return CallError(Reason.NOT_FOUND, f"there is no function named {name!r}")


def _identity(function: Function) -> object:
    """What a function's sandboxes have to be replaced for, if it changes."""
    return function.revision, function.template(), function.scaling.strategy


@dataclass(eq=False)
class Definitions:
    _state: SchedulerState
    _dispatch: Dispatch
    _idle: IdleManager
    _predictor: Predictor
    _parents: Parents

    def define(self, function: Function) -> None:
        state, scaling = self._state, function.scaling
        if function.name not in state.functions:
            state.functions[function.name] = FunctionState(function, Quota(0), removed=True)
        function_state = state.functions[function.name]
        old, refusal = function_state.function, self._refusal(function)
        if function_state.removed or refusal or _identity(old) != _identity(function):
            self._retire_revision(function_state, function)
            state.group(function_state, None).floor = scaling.warm_up
        elif old == function:
            return
        self._predictor.leave(function_state)
        function_state.function = function
        function_state.refusal, function_state.removed = refusal, False
        function_state.instances.capacity = scaling.max_instances
        state.dirty_limits[function_state.instances] = None
        pool = function_state.pool_template = self._pool_template(function)
        function_state.groups[None].owned = pool is None and state.abilities.own_groups
        for group in list(function_state.groups.values()):
            self._apply_settings(group)
        self._predictor.follow(function_state)

    def remove(self, name: str) -> None:
        function_state = self._state.functions.get(name)
        if function_state is None or function_state.removed:
            return
        for lease in [each for each in self._state.candidates if each.function == name]:
            self.discard_candidate(lease, not_found(name))
        self._retire_revision(function_state, None)
        self._predictor.leave(function_state)
        function_state.refusal, function_state.removed = not_found(name), True
        for group in function_state.groups.values():
            self._apply_settings(group)
        self._state.forget_if_unused(name)

    def add_candidate(self, lease: Lease, function: Function, *, may_be_new: bool) -> None:
        """Gives a candidate a `FunctionState` of its own, which shares the function's maximum."""
        state = self._state
        current = state.functions.get(function.name)
        if current and current.removed:
            current = None
        refusal = self._refusal(function)
        if refusal or not (current or may_be_new):
            state.actions.append(Revoke(lease, refusal or not_found(function.name)))
            return
        one_sandbox = replace(function.scaling, min_instances=0, max_calls=None, pause_after=None)
        revision = replace(function, scaling=one_sandbox)
        pool = self._pool_template(function)
        # The members of an owned group cannot be made to give way, so the candidate is a surge.
        is_apart = current is None or (current.groups[None].owned and not pool)
        is_apart |= bool(current and current.function.scaling.is_irreplaceable)
        has_room = current and not is_apart and current.function.scaling.max_instances
        instances: Limit = current.instances if current and has_room else Quota(1)
        candidate = FunctionState(revision, instances, pool, is_candidate=True)
        state.candidates[lease] = candidate
        self._dispatch.submit(lease, state.group(candidate, None), again=False)

    def promote(self, lease: Lease, function: Function) -> None:
        sandbox = lease.sandbox
        self.define(function)
        group = self._state.functions[function.name].groups[None]
        has_room = len(group.live) < function.scaling.max_instances and not group.owned
        candidate, instances = self._state.candidates.get(lease), group.function_state.instances
        is_counted = candidate and (candidate.instances is instances or instances.fits(1))
        if is_counted and sandbox and sandbox.is_serving and has_room:
            sandbox.calls = 0
            self._state.transfer(sandbox, group)
        self.discard_candidate(lease)

    def discard_candidate(self, lease: Lease, error: CallError | None = None) -> None:
        if candidate := self._state.candidates.pop(lease, None):
            for sandbox in list(candidate.groups[None].live):
                self._state.retire(sandbox, "its revision was not taken up")
            if error and (lease.group or lease.sandbox):
                self._state.actions.append(Revoke(lease, error))
            self._dispatch.release(lease)

    def resize_pool(self, template: Template, size: int) -> None:
        state = self._state
        pool = state.pools.setdefault(template, Pool(template))
        if state.abilities.own_groups and size != pool.size:
            state.actions.append(Scale(template, size))
        pool.size = size
        state.short_pools[pool] = None
        # Which members of an owned pool go is for the backend to say, unless all of them do.
        while len(pool.members) > size and not (size and state.abilities.own_groups):
            state.retire(next(reversed(pool.members)), "the pool shrank")
        if not size:
            del state.pools[template]

    def _pool_template(self, function: Function) -> Template | None:
        if function.scaling.strategy is Strategy.DEDICATED:
            return None
        return function.pool_template(resizable=self._state.abilities.resize)

    def _refusal(self, function: Function) -> CallError | None:
        budget = self._state.memory.capacity
        if function.defect is None and function.memory > budget:
            return CallError(
                Reason.START_FAILED,
                f"{function.name} asks for {format_size(function.memory)} of memory, "
                f"but the whole budget is {format_size(int(budget))}",
            )
        return function.defect

    def _retire_revision(self, function_state: FunctionState, successor: Function | None) -> None:
        function_state.backoff.reset()
        function_state.cpu = CpuScaler()
        if not function_state.removed:
            self._parents.redefined(function_state.function, is_removed=successor is None)
        for group in function_state.groups.values():
            # Even with no member, since the backend may be about to replace one that has died.
            if group.owned and not function_state.refusal:
                self._state.actions.append(Scale(function_state.function, 0))
            for sandbox in list(group.live):
                self._state.retire(sandbox, "replaced" if successor else "function removed")
            group.floor = group.scale = 0
            group.restart_at = 0.0

    def _apply_settings(self, group: Group) -> None:
        function_state = group.function_state
        self._state.mark_dirty(group)
        if function_state.refusal:
            self._dispatch.fail_waiting(group, function_state.refusal)
        if group.owned:
            group.scale = 0  # so that the backend hears of the new settings
        else:
            for sandbox in list(group.live)[function_state.function.scaling.max_instances :]:
                self._state.retire(sandbox, "max_instances was lowered")
        serving = [each for each in group.live if each.is_serving]
        group.open.clear()
        for sandbox in serving:
            sandbox.function = function_state.function
            self._idle.clear_timers(sandbox)
            self._state.memory.forget_idle(sandbox)
            function_state.instances.forget_idle(sandbox)
            self._dispatch.offer(sandbox)
