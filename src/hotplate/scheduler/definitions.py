"""Changes to what is defined: functions, their revisions, and the sizes of pools."""

from dataclasses import replace

from hotplate.model.errors import CallError, Reason
from hotplate.model.function import Function, Strategy, Template
from hotplate.model.units import format_size
from hotplate.scheduler.accounting import Limit, SchedulerState
from hotplate.scheduler.actions import Revoke, Scale
from hotplate.scheduler.cpu import CpuScaler
from hotplate.scheduler.dispatch import Dispatch
from hotplate.scheduler.idle import IdleManager
from hotplate.scheduler.keepalive.predictor import Predictor
from hotplate.scheduler.quota import Quota
from hotplate.scheduler.state import FunctionState, Group, Lease, Pool


def not_found(name: str) -> CallError:
    return CallError(Reason.NOT_FOUND, f"there is no function named {name!r}")


class Definitions:
    def __init__(
        self, fleet: SchedulerState, dispatch: Dispatch, idling: IdleManager, foresight: Predictor
    ) -> None:
        self._fleet = fleet
        self._dispatch = dispatch
        self._idling = idling
        self._foresight = foresight

    def define(self, function: Function) -> None:
        fleet, scaling = self._fleet, function.scaling
        family = fleet.families.get(function.name)
        if family is None:
            family = fleet.families[function.name] = FunctionState(function, Quota(0), removed=True)
        refusal = self._refusal(function)
        if family.removed or refusal or self._is_replaced(family.function, function):
            self._retire_revision(family, function)
            fleet.group(family, None).floor = scaling.warm_up
        elif family.function == function:
            return
        self._foresight.leave(family)
        family.function, family.refusal, family.removed = function, refusal, False
        family.instances.capacity = scaling.max_instances
        fleet.changed_limits[family.instances] = None
        family.pool_template = self._pool_template(function)
        family.groups[None].owned = family.pool_template is None and fleet.abilities.own_groups
        for group in list(family.groups.values()):
            self._apply_settings(group)
        self._foresight.follow(family)

    def remove(self, name: str) -> None:
        family = self._fleet.families.get(name)
        if family is None or family.removed:
            return
        for lease in [each for each in self._fleet.trials if each.function == name]:
            self.abandon_trial(lease, not_found(name))
        self._retire_revision(family, None)
        self._foresight.leave(family)
        family.refusal, family.removed = not_found(name), True
        for group in family.groups.values():
            self._apply_settings(group)
        self._fleet.forget_if_unused(name)

    def begin_trial(self, lease: Lease, function: Function, *, may_be_new: bool) -> None:
        """A trial is a family of its own, which takes its turn at the function's maximum."""
        fleet = self._fleet
        current = fleet.families.get(function.name)
        if current and current.removed:
            current = None
        refusal = self._refusal(function)
        if refusal or not (current or may_be_new):
            fleet.actions.append(Revoke(lease, refusal or not_found(function.name)))
            return
        one_sandbox = replace(function.scaling, min_instances=0, max_calls=None, pause_after=None)
        candidate = replace(function, scaling=one_sandbox)
        pool = self._pool_template(function)
        # The members of an owned group cannot be made to give way, so there it is one more.
        is_apart = current is None or (current.groups[None].owned and not pool)
        instances: Limit = current.instances if current and not is_apart else Quota(1)
        trial = FunctionState(candidate, instances, pool, is_trial=True)
        fleet.trials[lease] = trial
        self._dispatch.submit(lease, fleet.group(trial, None), again=False)

    def promote(self, lease: Lease, function: Function) -> None:
        sandbox = lease.sandbox
        self.define(function)
        group = self._fleet.families[function.name].groups[None]
        has_room = len(group.live) < function.scaling.max_instances and not group.owned
        trial, instances = self._fleet.trials.get(lease), group.family.instances
        is_counted = trial and (trial.instances is instances or instances.fits(1))
        if is_counted and sandbox and sandbox.is_serving and has_room:
            sandbox.calls = 0
            self._fleet.transfer(sandbox, group)
        self.abandon_trial(lease)

    def abandon_trial(self, lease: Lease, error: CallError | None = None) -> None:
        if trial := self._fleet.trials.pop(lease, None):
            for sandbox in list(trial.groups[None].live):
                self._fleet.retire(sandbox, "its revision was not taken up")
            if error and (lease.group or lease.sandbox):
                self._fleet.actions.append(Revoke(lease, error))
            self._dispatch.release(lease)

    def resize_pool(self, template: Template, size: int) -> None:
        fleet = self._fleet
        pool = fleet.pools.setdefault(template, Pool(template))
        if fleet.abilities.own_groups and size != pool.size:
            fleet.actions.append(Scale(template, size))
        pool.size = size
        fleet.short_pools[pool] = None
        # Which members of an owned pool go is for the backend to say, unless all of them do.
        while len(pool.members) > size and not (size and fleet.abilities.own_groups):
            fleet.retire(next(reversed(pool.members)), "the pool shrank")
        if not size:
            del fleet.pools[template]

    def _pool_template(self, function: Function) -> Template | None:
        if function.scaling.strategy is Strategy.DEDICATED:
            return None
        return function.pool_template(resizable=self._fleet.abilities.resize)

    @staticmethod
    def _is_replaced(old: Function, new: Function) -> bool:
        def identity(function: Function) -> object:
            return function.revision, function.template(), function.scaling.strategy

        return identity(old) != identity(new)

    def _refusal(self, function: Function) -> CallError | None:
        budget = self._fleet.memory.capacity
        if function.defect is None and function.memory > budget:
            return CallError(
                Reason.START_FAILED,
                f"{function.name} asks for {format_size(function.memory)} of memory, "
                f"but the whole budget is {format_size(int(budget))}",
            )
        return function.defect

    def _retire_revision(self, family: FunctionState, successor: Function | None) -> None:
        family.backoff.reset()
        family.cpu = CpuScaler()
        for group in family.groups.values():
            # Even with no member, since the backend may be about to replace one that has died.
            if group.owned and not family.refusal:
                self._fleet.actions.append(Scale(family.function, 0))
            for sandbox in list(group.live):
                self._fleet.retire(sandbox, "replaced" if successor else "function removed")
            group.floor = group.scale = 0
            group.rest_until = 0.0

    def _apply_settings(self, group: Group) -> None:
        family = group.family
        self._fleet.touch(group)
        if family.refusal:
            self._dispatch.fail_waiting(group, family.refusal)
        if group.owned:
            group.scale = 0  # so that the backend hears of the new settings
        else:
            for sandbox in list(group.live)[family.function.scaling.max_instances :]:
                self._fleet.retire(sandbox, "max_instances was lowered")
        serving = [each for each in group.live if each.is_serving]
        group.open.clear()
        for sandbox in serving:
            sandbox.function = family.function
            self._idling.clear_timers(sandbox)
            self._fleet.memory.forget_idle(sandbox)
            family.instances.forget_idle(sandbox)
            self._dispatch.offer(sandbox)
