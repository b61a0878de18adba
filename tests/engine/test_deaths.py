"""A sandbox whose backend is slow to say how it ended, as a node is."""

import asyncio

import pytest

from hotplate.engine.backend import Exit
from hotplate.engine.core import Engine
from hotplate.model.errors import CallError, Reason
from hotplate.model.invocation import Invocation
from tests.engine.in_memory import Cluster, InMemoryBackend, NamingRuntime, PodInstance, _Session
from tests.scheduler.world import function


async def test_a_crash_does_not_become_a_timeout_while_its_cause_is_awaited(monkeypatch):
    cluster, timeout = Cluster(), 0.02

    async def report_late(_):
        await asyncio.sleep(5 * timeout)
        return Exit(3)

    monkeypatch.setattr(PodInstance, "stop", report_late)
    monkeypatch.setattr(_Session, "send", lambda session, _: cluster.remove(session._pod))
    async with Engine(InMemoryBackend(cluster), NamingRuntime()) as engine:
        engine.define(function(timeout=timeout))
        with pytest.raises(CallError, match="exited with code 3") as raised:
            await engine.invoke(Invocation("f"))
    assert raised.value.reason is Reason.CRASHED


async def test_a_failed_load_has_the_output_that_comes_after_it(monkeypatch):
    async def refuse(*_):
        raise CallError(Reason.LOAD_FAILED, "it exited")

    async def report_output(instance):
        instance.listener.wrote("stderr", b"no config\n")
        return Exit(3)

    monkeypatch.setattr(_Session, "load", refuse)
    monkeypatch.setattr(PodInstance, "output_delay", 0.25)
    monkeypatch.setattr(PodInstance, "stop", report_output)
    async with Engine(InMemoryBackend(Cluster()), NamingRuntime()) as engine:
        engine.define(function())
        with pytest.raises(CallError, match="it exited") as raised:
            await engine.invoke(Invocation("f"))
    assert raised.value.detail == "no config\n"
