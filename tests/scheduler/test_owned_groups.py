"""What a backend that owns groups is asked for."""

from hotplate.model.function import Strategy
from hotplate.scheduler.actions import Scale
from tests.scheduler.world import CRASH, World, function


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


def test_a_revision_is_scaled_to_zero_though_its_only_member_has_just_died():
    old = dedicated()
    world = World(old, own_groups=True)
    world.call()
    world.exited(world.found("pod", old), CRASH)
    assert Scale(old, 0) in world.define(dedicated("2"))
