"""Runs the path of a first call in the zygote.

The interpreter fills caches and rewrites bytecode as code first runs. Done here, that is done
once, and each sandbox answers sooner and copies fewer shared pages.
"""

from __future__ import annotations

import contextvars
import os
import select
import socket
from importlib.machinery import ModuleSpec, SourceFileLoader
from io import FileIO
from types import ModuleType
from typing import Any

from .. import frames
from . import blocking
from .batching import BatchingChannel
from .channel import SocketChannel
from .jobs import Jobs
from .request import Request
from .serve import await_load, decode

_ROUNDS = 12
_LIKELY_POOLED = 0.01
_SETTINGS = b'{"concurrency": 1, "window": 99, "largest_reply": 99, "variables": {}}'
_CALL = b"id\n0\nGET\n/\nname=value\nHost:localhost"
_SOURCE = (
    b'"""A handler."""\n\ndef handler(request):\n    return {"a": request.query.get("name")}\n'
)


def warm_up() -> None:
    for _ in range(_ROUNDS):
        contextvars.copy_context().run(_once)


def warm_up_fork(server: socket.SocketType) -> None:
    """If the fork waits in a pool, copies ahead the shared pages that a load will write to."""
    if not select.select([server], [], [], _LIKELY_POOLED)[0]:
        decode(_SETTINGS.decode())
        frames.Decoder().feed(frames.encode(frames.LOAD, frames.NO_CALL, b"", _SETTINGS))
        FileIO(os.devnull).close()
        module = ModuleType("warmup")
        module.__spec__ = ModuleSpec("warmup", SourceFileLoader("warmup", os.devnull))
        exec(compile(_SOURCE, "warmup", "exec", 0, True), module.__dict__)


def _once() -> None:
    server, ours = socket.socketpair()
    with server, ours:
        channel = BatchingChannel(SocketChannel(ours))
        server.sendall(frames.encode(frames.LOAD, frames.NO_CALL, b"", _SETTINGS))
        jobs = Jobs(channel, await_load(channel))
        module: dict[str, Any] = {}
        exec(compile(_SOURCE, "warmup", "exec", dont_inherit=True), module)
        server.sendall(frames.encode(frames.CALL, 1, _CALL))
        for job in jobs.receive():
            blocking.answer(job, lambda job: module["handler"](Request(job.meta, job.body)), print)
