"""`--backend subprocess`: each sandbox is a plain child process, with no isolation at all."""

import asyncio
import contextlib
import socket
import sys
from pathlib import Path

from hotplate import agent
from hotplate.backends.plugin import BackendPlugin
from hotplate.engine.backend import Backend, Exit, Instance

AGENT = sys.executable, "-I", Path(agent.__file__).with_name("__main__.py"), "python.standalone"
"""hotplate's Python agent, which loads a function and serves its calls on an inherited socket."""


class SubprocessBackend(Backend):
    async def start(self, sandbox_id, template, function=None):
        ours, theirs = socket.socketpair()
        with theirs:
            process = await asyncio.create_subprocess_exec(
                *AGENT, str(theirs.fileno()), pass_fds=[theirs.fileno()]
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
