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

from .. import frames, seeds
from ..fork_safety import Inheritance, open_descriptors, relied_on
from . import output, prompts, serve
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

    handler: Callable[..., Any]

    def __init__(self, connection: socket.SocketType, scratch: str | None) -> None:
        """`scratch` is the parent's temporary folder, if forks cannot be given a copy of it."""
        channel = SocketChannel(connection)  # a batching one could fork with its timer's lock held
        output.connect(channel)
        settings = serve.await_load(channel)
        prompts.set_up(channel, settings | {"terminal": False})
        serve.answer_load(channel, partial(self._load, settings, scratch))
        channel.send(frames.LOADED, frames.NO_CALL)

    def restore(self, *, check: bool) -> None:
        """Runs in a confined fork. With `check`, it raises `Unsafe` for what is lost or shared."""
        if self._collects_garbage:
            gc.enable()
        for hook, arguments, keywords in _aws_hooks("get_after_restore"):
            hook(*arguments, **keywords)
        if check:
            self._inheritance.check()
        self._inheritance.disconnect()

    def _load(self, settings: dict[str, Any], scratch: str | None) -> None:
        descriptors, functions = open_descriptors(), relied_on()
        gc.enable()
        with seeds.noting_generators():
            serve.prepare(settings, has_gateway=False)
            self.handler = serve.load_handler(settings)
            _prepare_frameworks()
            for hook, arguments, keywords in reversed(_aws_hooks("get_before_snapshot")):
                hook(*arguments, **keywords)
            self._collects_garbage = gc.isenabled()
            gc.disable()
            gc.collect()
        self._inheritance = Inheritance(descriptors, functions, scratch)
        gc.freeze()


def _aws_hooks(getter: str) -> list[Any]:
    module = sys.modules.get("snapshot_restore_py")
    return list(getattr(module, getter)()) if module else []


def _prepare_frameworks() -> None:
    """Does the work that frameworks leave to their first request, which each fork would repeat."""
    for framework, prepare in _FIRST_REQUEST_WORK:
        if framework in sys.modules:
            with contextlib.suppress(Exception):  # which is for that request to report
                prepare()
