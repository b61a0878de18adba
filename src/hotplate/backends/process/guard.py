"""The network guard's process, as the server sees it. See docs/contributing/egress.md."""

import asyncio
import logging
import os
import socket
import subprocess
from collections.abc import Callable
from typing import Any

import psutil

from hotplate.aio.tasks import Tasks, finish_in_thread
from hotplate.artifacts.bundle import AGENT, base_python
from hotplate.backends.egress import guard_policy
from hotplate.backends.process.control import ZygoteControl
from hotplate.backends.process.pipes import OutputPipes
from hotplate.backends.process.zygote import can_drop_root
from hotplate.backends.sandbox import NOBODY, with_last_line
from hotplate.model.function import Template
from hotplate.model.network import allowed

log = logging.getLogger(__name__)


def needs_guard(template: Template) -> bool:
    return template.hides_ports or allowed(template.network) is not None


class Guard:
    """It starts when a sandbox first needs it, and again if it has ended."""

    def __init__(self) -> None:
        self._control: ZygoteControl | None = None
        self._on_loss: set[Callable[[], None]] = set()
        self._tasks = Tasks()

    def attach(
        self, template: Template, stderr: int, on_loss: Callable[[], None]
    ) -> tuple[socket.socket, dict[str, Any]]:
        """A connection and settings for a new sandbox, whose refusals are written to `stderr`.

        Until `detach`, `on_loss` is called if the guard ends, since the sandbox can then connect
        to nothing. Raises `OSError`.
        """
        self._control = control = self._control or self._start()
        policy = guard_policy(template.network)
        ours, theirs = socket.socketpair()
        with ours:
            own_stderr = os.dup(stderr)
            control.send({"policy": policy}, [ours.detach(), own_stderr])
        self._on_loss.add(on_loss)
        return theirs, {"restricted": policy is not None, "ipv6": _has_ipv6()}

    def detach(self, on_loss: Callable[[], None]) -> None:
        self._on_loss.discard(on_loss)

    async def close(self) -> None:
        control, self._control = self._control, None
        if control:
            control.close()
        await self._tasks.join()

    def _start(self) -> ZygoteControl:
        ours, theirs = socket.socketpair()
        output, closed = OutputPipes(), asyncio.Event()
        user = NOBODY if can_drop_root() else os.getuid()
        arguments = ["egress.host", str(theirs.fileno()), str(user)]
        try:
            with theirs:
                process = subprocess.Popen(
                    [base_python(), "-I", "-S", "-B", AGENT / "__main__.py", *arguments],
                    env={},
                    cwd="/",
                    stdin=subprocess.DEVNULL,
                    stdout=output.write_ends[0],
                    stderr=output.write_ends[1],
                    pass_fds=[theirs.fileno()],
                    start_new_session=True,  # Ctrl-C is for the server, which drains first
                )
        except OSError:
            ours.close()
            output.close()
            raise
        output.close_write_ends()
        self._tasks.spawn(self._watch(process, output, closed), "the network guard")
        return ZygoteControl(ours, lambda _: None, closed.set)

    async def _watch(
        self, process: subprocess.Popen[bytes], output: OutputPipes, closed: asyncio.Event
    ) -> None:
        await closed.wait()
        if self._control:
            self._control = None
            message = "the network guard has ended, so its sandboxes are replaced"
            log.warning("%s", with_last_line(message, output.read_tail().strip()))
        while self._on_loss:
            self._on_loss.pop()()
        output.close()
        process.kill()
        await finish_in_thread(process.wait)


def _has_ipv6() -> bool:
    """As glibc judges it, for which any address but localhost's counts."""
    addresses = (each for of_one in psutil.net_if_addrs().values() for each in of_one)
    return any(each.family == socket.AF_INET6 and each.address != "::1" for each in addresses)
