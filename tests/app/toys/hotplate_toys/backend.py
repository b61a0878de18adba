"""`--backend subprocess`: each sandbox is a plain child process, with no isolation at all."""

import asyncio
import contextlib
import socket
import sys

from hotplate.backends.plugin import BackendPlugin
from hotplate.engine.backend import Backend, Exit, Instance

AGENT = """
import socket, sys
from hotplate.agent.python.channel import SocketChannel
from hotplate.agent.python.serve import serve
serve(SocketChannel(socket.socket(fileno=int(sys.argv[1]))), None)
"""
"""Runs hotplate's Python agent on an inherited socket. It loads a function and serves its calls."""


class SubprocessBackend(Backend):
    async def start(self, sandbox_id, template, function=None):
        ours, theirs = socket.socketpair()
        with theirs:
            process = await asyncio.create_subprocess_exec(
                sys.executable, "-c", AGENT, str(theirs.fileno()), pass_fds=[theirs.fileno()]
            )
        ours.setblocking(False)
        return SubprocessInstance(process, ours)


class SubprocessInstance(Instance):
    def __init__(self, process, connection):
        self._process, self._connection = process, connection
        self._exit = asyncio.create_task(process.wait())

    async def connect(self):
        return self._connection

    def watch(self, listener):
        self._exit.add_done_callback(lambda _: listener.exited())

    async def stop(self):
        with contextlib.suppress(ProcessLookupError):
            self._process.kill()
        return Exit(await self._exit)


plugin = BackendPlugin(lambda settings, folders: SubprocessBackend())
