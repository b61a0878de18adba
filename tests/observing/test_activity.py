"""The time series, on a virtual clock."""

import math
import random

import pytest

from hotplate.model.record import Record
from hotplate.telemetry.activity import STEP, Activity


def call(function="f", running=0.01, start="warm", **more):
    return Record("id", 0.0, function, running=running, start=start, **more)


def play(activity, steps):
    for number, records in enumerate(steps):
        for record in records:
            activity.count(record)
        activity.close_step(number * STEP, STEP)


def test_errors_and_starts_are_counted_and_builds_are_not():
    activity = Activity()
    failures = call(outcome="timeout", start=""), call(status=503), call(status=404)
    starts = call(start="cold", starting=2.0, detail="x" * 1000), call("g", start="pool")
    play(activity, [failures, starts, [call("build:requirements.txt", running=60)]])
    for window in activity.windows.values():
        total = window.of(None)
        assert (total.calls, total.errors, total.cold, total.pool) == (5, 2, 1, 1)
        assert {name: each.calls for name, each in window.functions.items()} == {"f": 4, "g": 1}
        slowest = max(window.slowest("f"), key=lambda each: each.starting)
        assert (slowest.starting, slowest.detail) == (2.0, "")


@pytest.mark.parametrize("scale", [0.0002, 0.12, 40])
def test_quantiles_are_within_a_twentieth(scale):
    activity, chance = Activity(), random.Random(1)
    times = [scale * chance.lognormvariate(0, 1) for _ in range(1000)]
    play(activity, [[call(running=each) for each in times[n::10]] for n in range(10)])
    for share in (0.5, 0.95, 0.99):
        exact = sorted(times)[math.ceil(share * len(times)) - 1]
        assert activity.windows["5m"].of("f").quantile(share) == pytest.approx(exact, rel=0.055)


def test_calls_leave_each_window_in_their_time():
    activity = Activity()
    minutes, hour = activity.windows["5m"], activity.windows["1h"]
    play(activity, [[call()], *[[]] * 149])
    assert minutes.of("f").calls == 1
    play(activity, [[]] * 1650)
    assert (minutes.functions, minutes.total.quantile(0.5), len(minutes.steps)) == ({}, None, 150)
    assert (hour.of("f").calls, {step.seconds for step in hour.steps}) == (1, {30})
    play(activity, [[]])
    assert (hour.functions, hour.total.calls, len(hour.steps)) == ({}, 0, 120)


def test_many_functions_shorten_their_own_histories_and_not_the_total():
    activity = Activity(most_tallies=100)
    play(activity, [[call(f"f{number}") for number in range(30)]] * 200)
    window = activity.windows["5m"]
    assert sum(len(step.functions or ()) for step in window.steps) == 90
    assert (window.of("f0").calls, window.of(None).calls) == (3, 150 * 30)
    play(activity, [[call("f0")]] * 100)
    assert {name: each.calls for name, each in window.functions.items()} == {"f0": 100}
