"""Answers a sandbox's `connect`, `listen`, `bind` and `socket` calls."""

from __future__ import annotations

import contextlib
import errno
import ipaddress
import os
import socket
import struct
import threading
from functools import partial
from typing import Any, Callable, NamedTuple

from ..isolation import handover, linux, seccomp
from ..isolation.notifications import SystemCall
from . import connecting, dns, other_sockets, sockets
from .policy import Address, Policy, Target
from .resolver import Answers
from .system_names import SystemNames

_TCP, _MULTIPATH_TCP = 6, 262
_CLOSED, _LISTENING = 7, b"0A"
_LONGEST_BACKLOG = 2**31 - 1
_MOST_BLOCKING = 256
"""Each blocking `connect` takes a thread of the guard's until it ends."""
_LOOPBACK = {4: ipaddress.ip_address("127.0.0.1"), 6: ipaddress.ip_address("::1")}
_HOSTS_LOOPBACK = ipaddress.ip_address(handover.HOSTS_LOOPBACK)
_INTERNET = (socket.AF_INET, socket.AF_INET6)

Respond = Callable[[], None]


class Site(NamedTuple):
    """Where the guard runs."""

    names: Callable[[], SystemNames]
    new_socket: Callable[..., socket.socket]
    """Makes a socket that reaches the outside."""
    is_outside: Callable[[socket.socket], bool]
    """Whether `new_socket` made it."""
    locks_sockets: bool
    """Whether they have to be locked to their peers, as no Landlock rule stops `connect`."""
    has_hosts_loopback: bool
    """Whether the guard's loopback is the host's, and so another than the sandbox's."""
    connects_every_socket: bool = False
    """Whether the kernel may carry out no `connect`, as there is neither that rule nor a lock."""


