"""Answers a sandbox's `connect` and `socket` calls."""

from __future__ import annotations

import contextlib
import errno
import ipaddress
import os
import socket
import struct
from typing import Any, Callable, NamedTuple

from ..isolation import linux, seccomp
from . import sockets
from .notifications import SystemCall
from .policy import Address, Policy, Target
from .resolver import Answers
from .system_names import SystemNames

_TCP, _MULTIPATH_TCP = 6, 262
_CLOSED, _LISTENING = 7, b"0A"
_LOOPBACK = {4: ipaddress.ip_address("127.0.0.1"), 6: ipaddress.ip_address("::1")}


class Site(NamedTuple):
    """Where the guard runs."""

    names: Callable[[], SystemNames]
    new_socket: Callable[..., socket.socket]
    """Makes a socket that reaches the outside."""
    has_hosts_loopback: bool
    """Whether the guard's loopback is the host's, and so another than the sandbox's."""


class Connector:
    def __init__(
        self, site: Site, policy: Policy | None, answers: Answers, log: Callable[[int, str], None]
    ) -> None:
        """With no policy, everything is allowed. `log` is given the thread that was refused."""
        self._site, self._policy, self._answers, self._log = site, policy, answers, log

    def answer(self, listener: int) -> None:
        try:
            call = SystemCall(listener)
        except (FileNotFoundError, InterruptedError):  # a signal has ended the call
            return
        try:
            if call.number == seccomp.number_of("socket"):
                self._make_datagram_socket(call)
            else:
                with _as_socket(call.copy_descriptor(call.integer(0))) as theirs:
                    self._connect(call, theirs)
        except OSError as error:
            call.fail(error.errno or errno.EIO)

    def _make_datagram_socket(self, call: SystemCall) -> None:
        family, flags, protocol = map(call.integer, range(3))
        if self._policy or protocol > 0xFF:
            return call.proceed()
        with self._site.new_socket(family, socket.SOCK_DGRAM, protocol) as made:
            os.set_blocking(made.fileno(), not flags & os.O_NONBLOCK)
            return call.succeed(call.add_descriptor(made.fileno(), flags & os.O_CLOEXEC))

    def _connect(self, call: SystemCall, theirs: socket.socket) -> None:
        # To proceed is safe: the sandbox's own sockets have no way out, and ours are locked.
        if not _is_unconnected_tcp(theirs):
            return call.proceed()
        if earlier_failure := theirs.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
            return call.fail(earlier_failure)
        given = linux.read_memory(call.thread, call.arguments[1], min(call.integer(2), 28))
        if (found := _parse(given, theirs.family)) is None:
            return _stay_inside(call, theirs)
        address, where = found
        port, is_loopback = where[1], address.is_loopback
        if theirs.getsockopt(socket.SOL_SOCKET, socket.SO_DONTROUTE) or (
            is_loopback and (not self._site.has_hosts_loopback or _listens(call, port))
        ):
            return _stay_inside(call, theirs)
        if not self._is_allowed(call, address, where):
            return _stay_inside(call, theirs) if is_loopback else call.fail(errno.EACCES)
        with self._site.new_socket(theirs.family, socket.SOCK_STREAM) as ours:
            sockets.copy_options(theirs, ours)
            sockets.lock_to_peer(ours, address, port)
            ours.setblocking(False)
            if (code := ours.connect_ex(where)) not in (0, errno.EINPROGRESS):
                return call.fail(code)
            sockets.swap(call, call.integer(0), theirs, ours)
        # A blocking call, carried out on a socket that is connecting, waits for the outcome.
        return call.proceed() if os.get_blocking(theirs.fileno()) else call.fail(errno.EINPROGRESS)

    def _is_allowed(self, call: SystemCall, address: Address, where: tuple[Any, ...]) -> bool:
        if self._policy is None:
            return True
        answered, listed = self._answers.names_of(address), self._site.names().hosts.get(address)
        target = Target(address, where[1], answered, listed or (), _is_own(address))
        if not (is_allowed := self._policy.allows(target)):
            self._log(call.thread, self._policy.refusal_of_connection(target))
        return is_allowed


def _as_socket(descriptor: int) -> socket.socket:
    try:
        return socket.socket(fileno=descriptor)
    except OSError:
        os.close(descriptor)
        raise


def _is_unconnected_tcp(theirs: socket.socket) -> bool:
    is_internet = theirs.family in (socket.AF_INET, socket.AF_INET6)
    is_tcp = theirs.type == socket.SOCK_STREAM and theirs.proto in (_TCP, _MULTIPATH_TCP)
    return is_internet and is_tcp and theirs.getsockopt(_TCP, socket.TCP_INFO, 1)[0] == _CLOSED


def _parse(given: bytes, family: int) -> tuple[Address, tuple[Any, ...]] | None:
    """From a `sockaddr`, the address that packets will go to, and the argument for `connect`."""
    if len(given) < (16 if family == socket.AF_INET else 24):
        return None
    if struct.unpack_from("=H", given)[0] != family:
        return None
    port = int.from_bytes(given[2:4], "big")
    address = ipaddress.ip_address(given[4:8] if family == socket.AF_INET else given[8:24])
    address = getattr(address, "ipv4_mapped", None) or address
    address = _LOOPBACK[address.version] if address.is_unspecified else address
    if family == socket.AF_INET:
        return address, (str(address), port)
    [scope] = struct.unpack("=I", given[24:].ljust(4, b"\0"))
    return address, (f"::ffff:{address}" if address.version == 4 else str(address), port, 0, scope)


def _stay_inside(call: SystemCall, theirs: socket.socket) -> None:
    """A socket of ours, which is being used again after a failure, cannot go back inside."""
    return call.fail(errno.ECONNREFUSED) if sockets.is_locked(theirs) else call.proceed()


def _listens(call: SystemCall, port: int) -> bool:
    """Whether something in the sandbox listens on the port."""
    for table in (f"/proc/{call.thread}/net/tcp", f"/proc/{call.thread}/net/tcp6"):
        with contextlib.suppress(FileNotFoundError), open(table, "rb") as rows:
            next(rows)
            for _, local, _, state, *_ in map(bytes.split, rows):
                if state != _LISTENING:  # listeners come first
                    break
                if int(local[-4:], 16) == port:
                    return True
    return False


def _is_own(address: Address) -> bool:
    """An address of this machine's is its own source. Asking for the route sends nothing."""
    family = socket.AF_INET if address.version == 4 else socket.AF_INET6
    with contextlib.suppress(OSError), socket.socket(family, socket.SOCK_DGRAM) as route:
        if family == socket.AF_INET:  # where the source would be the interface's first address
            route.bind((str(address), 0))
        route.connect((str(address), 9))
        return ipaddress.ip_address(route.getsockname()[0]) == address
    return False
