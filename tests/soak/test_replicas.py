"""A short soak of three servers on one database, and proof that its checks can fail."""

import math
from collections import defaultdict
from types import SimpleNamespace

from tests.soak.replicas import checks
from tests.soak.replicas.load import Request
from tests.soak.replicas.run import Fault, Run
from tests.support.services import needs


@needs("postgres")
def test_calls_end_once_through_a_kill_a_stall_and_a_restart_of_the_database(tmp_path):
    run = Run(tmp_path, seed=1, kills=1, gap=0.2).carry_out()
    assert not run.violations
    assert any(len(run.witness.runs[each.token]) > 1 for each in checks.accepted(run))


def story(runs, faults=()):
    """Of one server, whose call `cN` began at the time N."""
    replica = SimpleNamespace(number=0, killed=math.inf)
    began = {call: int(call[1:]) for calls in runs.values() for call in calls}
    heard = defaultdict(dict, {token: dict(enumerate(calls)) for token, calls in runs.items()})
    return SimpleNamespace(
        began=0,
        ended=4,
        serving=[replica],
        postings=[Request(replica, "work", "t", status=202)],
        faults=[Fault("SIGSTOP", replica, *each) for each in faults],
        witness=SimpleNamespace(runs=heard, began=began),
        replica_of=lambda _: replica,
    )


def test_only_a_fault_during_a_run_explains_another():
    runs = {"t": ["c10", "c30"]}
    assert not list(checks.reruns(story(runs, [(11, 20)])))
    assert list(checks.reruns(story(runs, [(15, 20)])))


def test_a_scheduled_time_with_no_call_or_two_is_found():
    made = [(0, "a"), (1, "b"), (1, "c"), (3, "d")]
    run = story({f"1970-01-01T00:00:0{second}Z/{job}": ["c1"] for second, job in made})
    assert [line[6:8] for line in checks.schedule(run)] == ["01", "02"]


def test_an_outcome_that_changes_is_found():
    def job(call):
        return {"status": "succeeded", "call": call, "result": {"body": call}}

    run = story({"t": ["c1", "c2"]})
    run.postings[0].look = lambda _: job("c2")
    assert not list(checks.outcomes(run))
    run.postings[0].outcome = job("c1")
    assert list(checks.outcomes(run))
