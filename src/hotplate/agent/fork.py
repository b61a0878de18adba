"""What a zygote's fork does to become a sandbox."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import gc
import os
import signal
import socket
import traceback
from collections.abc import Sequence
from typing import Any, NoReturn, Union

from . import fork_hooks
from .autopreload.imports import run_probe
from .fork_safety import Unsafe
from .hello import READY, UNSAFE
from .isolation.fallback import Fallback
from .isolation.namespaces import Namespaces
from .python.channel import SocketChannel
from .python.load_once import LoadedFunction
from .python.preload import warm_up_fork
from .python.serve import serve
from .python.web_server import ServerProcess
from .seeds import reseed

Confinement = Union[Namespaces, Fallback]

_LONGEST_REASON = 4000


class ForkSetUp:
    """Made in the zygote, and used in each fork. `own` are the sockets that no fork may keep."""

    def __init__(
        self,
        confinement: Confinement,
        own: Sequence[socket.SocketType],
        function: LoadedFunction | None,
    ) -> None:
        self._confinement = confinement
        self._own = own
        self._function = function
        self._earlier_wakeup, self._earlier_handler = -1, _signal.SIG_DFL

    def wake_on_exits(self, descriptor: int) -> None:
        """Has the zygote hear of its children's exits, in a way that each fork undoes."""
        self._earlier_wakeup = signal.set_wakeup_fd(descriptor, warn_on_full_buffer=False)
        # The public function converts to enums, which would copy seventy shared pages in a fork.
        self._earlier_handler = _signal.signal(_signal.SIGCHLD, lambda *_: None) or _signal.SIG_DFL

    def become_sandbox(
        self, request: dict[str, Any], descriptors: list[int], of_others: list[int]
    ) -> NoReturn:
        """`of_others` are descriptors that came for later forks."""
        try:
            connection, stdout, stderr, *cgroups = descriptors
            dialler = cgroups.pop(0) if request["dialler"] else None
            if guard := request.get("guard"):
                guard["descriptor"] = cgroups.pop(0)
            os.dup2(stdout, 1)
            os.dup2(stderr, 2)
            for cgroup in cgroups:
                os.write(cgroup, b"0")
            os.setsid()
            _signal.set_wakeup_fd(self._earlier_wakeup)
            _signal.signal(_signal.SIGCHLD, self._earlier_handler)
            for each in self._own:
                socket.SocketType.close(each)
            for descriptor in (stdout, stderr, *cgroups, *of_others):
                os.close(descriptor)
            os.set_inheritable(connection, False)
            if dialler is not None:
                os.set_inheritable(dialler, False)
            self._confinement.confine_fork(request)
            if request["agent"]:
                os.set_inheritable(connection, True)
                _execute([*request["agent"], str(connection)])
            self._run(request, socket.SocketType(fileno=connection), dialler)
        except OSError as error:
            os.write(2, f"{error}\n".encode())
        except BaseException:
            os.write(2, traceback.format_exc().encode())
        finally:
            os._exit(1)

    def _run(self, request: dict[str, Any], server: socket.SocketType, dialler: int | None) -> None:
        function = self._function
        reseed()
        if function is None:
            fork_hooks.run_in_child()
            gc.enable()
        else:
            try:
                function.restore(check=request["check"])
            except Unsafe as error:
                server.sendall(UNSAFE + f"it {error}".encode(errors="replace")[:_LONGEST_REASON])
                return
        server.sendall(READY + b"%d" % os.getpid())
        if "program" in request:
            _execute(request["program"])
        if "trial" in request:
            run_probe(server)
            os._exit(0)
        ahead = ServerProcess(**request["server"]) if request["server"] else None
        if function is None:
            warm_up_fork(server)
        serve(SocketChannel(server), dialler, ahead, function.handler if function else None)


def _execute(argv: list[str]) -> NoReturn:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and that is inherited
    os.execv(argv[0], argv)
