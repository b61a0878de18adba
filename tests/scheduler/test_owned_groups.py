"""What a backend that owns groups is asked for."""

from hotplate.model.function import Strategy
from hotplate.scheduler.actions import Scale
from tests.scheduler.world import CRASH, World, function


def dedicated(revision="1", **scaling):
    return function(revision=revision, strategy=Strategy.DEDICATED, **scaling)


def test_a_warm_up_asks_for_no_more_than_the_maximum():
    world = World(dedicated(warm_up=5, max_instances=2), own_groups=True)
    assert [each.size for each in world.done(Scale)] == [2]


def test_a_revision_is_scaled_to_zero_though_its_only_member_has_just_died():
    old = dedicated()
    world = World(old, own_groups=True)
    world.call()
    world.exited(world.found("pod", old), CRASH)
    assert Scale(old, 0) in world.define(dedicated("2"))
