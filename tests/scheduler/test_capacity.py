import gc
import itertools
import sys

from hotplate.model.function import Placement, Strategy
from hotplate.scheduler import actions
from tests.scheduler.world import BROKEN, CRASH, POOL, UNIT, World, function


def test_an_idle_sandbox_goes_after_its_last_use_and_not_its_first():
    world = World(function(idle_timeout=600))
    world.complete()
    world.wait(599)
    sandbox = world.complete()
    world.wait(599)
    assert sandbox.state == "ready"
    world.wait(1)
    assert sandbox.stopping


def test_minimum_kept_and_warmed_up_differ_in_starting_and_staying():
    names = ("min_instances", "keep_instances", "warm_up")
    world = World(*(function(name, idle_timeout=60, **{name: 2}) for name in names))
    world.settle()
    assert [len(world.sandboxes(name)) for name in names] == [2, 0, 2]
    leases = world.calls(3, "keep_instances")
    world.settle()
    for lease in leases:
        world.release(lease)
    world.wait(3600)
    world.settle()
    assert [len(world.sandboxes(name)) for name in names] == [2, 2, 0]


def test_a_minimum_is_restored_after_a_crash_but_not_in_a_tight_loop():
    world = World(function(min_instances=1))
    world.settle()
    world.exited(world.sandboxes()[0], CRASH)
    assert not world.sandboxes()
    world.wait(1)
    assert len(world.sandboxes()) == 1


def test_a_pause_waits_for_the_grace_and_a_call_resumes_first():
    world = World(function(pause_after=1))
    for _ in range(5):
        sandbox = world.complete()
        world.wait(0.9)
    assert not world.done(actions.Pause)
    world.wait(0.2)
    assert sandbox.state == "paused"
    world.call()
    assert [type(action) for action in world.actions[-2:]] == [actions.Resume, actions.Grant]


def test_a_pool_backs_off_and_can_be_resized():
    world = World(pool=1)
    world.failed(world.sandboxes()[0], BROKEN)
    world.settle()
    assert not world.sandboxes()
    world.wait(0.25)
    for size in (1, 4, 2, 0):
        world.resize_pool(POOL, size)
        world.settle()
        assert len(world.sandboxes(state="generic")) == size


def test_other_limits_get_a_pool_of_their_own_where_sandboxes_cannot_be_resized():
    for resize, start in ((True, "pool"), (False, "cold")):
        world = World(function(memory=2 * UNIT), pool=1, resize=resize)
        world.settle()
        assert world.complete().origin == start


def test_a_dedicated_function_leaves_the_pool_alone():
    world = World(function(strategy=Strategy.DEDICATED), pool=1)
    world.settle()
    assert world.complete().origin == "cold"


def test_generic_sandboxes_give_way_first_and_then_the_longest_idle():
    dedicated = {"strategy": Strategy.DEDICATED}
    world = World(*(function(name, **dedicated) for name in "abcd"), budget=3, pool=1)
    a, b = world.complete("a"), world.complete("b")
    world.complete("a")
    world.complete("c")
    assert (a.state, b.state, world.sandboxes(state="generic")) == ("ready", "ready", [])
    world.complete("d")
    assert (a.state, b.state) == ("ready", "gone")


def test_memory_is_reused_only_once_its_sandbox_is_gone():
    world = World(function("a"), function("b"), budget=1)
    old = world.complete("a")
    world.call("b")
    assert world.sandboxes() == [old]
    world.exited(old, None)
    assert len(world.sandboxes("b")) == 1


def test_a_minimum_is_evicted_only_for_a_function_that_has_nothing():
    world = World(function("kept", min_instances=1), function("a"), function("b"), budget=2)
    crowd = world.calls(2, "a")
    world.settle()
    assert len(world.sandboxes("kept")) == 1
    assert world.complete("b")
    assert not world.sandboxes("kept")
    for lease in crowd:
        world.release(lease)
    world.settle()
    assert len(world.sandboxes("kept")) == 1


def test_a_busy_function_cannot_starve_another():
    for budget, share in ((4, 2), (1, 1)):
        world = World(function("hog"), function("other"), budget=budget)
        world.calls(200, "hog")
        world.settle()
        world.calls(200, "other")
        most = 0
        for _ in range(20):
            world.wait(0.1)
            for lease in [lease for each in world.sandboxes() for lease in each.leases]:
                world.release(lease)
            world.settle()
            most = max(most, len(world.sandboxes("other")))
        assert most == share
        assert len(world.done(actions.Start)) <= 2 * budget + 1


