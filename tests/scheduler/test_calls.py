from collections import Counter

import pytest

from hotplate.model.function import UNLIMITED, Placement
from hotplate.scheduler import actions
from hotplate.scheduler.lifecycle import IllegalTransition, State, check_transition
from hotplate.scheduler.state import Lease
from tests.scheduler.world import BROKEN, CRASH, World, function


def test_a_call_goes_from_cold_to_warm():
    world = World(function())
    first = world.call()
    world.settle()
    sandbox = first.sandbox
    world.release(first)
    second = world.call()
    assert (first.start, second.start, second.sandbox) == ("cold", "warm", sandbox)


def test_a_call_takes_from_the_pool_which_then_refills():
    world = World(function(), pool=2)
    world.settle()
    lease = world.call()
    world.settle()
    assert lease.start == "pool"
    world.wait(1)
    world.settle()
    assert len(world.sandboxes(state="generic")) == 2


def test_a_waiting_call_takes_whichever_sandbox_is_free_first():
    world = World(function())
    first = world.call()
    world.settle()
    warm, second = first.sandbox, world.call()
    assert len(world.sandboxes(state="starting")) == 1
    world.release(first)
    assert (second.sandbox, second.start) == (warm, "warm")


def test_calls_are_served_in_order_and_a_redelivery_goes_first():
    world = World(function(max_instances=1))
    first, second, third = world.calls(3)
    world.settle()
    again = Lease("test", "f")
    world.submit(again, again=True)
    for holder, successor in ((first, again), (again, second), (second, third)):
        assert successor.sandbox is None
        world.release(holder)
        assert successor.sandbox


def test_a_full_queue_refuses_at_once():
    world = World(function(max_instances=1, max_queue=2))
    *accepted, refused = world.calls(3)
    assert list(world.errors) == [refused]
    assert world.reason(refused) == "queue_full"
    assert world.errors[refused].retry_after
    world.release(accepted[0])
    assert world.call() not in world.errors


def test_with_no_queue_a_call_still_waits_for_its_own_start():
    world = World(function(max_instances=1, max_queue=0))
    first = world.call()
    world.settle()
    assert first.sandbox
    assert world.reason(world.call()) == "queue_full"


def test_pack_reuses_the_latest_and_spread_takes_turns():
    for placement, expected in ((Placement.PACK, [30]), (Placement.SPREAD, [10, 10, 10])):
        world = World(function(min_instances=3, placement=placement, concurrency=UNLIMITED))
        world.settle()
        assert list(Counter(world.complete() for _ in range(30)).values()) == expected


def test_spread_picks_the_least_loaded():
    world = World(function(min_instances=2, placement=Placement.SPREAD, concurrency=9))
    world.settle()
    leases = world.calls(4)
    emptied = leases[1].sandbox
    for lease in [lease for lease in leases if lease.sandbox is emptied]:
        world.release(lease)
    assert [lease.sandbox for lease in world.calls(2)] == [emptied, emptied]


def test_scale_at_adds_a_sandbox_without_holding_calls_back():
    world = World(function(concurrency=UNLIMITED, scale_at=2, max_instances=2))
    world.complete()
    assert all(lease.sandbox for lease in world.calls(2))
    assert len(world.sandboxes()) == 1
    assert all(lease.sandbox for lease in world.calls(9))
    assert len(world.sandboxes()) == 2


def test_a_sandbox_retires_after_its_last_call():
    world = World(function(max_calls=2))
    served = [world.complete() for _ in range(4)]
    assert served[0] is served[1] is not served[2] is served[3]


def test_sharing_keys_never_share_but_share_the_maximum():
    world = World(function(max_instances=1, concurrency=5))
    first = world.call(key="alice")
    world.settle()
    hers, second = first.sandbox, world.call(key="bob")
    assert second.sandbox is None
    world.release(first)
    world.settle()
    assert second.sandbox not in (None, hers)
    assert set(world.state.functions["f"].groups) == {None, "bob"}


def test_a_timeout_retires_the_sandbox_but_spares_its_other_calls():
    world = World(function(concurrency=2, timeout=10))
    slow = world.call()
    world.settle()
    world.wait(6)
    other = world.call()
    sandbox = other.sandbox
    world.wait(6)
    assert world.reason(slow) == "timeout"
    assert (sandbox.state, sandbox.stopping, other.sandbox) == ("draining", False, sandbox)
    world.release(other)
    assert sandbox.stopping


def test_an_external_lease_that_is_not_renewed_expires_and_retires_nothing():
    world = World(function())
    external = world.call(term=5)
    world.settle()
    sandbox = external.sandbox
    world.wait(4)
    world.renew(external, 5)
    world.wait(4)
    assert external.sandbox
    world.wait(2)
    assert world.reason(external) == "deadline_exceeded"
    assert world.release(external) == []
    assert world.call().sandbox is sandbox


