"""The scheduler's state. Each change to a sandbox goes through here, so the counts always agree."""

import itertools
import math
from collections import OrderedDict
from collections.abc import Hashable

from hotplate.model.errors import CallError
from hotplate.model.function import Function, Template
from hotplate.scheduler.actions import Action, Changed, Detach, Forgotten, Stop
from hotplate.scheduler.lifecycle import State, check_transition
from hotplate.scheduler.quota import Quota
from hotplate.scheduler.state import Abilities, FunctionState, Group, Lease, Parent, Pool, Sandbox
from hotplate.scheduler.timers import Timers

Limit = Quota[Group, Sandbox]


class SchedulerState:
    def __init__(self, abilities: Abilities, memory_budget: int | None, id_prefix: str) -> None:
        self.abilities = abilities
        self.timers = Timers()
        self.actions: list[Action] = []
        self.sandboxes: dict[str, Sandbox] = {}
        self.functions: dict[str, FunctionState] = {}
        self.candidates: dict[Lease, FunctionState] = {}
        """Revisions that are being loaded before they take any call."""
        self.pools: dict[Template, Pool] = {}
        self.memory: Limit = Quota(math.inf if memory_budget is None else memory_budget)
        self.owned_memory = 0
        """The part of `memory.used` that the backend's own members take."""
        self.count: Limit = Quota(math.inf)
        """The number of sandboxes that descriptors allow. Groups wait for it in memory's queue."""
        self.generic: OrderedDict[Sandbox, None] = OrderedDict()
        """Pool members that may be evicted, oldest first."""
        self.parents: dict[Hashable, Parent] = {}
        """Parents that are not draining, by each revision that they serve and by their plan."""
        self.idle_parents: OrderedDict[Parent, None] = OrderedDict()
        """Parents that have no fork, and so may be evicted, oldest first."""
        self.leases = 0
        """How many leases are waiting or held."""
        # What an event has changed. `Scaler.settle` looks at these and at nothing else.
        self.dirty_groups: OrderedDict[Group, None] = OrderedDict()
        self.dirty_limits: OrderedDict[Limit, None] = OrderedDict()
        self.short_pools: OrderedDict[Pool, None] = OrderedDict()
        self._ids = (f"{id_prefix}{number}" for number in itertools.count(1))

    def add(self, template: Template, cause: str, found_as: str | None = None) -> Sandbox:
        sandbox = Sandbox(found_as or next(self._ids), template, template.memory)
        sandbox.created_at = self.timers.now
        self.sandboxes[sandbox.id] = sandbox
        self.memory.used += sandbox.memory
        self.count.used += 1
        if found_as is None:
            self.actions.append(Changed(sandbox, State.STARTING, cause))
        return sandbox

    def add_fork(self, template: Template, cause: str, parent: Parent | None) -> Sandbox:
        """Like `add`, for a sandbox that is forked from `parent`, if there is one."""
        sandbox = self.add(template, cause)
        if parent:
            sandbox.parent, parent.forks[sandbox] = parent, None
            self.idle_parents.pop(parent, None)
        return sandbox

    def forget_keys(self, parent: Parent) -> None:
        for key in parent.keys:
            if self.parents.get(key) is parent:
                del self.parents[key]

    def set_owned(self, sandbox: Sandbox, owned: bool) -> None:
        self.owned_memory += sandbox.memory * (owned - sandbox.owned)
        sandbox.owned = owned

    def add_to_pool(self, sandbox: Sandbox, pool: Pool) -> None:
        sandbox.pool = pool
        pool.members[sandbox] = None
        if not sandbox.owned:
            self.generic[sandbox] = None

    def bind(self, sandbox: Sandbox, group: Group) -> Function:
        """Gives the sandbox to the group's current revision, for the rest of its life."""
        self._leave_pool(sandbox)
        function = group.function_state.function
        self.memory.used += function.memory - sandbox.memory
        sandbox.memory = function.memory
        sandbox.group, sandbox.function = group, function
        sandbox.bound_at = self.timers.now
        group.live[sandbox] = None
        group.function_state.instances.used += 1
        return function

    def transfer(self, sandbox: Sandbox, group: Group) -> None:
        """Moves the sandbox to another group of the same function."""
        assert sandbox.group is not None
        del sandbox.group.live[sandbox]
        sandbox.group.open.pop(sandbox, None)
        sandbox.group.function_state.instances.used -= 1
        group.function_state.instances.used += 1
        sandbox.group, sandbox.function = group, group.function_state.function
        group.live[sandbox] = None
        group.running += len(sandbox.leases)

    def move(
        self, sandbox: Sandbox, state: State, cause: str = "", error: CallError | None = None
    ) -> None:
        check_transition(sandbox.id, sandbox.state, state)
        sandbox.state = state
        self.actions.append(Changed(sandbox, state, cause, error))

    def retire(self, sandbox: Sandbox, cause: str, error: CallError | None = None) -> None:
        """Drains the sandbox: it takes no new call, and stops after its last call or fork."""
        if sandbox.state in (State.DRAINING, State.GONE):
            return
        self._withdraw(sandbox)
        self.move(sandbox, State.DRAINING, cause, error)
        if not sandbox.leases and not (sandbox.as_parent and sandbox.as_parent.forks):
            self.stop(sandbox)

    def evict(self, sandbox: Sandbox, cause: str) -> None:
        """Retires the sandbox, so that only a call or a minimum brings it back."""
        self.retire(sandbox, cause)
        if group := sandbox.group:
            group.floor = min(group.floor, len(group.live))

    def detach(self, sandbox: Sandbox) -> None:
        self._withdraw(sandbox)
        self.move(sandbox, State.DRAINING, "left running for the next server")
        self._mark_stopping(sandbox)
        self.actions.append(Detach(sandbox))

    def stop(self, sandbox: Sandbox) -> None:
        self._mark_stopping(sandbox)
        self.actions.append(Stop(sandbox))

    def remove(self, sandbox: Sandbox, cause: str, error: CallError | None = None) -> None:
        """Forgets a sandbox that is gone, and frees everything that it counted against."""
        if sandbox.state is not State.DRAINING:
            self._withdraw(sandbox)
        if not sandbox.stopping:
            self._mark_stopping(sandbox)
        self.move(sandbox, State.GONE, cause, error)
        del self.sandboxes[sandbox.id]
        self.owned_memory -= sandbox.memory * sandbox.owned
        for limit, cost in self._charges(sandbox):
            limit.used -= cost
            limit.releasing -= cost
            self.dirty_limits[limit] = None
        if sandbox.group:
            self.forget_if_unused(sandbox.group.function_state.function.name)

    def forget_if_unused(self, name: str) -> None:
        # A removed function is kept while it has sandboxes, in case it is defined again.
        function_state = self.functions.get(name)
        if function_state and function_state.removed and not function_state.instances.used:
            del self.functions[name]
            self.actions.append(Forgotten(name))

    def group(self, function_state: FunctionState, sharing_key: str | None) -> Group:
        group = function_state.groups.get(sharing_key)
        if group is None:
            group = function_state.groups[sharing_key] = Group(function_state, sharing_key)
        return group

    def mark_dirty(self, group: Group) -> None:
        """Has the group's need for sandboxes looked at again when this event ends."""
        self.dirty_groups[group] = None

    def _mark_stopping(self, sandbox: Sandbox) -> None:
        sandbox.stopping = True
        for limit, cost in self._charges(sandbox):
            limit.releasing += cost

    def _charges(self, sandbox: Sandbox) -> list[tuple[Limit, int]]:
        charges = [(self.memory, sandbox.memory), (self.count, 1)]
        if sandbox.group:
            charges.append((sandbox.group.function_state.instances, 1))
        return charges

    def _withdraw(self, sandbox: Sandbox) -> None:
        self.timers.cancel(sandbox.timer)
        self.timers.cancel(sandbox.pause_timer)
        if parent := sandbox.as_parent:
            self.forget_keys(parent)
            self.idle_parents.pop(parent, None)
            parent.pool.size = 0
            for spare in list(parent.pool.members):
                self.retire(spare, "its parent is going")
        if sandbox.pool:
            self.short_pools[sandbox.pool] = None
            self._leave_pool(sandbox)
        if group := sandbox.group:
            del group.live[sandbox]
            group.open.pop(sandbox, None)
            group.running -= len(sandbox.leases)
            # A prediction is not retried at once, or it could fight a crash or eviction for ever.
            group.predicted = min(group.predicted, len(group.live))
            if not group.live:
                # Somebody else may have emptied an owned group, so ask again when a call comes.
                group.scale = 0
            self.memory.forget_idle(sandbox)
            group.function_state.instances.forget_idle(sandbox)
            self.mark_dirty(group)

    def _leave_pool(self, sandbox: Sandbox) -> None:
        if pool := sandbox.pool:
            del pool.members[sandbox]
            pool.spares.pop(sandbox, None)
            self.generic.pop(sandbox, None)
            sandbox.pool = None
