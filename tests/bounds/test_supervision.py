"""What happens when a task, an observer or an action fails."""

import asyncio
import errno
import signal
import socket
import sys

import pytest

from hotplate.aio import supervision
from hotplate.aio.supervision import Health, keep_running, vital
from hotplate.engine.core import Engine, EngineSettings
from hotplate.engine.observer import Observer
from hotplate.model.backoff import Backoff
from hotplate.model.errors import CallError, Reason
from hotplate.model.invocation import Invocation
from tests.engine.in_memory import Cluster, InMemoryBackend, NamingRuntime, _Session
from tests.scheduler.world import function
from tests.support.server import Server
from tests.support.waiting import TIMEOUT, eventually, soon

HELLO = {"hello.py": "def handler(request):\n    return 'hello'\n"}


@pytest.fixture
def health(monkeypatch):
    monkeypatch.setattr(supervision, "_BACKOFF", Backoff(0.001, 10))
    with (made := Health()).watching():
        yield made


def engine_with(*observers, **settings):
    return Engine(
        InMemoryBackend(Cluster()), NamingRuntime(), observers, EngineSettings(**settings)
    )


async def fail():
    raise RuntimeError("as planned")


async def test_a_task_that_fails_is_begun_again(health):
    outcomes = [fail, fail, lambda: asyncio.sleep(0)]
    await keep_running(lambda: outcomes.pop(0)(), "work")
    assert (health.restarts, health.problems()) == ({"work": 2}, [])


async def test_one_that_keeps_failing_fails_health_until_it_is_stopped(health):
    task = asyncio.create_task(keep_running(fail, "work"))
    assert await soon(health.problems) == ["the task 'work' keeps failing"]
    task.cancel()
    await asyncio.wait([task])
    assert health.problems() == []


async def test_one_that_cannot_be_begun_again_fails_health_at_once(health):
    await vital(fail(), "work")
    assert health.problems() == ["the task 'work' has died"]


async def test_the_memory_guard_outlives_a_lack_of_descriptors(health):
    lacks = [OSError(errno.EMFILE, "Too many open files")] * 3

    def is_short():
        if lacks:
            raise lacks.pop()
        return True

    async with engine_with(is_short_of_memory=is_short, reading_period=0.001) as engine:
        engine.define(function(idle_timeout=3600))
        await engine.invoke(Invocation("f"))
        await soon(lambda: not engine.status.sandboxes())
    assert health.restarts == {"memory meter": 3}


async def test_an_observer_that_raises_harms_no_call_and_no_other_observer():
    class Broken(Observer):
        call_ended = sandbox_changed = None

    class Counting(Observer):
        calls = 0

        def call_ended(self, record):
            self.calls += 1

    async with engine_with(Broken(), counting := Counting()) as engine:
        engine.define(function(max_instances=1))
        replies = await asyncio.gather(*(engine.invoke(Invocation("f")) for _ in range(3)))
    assert ([each.status for each in replies], counting.calls) == ([200] * 3, 3)


async def test_an_action_that_raises_fails_its_own_call_alone(monkeypatch):
    def send(session, exchange, real=_Session.send):
        assert exchange.invocation.body != b"poison"
        real(session, exchange)

    monkeypatch.setattr(_Session, "send", send)
    async with engine_with() as engine:
        engine.define(function(max_instances=1))
        calls = [engine.submit(Invocation("f", body)) for body in (b"poison", b"", b"")]
        first, *others = await asyncio.gather(*(c.result() for c in calls), return_exceptions=True)
        assert isinstance(first, CallError)
        assert (first.reason, [each.status for each in others]) == (Reason.SANDBOX_LOST, [200, 200])
        assert engine.status.leases == 0


def test_healthz_fails_while_a_task_keeps_failing(tmp_path):
    program = (
        "import runpy; from hotplate.telemetry.activity import Activity; Activity.run = None;"
        "runpy.run_module('hotplate', run_name='__main__')"
    )
    server = Server(tmp_path, HELLO, command=(sys.executable, "-c", program)).__enter__()
    try:
        eventually(lambda: server.admin("/healthz").status == 503)
        assert server.admin("/healthz").text == "the task 'activity' keeps failing\n"
        assert 'hotplate_task_restarts_total{task="activity"}' in server.admin("/metrics").text
        assert server.call("hello").text == "hello"
    finally:
        server.process.terminate()
        server.process.wait(TIMEOUT)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_interrupts_a_start_that_is_waiting(tmp_path, number):
    with socket.create_server(("127.0.0.1", 0)) as silent_engine:
        silent_engine.settimeout(TIMEOUT)
        env = {"DOCKER_HOST": f"tcp://127.0.0.1:{silent_engine.getsockname()[1]}"}
        server = Server(tmp_path, HELLO, backend="docker", env=env)
        try:
            with silent_engine.accept()[0]:
                server.process.send_signal(number)
                assert server.process.wait(TIMEOUT) == 0
        finally:
            server.process.kill()
    assert "stopped while starting" in server.log
