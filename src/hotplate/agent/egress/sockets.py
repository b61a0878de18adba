"""Puts a socket of the guard's in the place of one that a sandbox made."""

from __future__ import annotations

import contextlib
import ctypes
import os
import re
import socket
import struct

from ..isolation import linux
from ..isolation.notifications import SystemCall
from .policy import Address

_ATTACH_FILTER, _LOCK_FILTER = 26, 44
_LOAD_WORD, _LOAD_HALF, _LOAD_BYTE, _SHIFT_RIGHT, _IF_EQUAL, _RETURN = (
    0x20,
    0x28,
    0x30,
    0x74,
    0x15,
    6,
)
_IP_HEADER = 0xFFF00000
"""The offset at which a socket's filter finds it. TCP's own header is at 0."""
_SOURCE_AT = {4: 12, 6: 8}

_OPTIONS = {
    socket.SOL_SOCKET: ("SO_KEEPALIVE", "SO_LINGER", "SO_OOBINLINE", "SO_RCVTIMEO", "SO_SNDTIMEO"),
    socket.IPPROTO_IP: ("IP_TOS",),
    socket.IPPROTO_TCP: (
        *("TCP_NODELAY", "TCP_KEEPIDLE", "TCP_KEEPINTVL", "TCP_KEEPCNT", "TCP_SYNCNT"),
        *("TCP_USER_TIMEOUT", "TCP_NOTSENT_LOWAT"),
    ),
}
_UNNAMED = {"TCP_USER_TIMEOUT": 18, "TCP_NOTSENT_LOWAT": 25}
"""A Python that was built with old headers, as conda's is, may lack these names."""
_SEARCHED_FOR_EPOLL = 1024
"""A search of every descriptor would slow a busy server, and event loops are made early."""


def lock_to_peer(connection: socket.socket, address: Address, port: int) -> None:
    """Has the socket drop, for good, every packet from elsewhere.

    A sandbox that aims it at another host then gets no connection. Recent kernels let only an
    administrator do this to a TCP socket.
    """
    version = [(_LOAD_BYTE, _IP_HEADER), (_SHIFT_RIGHT, 4)]
    checks = [(version, address.version), ([(_LOAD_HALF, 0)], port)]
    for index, (word,) in enumerate(struct.iter_unpack("!I", address.packed)):
        checks.append(([(_LOAD_WORD, _IP_HEADER + _SOURCE_AT[address.version] + 4 * index)], word))
    program = []
    for loads, wanted in checks:
        program += [(operation, 0, 0, operand) for operation, operand in loads]
        program += [(_IF_EQUAL, 1, 0, wanted), (_RETURN, 0, 0, 0)]
    program.append((_RETURN, 0, 0, 0xFFFFFFFF))
    code = ctypes.create_string_buffer(b"".join(struct.pack("=HBBI", *each) for each in program))
    pointer = struct.pack("HP", len(program), ctypes.addressof(code))
    connection.setsockopt(socket.SOL_SOCKET, _ATTACH_FILTER, pointer)
    connection.setsockopt(socket.SOL_SOCKET, _LOCK_FILTER, 1)


def copy_options(source: socket.socket, target: socket.socket) -> None:
    for level, names in _OPTIONS.items():
        for name in names:
            with contextlib.suppress(OSError):  # not every kind of socket has each
                option = _UNNAMED.get(name) or getattr(socket, name)
                target.setsockopt(level, option, source.getsockopt(level, option, 16))


def swap(call: SystemCall, number: int, old: socket.socket, new: socket.socket) -> None:
    """Replaces the caller's descriptor. Netty and others add a socket to an epoll set before they
    connect it, so the new one takes the old one's place in any set."""
    os.set_blocking(new.fileno(), os.get_blocking(old.fileno()))
    entry = rb"tfd:\s*%d events:\s*(\w+) data:\s*(\w+) +pos:\d+ ino:%x " % (
        number,
        os.fstat(old.fileno()).st_ino,
    )
    for epoll in _epoll_sets(call.thread):
        with contextlib.suppress(FileNotFoundError):
            if found := re.search(entry, call.read_proc(f"fdinfo/{epoll}")):
                copy = call.copy_descriptor(epoll)
                _swap_in_set(number, old, new, copy, int(found[1], 16), int(found[2], 16))
                os.close(copy)
    call.replace_descriptor(number, new.fileno())


def _epoll_sets(thread: int) -> list[int]:
    sets = []
    with os.scandir(f"/proc/{thread}/fd") as entries:
        for _, entry in zip(range(_SEARCHED_FOR_EPOLL), entries):
            with contextlib.suppress(FileNotFoundError):
                if os.readlink(entry.path) == "anon_inode:[eventpoll]":
                    sets.append(int(entry.name))
    return sets


def _swap_in_set(
    number: int, old: socket.socket, new: socket.socket, epoll: int, events: int, data: int
) -> None:
    """A set knows a socket by its number in whoever added it. Only a child has that number free."""
    if (child := os.fork()) == 0:
        try:
            epoll = os.dup(epoll) if epoll == number else epoll
            added = os.dup(new.fileno()) if new.fileno() == number else new.fileno()
            linux.change_epoll(epoll, linux.EPOLL_REMOVE, os.dup2(old.fileno(), number), 0, 0)
            linux.change_epoll(epoll, linux.EPOLL_ADD, os.dup2(added, number), events, data)
        finally:
            os._exit(0)
    with contextlib.suppress(ChildProcessError):  # in a container, the kernel reaps it
        os.waitpid(child, 0)