def test_waiting_ends_at_the_start_timeout_and_says_why():
    world = World(function(max_instances=1, start_timeout=5))
    _, waiting = world.calls(2)
    world.settle()
    world.wait(5)
    assert world.reason(waiting) == "start_timeout"
    assert "max_instances" in world.errors[waiting].message


def test_a_start_that_hangs_is_stopped():
    world = World(function(start_timeout=5))
    lease = world.call()
    world.wait(5)
    assert world.reason(lease) == "start_timeout"
    assert world.sandboxes()[0].stopping


def test_failing_starts_back_off_and_calls_get_the_cause_at_once():
    world = World(function())
    delays = []
    for _ in range(9):
        lease = world.call()
        world.failed(world.sandboxes(state="starting")[0], BROKEN)
        refused = world.call()
        assert world.errors[lease].message == world.errors[refused].message == "SyntaxError"
        delays.append(world.errors[refused].retry_after)
        world.wait(delays[-1])
    assert delays == [0.25, 0.5, 1, 2, 4, 8, 16, 30, 30]
    world.complete()
    assert world.state.functions["f"].backoff.error is None


def test_starts_that_fail_together_count_once():
    world = World(function())
    leases = world.calls(16)
    for sandbox in world.sandboxes():
        world.failed(sandbox, BROKEN)
    assert {world.errors[lease].retry_after for lease in leases} == {0.25}


def test_a_new_revision_is_tried_at_once_despite_the_back_off():
    world = World(function())
    world.call()
    world.failed(world.sandboxes()[0], BROKEN)
    world.define(function(revision="2"))
    assert world.complete().function.revision == "2"


def test_a_crash_fails_its_calls_and_no_others():
    world = World(function(concurrency=2, max_instances=1))
    leases = world.calls(3)
    world.settle()
    world.exited(leases[0].sandbox, CRASH)
    world.settle()
    assert [world.errors.get(lease) for lease in leases] == [CRASH, CRASH, None]
    assert leases[2].sandbox


def test_waiting_calls_move_to_a_new_revision_while_the_old_drains():
    world = World(function(max_instances=1))
    running, waiting = world.calls(2)
    world.settle()
    world.define(function(revision="2", max_instances=1))
    assert not running.sandbox.stopping
    world.release(running)
    world.settle()
    assert waiting.sandbox.function.revision == "2"


def test_settings_change_without_replacing_sandboxes():
    world = World(function(min_instances=2, idle_timeout=10))
    world.settle()
    world.wait(60)
    world.define(function(min_instances=1, idle_timeout=10))
    assert len(world.sandboxes(state="ready")) == 2
    world.wait(10)
    assert len(world.sandboxes(state="ready")) == 1
    assert len(world.done(actions.Start)) == 2


def test_removing_a_function_finishes_what_runs_and_refuses_the_rest():
    world = World(function(max_instances=1))
    running, waiting = world.calls(2)
    world.settle()
    world.remove("f")
    assert world.reason(waiting) == world.reason(world.call()) == "not_found"
    world.release(running)
    world.settle()
    assert running not in world.errors
    assert not world.state.functions


def test_draining_serves_accepted_calls_and_refuses_new_ones():
    world = World(function(max_instances=1))
    first, second = world.calls(2)
    world.drain()
    assert world.reason(world.call()) == "shutting_down"
    world.settle()
    world.release(first)
    assert second.sandbox
    world.close()
    world.settle()
    assert world.reason(second) == "shutting_down"
    assert not world.sandboxes()


def test_an_illegal_transition_names_the_sandbox_and_both_states():
    with pytest.raises(IllegalTransition, match="s1 cannot go from draining to ready"):
        check_transition("s1", State.DRAINING, State.READY)


def test_a_candidate_waits_for_a_stream_to_end_while_the_old_revision_serves():
    settings = {"max_instances": 1, "concurrency": 9, "start_timeout": 5}
    world, new = World(function(**settings)), function(revision="2", **settings)
    stream, candidate = world.call(), Lease("test", "f", term=60)
    world.settle()
    world.renew(stream, 600)
    world.begin_trial(candidate, new)
    for _ in range(5):
        world.wait(10)
        assert world.complete().function.revision == "1"
    world.release(stream)
    world.settle()
    loaded = candidate.sandbox
    world.end_trial(candidate, new)
    assert world.call().sandbox is loaded


def test_the_busy_timeout_refuses_a_call_only_when_nothing_is_starting_for_it():
    world = World(function(max_instances=1, busy_timeout=5.0))
    first = world.call()
    world.wait(20)
    world.settle()
    second = world.call()
    world.wait(6)
    assert first.sandbox
    assert world.reason(second) == "queue_full"


def test_use_without_a_lease_begins_the_idle_time_again():
    world = World(function(idle_timeout=10.0))
    sandbox = world.complete()
    world.wait(8)
    world.used(sandbox)
    world.wait(8)
    assert sandbox.is_serving
    world.wait(3)
    assert not sandbox.is_serving
