"""Runs a fork's path in the zygote, as far as the end of a first call, with no effect.

On its first runs of some code, the interpreter fills caches and rewrites bytecode. A fork that did
so would copy seventy more of the pages that it shares. So the zygote runs that very code ahead,
with each system call that would change the process replaced by one that does nothing.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import contextlib
import contextvars
import gc
import json
import os
import socket
import sys
from collections.abc import Iterator
from typing import Any, NoReturn

from . import frames
from .fork import Confinement, ForkSetUp
from .isolation import linux
from .python import output

_ROUNDS = 8
"""Python 3.11 rewrites a function's bytecode on its eighth call."""
_NAME = "_hotplate_dry_run"
_SOURCE = "def handler(request):\n    return {'a': request.query.get('name')}\n"
_CALL = frames.encode(frames.CALL, 1, b"id\n0\nGET\n/\nname=value\nHost:localhost")
_REQUEST = {"id": _NAME, "network": "host"} | dict.fromkeys(
    ("dialler", "agent", "server", "tmp_size")
)
_SETTINGS = {
    "concurrency": 1,
    "window": 99,
    "largest_reply": 99,
    "variables": {_NAME: ""},
    "link_code_in": None,
    "files": {},
    "limits": {},
    "kind": "handler",
    "file": f"{_NAME}.py",
    "attribute": "handler",
}
_CHANGING = (
    (os, "chdir close dup2 mkdir open set_inheritable setsid symlink write"),
    (_signal, "set_wakeup_fd signal"),
    (linux.libc, "capset mount prctl setns syscall unshare"),
    (gc, "enable"),
)


class _Exit(BaseException):
    pass


def dry_run(confinement: Confinement) -> None:
    """For a zygote with one thread."""
    folder = confinement.scratch or "/tmp"
    load = frames.encode(frames.LOAD, 0, b"", json.dumps(_SETTINGS | {"code": folder}).encode())
    with open(file := f"{folder}/{_NAME}.py", "w") as source:
        source.write(_SOURCE)
    for _ in range(_ROUNDS):
        # Datagrams, so that each frame is read by itself. An empty one is like the server leaving.
        server, ours = socket.socketpair(type=socket.SOCK_DGRAM)
        connection = ours.detach()
        with server, _without_effect(), contextlib.suppress(_Exit):
            for message in (load, _CALL, b""):
                server.send(message)
            become_sandbox = ForkSetUp(confinement, [server.dup()], None).become_sandbox
            contextvars.copy_context().run(become_sandbox, _REQUEST, [connection, 1, 2, 0], [])
        with contextlib.suppress(OSError):  # it is closed already if the run got that far
            os.close(connection)
    os.remove(file)
    gc.freeze()


@contextlib.contextmanager
def _without_effect() -> Iterator[None]:
    path, variables, breakpoint_hook = list(sys.path), dict(os.environ), sys.breakpointhook
    replaced = [(owner, name, _nothing) for owner, names in _CHANGING for name in names.split()]
    with contextlib.ExitStack() as stack:
        for owner, name, stand_in in (*replaced, (os, "listdir", _no_files), (os, "_exit", _exit)):
            stack.callback(setattr, owner, name, getattr(owner, name, None))
            setattr(owner, name, stand_in)
        yield
    output.disconnect()
    sys.path[:], sys.breakpointhook = path, breakpoint_hook
    sys.modules.pop(_NAME, None)
    os.environ.pop(_NAME, None)
    os.environ.update(variables)


def _nothing(*_: Any, **__: Any) -> int:
    return 0


def _no_files(_: str) -> list[str]:
    return []


def _exit(_: int) -> NoReturn:
    raise _Exit
