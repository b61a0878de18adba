"""How executors fail their operators, as tests for any backend. Subclass it and provide `site`."""

import asyncio
import random
from dataclasses import replace

import pytest

from hotplate.engine.core import Engine, EngineSettings
from hotplate.model.errors import CallError, Reason
from hotplate.model.invocation import Invocation
from hotplate.model.limits import Limits
from hotplate.model.units import GIB
from hotplate.runtimes.agent.session import AgentRuntime
from tests.support.recorder import Recorder
from tests.support.waiting import soon

ECHO = """
import time
def handler(request):
    time.sleep(float(request.query.get("sleep", 0)))
    return request.body
"""

# Calls wait in the sandbox until one of them says `open` or `crash`.
GATE = """
import os, threading
gate = threading.Event()
def handler(request):
    print("entered", request.text)
    if request.body == b"crash":
        os._exit(3)
    if request.body == b"open":
        gate.set()
    gate.wait()
    return request.text + os.environ.get("SUFFIX", "")
"""


class Steered:
    """A backend whose starts a test can hold up or fail."""

    def __init__(self, backend):
        self._backend = backend
        self.gate = asyncio.Event()
        self.gate.set()
        self.failures = []

    def __getattr__(self, name):
        return getattr(self._backend, name)

    async def start(self, *arguments):
        if self.failures:
            raise self.failures.pop()
        await self.gate.wait()
        return await self._backend.start(*arguments)


async def call(engine, body=b"", **more):
    return (await engine.invoke(Invocation("f", body, **more))).body


def load_on(engine):
    status = engine.status.functions()[0]
    return status.running, status.waiting


