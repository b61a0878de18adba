"""Parents: when they start, what they count against, and when they go."""

from dataclasses import replace

from hotplate.scheduler import actions
from hotplate.scheduler.lifecycle import State
from tests.scheduler.world import BROKEN, CRASH, POOL, UNIT, World, function


def loaded_once(*arguments, **more):
    return replace(function(*arguments, **more), load_once=True)


def states(world, name="f"):
    return sorted(each.state for each in world.sandboxes(name))


def test_a_parent_starts_with_its_first_fork_and_is_no_instance():
    world = World(loaded_once(max_instances=2), pool=1, fork=True)
    world.settle()
    leases = world.calls(3)
    world.settle()
    assert states(world) == ["parent", "ready", "ready"]
    [parent] = world.sandboxes("f", State.PARENT)
    assert {lease.sandbox.parent.sandbox for lease in leases[:2]} == {parent}
    assert world.state.memory.used == 4 * UNIT


def test_without_the_ability_or_the_room_there_is_no_parent():
    for world in World(loaded_once()), World(loaded_once(), budget=1, fork=True):
        world.complete()
        assert states(world) == ["ready"]


def test_a_parent_expires_with_its_last_fork():
    world = World(loaded_once(idle_timeout=10), fork=True)
    world.complete()
    world.wait(10)
    world.settle()
    assert not world.sandboxes()


def test_a_parent_outlasts_a_fork_that_was_used_up_by_its_idle_timeout():
    alone = replace(loaded_once(idle_timeout=10, max_calls=1), environment=no_pool())
    world = World(alone, fork=True)
    world.complete()
    world.settle()
    world.wait(9)
    assert states(world) == ["parent"]
    world.wait(1)
    assert states(world) == ["draining"]


def no_pool():
    return replace(POOL.environment, pool_size=0)


def test_forks_wait_ready_for_as_many_calls_as_a_pool_would():
    for max_calls, ready in ((1, 2), (3, 1)):
        world = World(loaded_once(max_calls=max_calls), fork=True)
        for _ in range(max_calls):
            world.complete()
        world.settle()
        assert states(world) == ["parent", *["ready"] * ready]


def test_a_replaced_parent_is_stopped_only_after_its_forks():
    world = World(loaded_once(), fork=True)
    lease = world.call()
    world.settle()
    [old] = world.sandboxes("f", State.PARENT)
    world.define(loaded_once(revision="2"))
    world.settle()
    assert (old.state, old.stopping) == (State.DRAINING, False)
    world.release(lease)
    world.settle()
    assert old.state is State.GONE


def test_two_functions_take_turns_at_the_room_for_one():
    world = World(loaded_once("a"), loaded_once("b"), budget=3, fork=True)
    first, second = world.call("a"), world.call("b")
    world.settle()
    assert (bool(first.sandbox), states(world, "b")) == (True, [])
    world.release(first)
    world.settle()
    assert (states(world, "a"), states(world, "b")) == (["parent"], ["parent", "ready"])
    assert second.sandbox


def test_a_parent_that_never_forked_is_not_tried_again_until_a_new_revision():
    world = World(loaded_once(max_calls=1), fork=True)
    lease = world.call()
    [fork] = [each for each in world.sandboxes() if each.parent]
    world.cannot_fork(fork)
    world.settle()
    assert lease.sandbox is fork
    world.complete()
    assert len([each for each in world.done(actions.Start) if each.sandbox.as_parent]) == 1
    world.define(loaded_once(revision="2"))
    assert world.complete().parent


def test_a_parent_whose_forks_have_all_given_up_stops_loading():
    world = World(loaded_once(), fork=True)
    world.call()
    parent, fork = world.sandboxes()
    world.failed(fork, BROKEN)
    world.exited(fork, None)
    assert parent.stopping


def test_a_preloading_parent_serves_once_ready_and_keeps_a_spare():
    world = World(plain := function(max_calls=1), fork=True)
    world.preload("plan", POOL, [plain])
    early = world.call()
    world.settle()
    assert early.sandbox.parent is None
    later = world.call()
    world.settle()
    assert (later.start, later.sandbox.parent.plan) == ("pool", "plan")


def test_a_preloading_parent_needs_spare_room_and_gives_it_up():
    plain, large = function(), function("large", memory=2 * UNIT)
    world = World(plain, large, budget=2, fork=True)
    world.preload("plan", POOL, [plain])
    world.settle()
    assert world.state.memory.used == 2 * UNIT
    world.complete("large")
    assert not world.preload("plan", POOL, [plain])
    assert not world.state.parents


def test_a_dead_parent_is_replaced():
    world = World(loaded_once(), fork=True)
    fork = world.complete()
    for each in (fork.parent.sandbox, fork):
        world.exited(each, CRASH)
    assert world.complete().parent.sandbox.state is State.PARENT
