"""What every backend must do. A backend's tests subclass this and provide `site` (see site.py)."""

import asyncio
import contextlib
import os
import time
from dataclasses import replace

import pytest

from hotplate.agent import frames
from hotplate.engine.abilities import Metered, Pausable
from hotplate.model.errors import CallError
from hotplate.model.function import Template
from hotplate.model.limits import Limits
from hotplate.model.units import MIB
from hotplate.runtimes.agent.messages import load_request
from tests.support.waiting import soon

RUN_THE_BODY = """
import os, subprocess, time
def handler(request):
    return str(eval(request.text))
"""


class Probe:
    """Talks to one instance with no engine in between."""

    def __init__(self, instance):
        self.instance = instance
        self.output = {"stdout": b"", "stderr": b""}
        self.exits = 0
        self.connection = None
        self._decoder = frames.Decoder()
        instance.watch(self)

    def wrote(self, stream, data):
        self.output[stream] += data

    def leaving(self):
        pass

    def exited(self):
        self.exits += 1

    async def connect(self):
        self.connection = await self.instance.connect()

    async def send(self, *frame):
        await asyncio.get_running_loop().sock_sendall(self.connection, frames.encode(*frame))

    async def receive(self):
        while data := await asyncio.get_running_loop().sock_recv(self.connection, 65536):
            for frame in self._decoder.feed(data):
                if frame[0] == frames.LOG:
                    self.wrote(frame[2].decode(), frame[3])
                elif frame[0] != frames.LOADING:
                    return frame
        return None

    async def load(self, function):
        request = load_request(function, await self.instance.claim(function), Limits())
        await self.send(frames.LOAD, 0, b"", request)
        assert (await self.receive())[0] == frames.LOADED

    async def ask(self, expression):
        await self.send(frames.CALL, 1, b"id\n0\nPOST\n/\n", expression.encode())

    async def evaluate(self, expression):
        await self.ask(expression)
        return (await self.receive())[3].decode()


class Unheard:
    """A backend's listener, and the log of whatever it pulls."""

    def pulling(self, image):
        return self

    def write(self, stream, data):
        pass

    def finish(self, failure):
        assert failure is None


class BackendContract:
    @pytest.fixture
    async def backend(self, site):
        backend = site.backend()
        await backend.open(Unheard())
        yield backend
        await backend.close()
        assert site.leftovers() == []

    @pytest.fixture
    async def start(self, site, backend):
        async with contextlib.AsyncExitStack() as stack:

            async def start(name="one", *, loaded=True, **settings):
                function = site.function(RUN_THE_BODY, **settings)
                template = function.pool_template(resizable=backend.abilities.resize)
                probe = Probe(await backend.start(name, template))
                stack.push_async_callback(probe.instance.stop)
                await probe.connect()
                stack.callback(probe.connection.close)
                if loaded:
                    await probe.load(function)
                return probe

            yield start

    async def test_a_sandbox_has_its_id_a_location_and_the_function_s_code(self, start):
        probe = await start("named")
        assert probe.instance.id == "named"
        assert probe.instance.location
        assert await probe.evaluate("os.listdir()") == "['f.py']"

    async def test_a_generic_sandbox_refuses_calls(self, start):
        probe = await start(loaded=False)
        await probe.ask("1")
        assert (await probe.receive())[0] == frames.REFUSED

    async def test_output_is_reported_by_the_time_it_has_stopped(self, start):
        probe = await start()
        await probe.evaluate("os.write(1, b'out'), os.write(2, b'err')")
        await probe.instance.stop()
        assert probe.output == {"stdout": b"out", "stderr": b"err"}

    async def test_an_exit_is_reported_once_with_its_code(self, start):
        probe = await start()
        await probe.ask("os._exit(7)")
        await soon(lambda: probe.exits)
        ended = await probe.instance.stop()
        assert (ended.code, ended.out_of_memory, probe.exits) == (7, False, 1)
        assert await probe.instance.stop() == ended

    async def test_stopping_ends_its_children_and_is_not_reported_as_an_exit(self, site, start):
        probe = await start()
        unique = f"9{os.getpid()}"
        await probe.evaluate(f"subprocess.Popen(['sleep', '{unique}'], start_new_session=True)")
        await soon(lambda: site.runs(unique))
        await probe.instance.stop()
        assert not site.runs(unique)
        assert probe.exits == 0

    async def test_the_function_s_memory_limit_holds(self, site, start):
        probe = await start(memory=64 * MIB)
        assert await probe.evaluate("len(b'x' * 20_000_000)") == "20000000"
        await probe.ask("len(b'x' * 200_000_000)")
        answer = await probe.receive()
        if answer is None:
            assert (await probe.instance.stop()).out_of_memory
        else:
            assert b"out_of_memory" in answer[2]

    async def test_a_paused_sandbox_answers_only_once_resumed(self, backend, site, start):
        if not backend.abilities.pause:
            pytest.skip("this backend cannot pause")
        probe = await start()
        assert isinstance(probe.instance, Pausable)
        await probe.instance.pause()
        await soon(lambda: site.is_paused(probe.instance))
        answer = asyncio.create_task(probe.evaluate("2 + 2"))
        assert not (await asyncio.wait([answer], timeout=0.1))[0]
        await probe.instance.resume()
        assert await answer == "4"
        await probe.instance.pause()
        assert (await probe.instance.stop()).code

    async def test_cpu_use_is_measured(self, start):
        probe = await start(cpu_request=1, target_cpu=50)
        if not isinstance(probe.instance, Metered):
            pytest.skip("this backend leaves CPU scaling to its platform")
        before = await probe.instance.cpu_seconds()
        await probe.evaluate(
            "(lambda end: any(time.process_time() > end for _ in iter(int, 1)))(time.process_time() + 0.3)"
        )
        assert await probe.instance.cpu_seconds() - before > 0.2

    async def test_a_start_that_is_cancelled_at_any_moment_leaves_nothing(self, site, backend):
        for _ in range(2):
            began = time.monotonic()
            first = await backend.start("first", Template(site.environment))
            taken = time.monotonic() - began
            await first.stop()
        before = site.leftovers()
        for moment in range(0, 12, min(site.stride, 3)):
            starting = asyncio.create_task(backend.start(f"s{moment}", Template(site.environment)))
            await asyncio.wait([starting], timeout=taken * moment / 12)
            starting.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await (await starting).stop()
        await soon(lambda: set(site.leftovers()) <= set(before))

    async def test_an_environment_that_cannot_start_gives_the_cause(self, site, backend):
        environment = replace(site.environment, preload=("no_such_module",))
        with pytest.raises(CallError, match="no_such_module"):
            await backend.start("one", Template(environment))
