"""A world that checks each action against books of its own, and plays a backend that owns groups."""

import itertools
import math

from hotplate.model.function import Function, Strategy
from hotplate.scheduler import actions
from hotplate.scheduler.lifecycle import State
from tests.scheduler.world import World


def group_of(holds):
    """As a backend knows it: a pool by its template, and a function by its revision."""
    return (holds.name, holds.revision) if isinstance(holds, Function) else holds


class CheckedWorld(World):
    def __init__(self, *functions, **more):
        self.open = {}  # lease: its sandbox, or None while it waits
        self.existing = {}  # sandbox: the function that it was given
        self.unusable, self.paused, self.ending, self.were_ready = set(), set(), set(), set()
        self.adopted = set()  # found for a function, and so not started by this scheduler
        self.detached = []  # what each holds
        self.asked = {}  # group: the last `Scale` for it
        self.members = {}  # sandbox: the group that the backend keeps it in
        self.refused = set()  # found, and stopped at once
        self.most = math.inf
        self.is_closed = self.is_short = False
        self._ids = (f"found{number}" for number in itertools.count(1))
        super().__init__(*functions, **more)

    def held(self, sandbox):
        return [lease for lease, where in self.open.items() if where is sandbox]

    def size_asked(self, holds):
        scale = self.asked.get(group_of(holds))
        return scale.size if scale else 0

    def members_of(self, holds):
        return [each for each, group in self.members.items() if group == group_of(holds)]

    def take(self, new):
        for action in new:
            match action:
                case actions.Start(sandbox):
                    self.existing[sandbox] = None
                    assert len(self.existing) <= self.most, "it has no descriptors"
                case actions.Specialize(sandbox, given):
                    self._specialize(sandbox, given)
                case actions.Grant(lease, sandbox):
                    self._grant(lease, sandbox)
                case actions.Revoke(lease, error):
                    sandbox = self.open.pop(lease)  # fails if it ends twice
                    if error.reason == "timeout":
                        self.unusable.add(sandbox)
                case actions.Resume(sandbox):
                    self.paused.remove(sandbox)
                case actions.Pause(sandbox):
                    assert not self.held(sandbox), "it has a call in flight"
                    self.paused.add(sandbox)
                case actions.Stop() | actions.Detach():
                    self._end(action)
                case actions.Changed():
                    self._change(action)
                case actions.Scale():
                    self._scale(action)
        return super().take(new)

    def _specialize(self, sandbox, given):
        assert self.existing[sandbox] is None, "specialized twice"
        self.existing[sandbox] = given
        if self.members.get(sandbox) != group_of(given):
            self.members.pop(sandbox, None)  # a claim takes it out of its pool

    def _change(self, change):
        if change.state is State.READY:
            self.were_ready.add(change.sandbox)
        assert change.cause != "idle" or not self.held(change.sandbox), "it has a call in flight"

    def _grant(self, lease, sandbox):
        assert self.open[lease] is None, "granted twice"
        assert sandbox not in self.unusable | self.paused
        assert self.existing[sandbox].name == lease.function
        assert self.existing[sandbox].revision == sandbox.function.revision
        assert sandbox.group.sharing_key == lease.sharing_key
        self.open[lease] = sandbox

    def _end(self, action):
        sandbox = action.sandbox
        assert sandbox in self.existing, "it is gone, or is another server's"
        assert sandbox not in self.ending, "ended twice"
        assert not self.held(sandbox), "it has a call in flight"
        if isinstance(action, actions.Detach):
            assert self.state.abilities.detach
            assert self.scheduler.draining
            assert sandbox not in self.unusable
            assert not sandbox.spoiled
            self.detached.append(self.existing[sandbox] or sandbox.template)
        self.ending.add(sandbox)
        self.unusable.add(sandbox)

    def _scale(self, scale):
        assert self.state.abilities.own_groups
        if isinstance(scale.group, Function):
            assert scale.group.scaling.strategy is Strategy.DEDICATED
        for member in self.members_of(scale.group) if not scale.size else ():
            assert member.state is State.DRAINING, "scaled to zero under a member that is in use"
        self.asked[group_of(scale.group)] = scale

    # Events

    def submit(self, lease):
        self.open[lease] = None
        self.take(self.scheduler.submit(lease, self.now))

    def release(self, lease):
        self.open.pop(lease, None)
        self.take(self.scheduler.release(lease, self.now))

    def exited(self, sandbox, error):
        self._forget(sandbox)
        self.take(self.scheduler.exited(sandbox, error, self.now))

    def claim_lost(self, sandbox):
        self._forget(sandbox)
        return self.take(self.scheduler.claim_lost(sandbox, self.now))

    def limit_sandboxes(self, most):
        self.most = most
        self.take(self.scheduler.limit_sandboxes(most, self.now))

    def close(self):
        self.is_closed = True
        self.take(self.scheduler.close(self.now))

    def find(self, holds, *, ready):
        sandbox, new = self.scheduler.found(next(self._ids), holds, self.now, ready=ready)
        is_function = isinstance(holds, Function)
        self.existing[sandbox] = holds if is_function and ready else None
        if is_function:
            self.adopted.add(sandbox)
        has_group = not is_function or holds.scaling.strategy is Strategy.DEDICATED
        if self.state.abilities.own_groups and has_group:
            self.members[sandbox] = group_of(holds)
        self.take(new)
        if sandbox in self.ending:
            self.refused.add(sandbox)
        return sandbox

    def _forget(self, sandbox):
        del self.existing[sandbox]
        self.members.pop(sandbox, None)
        self.unusable.add(sandbox)

    # The backend's part

    def reconcile(self):
        """Brings one group a step nearer to the size asked for, and says whether one needed it."""
        for scale in [] if self.is_closed else self.asked.values():
            members = self.members_of(scale.group)
            if len(members) < scale.size:
                self.find(scale.group, ready=False)
                return True
            if len(members) > scale.size and not isinstance(scale.group, Function):
                self.exited(members[-1], None)
                return True
        return False

    def settle(self):
        for _ in range(100):
            super().settle()
            if not self.reconcile():
                return
        raise AssertionError("the backend is asked for sandboxes that are not wanted")
