"""A filter that refuses the system calls that functions do not need and attacks often do."""

from __future__ import annotations

import contextlib
import ctypes
import errno
import os
import socket
import struct
import sys
from collections.abc import Collection
from functools import partial

from . import linux

# Numbers on x86-64 and on arm64.
_REFUSED = {
    "acct": (163, 89),
    "add_key": (248, 217),
    "bpf": (321, 280),
    "chroot": (161, 51),
    "delete_module": (176, 106),
    "finit_module": (313, 273),
    "fsconfig": (431, 431),
    "fsmount": (432, 432),
    "fsopen": (430, 430),
    "fspick": (433, 433),
    "init_module": (175, 105),
    "io_uring_enter": (426, 426),
    "io_uring_register": (427, 427),
    "io_uring_setup": (425, 425),
    "kexec_file_load": (320, 294),
    "kexec_load": (246, 104),
    "keyctl": (250, 219),
    "mount": (165, 40),
    "mount_setattr": (442, 442),
    "move_mount": (429, 429),
    "open_by_handle_at": (304, 265),
    "open_tree": (428, 428),
    "perf_event_open": (298, 241),
    "pidfd_getfd": (438, 438),
    "pivot_root": (155, 41),
    "process_vm_readv": (310, 270),
    "process_vm_writev": (311, 271),
    "ptrace": (101, 117),
    "quotactl": (179, 60),
    "reboot": (169, 142),
    "request_key": (249, 218),
    "setns": (308, 268),
    "swapoff": (168, 225),
    "swapon": (167, 224),
    "syslog": (103, 116),
    "umount2": (166, 39),
    "unshare": (272, 97),
    "userfaultfd": (323, 282),
}
MAKE_NAMESPACES = ("mount", "setns", "unshare")
"""What a zygote is allowed beyond a sandbox, in order to confine its forks."""
_OTHERS = {
    "bind": (49, 200),
    "clone": (56, 220),
    "clone3": (435, 435),
    "connect": (42, 203),
    "listen": (50, 201),
    "prctl": (157, 167),
    "seccomp": (317, 277),
    "sendmmsg": (307, 269),
    "sendmsg": (46, 211),
    "sendto": (44, 206),
    "setsockopt": (54, 208),
    "socket": (41, 198),
}
_AUDIT_ARCH = (0xC000003E, 0xC00000B7)
_COLUMNS = {"x86_64": 0, "aarch64": 1}

_X32_CALLS = 0x40000000
_NEW_NAMESPACES = 0x7E020000
_FILTER_MODE = 2
_SET_FILTER, _NEW_LISTENER, _WAIT_KILLABLY = 1, 0x8, 0x20

_FAST_OPEN = 0x20000000
_SEND_FLAGS = {"sendto": 3, "sendmsg": 2, "sendmmsg": 3}
_REDIRECTING_OPTIONS = ((6, 30), (0, 4), (41, 57), (41, 6))
"""TCP_FASTOPEN_CONNECT, and the source routes of IP_OPTIONS, IPV6_RTHDR and IPV6_2292PKTOPTIONS."""

_LOAD, _IF_EQUAL, _IF_AT_LEAST, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x35, 0x45, 0x06
_AND = 0x54
_NUMBER, _ARCH, _FIRST_ARGUMENT = 0, 4, 16
_ALLOW, _KILL, _ERRNO, _NOTIFY = 0x7FFF0000, 0x80000000, 0x00050000, 0x7FC00000

NETLINK = 16
INTERNET = (socket.AF_INET, socket.AF_INET6, NETLINK)


def unavailable() -> str:
    """Why there can be no filter here, or nothing if there can."""
    if sys.platform != "linux":
        return "it needs Linux"
    if os.uname().machine not in _COLUMNS or sys.maxsize < 2**32:
        return f"hotplate has no system call table for this Python on {os.uname().machine}"
    try:
        linux.prctl(linux.GET_SECCOMP)
    except OSError:
        return "the kernel was built without it"
    return ""


def number_of(call: str) -> int:
    return (_REFUSED.get(call) or _OTHERS[call])[_COLUMNS[os.uname().machine]]


