"""Calls are counted in batches, with the same result as one at a time."""

import random

import pytest

from hotplate.model.record import Record
from hotplate.telemetry.activity import Activity
from hotplate.telemetry.histograms import Histogram
from hotplate.telemetry.metrics import Metrics
from hotplate.telemetry.summary import Summary


def records(count):
    chance = random.Random(count)
    for number in range(count):
        start = chance.choice(["warm", "warm", "pool", "cold", ""])
        yield Record(
            str(number),
            0,
            chance.choice("fg"),
            outcome=chance.choice(["ok", "ok", "crashed"]),
            status=chance.choice([200, 500]),
            start=start,
            queued=chance.choice([0, 0.001, 0.005, 60, 61, chance.random()]),
            starting=chance.random() * (start in ("pool", "cold")),
            running=chance.choice([0, 10 ** chance.uniform(-6, 6)]),
        )


@pytest.mark.parametrize("count", [2, 30, 1000])
def test_a_step_has_every_call_that_ended_in_it(count):
    metrics, singly = Metrics(), Activity()
    for record in records(count):
        metrics.call_ended(record)
        singly.add(Summary([record]))
    for activity in (metrics.activity, singly):
        activity.close_step(2, 2)
    assert (
        metrics.activity.windows["5m"].steps[0].functions == singly.windows["5m"].steps[0].functions
    )
    assert metrics.activity.windows["5m"].total.calls == count


@pytest.mark.parametrize("count", [0, 1, 1000])
def test_a_histogram_is_the_same_for_values_that_come_together(count):
    values = sorted(record.queued for record in records(count))
    together, singly = Histogram(), Histogram()
    together.observe_all(values)
    for value in values:
        singly.observe(value)
    assert (together.counts, together.total) == (singly.counts, pytest.approx(singly.total))
