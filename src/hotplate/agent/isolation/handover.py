"""How a sandbox gives the guard its filter's listener, and the sockets of its DNS server."""

from __future__ import annotations

import contextlib
import errno
import os
import socket
from collections.abc import Collection, Iterator
from typing import NamedTuple

from . import seccomp

RESOLVER = "127.0.0.1"
HOSTS_LOOPBACK = "127.0.0.254"
"""It stands for the host's 127.0.0.1, even at a port on which the sandbox listens too."""
IN_A_CONTAINER = "\0hotplate-guard"
"""The abstract socket at which a container's guard waits."""

_DNS = (RESOLVER, 53)
_LISTENER, _DNS_SOCKETS, _STDERR = b"l", b"d", b"e"


class Given(NamedTuple):
    network: int
    """The inode of the sandbox's network namespace."""
    listener: int | None
    dns: list[socket.socket]
    stderr: int | None


def with_resolver(resolv_conf: str, address: str) -> str:
    kept = (line for line in resolv_conf.splitlines() if not line.startswith("nameserver"))
    return "\n".join([*kept, f"nameserver {address}", ""])


def dns_sockets() -> list[socket.socket]:
    datagrams = socket.socket(type=socket.SOCK_DGRAM)
    datagrams.bind(_DNS)
    return [datagrams, socket.create_server(_DNS)]


def give(guard: int, calls: Collection[str], *, dns: bool = False, stderr: bool = False) -> None:
    """Has the guard answer these system calls, and closes the connection to it. Raises `OSError`.

    With `dns`, the guard answers queries at `RESOLVER`. With `stderr`, it is sent that too.
    """
    parts, descriptors = b"n", [os.open("/proc/self/ns/net", os.O_RDONLY)]
    if dns:  # before the filter, which nobody answers yet
        parts += _DNS_SOCKETS
        descriptors += [each.detach() for each in dns_sockets()]
    if calls:
        parts += _LISTENER
        descriptors.append(seccomp.Notifier(calls).listen())
    if stderr:
        parts += _STDERR
        descriptors.append(os.dup(2))
    with socket.socket(fileno=guard) as connection:
        socket.send_fds(connection, [parts], descriptors)
    _close(descriptors)
    try:
        with socket.socket(type=socket.SOCK_DGRAM) as trial:
            trial.connect(_DNS)  # which sends nothing, and fails unless the guard can do its work
    except OSError as error:
        is_unheard = error.errno == errno.ENOSYS
        cause = "it has ended, or is out of file descriptors" if is_unheard else error.strerror
        raise OSError(f"the network guard cannot act for a sandbox: {cause}") from None


@contextlib.contextmanager
def take(sandbox: socket.socket) -> Iterator[Given]:
    """Raises `OSError` or `IndexError` unless the sandbox sent what `give` does."""
    parts, descriptors, _, _ = socket.recv_fds(sandbox, 4, 5)
    sandbox.close()
    with contextlib.ExitStack() as stack:
        stack.callback(_close, descriptors)
        network = os.fstat(descriptors[0]).st_ino
        os.close(descriptors.pop(0))
        dns = [
            stack.enter_context(socket.socket(fileno=descriptors.pop(0)))
            for _ in range(2 if _DNS_SOCKETS in parts else 0)
        ]
        listener = descriptors[0] if _LISTENER in parts else None
        yield Given(network, listener, dns, descriptors[-1] if _STDERR in parts else None)


def _close(descriptors: list[int]) -> None:
    for descriptor in descriptors:
        os.close(descriptor)
