import asyncio
import contextlib
import socket

import pytest

from hotplate.backends.process import instance, zygote
from hotplate.model.errors import CallError
from hotplate.model.function import Placement, Strategy
from hotplate.model.invocation import Invocation
from tests.backends.contract import BackendContract
from tests.backends.failures import ECHO, GATE, FailureSuite, call
from tests.backends.site import ProcessSite
from tests.support.waiting import OUTLASTS_ANY_WAIT, TIMEOUT, soon


@pytest.fixture
def site(tmp_path):
    return ProcessSite(tmp_path)


@pytest.fixture(autouse=True)
def no_last_resort(monkeypatch):
    """Killing a zygote that seems stuck would hide a sandbox or a zygote that failed to end."""
    monkeypatch.setattr(instance, "_STOP_TIMEOUT", OUTLASTS_ANY_WAIT)
    monkeypatch.setattr(zygote, "_STOP_TIMEOUT", OUTLASTS_ANY_WAIT)


class TestContract(BackendContract):
    pass


class TestFailures(FailureSuite):
    async def test_a_call_that_its_dying_sandbox_never_read_is_sent_again(self, site, engine, seen):
        engine.define(site.function(ECHO))
        await call(engine)
        sandbox = engine.status.sandboxes()[0]
        site.process(sandbox).suspend()
        await soon(lambda: site.is_paused(sandbox))
        unread = engine.submit(Invocation("f", b"once"))
        assert unread.record.sandbox == sandbox.id
        site.process(sandbox).kill()
        assert (await unread.result()).body == b"once"

    async def test_a_zygote_that_dies_is_replaced(self, site, engine, seen):
        engine.configure([site.function(ECHO)])
        await call(engine)
        serving = next(each for each in engine.status.sandboxes() if each.function)
        site.process(serving).parent().kill()
        await soon(lambda: serving.id in [event.sandbox for event in seen.entered("gone")])
        assert await call(engine, b"x") == b"x"
        await soon(lambda: engine.status.pools()[0].ready == 2)
        # A spare that was stuck would have been replaced too, at its start timeout.
        assert not [event for event in seen.events if "was still" in event.cause]

    async def test_a_zygote_s_death_is_the_platform_s_fault(self, site, engine, seen):
        engine.define(site.function(GATE))
        running = asyncio.create_task(call(engine))
        await soon(lambda: seen.printed("entered"))
        site.process(engine.status.sandboxes()[0]).parent().kill()
        with pytest.raises(CallError, match="lost with its zygote") as raised:
            await running
        assert raised.value.reason.fault == "platform"

    async def test_a_zygote_starts_while_the_server_has_many_descriptors_open(self, site, engine):
        with contextlib.ExitStack() as stack:
            for _ in range(1100):
                stack.enter_context(socket.socket())
            engine.define(site.function(ECHO))
            assert await call(engine, b"x") == b"x"

    @pytest.mark.parametrize(
        "frame",
        [
            r"b'\xff' * 13",
            r"b'\x11' + b'\0\0\0\x63' + bytes(8)",
            r"b'\x15\0\0\0\x01\0\0\0\x01\0\0\0\0{'",
        ],
        ids=["oversized", "another call", "bad JSON"],
    )
    async def test_a_sandbox_that_sends_nonsense_fails_alone(self, site, engine, frame):
        code = f"""
            import sys, time
            def handler(request):
                sys.stdout.buffer.channel.connection.sendall({frame})
                time.sleep(60)
        """
        engine.define(site.function(code))
        with pytest.raises(CallError, match="broke the protocol"):
            await call(engine)
        engine.define(site.function(ECHO))
        assert await call(engine, b"x") == b"x"

    async def test_a_cpu_target_adds_sandboxes_and_takes_them_away(self, site, engine, seen):
        busy = "def handler(request): return str(sum(range(300_000)))"
        scaling = {"strategy": Strategy.DEDICATED, "placement": Placement.SPREAD, "concurrency": 9}
        target = {"cpu_request": 0.1, "target_cpu": 50, "scale_down_after": 0.3}
        engine.define(site.function(busy, max_instances=3, **scaling, **target))
        async with asyncio.timeout(TIMEOUT):
            while len(engine.status.sandboxes()) < 3:
                await call(engine)
        await soon(lambda: len(engine.status.sandboxes()) == 1)
        assert {event.cause for event in seen.entered("draining")} == {"below the CPU target"}