class Filter:
    """A seccomp filter. A process keeps it for good, and passes it on to its children."""

    def __init__(self, socket_families: tuple[int, ...], allowed: Collection[str] = ()) -> None:
        self._compile(_program(socket_families, allowed))

    def _compile(self, program: list[Instruction]) -> None:
        code = b"".join(struct.pack("=HBBI", *each) for each in program)
        self._code = ctypes.create_string_buffer(code)
        self._program = struct.pack("HP", len(code) // 8, ctypes.addressof(self._code))

    def install(self) -> None:
        linux.prctl(linux.SET_SECCOMP, _FILTER_MODE, self._program)


class Refusal(Filter):
    """Refuses more calls in a process that has a `Filter`. Being short, it is quick to install."""

    def __init__(self, calls: Collection[str]) -> None:
        self._compile([(_LOAD, 0, 0, _NUMBER), *_refusing(calls), _returning(_ALLOW)])


class Notifier(Filter):
    """Has another process answer some of `connect`, `listen`, `bind`, and `socket` for datagrams.

    It refuses the other ways to send a socket's first packet, and to choose where packets go.
    """

    def __init__(self, calls: Collection[str]) -> None:
        allow, notify = _returning(_ALLOW), _returning(_NOTIFY)
        unsupported = _returning(_ERRNO | errno.EOPNOTSUPP)
        program = [*_native_calls_only(), *_refusing(["io_uring_setup"])]
        for call in sorted(set(calls) - {"socket"}):
            program += _when(number_of(call), notify)
        for call, flags in _SEND_FLAGS.items():
            is_fast_open = (_IF_ANY_BIT, 0, 1, _FAST_OPEN)
            program += _when(number_of(call), _argument(flags), is_fast_open, unsupported, allow)
        options = [
            step
            for level, option in _REDIRECTING_OPTIONS
            for step in (_argument(1), *_when(level, _argument(2), *_when(option, unsupported)))
        ]
        program += _when(number_of("setsockopt"), *options, allow)
        # The memory of a process that is not dumpable is closed to whoever answers its calls.
        ignored = _when(linux.SET_DUMPABLE, _argument(1), *_when(0, _returning(_ERRNO)))
        program += _when(number_of("prctl"), _argument(0), *ignored, allow)
        if "socket" in calls:
            families = [*_when(socket.AF_INET, notify), *_when(socket.AF_INET6, notify)]
            kind = [_argument(1), (_AND, 0, 0, 0xF)]
            datagrams = _when(socket.SOCK_DGRAM, _argument(0), *families)
            program += _when(number_of("socket"), *kind, *datagrams)
        self._compile([*program, allow])

    def listen(self) -> int:
        """Installs the filter, and returns the descriptor on which its calls are answered."""
        install = partial(linux.syscall, number_of("seccomp"), _SET_FILTER)
        # From Linux 5.19, a signal need not interrupt a call that is half done.
        with contextlib.suppress(OSError):
            return install(_NEW_LISTENER | _WAIT_KILLABLY, self._program)
        try:
            return install(_NEW_LISTENER, self._program)
        except OSError as error:
            cause = os.strerror(error.errno or 0)
            raise OSError(f"seccomp's user notification cannot be used: {cause}") from None


Instruction = tuple[int, int, int, int]
"""The operation, how many to skip if true, how many if false, and the operand."""


def _program(socket_families: tuple[int, ...], allowed: Collection[str]) -> list[Instruction]:
    allow, refuse = _returning(_ALLOW), _returning(_ERRNO | errno.EPERM)
    makes_namespace = (_IF_ANY_BIT, 0, 1, _NEW_NAMESPACES)
    families = [step for family in socket_families for step in _when(family, allow)]
    return [
        *_native_calls_only(),
        *_refusing([name for name in _REFUSED if name not in allowed]),
        # A filter cannot read clone3's flags. Told that it is missing, the C library uses clone.
        *_when(number_of("clone3"), _returning(_ERRNO | errno.ENOSYS)),
        *_when(number_of("clone"), _argument(0), makes_namespace, refuse, allow),
        *_when(number_of("socket"), _argument(0), *families, refuse),
        allow,
    ]


def _refusing(calls: Collection[str]) -> list[Instruction]:
    refuse = _returning(_ERRNO | errno.EPERM)
    return [step for name in calls for step in _when(number_of(name), refuse)]


def _native_calls_only() -> list[Instruction]:
    """It leaves the call's number loaded."""
    return [
        (_LOAD, 0, 0, _ARCH),
        (_IF_EQUAL, 1, 0, _AUDIT_ARCH[_COLUMNS[os.uname().machine]]),
        _returning(_KILL),
        (_LOAD, 0, 0, _NUMBER),
        (_IF_AT_LEAST, 0, 1, _X32_CALLS),
        _returning(_ERRNO | errno.EPERM),
    ]


def _argument(index: int) -> Instruction:
    return (_LOAD, 0, 0, _FIRST_ARGUMENT + 8 * index)


def _when(value: int, *body: Instruction) -> list[Instruction]:
    return [(_IF_EQUAL, 0, len(body), value), *body]


def _returning(action: int) -> Instruction:
    return (_RETURN, 0, 0, action)
