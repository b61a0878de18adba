"""The process that sandboxes are forked from. It confines itself, loads, and forks on request.

An environment's zygote loads its `preload` modules. A parent is a zygote that goes further: it
makes the imports that some functions begin with, or loads one function whole.

The server talks to it in lines of JSON. A fork request carries the new sandbox's descriptors:
its connection, stdout, stderr, a socket for dialling if it has its own network, and any cgroups
to join. A function's secrets come only over a parent's own connection for frames.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import contextlib
import gc
import json
import os
import select
import signal
import socket
import sys
import threading
import traceback
from typing import Any, NoReturn

from . import fork_hooks, hello
from .autopreload.imports import import_ahead, run_probe
from .fork_safety import Unsafe
from .isolation.fallback import Fallback
from .isolation.namespaces import Namespaces
from .python import failures, output, own_limits
from .python.channel import SocketChannel
from .python.load_once import LoadedFunction
from .python.preload import preload, warm_up_fork
from .python.serve import serve
from .python.web_server import ServerProcess
from .seeds import reseed

_decode = json.JSONDecoder().raw_decode
_DESCRIPTOR_SPACE = socket.CMSG_SPACE(64 * 4)
_CLOSE_ON_EXEC = int(getattr(socket, "MSG_CMSG_CLOEXEC", 0))
_LONGEST_REASON = 4000


class Control:
    """The connection to the server."""

    def __init__(self, descriptor: int) -> None:
        # It comes with its number in the server, which may be too high for `select`.
        self.connection = socket.socket(fileno=os.dup(descriptor))
        os.close(descriptor)
        self.connection.setblocking(True)
        self.connection.set_inheritable(False)
        self.descriptors: list[int] = []
        self._unread = b""

    def send(self, **message: Any) -> None:
        self.connection.sendall(json.dumps(message).encode() + b"\n")

    def receive(self) -> list[dict[str, Any]]:
        """Waits for some bytes, and returns the messages that they complete."""
        data, extras, _, _ = self.connection.recvmsg(4096, _DESCRIPTOR_SPACE, _CLOSE_ON_EXEC)
        if not data:
            raise ConnectionResetError
        for _, _, descriptors in extras:
            self.descriptors += memoryview(descriptors).cast("i")
        *lines, self._unread = (self._unread + data).split(b"\n")
        return [_decode(line.decode())[0] for line in lines]

    def receive_one(self) -> dict[str, Any]:
        while not (messages := self.receive()):
            pass
        return messages[0]

    def ask_for_id_maps(self) -> None:
        self.send(event="map_ids")
        self.receive_one()


class ForkServer:
    def __init__(
        self,
        control: Control,
        confinement: Namespaces | Fallback,
        connection: socket.SocketType | None = None,
        function: LoadedFunction | None = None,
    ) -> None:
        """`connection` is a parent's own, for frames."""
        self._control = control
        self._connection = connection
        self._function = function
        self._confinement = confinement
        self._pids: dict[str, int] = {}
        self._names: dict[int, str] = {}
        self._ending: dict[int, tuple[str, int]] = {}
        self._woken, self._wake = os.pipe()
        os.set_blocking(self._wake, False)
        self._earlier_wakeup = signal.set_wakeup_fd(self._wake, warn_on_full_buffer=False)
        # The public function converts to enums, which would copy seventy shared pages in a fork.
        self._earlier_handler = _signal.signal(_signal.SIGCHLD, lambda *_: None) or _signal.SIG_DFL

    def run(self) -> None:
        server = self._control.connection.fileno()
        while True:
            readable, _, _ = select.select([server, self._woken], [], [])
            if self._woken in readable:
                os.read(self._woken, 4096)
                self._reap()
            if server in readable:
                for request in self._control.receive():
                    if "signal" in request:
                        self._signal(request["id"], request["signal"])
                    else:
                        self._fork(request)

    def _fork(self, request: dict[str, Any]) -> None:
        waiting = self._control.descriptors
        descriptors = [waiting.pop(0) for _ in range(request["descriptors"])]
        try:
            pid = self._confinement.fork()
        except OSError as error:
            os.write(descriptors[2], f"cannot fork: {error}\n".encode())
            self._control.send(event="exited", id=request["id"], code=1)
        else:
            if pid == 0:
                self._become_sandbox(request, *descriptors)
            self._pids[request["id"]], self._names[pid] = pid, request["id"]
        for descriptor in descriptors:
            os.close(descriptor)

    def _become_sandbox(
        self, request: dict[str, Any], connection: int, stdout: int, stderr: int, *more: int
    ) -> NoReturn:
        try:
            dialler, cgroups = (more[0], more[1:]) if request["dialler"] else (None, more)
            os.dup2(stdout, 1)
            os.dup2(stderr, 2)
            for cgroup in cgroups:
                os.write(cgroup, b"0")
            os.setsid()
            signal.set_wakeup_fd(self._earlier_wakeup)
            _signal.signal(_signal.SIGCHLD, self._earlier_handler)
            socket.SocketType.close(self._control.connection)
            if self._connection:
                output.disconnect()
                self._connection.close()
            inherited = (self._woken, self._wake, *self._control.descriptors)
            for descriptor in (stdout, stderr, *cgroups, *inherited):
                os.close(descriptor)
            os.set_inheritable(connection, False)
            if dialler is not None:
                os.set_inheritable(dialler, False)
            self._confinement.confine_fork(request)
            if agent := request.get("agent"):
                os.set_inheritable(connection, True)
                _execute([*agent, str(connection)])
            server = socket.SocketType(fileno=connection)
            self._restore(request, server)
            server.sendall(hello.READY + str(os.getpid()).encode())
            if program := request.get("program"):
                _execute(program)
            if "trial" in request:
                run_probe(server)
                os._exit(0)
            ahead = ServerProcess(**request["server"]) if request.get("server") else None
            handler = self._function.handler if self._function else None
            if handler is None:
                warm_up_fork(server)
            serve(SocketChannel(server), dialler, ahead, handler)
        except OSError as error:
            os.write(2, f"{error}\n".encode())
        except BaseException:
            os.write(2, traceback.format_exc().encode())
        finally:
            os._exit(1)

    def _restore(self, request: dict[str, Any], server: socket.SocketType) -> None:
        """Makes what the zygote has loaded this fork's own."""
        fork_hooks.release()
        reseed()
        fork_hooks.run_in_child()
        if self._function is None:
            gc.enable()
            return
        try:
            self._function.restore(check=request["check"])
        except Unsafe as error:
            server.sendall(hello.UNSAFE + f"it {error}".encode(errors="replace")[:_LONGEST_REASON])
            os._exit(1)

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


