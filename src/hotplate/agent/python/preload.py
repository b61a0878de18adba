"""Gets an interpreter ready for any function of its environment."""

from __future__ import annotations

import contextvars
import faulthandler
import gc
import importlib
import os
import select
import site
import socket
import sys
from collections.abc import Iterable
from importlib.machinery import ModuleSpec, SourceFileLoader
from io import FileIO
from types import ModuleType
from typing import Any

from .. import frames
from . import blocking, output
from .batching import BatchingChannel
from .channel import SocketChannel
from .jobs import Jobs
from .request import Request
from .serve import await_load, decode

_ROUNDS = 12
_LIKELY_POOLED = 0.01
_SETTINGS = b'{"concurrency": 1, "window": 99, "largest_reply": 99, "variables": {}}'
_CALL = b"id\n0\nGET\n/\nname=value\nHost:localhost"
_SOURCE = b'"""Text."""\n\ndef handler(request):\n    return {"a": request.query.get("name")}\n'


def preload(packages: str | None, modules: Iterable[str], *, own_packages: bool) -> None:
    """Imports `modules` and warms up. `own_packages` adds the interpreter's site-packages."""
    for folder in packages.split(":") if packages else ():
        site.addsitedir(folder)
    if own_packages:
        site.main()
    else:
        site.setquit()
    output.install()
    sys.meta_path.append(_StandIn())  # last, so that a real `hotplate` comes first
    faulthandler.enable(2)
    for name in modules:
        if name.startswith("/"):
            _import_file(name)
        else:
            importlib.import_module(name)
    warm_up()
    # The collector would otherwise write to every object, and so copy its page, in every fork.
    gc.freeze()


def _import_file(path: str) -> None:
    """Not through `sys.path`: without namespaces, the file's folder cannot be listed."""
    name = os.path.basename(path).removesuffix(".py")
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = path
    SourceFileLoader(name, path).exec_module(module)


def warm_up() -> None:
    """Runs the path of a first call, in which the interpreter fills caches and rewrites bytecode.

    Done once in the zygote, that lets each sandbox answer sooner and copy fewer shared pages.
    """
    for _ in range(_ROUNDS):
        contextvars.copy_context().run(_serve_one_call)


def warm_up_fork(server: socket.SocketType) -> None:
    """If the fork waits in a pool, copies ahead the shared pages that a load will write to."""
    if not select.select([server], [], [], _LIKELY_POOLED)[0]:
        decode(_SETTINGS.decode())
        frames.Decoder().feed(frames.encode(frames.LOAD, frames.NO_CALL, b"", _SETTINGS))
        FileIO(os.devnull).close()
        module = ModuleType("warmup")
        module.__spec__ = ModuleSpec("warmup", SourceFileLoader("warmup", os.devnull))
        exec(compile(_SOURCE, "warmup", "exec", 0, True), module.__dict__)


def _serve_one_call() -> None:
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


class _StandIn:
    """A finder and loader, so that `from hotplate import Request` works with no hotplate."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name == "hotplate" else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module).update(Request=Request, __all__=["Request"], __getattr__=_missing_attribute)


def _missing_attribute(name: str) -> Any:
    raise AttributeError(
        f"hotplate is not among this function's packages, so it has Request alone, and no {name}"
    )
