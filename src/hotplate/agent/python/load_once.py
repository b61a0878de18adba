"""Loads a function in a parent, and gets it ready to serve in each of the parent's forks."""

from __future__ import annotations

import contextlib
import gc
import inspect
import socket
import sys
from functools import partial
from importlib import import_module
from typing import Any, Callable

from .. import fork_hooks, frames, seeds
from ..fork_safety import Inheritance, open_descriptors, relied_on
from . import output, prompts, serve, snapshot_hooks
from .channel import SocketChannel

_FIRST_REQUEST_WORK: list[tuple[str, Callable[[], object]]] = [
    ("anyio", lambda: import_module("anyio._backends._asyncio")),
    ("django.core.handlers.base", lambda: import_module("django.urls").get_resolver().reverse_dict),
    ("fastapi", lambda: import_module("fastapi.telemetry._runtime")),
    # It reads each endpoint's source, for which `inspect` first compiles large patterns.
    ("fastapi", lambda: inspect.getsourcelines(inspect.ismodule)),
]


class LoadedFunction:
    """Making it waits for the server's LOAD frame, and does not return if the load fails."""

    _hook_failure: Exception | None = None

    def __init__(self, connection: socket.SocketType, scratch: str | None) -> None:
        """`scratch` is the parent's temporary folder, if forks cannot be given a copy of it."""
        channel = SocketChannel(connection)  # a batching one could fork with its timer's lock held
        output.connect(channel)
        settings = serve.await_load(channel)
        prompts.skip_breakpoints(settings)
        serve.answer_load(channel, partial(self._load, settings, scratch))
        channel.send(frames.LOADED, frames.NO_CALL)

    def restore(self, *, check: bool) -> None:
        """Runs in a confined fork. With `check`, it raises `Unsafe` for what is lost or shared."""
        output.disconnect()
        self._inheritance.redirect_output()
        fork_hooks.run_in_child()
        if self._collects_garbage:
            gc.enable()
        try:
            snapshot_hooks.after_restore()
        except Exception as error:
            self._hook_failure = error
            return
        if check:
            self._inheritance.check()
        self._inheritance.disconnect()

    def handler(self) -> serve.Handler:
        """A fork's load. It fails if a hook did, which may well succeed in the next fork."""
        if self._hook_failure:
            raise self._hook_failure
        return self._handler

    def _load(self, settings: dict[str, Any], scratch: str | None) -> None:
        descriptors = open_descriptors()
        gc.enable()
        with seeds.noting_generators():
            serve.prepare(settings, has_gateway=False)
            functions = relied_on()
            self._handler = serve.load_handler(settings)
            _prepare_frameworks()
            snapshot_hooks.before_snapshot()
            self._collects_garbage = gc.isenabled()
            gc.disable()
            gc.collect()
        self._inheritance = Inheritance(descriptors, functions, scratch)
        gc.freeze()


def _prepare_frameworks() -> None:
    """Does the work that frameworks leave to their first request, which each fork would repeat."""
    for framework, prepare in _FIRST_REQUEST_WORK:
        if framework in sys.modules:
            with contextlib.suppress(Exception):  # which is for that request to report
                prepare()