class FailureSuite:
    @pytest.fixture
    def seen(self):
        return Recorder()

    @pytest.fixture
    async def engine(self, site, seen, caplog):
        settings = EngineSettings(memory_budget=64 * GIB, reading_period=0.1)
        async with Engine(
            Steered(site.backend()), AgentRuntime(Limits()), [seen], settings
        ) as engine:
            yield engine
        assert site.leftovers() == []
        assert not [record for record in caplog.get_records("call") if record.exc_info]

    async def test_callers_cancelled_at_random_moments_hold_no_slot(self, site, engine, seen):
        engine.define(site.function(ECHO, max_instances=3))
        chance = random.Random(1)
        callers = [asyncio.create_task(call(engine, query="sleep=0.003")) for _ in range(200)]
        await soon(lambda: any(load_on(engine)))
        for caller in callers:
            asyncio.get_running_loop().call_later(chance.uniform(0.001, 0.4), caller.cancel)
        await asyncio.wait(callers)
        await soon(lambda: load_on(engine) == (0, 0))
        assert len({record.id for record in seen.records}) == len(seen.records) == 200
        assert {record.outcome for record in seen.records} <= {"ok", "cancelled"}
        assert await call(engine, b"next") == b"next"
        assert not seen.entered("draining")

    async def test_a_reply_for_a_caller_that_has_gone_disturbs_no_other(self, site, engine, seen):
        engine.define(site.function(GATE, concurrency=3))
        leaver, stayer = (
            asyncio.create_task(call(engine, name)) for name in (b"leaver", b"stayer")
        )
        await soon(lambda: len(seen.printed("entered")) == 2)
        leaver.cancel()
        await asyncio.wait([leaver])
        assert load_on(engine) == (2, 0)
        assert await asyncio.gather(call(engine, b"open"), stayer) == [b"open", b"stayer"]
        await soon(lambda: load_on(engine) == (0, 0))

    async def test_twenty_cold_calls_at_concurrency_ten_load_two_sandboxes(
        self, site, engine, seen
    ):
        two_spare = replace(site.environment, pool_size=2)
        engine.configure([site.function(ECHO, concurrency=10, environment=two_spare)])
        await engine.warm_up()
        await asyncio.gather(*(call(engine, query="sleep=0.05") for _ in range(20)))
        assert len(seen.entered("loading")) == 2

    async def test_when_one_of_two_starts_fails_the_calls_use_the_other(self, site, engine):
        engine.define(site.function(ECHO))
        engine.backend.failures.append(CallError(Reason.START_FAILED, "no luck"))
        assert await asyncio.gather(call(engine, b"a"), call(engine, b"b")) == [b"a", b"b"]
        assert not engine.backend.failures

    async def test_a_waiting_call_takes_a_warm_sandbox_over_a_starting_one(
        self, site, engine, seen
    ):
        engine.define(site.function(ECHO))
        await call(engine)
        engine.backend.gate.clear()
        await asyncio.gather(call(engine), call(engine))
        assert len(seen.entered("starting")) == 2
        assert len({record.sandbox for record in seen.records}) == 1

    async def test_a_deadline_during_a_slow_start_leaves_the_start_going(self, site, engine, seen):
        engine.define(site.function(ECHO))
        engine.backend.gate.clear()
        with pytest.raises(CallError) as raised:
            await call(engine, patience=0.01)
        assert raised.value.reason == "deadline_exceeded"
        engine.backend.gate.set()
        await soon(lambda: seen.entered("ready"))
        await call(engine)
        assert (len(seen.entered("starting")), seen.records[-1].start) == (1, "warm")

    async def test_calls_swept_across_scaling_to_zero_all_succeed(self, site, engine, seen):
        engine.define(site.function(ECHO, idle_timeout=0.01, max_instances=1))
        for step in range(0, 40, site.stride):
            before = len(seen.entered("starting"))
            assert await call(engine, b"x") == b"x"
            assert len(seen.entered("starting")) - before <= 1
            await asyncio.sleep(step / 2000)
        await soon(lambda: len(seen.entered("gone")) > 1)

    async def test_a_crash_fails_its_calls_with_the_cause_and_no_others(self, site, engine, seen):
        engine.define(site.function(GATE, concurrency=3, max_instances=1))
        doomed = [asyncio.create_task(call(engine, b"doomed")) for _ in range(2)]
        await soon(lambda: len(seen.printed("entered")) == 2)
        later = (call(engine, body) for body in (b"crash", b"waited", b"open"))
        results = await asyncio.gather(*doomed, *later, return_exceptions=True)
        assert [str(each) for each in results[:3]] == ["the sandbox exited with code 3"] * 3
        assert results[3:] == [b"waited", b"open"]
        assert len(seen.printed("entered doomed")) == 2

    async def test_a_known_defect_is_reported_at_once_and_spends_no_sandbox(
        self, site, engine, seen
    ):
        missing = CallError(Reason.LOAD_FAILED, "the secret TOKEN is missing")
        engine.configure([site.function(ECHO, defect=missing), site.function(ECHO, "other")])
        await engine.warm_up()
        assert engine.submit(Invocation("f")).answer.exception().message == missing.message
        assert not seen.entered("loading")

    async def test_a_change_under_load_fails_no_call(self, site, engine):
        code = "import os\ndef handler(request): return '{}' + os.environ['TOKEN']"
        answers, going = [], True

        async def keep_calling():
            while going:
                answers.append(await call(engine))

        engine.configure(
            [site.function(code.format("a"), secrets={"TOKEN": "-1"}, max_instances=2)]
        )
        async with asyncio.TaskGroup() as callers:
            for _ in range(4):
                callers.create_task(keep_calling())
            for version, token in (("b", "-1"), ("b", "-2"), ("c", "-3")):
                await soon(lambda: len(answers) > 20)
                engine.configure(
                    [site.function(code.format(version), secrets={"TOKEN": token}, max_instances=2)]
                )
                answers.clear()
                assert await call(engine) == f"{version}{token}".encode()
            going = False

    async def test_more_memory_than_the_budget_is_refused_with_both_sizes(self, site, engine):
        engine.define(site.function(ECHO, memory=100 * GIB))
        with pytest.raises(CallError, match=r"100 GiB.*64 GiB"):
            await call(engine)

    async def test_code_that_cannot_load_gives_the_cause_and_backs_off(self, site, engine, seen):
        engine.define(site.function("print('about to fail')\nimport no_such_module"))
        with pytest.raises(CallError, match="no_such_module") as raised:
            await call(engine)
        assert raised.value.reason == "load_failed"
        assert "about to fail" in raised.value.detail
        for _ in range(20):
            with pytest.raises(CallError, match="no_such_module"):
                await call(engine)
        assert len(seen.entered("loading")) <= 2

    async def test_twenty_pools_return_to_their_size_after_a_restart(self, site):
        environments = [replace(site.environment, name=f"e{n}", pool_size=1) for n in range(20)]
        for _ in range(2):
            async with Engine(site.backend(), AgentRuntime(Limits())) as engine:
                engine.configure([], environments)
                await soon(lambda: sum(pool.ready for pool in engine.status.pools()) == 20)
                sandboxes = engine.status.sandboxes()
                assert sorted(each.environment for each in sandboxes) == sorted(
                    each.name for each in environments
                )
                assert {each.state for each in sandboxes} == {"generic"}
        assert site.leftovers() == []

    async def test_nothing_is_prepared_for_a_change_that_comes_while_it_closes(self, site, engine):
        closing = asyncio.create_task(engine.close())
        await asyncio.sleep(0)
        preparing = engine.provide_for([site.function(ECHO)], [])
        await asyncio.wait([closing, preparing])
        assert (preparing.cancelled(), engine.status.sandboxes()) == (True, [])

    async def test_paused_sandboxes_lose_no_call_and_no_slot(self, site, engine, seen):
        engine.define(site.function(ECHO, pause_after=0.001, max_instances=1))
        for step in range(30):
            assert await call(engine, b"x") == b"x"
            await asyncio.sleep(step / 5000)
        assert bool(seen.entered("paused")) == engine.backend.abilities.pause
        assert [event.cause for event in seen.entered("draining")] == []
        assert (len(seen.entered("loading")), load_on(engine)) == (1, (0, 0))

    async def test_a_pooled_sandbox_that_has_just_died_costs_no_call(self, site, engine):
        engine.configure([site.function(ECHO)])
        await engine.warm_up()
        for sandbox in engine.status.sandboxes():
            site.kill(sandbox)
        assert await call(engine, b"x") == b"x"

    async def test_no_call_reaches_an_agent_that_has_lost_its_function(self, site, engine, seen):
        # Once it has replied, it goes back to waiting for a function, as after a restart.
        forgetful = """
            import sys
            def handler(request):
                agent = sys.modules["_hotplate_agent.python.serve"]
                job = sys._getframe(1).f_locals["job"]
                job.reply("done")
                agent.await_load(job._jobs.channel)
        """
        engine.define(site.function(forgetful))
        assert [await call(engine), await call(engine)] == [b"done", b"done"]
        assert len({record.sandbox for record in seen.records}) == 2
