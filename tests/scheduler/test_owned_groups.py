"""What a backend that owns groups is asked for."""

import pytest

from hotplate.model.function import Strategy
from hotplate.scheduler.actions import Scale
from tests.scheduler.world import CRASH, POOL, World, function


def dedicated(revision="1", **scaling):
    return function(revision=revision, strategy=Strategy.DEDICATED, **scaling)


def test_a_warm_up_asks_for_no_more_than_the_maximum():
    world = World(dedicated(warm_up=5, max_instances=2), own_groups=True)
    assert [each.size for each in world.done(Scale)] == [2]


def test_a_group_goes_to_zero_only_once_its_last_member_has_idled():
    defined = dedicated(idle_timeout=10)
    world = World(defined, own_groups=True)
    busy = world.call()
    for name in ("first", "second"):
        world.found(name, defined)
    world.wait(30)
    world.release(busy)
    world.wait(9)
    assert [each.size for each in world.done(Scale)] == [1]
    world.wait(1)
    assert [each.size for each in world.done(Scale)] == [1, 0]


@pytest.mark.parametrize("limit", ["memory", "descriptors"])
def test_claims_from_a_pool_that_the_backend_refills_stay_within_the_limits(limit):
    world = World(function(), budget=2 if limit == "memory" else None, pool=1, own_groups=True)
    if limit == "descriptors":
        world.limit_sandboxes(3)
    for number in range(5):
        if not world.state.pools[POOL].members:
            world.found(f"pod{number}", POOL)
        world.call()
        world.settle()
    assert len(world.sandboxes("f")) == 2


def test_a_revision_is_scaled_to_zero_though_its_only_member_has_just_died():
    old = dedicated()
    world = World(old, own_groups=True)
    world.call()
    world.exited(world.found("pod", old), CRASH)
    assert Scale(old, 0) in world.define(dedicated("2"))
