"""Random events, with the invariants of docs/contributing/architecture.md checked after each."""

from collections import Counter
from dataclasses import replace
from functools import partial

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from hotplate.model.errors import CallError, Reason
from hotplate.model.function import Placement, Strategy
from hotplate.model.lesson import LONGEST_GAP
from hotplate.scheduler import actions
from hotplate.scheduler.state import Lease
from tests.scheduler.checked_world import CheckedWorld, group_of
from tests.scheduler.world import BROKEN, CRASH, POOL, UNIT, function

NAMES = ("a", "b", "c")
NO_QUOTA = CallError(Reason.START_FAILED, "the quota is used up")
names = st.sampled_from(NAMES)
picks = st.integers(0, 30)
settings_of_a_function = st.fixed_dictionaries(
    {
        "memory": st.sampled_from([UNIT // 2, UNIT, 2 * UNIT]),
        "timeout": st.just(20.0),
        "concurrency": st.integers(1, 3),
        "scale_at": st.sampled_from([None, 1]),
        "min_instances": st.integers(0, 1),
        "max_instances": st.integers(1, 3),
        "keep_instances": st.integers(0, 1),
        "warm_up": st.integers(0, 2),
        "max_calls": st.sampled_from([None, None, 1, 3]),
        "max_queue": st.integers(1, 5),
        "strategy": st.sampled_from(Strategy),
        "placement": st.sampled_from(Placement),
        "idle_timeout": st.sampled_from([0.0, 5.0, 100.0]),
        "auto_idle": st.booleans(),
        "pause_after": st.sampled_from([None, 0.5]),
        "start_timeout": st.just(50.0),
        "busy_timeout": st.sampled_from([None, 5.0]),
        "cpu_request": st.just(1.0),
        "target_cpu": st.sampled_from([None, 50.0]),
    }
)


def pick(items, number):
    items = list(items)
    return [items[number % len(items)]] if items else []


def memory_of(sandboxes):
    return sum((each.function or each.template).memory for each in sandboxes)


class Invariants(RuleBasedStateMachine):
    """With a backend that only starts and stops sandboxes."""

    own_groups = forks = False
    function = staticmethod(function)

    @initialize(
        functions=st.tuples(*[settings_of_a_function] * len(NAMES)),
        budget=st.integers(2, 6),
        pool=st.integers(0, 2),
        resize=st.booleans(),
        detach=st.booleans(),
    )
    def begin(self, functions, budget, pool, resize, detach):
        self.settings = dict(zip(NAMES, functions, strict=True))
        self.budget, self.revision, self.ended = budget * UNIT, 0, []
        self.candidates = {}
        defined = (self.function(name, **each) for name, each in self.settings.items())
        abilities = {
            "resize": resize,
            "detach": detach and not self.forks,
            "own_groups": self.own_groups,
        }
        abilities["fork"] = self.forks
        self.new_world = partial(CheckedWorld, budget=budget, pool=pool, **abilities)
        self.world = self.new_world(*defined)

    def defined(self):
        functions = self.world.state.functions
        return {name: each.function for name, each in functions.items() if not each.removed}

    @rule(name=names, key=st.sampled_from([None, None, "x", "y"]), count=st.integers(1, 4))
    def call(self, name, key, count):
        for _ in range(count):
            self.world.call(name, key)

    @rule(name=names)
    def borrow(self, name):
        self.world.call(name, term=3.0)

    @rule(number=picks)
    def finish_or_cancel(self, number):
        for lease in pick(
            (each for each in self.world.open if each not in self.candidates), number
        ):
            self.world.release(lease)
            self.ended.append(lease)

    @rule(number=picks)
    def release_again(self, number):
        for lease in pick(self.ended, number):
            self.world.release(lease)

    @rule(number=picks)
    def renew(self, number):
        for lease in pick(self.world.open, number):
            self.world.renew(lease, 20.0)

    @rule(number=picks)
    def advance_one(self, number):
        for sandbox in pick(
            (s for s in self.world.sandboxes() if s.is_starting or s.stopping), number
        ):
            self.world.advance(sandbox)

    @rule()
    def advance_all(self):
        self.world.settle()

    @rule(number=picks, how=st.sampled_from(["fail", "crash", "lose", "retire"]))
    def misfortune(self, number, how):
        world = self.world
        for sandbox in pick(world.sandboxes(), number):
            if how == "crash":
                world.exited(sandbox, CRASH)
            elif how == "fail":
                world.failed(sandbox, BROKEN)
            elif how == "lose":
                world.lost(sandbox)
            else:
                world.retire(sandbox, "test")

    @rule(seconds=st.sampled_from([0.02, 0.6, 4, 30, 70, 900]))
    def wait(self, seconds):
        self.world.wait(seconds)

    @rule(name=names, key=st.sampled_from([None, "x"]), count=st.integers(1, 2))
    def make_a_pattern(self, name, key, count):
        """And stop just as the next calls are due, so that sandboxes are started ahead."""
        for _ in range(2):
            leases = [self.world.call(name, key) for _ in range(count)]
            self.world.settle()
            for lease in leases:
                self.world.release(lease)
            self.world.wait(1500)
            self.world.settle()
            self.world.wait(1500)

    @rule(order=st.permutations(NAMES), start_cost=st.sampled_from([0.02, 4]))
    def call_each_in_turn(self, order, start_cost):
        """So that one has to make room while several are idle."""
        for number, name in enumerate(order):
            lease = self.world.call(name)
            self.world.wait(start_cost / (1 + 9 * number))
            self.world.settle()
            self.world.release(lease)

    @rule(name=names)
    def switch_auto_idle(self, name):
        self.settings[name] = self.settings[name] | {
            "auto_idle": not self.settings[name]["auto_idle"]
        }
        if function_state := self.world.state.functions.get(name):
            self.world.define(
                self.function(name, function_state.function.revision, **self.settings[name])
            )

    @rule(number=picks)
    def use_without_a_lease(self, number):
        for sandbox in pick(self.world.sandboxes(), number):
            self.world.used(sandbox)

    @rule(name=names, remove=st.booleans())
    def redefine(self, name, remove):
        self.revision += 1
        if remove:
            self.world.remove(name)
        else:
            self.world.define(self.function(name, str(self.revision), **self.settings[name]))

    @rule(name=names)
    def begin_trial(self, name):
        self.revision += 1
        lease = Lease("test", name, term=20.0)
        self.candidates[lease] = self.function(name, str(self.revision), **self.settings[name])
        self.world.open[lease] = None
        self.world.begin_trial(lease, self.candidates[lease])

    @rule(number=picks)
    def end_trial(self, number):
        for lease in pick(self.candidates, number):
            loaded = self.world.open.pop(lease, None)
            candidate = self.candidates.pop(lease)
            self.world.end_trial(lease, candidate if loaded else None)

    @rule(size=st.integers(0, 3))
    def resize_pool(self, size):
        self.world.resize_pool(POOL, size)

    @rule(name=names, count=st.integers(0, 3))
    def prewarm(self, name, count):
        self.world.prewarm(name, count)

    @rule(name=names, cores=st.sampled_from([0.0, 2.0]), short=st.booleans())
    def readings(self, name, cores, short):
        self.world.cpu_measured(name, cores)
        self.world.memory_measured(short=short)
        self.world.is_short = short

    @rule(most=st.sampled_from([1, 2, 4, 100]))
    def limit_sandboxes(self, most):
        self.world.limit_sandboxes(most)

    @rule(seconds=st.sampled_from([4, 70, 900]))
    def stand_still(self, seconds):
        """No call ends for that."""
        world = self.world
        calls = set(world.open)
        world.now += seconds
        world.resumed(seconds, 1.0)
        world.tick()
        assert set(world.open) == calls

    @rule(name=st.sampled_from([*NAMES, None]), is_stale=st.booleans(), ready=st.booleans())
    def find(self, name, is_stale, ready):
        """One that an earlier server, another server or an autoscaler has made."""
        current = self.defined().get(name)
        if name is None:
            holds = replace(POOL, memory=3 * UNIT) if is_stale else POOL
        else:
            holds = current if current and not is_stale else self.function(name, "stale")
        sandbox = self.world.find(holds, ready=ready)
        if is_stale or (name and not current):
            assert sandbox in self.world.ending
        elif sandbox in self.world.members and name:
            assert sandbox.group is self.world.state.functions[name].groups[None]

    @rule(number=picks)
    def lose_a_claim(self, number):
        """It is nobody's failure. The claim may have been given up in the meantime."""
        world = self.world
        claimed = (each for each in world.sandboxes() if each.origin == "pool")
        for sandbox in pick((each for each in claimed if each not in world.were_ready), number):
            backoff = sandbox.group.function_state.backoff
            failure = backoff.error
            assert not any(isinstance(each, actions.Revoke) for each in world.claim_lost(sandbox))
            assert backoff.error is failure

    @precondition(lambda self: self.world.state.abilities.detach)
    @rule(ready=st.booleans())
    def restart(self, ready):
        old, functions = self.world, self.defined().values()
        serving = (
            e for e in old.sandboxes() if e.is_serving and not e.group.function_state.is_candidate
        )
        idle = [each for each in serving if not each.leases]
        self.shut_down()
        assert set(idle) <= {each.sandbox for each in old.done(actions.Detach)}
        self.candidates, self.ended = {}, []
        self.world = self.new_world(*functions)
        for holds in old.detached:
            self.world.find(holds, ready=ready)

    @invariant()
    def every_open_call_has_a_place_and_a_deadline(self):
        assert self.world.state.leases == len(self.world.open)
        for lease, sandbox in self.world.open.items():
            assert lease.sandbox is sandbox
            assert lease in (sandbox.leases if sandbox else lease.group.waiting)
            assert lease.timer[2] is not None
            assert lease.timer[0] >= self.world.now

    @invariant()
    def queues_are_bounded_and_nobody_waits_beside_a_free_slot(self):
        world = self.world
        waiting = [lease for lease, sandbox in world.open.items() if sandbox is None]
        for name, count in Counter(
            each.function for each in waiting if each not in self.candidates
        ).items():
            assert count <= self.settings[name]["max_queue"]
        for lease in waiting:
            for sandbox in (each for each in lease.group.live if each.is_serving):
                assert len(world.held(sandbox)) == self.settings[lease.function]["concurrency"]

    @invariant()
    def limits_hold(self):
        world = self.world
        assert set(world.existing) == set(world.sandboxes())
        assert memory_of(world.existing) == world.state.memory.used
        assert len(world.existing) == world.state.count.used
        assert memory_of(each for each in world.existing if each.owned) == world.state.owned_memory
        assert memory_of(filter(self.is_within_limits, world.existing)) <= self.budget
        for name, given in self.settings.items():
            assert len(self.counted(name)) <= given["max_instances"]
            for sandbox in world.sandboxes(name):
                assert len(world.held(sandbox)) <= given["concurrency"]
                assert sandbox.calls <= (given["max_calls"] or sandbox.calls)

    def is_within_limits(self, sandbox):
        """The backend's members are not, nor is one that was found and at once turned away."""
        world = self.world
        return sandbox not in world.members and sandbox not in world.refused

    def counted(self, name):
        return self.world.sandboxes(name)

    def may_be_stuck(self, lease):
        return False

    @invariant()
    def history_follows_the_calls(self):
        calls = Counter(lease.track for lease in self.world.open)
        for function_state in self.world.state.functions.values():
            for tracker in (
                function_state.history.trackers.values() if function_state.history else ()
            ):
                assert tracker.demand.need <= tracker.calls == calls[tracker]
            for group in function_state.groups.values():
                assert group.predicted <= function_state.function.scaling.max_instances * bool(
                    function_state.history
                )

    def teardown(self):
        """Left to run, every waiting call is served, and in the end nothing is left."""
        if not hasattr(self, "world"):
            return
        world = self.world
        while self.candidates:
            self.end_trial(0)
        waiting = [lease for lease, sandbox in world.open.items() if sandbox is None]
        # Time stands still unless a back-off has to pass, so no timeout can hide a stuck call.
        backing_off = any(f.backoff.active(world.now) for f in world.state.functions.values())
        for _ in range(len(world.open) + 1):
            world.settle()
            for lease in [lease for lease, sandbox in world.open.items() if sandbox]:
                world.release(lease)
        assert backing_off or all(self.may_be_stuck(e) for e in waiting if e in world.open)
        for lease in list(world.open):
            world.release(lease)
        # A group that was slow to come up is worth holding for as long as anything is learned.
        for seconds in (30, 2000, 30, 10 * LONGEST_GAP, 30, 700):
            world.settle()
            world.wait(seconds)
        for function_state in world.state.functions.values():
            scaling = function_state.function.scaling
            for group in function_state.groups.values():
                assert not group.predicted
                kept = max(scaling.min_instances, scaling.keep_instances, group.floor)
                # Above zero, an owned group's size is the backend's to lower.
                assert len(group.live) <= kept or (group.owned and kept)
                assert kept or not (group.owned and world.size_asked(function_state.function))
        self.shut_down()

    def shut_down(self):
        world = self.world
        world.close()
        world.settle()
        assert not world.open
        assert (world.state.leases, world.state.memory.used, world.state.memory.releasing) == (
            0,
            0,
            0,
        )


class OwnedGroupInvariants(Invariants):
    """With a backend that sizes pools and dedicated functions itself."""

    own_groups = True

    @rule()
    def reconcile(self):
        self.world.reconcile()

    @rule(name=names)
    def fail_to_scale(self, name):
        world = self.world
        function_state = world.state.functions.get(name)
        group = function_state.groups[None] if function_state else None
        unserved = list(group.waiting) if group and not group.live else []
        revoked = world.scale_failed(name, NO_QUOTA)
        assert [each.lease for each in revoked if isinstance(each, actions.Revoke)] == unserved
        assert all(world.errors[lease].message == NO_QUOTA.message for lease in unserved)

    @invariant()
    def the_backend_is_asked_for_what_is_needed(self):
        world = self.world
        pool = world.state.pools.get(POOL)
        assert world.size_asked(POOL) == (pool.size if pool else 0)
        assert not any(each.pool and each not in world.members for each in world.sandboxes())
        for function_state in world.state.functions.values():
            group, asked = function_state.groups[None], world.size_asked(function_state.function)
            if (
                group.owned
                and not function_state.refusal
                and not function_state.backoff.active(world.now)
            ):
                assert asked or group.live or not group.waiting
                assert asked >= function_state.function.scaling.min_instances or world.is_short
            assert asked <= function_state.function.scaling.max_instances

    @invariant()
    def the_backend_is_asked_for_nothing_that_has_gone(self):
        current = {POOL, *map(group_of, self.defined().values())}
        assert {group for group, scale in self.world.asked.items() if scale.size} <= current

    @invariant()
    def no_more_are_adopted_than_the_maximum(self):
        for function_state in self.world.state.functions.values():
            group = function_state.groups[None]
            assert group.owned or len(group.live) <= function_state.function.scaling.max_instances

    def counted(self, name):
        """One that is found runs whether it is used or not. A trial beside a group is one more."""
        return [
            each
            for each in self.world.sandboxes(name)
            if each not in self.world.adopted
            if not (
                each.group.function_state.is_candidate
                and each.function.scaling.strategy == "dedicated"
            )
        ]

    def may_be_stuck(self, lease):
        """The backend's members never give way, and may leave no room for the first in line."""
        first = lease.group.queued_for.first() if lease.group.queued_for else lease.group
        world, wanted = self.world, first.function_state.function
        members = [each for each in world.sandboxes(wanted.name) if each in world.members]
        return not lease.group.owned and (
            memory_of(world.members) + wanted.memory > self.budget
            or len(world.members) >= world.most
            or len(members) >= wanted.scaling.max_instances
        )


class ParentInvariants(Invariants):
    """With a backend that forks. It may preload for "c", and the others are loaded once."""

    forks = True

    @staticmethod
    def function(name, *arguments, **more):
        return replace(function(name, *arguments, **more), load_once=name != "c")

    @rule(wanted=st.booleans())
    def preload(self, wanted):
        if current := self.defined().get("c"):
            self.world.preload("plan", current.template(), [current] * wanted)

    @rule(number=picks)
    def fail_to_fork(self, number):
        starting = self.world.sandboxes(state="starting")
        for sandbox in pick((each for each in starting if each.parent), number):
            self.world.cannot_fork(sandbox)

    @invariant()
    def a_parent_takes_no_call_and_outlasts_its_forks(self):
        for sandbox in self.world.sandboxes():
            assert not (sandbox.as_parent and (sandbox.leases or sandbox.group))
            if sandbox.parent:
                assert sandbox.parent.sandbox.state == "gone" or not sandbox.parent.sandbox.stopping
                assert sandbox.template == sandbox.parent.sandbox.template

    def counted(self, name):
        return [each for each in self.world.sandboxes(name) if not each.as_parent]

    def shut_down(self):
        self.world.settle()
        for parent in self.world.state.idle_parents:
            assert parent.plan or parent.sandbox.timer[2], "it would never expire"
        super().shut_down()


TestInvariants, TestOwnedGroups = Invariants.TestCase, OwnedGroupInvariants.TestCase
TestParents = ParentInvariants.TestCase
TestInvariants.settings = TestOwnedGroups.settings = TestParents.settings = settings(
    max_examples=200, stateful_step_count=60
)
