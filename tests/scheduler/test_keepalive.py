"""`idle_timeout: auto`."""

import random

import pytest

from hotplate.model.function import Strategy
from hotplate.scheduler import actions
from hotplate.scheduler.keepalive.demand import MOST_LEVELS
from hotplate.scheduler.keepalive.interarrival import MIN_KEEP_ALIVE, MOST_SAMPLES
from hotplate.scheduler.keepalive.predictor import MOST_KEYS
from hotplate.scheduler.quota import Quota
from tests.scheduler.world import BROKEN, UNIT, World, function

MINUTE, HOUR = 60, 3600


def auto(name="f", **more):
    return function(name, auto_idle=True, **more)


def live(world, seconds):
    """Waits, while every start and stop succeeds at once."""
    end = world.now + seconds
    while world.now < end:
        world.settle()
        world.wait(max(min(world.scheduler.next_due(), end) - world.now, 0))
    world.settle()


def burst(world, count=1, name="f", key=None, start_cost=0):
    """Calls that come together. Returns how many of them found no sandbox ready."""
    leases = [world.call(name, key) for _ in range(count)]
    cold = sum(lease.sandbox is None for lease in leases)
    world.wait(start_cost)
    world.settle()
    for lease in leases:
        world.release(lease)
    return cold


def every(world, period, times, **how):
    cold = []
    for _ in range(times):
        cold.append(burst(world, **how))
        live(world, period)
    return cold


def test_a_timer_is_met_by_a_sandbox_that_is_gone_for_most_of_each_period():
    world = World(auto())
    assert every(world, HOUR, 6) == [1, 1, 0, 0, 0, 0]
    burst(world)
    held = 0
    for _ in range(60):
        live(world, MINUTE)
        held += len(world.sandboxes())
    assert 1 <= held <= 5


def test_a_function_that_is_no_longer_called_ends_with_no_sandbox_and_no_timer():
    world = World(auto())
    every(world, HOUR, 4)
    assert world.scheduler.predictor.expects_calls("f")
    live(world, 4 * HOUR)
    assert not world.scheduler.predictor.expects_calls("f")
    assert not world.sandboxes()
    assert world.scheduler.next_due() == float("inf")