def test_a_sandbox_that_is_never_idle_still_yields():
    world = World(function("hog", concurrency=10), function("other"), budget=1)
    running = world.calls(5, "hog")
    world.settle()
    world.wait(2)
    waiting = world.call("other")
    for lease in running:
        world.release(lease)
        world.call("hog")
    world.settle()
    assert waiting.sandbox


def test_more_than_the_whole_budget_is_refused_with_both_sizes():
    world = World(function(memory=8 * UNIT), budget=4)
    message = world.errors[world.call()].message
    assert "2 GiB" in message
    assert "1 GiB" in message


def test_a_machine_short_of_memory_sheds_idle_sandboxes_and_stops_refilling():
    world = World(function("idle"), function("busy"), pool=2)
    world.complete("idle")
    busy = world.call("busy")
    for _ in range(5):
        world.settle()
        world.wait(1)
        world.memory_measured(short=True)
    world.settle()
    assert world.sandboxes() == [busy.sandbox]
    world.memory_measured(short=False)
    assert len(world.sandboxes()) == 3


def _follow_cpu(loads):
    """How many sandboxes there are after each reading, 2s apart. Each should use half a core."""
    scaling = {"strategy": Strategy.DEDICATED, "placement": Placement.SPREAD, "concurrency": 100}
    world = World(function(cpu_request=1, target_cpu=50, **scaling))
    sizes = []
    for cores in loads:
        world.complete()
        world.cpu_measured("f", cores)
        world.settle()
        world.wait(2)
        sizes.append(len(world.sandboxes()))
    return world, sizes


def test_the_cpu_target_grows_quickly_and_shrinks_late():
    world, sizes = _follow_cpu([3.0] * 5 + [0.1] * 40)
    assert sizes[:5] == [2, 4, 6, 6, 6]
    assert set(sizes[5:35]) == {6}
    assert sizes[-1] == 1
    world.wait(600)
    world.settle()
    assert not world.sandboxes()


def test_the_cpu_target_does_not_flap():
    _, noisy = _follow_cpu(itertools.islice(itertools.cycle([2.0, 2.15, 1.85]), 200))
    _, bursty = _follow_cpu(itertools.islice(itertools.cycle([2.0] * 5 + [0.1] * 10), 200))
    assert set(noisy[2:]) == set(bursty[2:]) == {4}


def _lines_run(work):
    lines = 0

    def count(frame, event, argument):
        nonlocal lines
        lines += 1
        return count

    previous = sys.gettrace()
    gc.disable()  # or the finalizers of earlier tests' garbage would be counted
    sys.settrace(count)
    try:
        work()
    finally:
        sys.settrace(previous)
        gc.enable()
    return lines


def _cost_of_events(size):
    """With `size` functions idle, `size` stranded behind the budget, and `size` calls queued."""
    names = [f"other-{number}" for number in range(2 * size)]
    world = World(
        *map(function, names), function(max_instances=1, max_queue=10**6), budget=size + 1
    )
    running = world.calls(size + 2)[0]
    held = [world.call(name) for name in names][:size]
    for sandbox in world.sandboxes() * 2:
        world.advance(sandbox)

    def events():
        world.release(world.call())
        world.release(running)
        evicted = held[0].sandbox
        world.release(held[0])
        world.exited(evicted, None)
        world.wait(1)

    return _lines_run(events)


def _cost_of_predicting(size):
    """With `size` functions idle, and filling the budget."""
    names = [f"other-{number}" for number in range(size)]
    world = World(*(function(name, auto_idle=True) for name in ["f", *names]), budget=size)
    held = [world.call(name) for name in names]
    for sandbox in world.sandboxes() * 2:
        world.advance(sandbox)
    for lease in held:
        world.release(lease)

    def events():
        lease = world.call()
        world.exited(world.actions[-1].sandbox, None)
        started = world.actions[-1].sandbox
        world.advance(started)
        world.advance(started)
        assert lease.sandbox is started
        world.release(lease)

    return _lines_run(events)


def test_the_work_of_predicting_and_evicting_by_value_does_not_grow_with_functions():
    assert _cost_of_predicting(500) == _cost_of_predicting(10)


def test_the_work_per_event_does_not_grow_with_functions_or_waiting_calls():
    assert _cost_of_events(1000) == _cost_of_events(10)
