"""A web server that cannot be reached, or hangs up, because its sandbox is dying."""

import asyncio
import socket

import pytest

from hotplate.engine.backend import Exit, Instance, LoadSpec
from hotplate.engine.core import Engine
from hotplate.model.errors import CallError
from hotplate.model.invocation import Invocation
from hotplate.runtimes.http import session
from tests.engine.in_memory import Pod, _Session
from tests.scheduler.world import function


class Scripted(Instance):
    """Plays the backend, its sandboxes and the loader. Each dial takes the next step."""

    def __init__(self, *steps):
        self._steps, self._servers = list(steps), []

    async def start(self, sandbox_id, template, function=None):
        return self

    async def attach(self, instance, listener):
        return _Session(Pod("", None, None), [])

    def watch(self, listener):
        self._listener = listener

    async def connect(self): ...

    async def claim(self, function):
        return LoadSpec(None, port=80)

    async def dial(self, port):
        reply, exits = self._steps.pop(0)
        if exits:
            asyncio.get_running_loop().call_later(0.01, self._listener.exited)
        if reply is None:
            raise ConnectionRefusedError
        ours, theirs = socket.socketpair()
        theirs.sendall(reply)
        theirs.shutdown(socket.SHUT_WR)
        self._servers.append(theirs)
        return ours

    async def stop(self):
        while self._servers:
            self._servers.pop().close()
        return Exit(3)


OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok", False


async def call(monkeypatch, exit_timeout, *steps):
    monkeypatch.setattr(session, "_EXIT_TIMEOUT", exit_timeout)
    scripted = Scripted(*steps)
    async with Engine(scripted, session.HttpRuntime(scripted)) as engine:
        engine.define(function())
        return (await engine.invoke(Invocation("f"))).body


@pytest.mark.parametrize(("exits", "exit_timeout"), [(True, 3600), (False, 0.01)])
async def test_a_call_that_reached_no_server_goes_to_the_next(monkeypatch, exits, exit_timeout):
    assert await call(monkeypatch, exit_timeout, (None, exits), OK) == b"ok"


@pytest.mark.parametrize(
    ("exits", "exit_timeout", "cause"),
    [(True, 3600, "exited with code 3"), (False, 0.01, "hung up")],
)
async def test_a_hang_up_is_told_as_the_exit_that_follows(monkeypatch, exits, exit_timeout, cause):
    with pytest.raises(CallError, match=cause):
        await call(monkeypatch, exit_timeout, (b"", exits))