def test_uneven_gaps_are_covered_for_a_small_function_but_not_for_a_huge_one():
    def cold_starts(memory):
        world = World(auto(memory=memory))
        gaps = [12, 17, 25, 14, 21, 28, 19, 23] * 2
        return sum(every(world, gap * MINUTE + 7 * n, 1)[0] for n, gap in enumerate(gaps))

    assert cold_starts(UNIT // 2) <= 3
    assert cold_starts(64 * UNIT) >= 10


def test_a_huge_function_is_still_started_for_its_timer():
    assert every(World(auto(memory=64 * UNIT)), HOUR, 8)[-3:] == [0, 0, 0]


def test_a_function_that_starts_slowly_is_held_for_longer():
    world = World(auto("quick", memory=4 * UNIT), auto("slow", memory=4 * UNIT))
    burst(world, name="slow", start_cost=100)
    burst(world, name="quick")
    live(world, 5 * MINUTE)
    assert [each.function.name for each in world.sandboxes()] == ["slow"]


def test_a_new_pattern_replaces_an_old_one():
    world = World(auto())
    every(world, 10 * MINUTE, MOST_SAMPLES)
    assert sum(every(world, 47 * MINUTE, 2 * MOST_SAMPLES)) <= 2
    burst(world)
    live(world, 10 * MINUTE)
    assert not world.sandboxes()


def test_a_burst_gets_all_its_sandboxes_ahead():
    world = World(auto())
    assert every(world, HOUR, 5, count=4) == [4, 4, 0, 0, 0]


def test_a_slow_start_begins_early_enough():
    world = World(auto(start_timeout=1000))
    for _ in range(5):
        lease = world.call()
        was_warm = lease.sandbox is not None
        for _ in range(HOUR // 10):
            for sandbox in world.sandboxes():
                while sandbox.is_starting and world.now >= sandbox.created_at + 200:
                    world.advance(sandbox)
                if sandbox.stopping:
                    world.advance(sandbox)
            if lease.sandbox:
                world.release(lease)
            world.wait(10)
    assert was_warm
    assert world.done(actions.Stop)[-1].sandbox.calls == 1


def test_a_spare_is_started_once_calls_have_been_seen_to_overlap():
    world = World(auto())

    def overlap():
        first = world.call()
        live(world, 5)
        cold = burst(world)
        world.release(first)
        return cold

    assert overlap() == 1
    live(world, 5 * HOUR)
    assert not world.sandboxes()
    assert overlap() == 0


def test_calls_that_never_overlap_get_no_spare():
    world = World(auto())
    every(world, 20, 50)
    assert len(world.done(actions.Start)) == 1


def test_each_sharing_key_has_a_history_and_sandboxes_of_its_own():
    world = World(auto())
    for _ in range(3):
        burst(world, key="x")
        live(world, HOUR / 2)
        burst(world, key="y")
        live(world, HOUR / 2)
    assert [each.group.sharing_key for each in world.sandboxes()] == ["x"]


def test_what_is_kept_for_a_function_is_bounded():
    world = World(auto(max_instances=100))
    for key in range(2 * MOST_KEYS):
        burst(world, key=str(key))
    every(world, 2 * MINUTE, 2 * MOST_SAMPLES)
    burst(world, 50)
    trackers = world.state.functions["f"].history.trackers
    assert len(trackers) == MOST_KEYS
    assert len(trackers[None].demand.levels) == MOST_LEVELS
    assert len(trackers[None].demand.levels[0].interarrival.recent) == MOST_SAMPLES
    live(world, 24 * HOUR)
    assert not world.sandboxes()
    assert list(world.state.functions["f"].groups) == [None]


def test_a_group_that_the_backend_owns_is_scaled_between_zero_and_one():
    f = auto(strategy=Strategy.DEDICATED)
    world = World(f, own_groups=True)

    def sizes():
        return [each.size for each in world.done(actions.Scale)]

    for number in range(3):
        leases = world.calls(3)
        world.take(world.scheduler.found(f"pod-{number}", f, world.now)[1])
        for lease in leases:
            world.release(lease)
        live(world, HOUR / 2)
        assert not world.sandboxes()
        assert sizes()[-1] == 0
        live(world, HOUR / 2)
    assert sizes() == [1, 0] * 3 + [1]


def test_minimums_hold_and_a_warm_up_gets_the_fixed_timeout():
    world = World(auto("least", min_instances=2), auto("warmed", warm_up=1))
    burst(world, name="least")
    live(world, 9 * MINUTE)
    assert len(world.sandboxes("warmed")) == 1
    live(world, HOUR)
    assert [each.function.name for each in world.sandboxes()] == ["least", "least"]


def test_a_start_ahead_takes_nothing_from_others():
    world = World(auto(), function("other", idle_timeout=10 * HOUR), budget=1)
    every(world, HOUR, 3)
    burst(world)
    live(world, 10 * MINUTE)
    other = world.complete("other")
    live(world, 50 * MINUTE)
    assert world.sandboxes() == [other]


def test_a_start_ahead_that_fails_is_not_tried_over_and_over():
    world = World(auto())
    every(world, HOUR, 3)
    burst(world)
    live(world, 50 * MINUTE)
    failures = 0
    for _ in range(20 * MINUTE):
        world.wait(1)
        for sandbox in world.sandboxes():
            world.failed(sandbox, BROKEN)
            world.settle()
            failures += 1
    assert 1 <= failures <= 3


@pytest.mark.parametrize(
    ("dear", "cheap"),
    [
        ({"start_cost": 5}, {}),
        ({}, {"memory": 2 * UNIT}),
        ({"times": 10}, {}),
    ],
    ids=["start cost", "size", "frequency"],
)
def test_the_cheapest_to_bring_back_is_evicted_although_another_has_idled_longer(dear, cheap):
    memory = cheap.get("memory", UNIT)
    world = World(auto("dear"), auto("cheap", memory=memory), auto("new"), budget=1 + memory / UNIT)
    burst(world, name="dear", start_cost=dear.get("start_cost", 1))
    every(world, 1, dear.get("times", 0), name="dear")
    burst(world, name="cheap", start_cost=1)
    burst(world, name="new")
    assert {each.function.name for each in world.sandboxes()} == {"dear", "new"}


def test_the_least_valued_is_found_however_often_values_change():
    quota, values, chance = Quota(1), {}, random.Random(0)
    for _ in range(2000):
        quota.forget_idle(holder := chance.randrange(10))
        values.pop(holder, None)
        if chance.random() < 0.8:
            quota.idle[holder], values[holder] = None, chance.random()
            quota.set_value(holder, values[holder])
            assert quota.next_victim() == min(values, key=values.get)


def test_past_frequency_fades():
    world = World(auto("old", keep_instances=1), auto("recent"), auto("new"), budget=2)
    every(world, 1, 10, name="old")
    live(world, 5 * HOUR)
    burst(world, name="recent")
    burst(world, name="new")
    assert not world.sandboxes("old")


@pytest.mark.parametrize("removed", [False, True])
def test_history_outlasts_a_revision_and_a_removal(removed):
    world = World(auto())
    every(world, HOUR, 3)
    burst(world)
    if removed:
        world.remove("f")
    live(world, HOUR / 2)
    world.define(auto(revision="2"))
    live(world, HOUR / 2)
    assert [each.function.revision for each in world.sandboxes()] == ["2"]


def test_a_change_of_settings_keeps_a_sandbox_that_is_held():
    world = World(auto(memory=UNIT // 8))
    sandbox = world.complete()
    live(world, 12 * MINUTE)
    world.define(auto(memory=UNIT // 8, max_queue=5))
    assert sandbox.is_serving


def test_going_back_to_a_fixed_timeout_ends_it_all():
    world = World(auto())
    every(world, HOUR, 3)
    burst(world)
    world.define(function(idle_timeout=20 * MINUTE))
    live(world, 19 * MINUTE)
    assert world.sandboxes()
    live(world, 41 * MINUTE)
    assert not world.sandboxes()


def test_use_without_a_lease_keeps_a_sandbox():
    world = World(auto())
    sandbox = world.complete()
    for _ in range(100):
        live(world, 1.5 * MIN_KEEP_ALIVE)
        world.used(sandbox)
    assert world.sandboxes() == [sandbox]


def test_a_new_scheduler_carries_on_from_a_snapshot():
    old = World(auto())
    every(old, HOUR, 3)
    burst(old)
    snapshot = old.scheduler.predictor.next_snapshot(old.now, wall_time=5000)
    new = World()
    new.scheduler.predictor.restore([snapshot], new.now, wall_time=5000 + HOUR / 2)
    new.define(auto())
    live(new, HOUR / 4)
    assert not new.sandboxes()
    live(new, HOUR / 4)
    assert burst(new) == 0
