"""The process that sandboxes are forked from. It confines itself, loads, and forks on request.

An environment's zygote loads its `preload` modules. A parent is a zygote that goes further: it
makes the imports that some functions begin with, or loads one function whole.

A fork request carries the new sandbox's descriptors: its connection, stdout, stderr, a socket for
dialling if it has its own network, and any cgroups to join. No secret comes this way. A parent gets
its function's over a connection of its own, as any sandbox does.
"""

from __future__ import annotations

import contextlib
import json
import os
import select
import socket
import sys
import threading
from typing import Any, NoReturn

from . import stop_signals
from .autopreload.imports import import_ahead
from .control import Control
from .dry_run import dry_run
from .fork import Confinement, ForkSetUp
from .isolation.fallback import Fallback
from .isolation.namespaces import Namespaces
from .isolation.view import mounted_singly
from .python import failures, own_limits
from .python.load_once import LoadedFunction
from .python.preload import preload
from .seeds import noting_generators


class ForkServer:
    def __init__(
        self,
        control: Control,
        confinement: Confinement,
        connection: socket.SocketType | None = None,
        function: LoadedFunction | None = None,
    ) -> None:
        """`connection` is a parent's own, for frames."""
        self._control = control
        self._confinement = confinement
        self._pids: dict[str, int] = {}
        self._names: dict[int, str] = {}
        self._ending: dict[int, tuple[str, int]] = {}
        self._woken, self._wake = socket.socketpair()
        self._wake.setblocking(False)
        own = [control.connection, self._woken, self._wake, *filter(None, [connection])]
        self._set_up = ForkSetUp(confinement, own, function)
        self._set_up.wake_on_exits(self._wake.fileno())

    def run(self) -> None:
        server, woken = self._control.connection.fileno(), self._woken.fileno()
        while True:
            readable, _, _ = select.select([server, woken], [], [])
            if woken in readable:
                os.read(woken, 256)
                self._reap()
            if server in readable:
                for request in self._control.receive():
                    if "signal" in request:
                        self._signal(request["id"], request["signal"])
                    else:
                        self._fork(request)

    def _fork(self, request: dict[str, Any]) -> None:
        waiting, count = self._control.descriptors, request["descriptors"]
        descriptors = waiting[:count]
        try:
            pid = self._confinement.fork()
        except OSError as error:
            os.write(descriptors[2], f"cannot fork: {error}\n".encode())
            self._control.send(event="exited", id=request["id"], code=1)
        else:
            if pid == 0:
                self._set_up.become_sandbox(request, descriptors, waiting[count:])
            self._pids[request["id"]], self._names[pid] = pid, request["id"]
        del waiting[:count]
        for descriptor in descriptors:
            os.close(descriptor)

    def _signal(self, name: str, number: int) -> None:
        if pid := self._pids.get(name):
            # A new fork has no group of its own yet.
            for send in (os.kill, os.killpg):
                with contextlib.suppress(OSError):
                    send(pid, number)

    def _reap(self) -> None:
        with contextlib.suppress(ChildProcessError):
            while (exited := os.waitpid(-1, os.WNOHANG))[0]:
                pid, status = exited
                if name := self._names.pop(pid, None):
                    del self._pids[name]
                    last = self._confinement.clear_up(pid) or pid
                    self._ending[last] = name, os.waitstatus_to_exitcode(status)
                if ended := self._ending.pop(pid, None):
                    self._control.send(event="exited", id=ended[0], code=ended[1])


def _import(settings: dict[str, Any], confinement: Confinement) -> None:
    with noting_generators() if settings["preload"] else contextlib.nullcontext():
        preload(settings["packages"], settings["preload"], own_packages=settings["own_packages"])
    if settings["learned"]:
        import_ahead(settings["learned"], settings["learned_with"])
    if threading.active_count() == 1:
        dry_run(confinement)


def _describe(confinement: Confinement) -> dict[str, Any]:
    """The fields of the server's `Confinement`."""
    found = {
        "missing_seccomp": confinement.missing_seccomp,
        "landlock": confinement.landlock,
        "is_root": confinement.is_root,
    }
    if isinstance(confinement, Namespaces):
        return found | {"held_singly": mounted_singly()}
    return found | {
        "held_singly": confinement.held_singly,
        "checks_attributes": confinement.checks_attributes,
    }


def main(descriptor: str) -> NoReturn:
    sys.dont_write_bytecode = True
    stop_signals.outlast()
    control = Control(int(descriptor))
    settings = control.receive_one()
    connection = socket.socket(fileno=control.descriptors.pop()) if settings["parent_id"] else None
    if guard := settings["guard"]:
        guard["descriptor"] = control.descriptors.pop()
    try:
        kind = Namespaces if settings["namespaces"] else Fallback
        confinement = kind(settings, control.connection)
        confinement.confine_zygote(control.ask_for_id_maps)
        found = _describe(confinement)
    except OSError as error:
        control.send(event="failed", failure=["start_failed", str(error), ""])
        os._exit(1)
    stop_signals.restore_in_children()
    try:
        with own_limits.while_importing(settings["own_memory_limit"]):
            _import(settings, confinement)
    except BaseException as error:
        control.send(event="failed", failure=json.loads(failures.describe(error, "load_failed")))
        os._exit(1)
    try:
        control.send(event="ready", **found)
        function = None
        if connection and settings["loads_function"]:
            function = LoadedFunction(connection, confinement.scratch)
        # Kept until the exit: with its wake-up socket closed, SIGCHLD would print an error, and
        # a parent that prints after the server has gone exits before it has cleared up.
        fork_server = ForkServer(control, confinement, connection, function)
        fork_server.run()
    except ConnectionError:
        pass
    finally:
        confinement.shut_down()
    os._exit(0)
