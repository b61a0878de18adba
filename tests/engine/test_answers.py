"""A call's answer by callback."""

import asyncio

import pytest

from hotplate.engine.core import Engine
from hotplate.model.errors import Reason
from hotplate.model.invocation import Invocation
from tests.engine.in_memory import Cluster, InMemoryBackend, NamingRuntime
from tests.scheduler.world import function


@pytest.fixture
def runtime():
    return NamingRuntime()


@pytest.fixture
async def engine(runtime):
    async with Engine(InMemoryBackend(Cluster()), runtime) as engine:
        engine.define(function())
        await engine.invoke(Invocation("f"))
        yield engine


async def test_a_call_that_has_ended_calls_back_at_once(engine):
    answers = []
    engine.submit(Invocation("missing")).when_answered(answers.append)
    assert [each.reason for each in answers] == [Reason.NOT_FOUND]


async def test_a_call_made_by_the_callback_gets_the_slot_just_freed(engine, runtime):
    first, later = engine.submit(Invocation("f", b"hold")), []
    first.when_answered(lambda _: later.append(engine.submit(Invocation("f"))))
    runtime.held.pop().reply(200, (), b"")
    assert (later[0].record.start, later[0].record.sandbox) == ("warm", first.record.sandbox)


async def test_an_abandoned_call_is_answered_once_and_before_it_stops(engine, runtime):
    call, answers = engine.submit(Invocation("f", b"hold")), []
    call.when_answered(answers.append)
    call.abandon()
    assert [each.reason for each in answers] == [Reason.CANCELLED]
    runtime.held.pop().reply(200, (), b"")
    assert len(answers) == 1
    assert call.answer.exception() is answers[0]


async def test_a_stream_is_the_answer_as_soon_as_it_begins(engine, runtime):
    call, answers = engine.submit(Invocation("f", b"hold")), []
    call.when_answered(answers.append)
    call.begin_stream(200, ())
    (reply,) = answers
    call.chunk(b"piece")
    call.end_stream()
    assert [piece async for piece in reply.stream] == [b"piece"]
    assert len(answers) == 1


async def test_a_callback_that_raises_harms_no_call(engine, runtime, caplog):
    engine.submit(Invocation("f", b"hold")).when_answered(lambda _: 1 / 0)
    runtime.held.pop().reply(200, (), b"")
    assert "ZeroDivisionError" in caplog.text
    async with asyncio.timeout(5):
        await engine.drain()
