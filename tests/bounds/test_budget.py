"""The one way of accounting for bytes."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hotplate.model.budget import ALLOWANCE, Budget, Claim
from hotplate.model.errors import CallError, Reason
from hotplate.model.units import MIB


def fill(budget, owner, size=MIB):
    while budget.take(owner, size):
        pass
    return budget.held(owner) // MIB


def test_each_owner_leaves_room_for_the_next():
    budget = Budget(64 * MIB, "bytes")
    assert [fill(budget, owner) for owner in "abcd"] == [32, 16, 8, 4]


def test_one_item_may_be_as_large_as_the_limit_whether_it_comes_whole_or_in_parts():
    with Claim(Budget(64 * MIB, "bytes"), "a") as claim:
        assert [claim.take(MIB) for _ in range(65)] == [True] * 64 + [False]
    assert Budget(64 * MIB, "bytes").take("a", 64 * MIB)


def test_a_small_item_fits_a_full_budget():
    budget = Budget(MIB, "bytes")
    for owner in "ab":
        budget.charge(owner, MIB // 2)
    assert (budget.take("c", ALLOWANCE), budget.take("c", 1)) == (True, False)


def test_bytes_that_could_not_be_refused_take_nothing_from_the_others_share():
    budget = Budget(64 * MIB, "bytes")
    budget.charge("a", 64 * MIB)
    assert (fill(budget, "a"), fill(budget, "b")) == (64, 16)
    budget.release("a", 64 * MIB)
    assert fill(budget, "b") == 32


def test_only_the_owner_that_has_overdrawn_is_refused_an_empty_item():
    budget = Budget(MIB, "replies")
    budget.charge("a", 2 * MIB)
    budget.charge("b", 10)
    Claim(budget, "b").need(0)
    with pytest.raises(CallError, match="a has used its share of the 1 MiB that replies") as raised:
        Claim(budget, "a").need(0)
    assert raised.value.reason is Reason.QUEUE_FULL


def test_a_claim_that_has_ended_holds_nothing_more():
    budget = Budget(MIB, "bytes")
    with Claim(budget, "a") as claim:
        claim.need(10)
    claim.charge(10)
    assert (claim.take(10), budget.used) == (False, 0)


@given(st.lists(st.tuples(st.integers(0, 300), st.integers(1, 4 * ALLOWANCE)), max_size=400))
def test_no_number_of_owners_takes_more_than_half_again(items):
    budget = Budget(8 * ALLOWANCE, "bytes")
    taken = [(str(owner), size) for owner, size in items if budget.take(str(owner), size)]
    assert budget.used == sum(size for _, size in taken) <= 1.5 * budget.capacity + ALLOWANCE
    for owner, size in taken:
        budget.release(owner, size)
    assert (budget.used, budget._excess, budget._held) == (0, 0, {})
