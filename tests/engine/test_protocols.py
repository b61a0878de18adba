"""Backends, runtimes and observers from outside: the smallest, and those of the first release."""

import asyncio
import contextlib
import socket
import sys
from pathlib import Path

import pytest

import hotplate.agent
from hotplate.engine.abilities import GroupOwner, Replicated
from hotplate.engine.backend import Abilities, BaseBackend, Exit, Instance, LoadSpec
from hotplate.engine.core import Engine
from hotplate.model.errors import CallError, ImagePullError, NoExecutableError
from hotplate.model.function import Code, Command, Environment, Function, Handler, Scaling
from hotplate.model.invocation import Invocation
from hotplate.model.limits import Limits
from hotplate.runtimes.agent.session import AgentRuntime
from tests.scheduler.world import ENVIRONMENT, function
from tests.support.recorder import Recorder

AGENT = Path(hotplate.agent.__file__).with_name("__main__.py")


class Subprocess(Instance):
    def __init__(self, process, connection):
        self.location = f"pid {process.pid}"
        self._process, self._connection = process, connection

    async def connect(self):
        return self._connection

    def watch(self, listener):
        self._exit = asyncio.create_task(self._process.wait())
        self._exit.add_done_callback(lambda _: listener.exited())

    async def stop(self):
        with contextlib.suppress(ProcessLookupError):
            self._process.kill()
        return Exit(await self._exit)


class MinimalBackend:
    async def start(self, sandbox_id, template, function=None):
        ours, theirs = socket.socketpair()
        with theirs:
            command = (sys.executable, "-I", AGENT, "python.standalone", str(theirs.fileno()))
            process = await asyncio.create_subprocess_exec(*command, pass_fds=[theirs.fileno()])
        ours.setblocking(False)
        return Subprocess(process, ours)


class MinimalSubclass(MinimalBackend, BaseBackend):
    def __init__(self):
        self.name = "minimal"


@pytest.mark.parametrize(
    ("backend", "name"), [(MinimalBackend, "custom"), (MinimalSubclass, "minimal")]
)
async def test_four_methods_make_a_backend(tmp_path, backend, name):
    (tmp_path / "f.py").write_text(
        "import os\ndef handler(request):\n    return request.text.upper() or os._exit(3)"
    )
    environment = Environment("python", pool_size=0)
    code, scaling = Code("digest", str(tmp_path)), Scaling(pause_after=0)
    wanted = Function("f", "1", Handler("f.py"), environment, code, scaling=scaling)
    async with Engine(backend(), AgentRuntime(Limits())) as engine:
        engine.configure(await engine.backend.fit([wanted], afresh=True))
        await engine.backend.ready_for(environment)
        assert (await engine.invoke(Invocation("f", b"hello"))).body == b"HELLO"
        with pytest.raises(CallError, match="exited with code 3"):
            await engine.invoke(Invocation("f"))
        assert (await engine.invoke(Invocation("f", b"again"))).body == b"AGAIN"
        assert (engine.backend.name, engine.replicas()) == (name, 0)
        assert [(each.active, each.required) for each in engine.backend.protections] == [
            (False, True)
        ]


async def test_errors_that_fronts_tell_apart_reach_the_caller_with_their_types():
    class Unpullable:
        async def start(self, *_):
            raise engine.pulling("image").finish("denied")

    missing = Function("f", "1", Command(("no-such-program",)), ENVIRONMENT, secrets={"A": "such"})
    for backend, kind in ((MinimalBackend(), NoExecutableError), (Unpullable(), ImagePullError)):
        async with Engine(backend, AgentRuntime(Limits())) as engine:
            engine.define(missing)
            for _ in ("waits for the start", "is refused during the back-off"):
                with pytest.raises(kind) as raised:
                    await engine.invoke(Invocation("f"))
                assert "such" not in f"{raised.value} {raised.value.message}"


class Released:
    """A backend, its instance, a runtime and its session, with the members that were released."""

    name = id = location = "released"
    abilities = Abilities(pause=True)
    output_delay = 0.0

    def __init__(self):
        self.heard = []
        self.paused = asyncio.Event()

    async def open(self, listener):
        self.heard.append("open")

    async def prepare(self, environments, functions):
        self.heard.append("prepare")

    async def start(self, sandbox_id, template, function=None):
        return self

    def replicas(self):
        return 2

    def watch(self, listener): ...

    async def connect(self): ...

    async def dial(self, port): ...

    async def claim(self, function):
        return LoadSpec("/code")

    def flush_output(self): ...

    def ran_out_of_memory(self):
        return False

    async def pause(self):
        self.paused.set()

    async def resume(self):
        self.heard.append("resume")

    async def stop(self):
        self.heard.append("stop")
        return Exit(0)

    async def attach(self, instance, listener):
        assert instance is self
        self.listener = listener
        return self

    async def load(self, function, provision):
        self.listener.began_loading()
        self.listener.wrote("stdout", b"loading\n")
        return self

    def send(self, exchange):
        self.listener.has_room()
        self.listener.wrote_late("stdout", b"late\n")
        exchange.log("stdout", b"called\n")
        exchange.reply(200, (), exchange.invocation.body)

    def cancel(self, exchange): ...

    def consumed(self, exchange, size): ...

    async def wind_down(self): ...

    async def close(self, *, read_to_end=None):
        self.heard.append("close" if read_to_end is None else "close session")


async def test_classes_that_were_written_against_the_released_protocols_work():
    released, seen, wanted = Released(), Recorder(), function(pause_after=0.01)
    async with Engine(released, released, [seen]) as engine:
        engine.define(*await engine.backend.fit([wanted]))
        await engine.provide_for([], [])
        await engine.backend.ready_for(ENVIRONMENT)
        assert (await engine.invoke(Invocation("f", b"one"))).body == b"one"
        await released.paused.wait()
        assert (await engine.invoke(Invocation("f", b"two"))).body == b"two"
        assert (engine.backend.name, engine.replicas()) == ("released", 2)
    assert released.heard == ["open", "prepare", "resume", "stop", "close session", "close"]
    assert [record.status for record in seen.records] == [200, 200]
    assert [each.text for each in seen.outputs] == ["loading\n", *["late\n", "called\n"] * 2]


async def test_a_backend_that_lacks_optional_members_is_still_itself_to_its_program():
    released = Released()
    backend = Engine(released, released).backend
    assert isinstance(backend, Released)
    assert isinstance(backend, Replicated)
    assert not isinstance(backend, GroupOwner)
    assert backend == released == backend
    assert backend in {released}
    assert repr(backend) == repr(released)
    backend.name = "renamed"
    assert released.name == "renamed"
    del backend.name
    assert released.name == "released"
    assert backend.protections
    assert "protections" not in vars(released)
    released.protections = []  # as `open` may do
    assert backend.protections == []


async def test_protections_are_not_read_before_the_backend_is_open():
    class Whole(Released):
        fit = ready_for = None

        @property
        def protections(self):
            raise RuntimeError("not open yet")

    whole = Whole()
    assert Engine(whole, whole).backend is whole


async def test_an_instance_may_leave_out_what_its_runtime_never_calls():
    class Unconnected(Instance):
        async def stop(self):
            return Exit(0)

    assert await Unconnected().stop() == Exit(0)
