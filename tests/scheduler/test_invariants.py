"""Random events, with the invariants of docs/architecture.md checked after each."""

from collections import Counter

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from hotplate.model.function import Placement, Strategy
from hotplate.scheduler import actions
from hotplate.scheduler.state import Lease
from tests.scheduler.world import BROKEN, CRASH, POOL, UNIT, World, function

NAMES = ("a", "b", "c")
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


class CheckedWorld(World):
    """Keeps books of its own, from the actions alone."""

    def __init__(self, *functions, **more):
        self.open = {}  # lease: its sandbox, or None while it waits
        self.existing = {}  # sandbox: the function that it was given
        self.unusable, self.paused = set(), set()
        super().__init__(*functions, **more)

    def held(self, sandbox):
        return [lease for lease, where in self.open.items() if where is sandbox]

    def take(self, new):
        for action in new:
            match action:
                case actions.Start(sandbox):
                    self.existing[sandbox] = None
                case actions.Specialize(sandbox, given):
                    assert self.existing[sandbox] is None, "specialized twice"
                    self.existing[sandbox] = given
                case actions.Grant(lease, sandbox):
                    assert self.open[lease] is None, "granted twice"
                    assert sandbox not in self.unusable | self.paused
                    assert self.existing[sandbox].name == lease.function
                    assert self.existing[sandbox].revision == sandbox.function.revision
                    assert sandbox.group.sharing_key == lease.sharing_key
                    self.open[lease] = sandbox
                case actions.Revoke(lease, error):
                    sandbox = self.open.pop(lease)  # fails if it ends twice
                    if error.reason == "timeout":
                        self.unusable.add(sandbox)
                case actions.Resume(sandbox):
                    self.paused.remove(sandbox)
                case actions.Pause(sandbox) | actions.Stop(sandbox):
                    assert not self.held(sandbox), "it has a call in flight"
                    (self.paused if isinstance(action, actions.Pause) else self.unusable).add(
                        sandbox
                    )
        return super().take(new)

    def submit(self, lease):
        self.open[lease] = None
        self.take(self.scheduler.submit(lease, self.now))

    def release(self, lease):
        self.open.pop(lease, None)
        self.take(self.scheduler.release(lease, self.now))

    def exited(self, sandbox, error):
        del self.existing[sandbox]
        self.unusable.add(sandbox)
        self.take(self.scheduler.exited(sandbox, error, self.now))


class Invariants(RuleBasedStateMachine):
    @initialize(
        functions=st.tuples(*[settings_of_a_function] * len(NAMES)),
        budget=st.integers(2, 6),
        pool=st.integers(0, 2),
        resize=st.booleans(),
    )
    def begin(self, functions, budget, pool, resize):
        self.settings = dict(zip(NAMES, functions, strict=True))
        self.budget, self.revision, self.ended = budget * UNIT, 0, []
        self.trials = {}
        defined = (function(name, **each) for name, each in self.settings.items())
        self.world = CheckedWorld(*defined, budget=budget, pool=pool, resize=resize)

    @rule(name=names, key=st.sampled_from([None, None, "x", "y"]), count=st.integers(1, 4))
    def call(self, name, key, count):
        for _ in range(count):
            self.world.call(name, key)

    @rule(name=names)
    def borrow(self, name):
        self.world.call(name, term=3.0)

    @rule(number=picks)
    def finish_or_cancel(self, number):
        for lease in pick((each for each in self.world.open if each not in self.trials), number):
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
    def make_a_habit(self, name, key, count):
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
        if family := self.world.fleet.families.get(name):
            self.world.define(function(name, family.function.revision, **self.settings[name]))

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
            self.world.define(function(name, str(self.revision), **self.settings[name]))

    @rule(name=names)
    def begin_trial(self, name):
        self.revision += 1
        lease = Lease("test", name, term=20.0)
        self.trials[lease] = function(name, str(self.revision), **self.settings[name])
        self.world.open[lease] = None
        self.world.begin_trial(lease, self.trials[lease])

    @rule(number=picks)
    def end_trial(self, number):
        for lease in pick(self.trials, number):
            loaded = self.world.open.pop(lease, None)
            candidate = self.trials.pop(lease)
            self.world.end_trial(lease, candidate if loaded else None)

    @rule(size=st.integers(0, 3))
    def resize_pool(self, size):
        self.world.resize_pool(POOL, size)

    @rule(name=names, cores=st.sampled_from([0.0, 2.0]), short=st.booleans())
    def readings(self, name, cores, short):
        self.world.cpu_measured(name, cores)
        self.world.memory_measured(short=short)

    @invariant()
    def every_open_call_has_a_place_and_a_deadline(self):
        assert self.world.fleet.leases == len(self.world.open)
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
            each.function for each in waiting if each not in self.trials
        ).items():
            assert count <= self.settings[name]["max_queue"]
        for lease in waiting:
            for sandbox in (each for each in lease.group.live if each.is_serving):
                assert len(world.held(sandbox)) == self.settings[lease.function]["concurrency"]

    @invariant()
    def limits_hold(self):
        world = self.world
        assert set(world.existing) == set(world.sandboxes())
        memory = sum((each.function or each.template).memory for each in world.existing)
        assert memory == world.fleet.memory.used <= self.budget
        for name, given in self.settings.items():
            assert len(world.sandboxes(name)) <= given["max_instances"]
            for sandbox in world.sandboxes(name):
                assert len(world.held(sandbox)) <= given["concurrency"]
                assert sandbox.calls <= (given["max_calls"] or sandbox.calls)

    @invariant()
    def what_is_learned_follows_the_calls(self):
        calls = Counter(lease.track for lease in self.world.open)
        for family in self.world.fleet.families.values():
            for track in family.learned.tracks.values() if family.learned else ():
                assert track.habits.need <= track.calls == calls[track]
            for group in family.groups.values():
                assert group.foreseen <= family.function.scaling.max_instances * bool(
                    family.learned
                )

    def teardown(self):
        """Left to run, every waiting call is served, and in the end nothing is left."""
        if not hasattr(self, "world"):
            return
        world = self.world
        while self.trials:
            self.end_trial(0)
        waiting = [lease for lease, sandbox in world.open.items() if sandbox is None]
        # Time stands still unless a back-off has to pass, so no timeout can hide a stuck call.
        backing_off = any(f.backoff.active(world.now) for f in world.fleet.families.values())
        for _ in range(len(world.open) + 1):
            world.settle()
            for lease in [lease for lease, sandbox in world.open.items() if sandbox]:
                world.release(lease)
        assert backing_off or not any(lease in world.open for lease in waiting)
        for lease in list(world.open):
            world.release(lease)
        for seconds in (30, 2000, 30, 100_000, 30, 700):
            world.settle()
            world.wait(seconds)
        for family in world.fleet.families.values():
            scaling = family.function.scaling
            for group in family.groups.values():
                assert not group.foreseen
                kept = max(scaling.min_instances, scaling.keep_instances, group.floor)
                assert len(group.live) <= kept
        world.close()
        world.settle()
        assert (world.fleet.leases, world.fleet.memory.used, world.fleet.memory.returning) == (
            0,
            0,
            0,
        )


TestInvariants = Invariants.TestCase
TestInvariants.settings = settings(max_examples=200, stateful_step_count=60)