def _execute(argv: list[str]) -> NoReturn:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and that is inherited
    os.execv(argv[0], argv)


def _import(settings: dict[str, Any]) -> None:
    preload(settings["packages"], settings["preload"], own_packages=settings["own_packages"])
    if settings["learned"]:
        import_ahead(settings["learned"], settings["learned_with"])
    if threading.active_count() > 1:
        fork_hooks.release()


def main(descriptor: str) -> NoReturn:
    sys.dont_write_bytecode = True
    control = Control(int(descriptor))
    settings = control.receive_one()
    connection = socket.socket(fileno=control.descriptors.pop()) if settings["parent_id"] else None
    try:
        kind = Namespaces if settings["namespaces"] else Fallback
        confinement = kind(settings, control.connection)
        confinement.confine_zygote(control.ask_for_id_maps)
    except OSError as error:
        control.send(event="failed", failure=["start_failed", str(error), ""])
        os._exit(1)
    try:
        with own_limits.while_importing(settings["own_memory_limit"]):
            _import(settings)
    except BaseException as error:
        control.send(event="failed", failure=json.loads(failures.describe(error, "load_failed")))
        os._exit(1)
    try:
        control.send(
            event="ready",
            missing_seccomp=confinement.missing_seccomp,
            landlock=confinement.landlock,
            is_root=confinement.is_root,
        )
        function = None
        if connection and settings["loads_function"]:
            function = LoadedFunction(connection, confinement.scratch)
        ForkServer(control, confinement, connection, function).run()
    except ConnectionError:
        pass
    finally:
        confinement.shut_down()
    os._exit(0)
