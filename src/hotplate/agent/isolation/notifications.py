"""System calls that wait for another process's answer. See seccomp_unotify(2)."""

from __future__ import annotations

import contextlib
import fcntl
import os
import re
import struct

from . import linux

_RECEIVE, _SEND, _IS_VALID, _ADD_DESCRIPTOR = 0xC0502100, 0xC0182101, 0x80082102, 0x40182103
_SET_FLAGS, _WAKE_ON_THIS_CPU = 0x40082104, 1
_NOTIFICATION = struct.Struct("=QI4xi12x6Q")
_RESPONSE = struct.Struct("=QqiI")
_DESCRIPTOR = struct.Struct("=QIIII")
_CONTINUE = _AT_THIS_NUMBER = 1
_PIDFD_OPEN, _PIDFD_GETFD = 434, 438


def hear_promptly(listener: int) -> None:
    """Until a call is heard, a signal can interrupt it. From Linux 6.6 that time can be cut."""
    with contextlib.suppress(OSError):
        fcntl.ioctl(listener, _SET_FLAGS, _WAKE_ON_THIS_CPU)


class SystemCall:
    """The next call on a filter's listener. Any method raises `OSError` once its caller is gone."""

    def __init__(self, listener: int) -> None:
        fcntl.ioctl(listener, _RECEIVE, data := bytearray(_NOTIFICATION.size))
        self._listener = listener
        self._id, self.thread, self.number, *self.arguments = _NOTIFICATION.unpack(data)

    def integer(self, index: int) -> int:
        """An argument that is a C `int`, whose register's upper half may hold anything."""
        return int(self.arguments[index] & 0xFFFFFFFF)

    def check_waiting(self) -> None:
        """While the call waits, its thread's id cannot have gone to another process."""
        self._ioctl(_IS_VALID, struct.pack("=Q", self._id))

    def read_proc(self, name: str) -> bytes:
        with open(f"/proc/{self.thread}/{name}", "rb", 0) as file:
            return file.read()

    def has_a_signal(self) -> bool:
        masks = re.findall(rb"\n(?:SigPnd|ShdPnd|SigBlk):\s*(\w+)", self.read_proc("status"))
        own, shared, blocked = (int(each, 16) for each in masks)
        return bool((own | shared) & ~blocked)

    def copy_descriptor(self, number: int) -> int:
        [group] = re.findall(rb"\nTgid:\s*(\d+)", self.read_proc("status"))
        process = linux.syscall(_PIDFD_OPEN, int(group), 0)
        try:
            self.check_waiting()
            return linux.syscall(_PIDFD_GETFD, process, number, 0)
        finally:
            os.close(process)

    def add_descriptor(self, own: int, flags: int) -> int:
        """Gives the caller a copy, and returns its number there. `flags` may be `O_CLOEXEC`."""
        return self._ioctl(_ADD_DESCRIPTOR, _DESCRIPTOR.pack(self._id, 0, own, 0, flags))

    def replace_descriptor(self, number: int, own: int) -> None:
        [octal] = re.findall(rb"\nflags:\s*(\d+)", self.read_proc(f"fdinfo/{number}"))
        flags = int(octal, 8) & os.O_CLOEXEC
        self._ioctl(
            _ADD_DESCRIPTOR, _DESCRIPTOR.pack(self._id, _AT_THIS_NUMBER, own, number, flags)
        )

    def finish(self, error: int = 0, result: int = 0) -> None:
        self._respond(result, -error, 0)

    def proceed(self) -> None:
        """Lets the kernel carry the call out, with whatever its arguments point to by then."""
        self._respond(0, 0, _CONTINUE)

    def _respond(self, result: int, error: int, flags: int) -> None:
        with contextlib.suppress(FileNotFoundError):
            self._ioctl(_SEND, _RESPONSE.pack(self._id, result, error, flags))

    def _ioctl(self, request: int, data: bytes) -> int:
        return int(fcntl.ioctl(self._listener, request, bytearray(data)))
