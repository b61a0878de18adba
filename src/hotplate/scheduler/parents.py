"""Parents: sandboxes that take no call, and from which other sandboxes are forked.

A function with `load_once` gets a parent that loads it. That parent starts together with its first
fork, so that two functions cannot each hold a parent and wait for the room to use it. A backend may
also ask for a parent that has only made some imports. No call waits for one of those.

A parent counts against the memory budget. It is stopped only after its last fork has gone.
"""

from collections.abc import Collection, Hashable

from hotplate.model.function import Function, Template
from hotplate.scheduler.accounting import SchedulerState
from hotplate.scheduler.actions import Start
from hotplate.scheduler.lifecycle import State
from hotplate.scheduler.state import Parent, Pool, Sandbox


def _key(function: Function) -> Hashable:
    return function.name, function.revision, function.template()


class Parents:
    def __init__(self, state: SchedulerState) -> None:
        self._state = state
        self._timers = state.timers
        self._unforkable: dict[str, Hashable] = {}
        """By a function's name, the revision whose parent could not fork."""

    def of(self, function: Function) -> Parent | None:
        """The parent from which the function's next sandbox is forked, if it has one."""
        parent = self._state.parents.get(_key(function)) if self._state.parents else None
        is_usable = parent and (parent.plan is None or parent.sandbox.state is State.PARENT)
        return parent if is_usable else None

    def is_needed_by(self, function: Function) -> bool:
        """Whether the function is to have no sandbox but the forks of a parent that loaded it."""
        state = self._state
        return (
            function.is_loaded_once
            and state.abilities.fork
            and 2 * function.memory <= state.memory.capacity
            and state.count.capacity >= 2
            and self._unforkable.get(function.name) != _key(function)
        )

    def start(self, function: Function) -> Parent:
        """Starts a parent that loads the function. The caller has found room for it."""
        parent = self._start(function.template(), None, "a parent for load_once")
        parent.sandbox.function = function
        self._set_keys(parent, [_key(function)])
        return parent

    def preload(self, plan: Hashable, template: Template, functions: Collection[Function]) -> None:
        """Keeps a parent for the plan if it has functions, and there is room for a fork as well."""
        state = self._state
        parent = state.parents.get(plan)
        has_room = state.memory.fits(2 * template.memory) and state.count.fits(2)
        if functions and not parent and has_room and not state.memory.waiting:
            parent = self._start(template, plan, "a parent for learned preloading")
        if parent and functions:
            self._set_keys(parent, [plan, *map(_key, functions)])
        elif parent:
            state.retire(parent.sandbox, "no function uses it")

    def became_ready(self, parent: Parent) -> None:
        self._state.move(parent.sandbox, State.PARENT)
        parent.sandbox.ready_at = self._timers.now
        if parent.plan is not None:
            parent.pool.size = min(parent.sandbox.template.environment.pool_size, 1)
            self._state.short_pools[parent.pool] = None

    def cannot_fork(self, sandbox: Sandbox, cause: str) -> None:
        """Parts a sandbox from its parent. One that has never forked is not tried again."""
        if parent := sandbox.parent:
            if (function := parent.sandbox.function) and not parent.has_forked:
                self._unforkable[function.name] = _key(function)
            self._state.retire(parent.sandbox, cause)
            self.leave(sandbox)

    def leave(self, sandbox: Sandbox) -> None:
        """The sandbox is gone, or will not be a fork after all."""
        state, parent = self._state, sandbox.parent
        if parent is None:
            return
        sandbox.parent = None
        del parent.forks[sandbox]
        own = parent.sandbox
        last_use = self._timers.now if sandbox.spoiled else sandbox.idle_since
        own.idle_since = max(own.idle_since, last_use)
        if parent.forks or own.stopping:
            return
        if own.state is State.DRAINING:
            state.stop(own)
            return
        state.idle_parents[parent] = None
        state.dirty_limits[state.memory] = None
        self._expire(parent)

    def redefined(self, old: Function, *, is_removed: bool) -> None:
        """Retires the parent of a revision that has been replaced, or of a removed function."""
        if is_removed:
            self._unforkable.pop(old.name, None)
        if (parent := self.of(old)) and parent.plan is None:
            self._state.retire(parent.sandbox, "function removed" if is_removed else "replaced")

    def _start(self, template: Template, plan: Hashable, cause: str) -> Parent:
        sandbox = self._state.add(template, cause)
        parent = sandbox.as_parent = Parent(sandbox, plan, Pool(template))
        parent.pool.parent = parent
        self._state.idle_parents[parent] = None
        self._state.actions.append(Start(sandbox))
        return parent

    def _set_keys(self, parent: Parent, keys: list[Hashable]) -> None:
        self._state.forget_keys(parent)
        parent.keys = keys
        self._state.parents |= dict.fromkeys(keys, parent)

    def _expire(self, parent: Parent) -> None:
        """Retires a parent with no fork once its function is idle. A preloading one stays."""
        state, own = self._state, parent.sandbox
        if own.function is None or parent.forks:
            return
        current = state.functions.get(own.function.name)
        if own.is_starting or not current or self.of(current.function) is not parent:
            state.retire(own, "no sandbox needs it")
            return
        left = own.idle_since + current.function.scaling.idle_timeout - self._timers.now
        self._timers.cancel(own.timer)
        if left > 1e-6:  # less could be lost in rounding, and the timer would fire for ever
            own.timer = self._timers.after(left, self._expire, parent)
        elif not any(group.waiting for group in current.groups.values()):
            state.retire(own, "idle")
        else:
            own.timer = self._timers.after(1.0, self._expire, parent)
