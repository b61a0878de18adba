import pytest

from hotplate.aio.retry import retry
from hotplate.model.backoff import Backoff

QUICK = Backoff(0.001, 0.001)


def test_a_delay_doubles_up_to_the_longest():
    backoff = Backoff(1, 10, jitter=0)
    assert [backoff.delay(n) for n in (1, 2, 3, 4, 5, 10**6)] == [1, 2, 4, 8, 10, 10]


def test_jitter_spreads_delays_and_never_lengthens_one():
    delays = {Backoff(8, 8).delay(3) for _ in range(100)}
    assert len(delays) > 50
    assert 6 <= min(delays) <= max(delays) <= 8


def giving(*outcomes):
    left = list(outcomes)

    async def work():
        if isinstance(outcome := left.pop(0), Exception):
            raise outcome
        return outcome

    return work


async def test_expected_failures_are_reported_and_tried_again():
    failures, reported = [OSError(1), OSError(2)], []
    assert await retry(giving(*failures, "done"), OSError, QUICK, report=reported.append) == "done"
    assert reported == failures


async def test_another_error_is_raised_at_once():
    with pytest.raises(KeyError):
        await retry(giving(KeyError(), "done"), OSError, QUICK)


async def test_no_attempt_begins_after_the_timeout():
    with pytest.raises(OSError, match="first"):
        await retry(giving(OSError("first"), "done"), OSError, Backoff(600, 600), timeout=1)
