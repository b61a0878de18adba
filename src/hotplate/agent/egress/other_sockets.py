"""Connects a sandbox's socket that is not TCP's, which stays in the sandbox's own network."""

from __future__ import annotations

import contextlib
import ctypes
import errno
import os
import socket
import struct

from ..isolation import linux
from ..isolation.notifications import SystemCall

_LONGEST_ADDRESS = 128
_OPENAT2, _RESOLVE_IN_ROOT = 437, 0x10
_UNIX = struct.pack("=H", socket.AF_UNIX)


def connect(call: SystemCall, theirs: socket.socket) -> None:
    """Raises `OSError`. It never waits, so a full backlog gives even a blocking socket `EAGAIN`."""
    if call.integer(2) > _LONGEST_ADDRESS:
        raise OSError(errno.EINVAL, "the address is too long")
    address = linux.read_memory(call.thread, call.arguments[1], call.integer(2))
    path = address[2:].partition(b"\0")[0]
    with contextlib.ExitStack() as stack:
        if theirs.family == socket.AF_UNIX and address[:2] == _UNIX and path:
            stack.callback(os.close, file := _open_in_sandbox(call, path))
            address = b"%b/proc/self/fd/%d" % (_UNIX, file)
        if os.get_blocking(theirs.fileno()):
            os.set_blocking(theirs.fileno(), False)
            stack.callback(os.set_blocking, theirs.fileno(), True)
        if linux.libc.connect(theirs.fileno(), address, len(address)):
            raise OSError(ctypes.get_errno(), "cannot connect")


def _open_in_sandbox(call: SystemCall, path: bytes) -> int:
    """Neither a link nor `..` leads out of the caller's root."""
    path = os.path.join(os.readlink(b"/proc/%d/cwd" % call.thread), path)
    root = os.open(f"/proc/{call.thread}/root", os.O_PATH)
    try:
        call.check_waiting()
        how = struct.pack("QQQ", os.O_PATH | os.O_CLOEXEC, 0, _RESOLVE_IN_ROOT)
        return linux.syscall(_OPENAT2, root, path, how, len(how))
    finally:
        os.close(root)
