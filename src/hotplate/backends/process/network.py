"""Connections into sandboxes, and out of those that have a network of their own."""

import asyncio
import contextlib
import os
import signal
import socket
import subprocess
from pathlib import Path

import psutil

from hotplate.backends.sandbox import connect_to
from hotplate.model.errors import CallError, Reason

RESOLVER = "10.0.2.3"
"""The address at which both pasta and slirp4netns answer DNS queries."""

_UP_TIMEOUT = 10.0
# The shell ends the tool when its input closes, which it does however the server ends.
_TIED_TO_STDIN = '"$@" </dev/null & read -r _; kill -9 $!; wait'


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("", 0))
        return int(probe.getsockname()[1])


async def until_readable(connection: socket.socket) -> None:
    loop, readable = asyncio.get_running_loop(), asyncio.Event()
    descriptor = connection.fileno()
    loop.add_reader(descriptor, readable.set)
    try:
        await readable.wait()
    finally:
        loop.remove_reader(descriptor)


async def dial_loopback(port: int) -> socket.socket:
    try:
        return await connect_to(socket.AF_INET, ("127.0.0.1", port))
    except OSError:
        return await connect_to(socket.AF_INET6, ("::1", port))


class Dialer:
    """Has the agent connect inside its network, and pass the connection out."""

    def __init__(self) -> None:
        self._agent, theirs = socket.socketpair()
        self._agent.setblocking(False)
        self.other_end = theirs.detach()
        self._lock = asyncio.Lock()
        self._asked = False

    async def dial(self) -> socket.socket:
        async with self._lock:
            # A dial that was cancelled leaves its answer for the next.
            if not self._asked:
                self._agent.send(b"?")
                self._asked = True
            await until_readable(self._agent)
            self._asked = False
            _, descriptors, _, _ = socket.recv_fds(self._agent, 1, 1)
        if not descriptors:
            raise ConnectionRefusedError
        with contextlib.ExitStack() as stack:
            stack.callback(os.close, descriptors[0])
            connection = socket.socket(fileno=descriptors[0])  # which fails for anything else
            stack.pop_all()
        connection.set_inheritable(False)
        connection.setblocking(False)
        return connection

    def close(self) -> None:
        self._agent.close()


class UserNetwork:
    """pasta or slirp4netns, carrying one sandbox's outbound traffic."""

    def __init__(self, tool: str, pid: int, launcher: int) -> None:
        self._name, self._pid = os.path.basename(tool), pid
        # The launcher is in the user namespace that owns the sandbox's network.
        users, network = f"/proc/{launcher}/ns/user", f"/proc/{pid}/ns/net"
        if self._name == "pasta":
            arguments = ["--foreground", "--quiet", "--config-net", "--no-netns-quit"]
            arguments += ["-t", "none", "-u", "none", "-T", "none", "-U", "none"]  # forward no port
            arguments += ["--dns-forward", RESOLVER, "--userns", users, "--netns", network]
            arguments += ["--runas", "0"] if os.getuid() == 0 else []
        else:
            arguments = ["--configure", "--mtu=65520", f"--userns-path={users}"]
            arguments += ["--netns-type=path", network, "tap0"]
        # systemd signals every process, and these are for the server. The tool inherits the mask.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM, signal.SIGHUP])
        try:
            self._shell = subprocess.Popen(
                ["/bin/sh", "-c", _TIED_TO_STDIN, "uplink", tool, *arguments],
                env={},
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    async def until_up(self) -> None:
        routes = Path(f"/proc/{self._pid}/net/route")
        with contextlib.suppress(TimeoutError, psutil.Error):
            async with asyncio.timeout(_UP_TIMEOUT):
                tool = None
                while not any(
                    line.split()[1] == "00000000" for line in routes.read_text().splitlines()
                ):
                    await asyncio.sleep(0.005)
                    tool = tool or next(iter(psutil.Process(self._shell.pid).children()), None)
                    if tool and tool.status() == psutil.STATUS_ZOMBIE:
                        break
                else:
                    return
        raise CallError(Reason.START_FAILED, f"{self._name} could not give the sandbox a network")

    def close(self) -> None:
        """Ends the tool, and blocks until it has gone."""
        self._shell.communicate()