class Connector:
    def __init__(
        self, site: Site, policy: Policy | None, answers: Answers, log: Callable[[int, str], None]
    ) -> None:
        """With no policy, everything is allowed. `log` is given the thread that was refused."""
        self._site, self._policy, self._answers, self._log = site, policy, answers, log
        self._waiting = threading.Semaphore(_MOST_BLOCKING)
        self._ever_listened = {dns.PORT}
        """Ports. To ask the kernel who listens now takes milliseconds."""
        self._has_moved_a_port = False
        self._acts = {
            seccomp.number_of("connect"): self._connect,
            seccomp.number_of("listen"): self._listen,
            seccomp.number_of("bind"): self._bind,
        }

    def answer(self, listener: int) -> None:
        try:
            call = SystemCall(listener)
        except (FileNotFoundError, InterruptedError):  # a signal has ended the call
            return
        # The answer comes only once our copies are closed, or a socket could outlive its `close`.
        try:
            if call.number == seccomp.number_of("socket"):
                respond = self._make_datagram_socket(call)
            else:
                with _as_socket(call.copy_descriptor(call.integer(0))) as theirs:
                    respond = self._acts[call.number](call, theirs)
        except OSError as error:
            respond = partial(call.finish, error.errno or errno.EIO)
        respond()

    def _make_datagram_socket(self, call: SystemCall) -> Respond:
        family, flags, protocol = map(call.integer, range(3))
        if self._policy or protocol > 0xFF:
            return call.proceed
        with self._site.new_socket(family, socket.SOCK_DGRAM, protocol) as made:
            os.set_blocking(made.fileno(), not flags & os.O_NONBLOCK)
            return partial(call.finish, 0, call.add_descriptor(made.fileno(), flags & os.O_CLOEXEC))

    def _listen(self, call: SystemCall, theirs: socket.socket) -> Respond:
        if self._site.is_outside(theirs):
            raise OSError(errno.EACCES, "it would listen on the host's network")
        theirs.listen(min(call.integer(1), _LONGEST_BACKLOG))
        if _is_tcp(theirs):
            self._ever_listened.add(theirs.getsockname()[1])
        return call.finish

    def _bind(self, call: SystemCall, theirs: socket.socket) -> Respond:
        """An outside socket gets no port of its choice. To refuse would hang resolvers that keep
        trying random ones."""
        if not (theirs.family in _INTERNET and self._site.is_outside(theirs)):
            return call.proceed
        host, port, *rest = _read_address(call, theirs.family)
        theirs.bind((host, 0, *rest))
        if port and not self._has_moved_a_port:
            self._has_moved_a_port = True
            given = f"hotplate bound port {theirs.getsockname()[1]} in place of {port}"
            self._log(call.thread, f"{given}, as a web server may not listen on the host's network")
        return call.finish

    def _connect(self, call: SystemCall, theirs: socket.socket) -> Respond:
        if not _is_tcp(theirs):
            if self._policy and self._site.connects_every_socket:
                other_sockets.connect(call, theirs)
                return call.finish
            # Another thread may swap the descriptor meanwhile, hence the lock or the Landlock rule.
            return call.proceed
        where = _read_address(call, theirs.family)
        address = _destination(where[0])
        is_marked = theirs.getsockopt(socket.SOL_SOCKET, socket.SO_DONTROUTE)
        inside = address if is_marked else self._inside(call, address, where[1])
        address = inside or (_LOOPBACK[4] if address == _HOSTS_LOOPBACK else address)
        is_mapped = theirs.family == socket.AF_INET6 and address.version == 4
        where = (f"::ffff:{address}" if is_mapped else str(address), *where[1:])
        if inside:
            if self._site.is_outside(theirs):
                raise OSError(errno.ECONNREFUSED, "a socket that has been outside cannot go back")
            return self._carry_out(call, theirs, where)
        if not self._is_allowed(call, address, where):
            # A program that waits for its own server to listen expects to be refused.
            raise OSError(errno.ECONNREFUSED if address.is_loopback else errno.EACCES, "refused")
        if theirs.getsockopt(_TCP, socket.TCP_INFO, 1)[0] != _CLOSED:
            return self._carry_out(call, theirs, where)  # which tells how an earlier call is doing
        if earlier_failure := theirs.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
            raise OSError(earlier_failure, "an earlier call has failed")
        with self._site.new_socket(theirs.family, socket.SOCK_STREAM) as ours:
            sockets.copy_options(theirs, ours)
            if self._policy and self._site.locks_sockets:
                sockets.lock_to_peer(ours, address, where[1])
            sockets.swap(call, call.integer(0), theirs, ours)
            return self._carry_out(call, ours, where)

    def _inside(self, call: SystemCall, address: Address, port: int) -> Address | None:
        """Where to connect to within the sandbox, if it means a server of its own."""
        if not self._site.has_hosts_loopback:
            return address if address.is_loopback or _is_own(address) else None
        if port not in self._ever_listened or address == _HOSTS_LOOPBACK:
            return None
        if (address.is_loopback or _is_own(address)) and _listens(call, port):
            return address if address.is_loopback else _LOOPBACK[address.version]
        return None

    def _carry_out(
        self, call: SystemCall, shared: socket.socket, where: tuple[Any, ...]
    ) -> Respond:
        """Connects to our own copy of the address, which the caller cannot change any more."""
        error = connecting.step(shared, where)
        if error not in connecting.UNDER_WAY or not os.get_blocking(shared.fileno()):
            return partial(call.finish, error)
        copy = socket.socket(fileno=os.dup(shared.fileno()))  # `dup` would set its mode
        if not self._waiting.acquire(blocking=False):
            copy.close()
            raise OSError(errno.EAGAIN, "too many calls wait")

        def wait() -> None:
            with contextlib.suppress(OSError):  # the caller is gone
                with copy:
                    error = connecting.wait(call, copy, where)
                call.finish(error)
            self._waiting.release()

        return threading.Thread(target=wait, daemon=True).start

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


def _is_tcp(theirs: socket.socket) -> bool:
    is_stream = theirs.family in _INTERNET and theirs.type == socket.SOCK_STREAM
    return is_stream and theirs.proto in (_TCP, _MULTIPATH_TCP)


def _read_address(call: SystemCall, family: int) -> tuple[Any, ...]:
    """The call's `sockaddr`, as the socket module takes it."""
    given = linux.read_memory(call.thread, call.arguments[1], min(call.integer(2), 28))
    if len(given) < (16 if family == socket.AF_INET else 24):
        raise OSError(errno.EINVAL, "the address is too short")
    if struct.unpack_from("=H", given)[0] != family:
        raise OSError(errno.EAFNOSUPPORT, "the address is of another family")
    port = int.from_bytes(given[2:4], "big")
    if family == socket.AF_INET:
        return socket.inet_ntop(family, given[4:8]), port
    [scope] = struct.unpack("=I", given[24:].ljust(4, b"\0"))
    return socket.inet_ntop(family, given[8:24]), port, 0, scope


def _destination(host: str) -> Address:
    """The address that packets will go to."""
    address = ipaddress.ip_address(host)
    address = getattr(address, "ipv4_mapped", None) or address
    return _LOOPBACK[address.version] if address.is_unspecified else address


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
