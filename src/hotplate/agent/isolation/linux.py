"""The Linux calls that the standard library lacks. Each raises `OSError` naming itself."""

from __future__ import annotations

import ctypes
import os
import struct
from typing import Any

NEW_MOUNTS = 0x00020000
NEW_UTS = 0x04000000
NEW_IPC = 0x08000000
NEW_USER = 0x10000000
NEW_PID = 0x20000000
NEW_NETWORK = 0x40000000

READ_ONLY = 0x1
NO_SETUID = 0x2
NO_DEVICES = 0x4
NO_EXEC = 0x8
REMOUNT = 0x20
BIND = 0x1000
RECURSIVE = 0x4000
PRIVATE = 0x40000

SET_PARENT_DEATH_SIGNAL = 1
SET_DUMPABLE = 4
GET_SECCOMP = 21
SET_SECCOMP = 22
DROP_BOUNDING_CAPABILITY = 24
SET_CHILD_SUBREAPER = 36
SET_NO_NEW_PRIVILEGES = 38

EPOLL_ADD, EPOLL_REMOVE = 1, 2

_DETACH = 2
_CAPABILITY_HEADER = struct.pack("Ii", 0x20080522, 0)

libc = ctypes.CDLL(None, use_errno=True)
_Long = ctypes.c_long

# ctypes finds a function when it is first used. Doing that here spares every fork the memory.
for _name in ("capset", "mount", "prctl", "setns", "syscall", "unshare"):
    hasattr(libc, _name)


def _call(name: str, *arguments: Any, about: str = "") -> int:
    result: int = getattr(libc, name)(*arguments)
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, f"{name}({about}): {os.strerror(code)}")
    return result


def syscall(number: int, *arguments: Any) -> int:
    widened = [_Long(each) if isinstance(each, int) else each for each in arguments]
    return _call("syscall", _Long(number), *widened, about=str(number))


def prctl(option: int, value: int = 0, pointer: Any = None) -> int:
    return _call("prctl", option, _Long(value), pointer, None, None, about=str(option))


def unshare(namespaces: int) -> None:
    _call("unshare", namespaces)


def enter_namespace(descriptor: int) -> None:
    _call("setns", descriptor, 0)


def mount(source: str, target: str, kind: str = "", flags: int = 0, options: str = "") -> None:
    paths = os.fsencode(source), os.fsencode(target)
    _call("mount", *paths, kind.encode(), _Long(flags), options.encode() or None, about=target)


def switch_root(new_root: str) -> None:
    """Makes `new_root` the root, and lets go of the old one."""
    os.chdir(new_root)
    if not hasattr(libc, "pivot_root"):
        raise OSError("this C library has no pivot_root")
    _call("pivot_root", b".", b".")
    _call("umount2", b".", _DETACH)
    os.chdir("/")


def read_memory(pid: int, address: int, size: int) -> bytes:
    into = ctypes.create_string_buffer(size)
    local, remote = (struct.pack("PN", each, size) for each in (ctypes.addressof(into), address))
    count = _call("process_vm_readv", pid, local, _Long(1), remote, _Long(1), _Long(0))
    return into.raw[:count]


def change_epoll(epoll: int, change: int, descriptor: int, events: int, data: int) -> None:
    layout = "=IQ" if os.uname().machine == "x86_64" else "IQ"  # only there is it packed
    _call("epoll_ctl", epoll, change, descriptor, struct.pack(layout, events, data))


def drop_capabilities() -> None:
    """Drops all capabilities, and with them every way of gaining a privilege."""
    for capability in range(64):
        # It fails past the last one, or at once for a process that had none to begin with.
        if libc.prctl(DROP_BOUNDING_CAPABILITY, _Long(capability), None, None, None):
            break
    _call("capset", _CAPABILITY_HEADER, bytes(24))
    prctl(SET_NO_NEW_PRIVILEGES, 1)
