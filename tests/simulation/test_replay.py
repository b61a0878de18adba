"""What a replay counts, on traces small enough to work out by hand."""

import random

import pytest

from hotplate.model.record import Record
from hotplate.model.units import GIB
from hotplate.simulation import comparison
from hotplate.simulation.comparison import compare
from hotplate.simulation.history import from_records
from hotplate.simulation.replay import Conditions
from hotplate.simulation.trace import Trace, TracedFunction, TraceError

HOUR = 3600


class Exactly(list):
    def __call__(self, chance):
        return self


def traced(calls, name="f", **more):
    return TracedFunction(name, len(calls), Exactly(calls), GIB, **more)


def outcome(calls, idle_timeout="10m", length=HOUR, **conditions):
    trace = Trace([traced(calls, start_cost=2.0)], length)
    return compare(trace, [idle_timeout], Conditions(**conditions))[0]


def test_idle_memory_is_all_of_a_sandboxs_life_in_which_it_runs_no_call():
    result = outcome([(0, 10), (112, 10), (3000, 10)])
    assert (result.calls, result.cold_starts, result.sandbox_starts) == (3, 2, 2)
    first, second = 2 + 100 + 600, 2 + (HOUR - 3012)
    assert result.idle_gb_hours == pytest.approx((first + second) / HOUR, abs=1e-6)
    assert (result.wait_ms["p50"], result.latency_ms["p99"]) == (2000, 12000)


def test_every_call_that_waits_for_a_start_is_cold_but_not_one_that_waits_for_a_slot():
    result = outcome([(0, 10), (1, 10), (15, 10)], max_instances=1)
    assert (result.cold_starts, result.sandbox_starts) == (2, 1)
    assert result.wait_ms["p99"] == 11000


def test_calls_that_outlast_the_trace_are_finished_and_counted():
    result = outcome([(0, 5000), (1, 5000)], max_instances=1)
    assert (result.calls, result.latency_ms["p99"]) == (2, 10_001_000)
    assert result.idle_gb_hours == pytest.approx(2 / HOUR, abs=1e-6)


def test_a_sandbox_that_is_started_early_counts_as_idle_memory():
    hourly = [(n * HOUR, 0) for n in range(11)]
    before, after = (outcome(hourly, "auto", 11 * HOUR + n) for n in (-600, 0))
    assert after.sandbox_starts == before.sandbox_starts + 1
    assert after.idle_gb_hours - before.idle_gb_hours > 50 / HOUR


def test_functions_share_a_budget_and_one_that_cannot_fit_is_an_error():
    trace = Trace([traced([(0, 1), (20, 1)], "a"), traced([(10, 1)], "b")], HOUR)
    assert compare(trace, ["10m"], Conditions())[0].cold_starts == 2
    assert compare(trace, ["10m"], Conditions(memory_budget=GIB))[0].cold_starts == 3
    with pytest.raises(TraceError, match="the whole budget is 512 MiB"):
        compare(trace, ["10m"], Conditions(memory_budget=GIB // 2))


def mixed_day():
    chance, functions = random.Random(1), []
    for period in (5, 15, 30, 60):
        calls = [(60 * (minute + chance.random()), 1) for minute in range(0, 1440, period)]
        functions.append(traced(calls, f"timer-{period}"))
    for count in (2, 20, 200):
        calls = sorted((chance.uniform(0, 24 * HOUR), 1) for _ in range(count))
        functions.append(traced(calls, f"random-{count}"))
    return Trace(functions, 24 * HOUR)


def test_auto_does_better_on_both_counts_for_timers_and_random_calls():
    fixed, auto = compare(mixed_day(), ["10m", "auto"], Conditions(memory=GIB // 4))
    assert auto.cold_starts < 0.45 * fixed.cold_starts
    assert auto.idle_gb_hours < fixed.idle_gb_hours


def test_replaying_in_parts_and_in_workers_changes_nothing(monkeypatch):
    arguments, shares = (mixed_day(), ["10m", "auto"], Conditions()), []
    whole = compare(*arguments)
    monkeypatch.setattr(comparison, "CALLS_IN_A_PART", 300)
    assert compare(*arguments, shares.append) == whole
    assert shares == sorted(shares)
    assert shares[-1] == 1


def test_records_give_exact_times_the_start_cost_and_the_concurrency():
    def record(time, function, start="warm", **more):
        return Record("", time, function, sandbox=function, start=start, running=1.0, **more)

    trace = from_records(
        [
            record(1000, "serial", "cold", starting=3.0),
            record(1001, "serial", queued=3.0),
            record(1002, "parallel"),
            record(1002.5, "parallel"),
        ]
    )
    serial, parallel = trace.functions
    assert (serial.start_cost, serial.concurrency, parallel.concurrency) == (3.0, 1, 2)
    assert [arrival for arrival, _, _ in trace.calls(0)] == [0, 1, 2, 2.5]
    assert trace.length == 5
