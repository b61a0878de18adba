"""The system calls that change a file without opening it for writing, and a filter for them."""

from __future__ import annotations

import ctypes
import errno
import os
import struct
from typing import NamedTuple

from . import linux


class Call(NamedTuple):
    numbers: tuple[int | None, int | None]
    """On x86-64 and on arm64."""
    action: str
    arguments: str
    follows_links: bool = True


_CALLS = (
    Call((90, None), "chmod", "path mode"),
    Call((91, 52), "chmod", "descriptor mode"),
    Call((268, 53), "chmod", "descriptor path mode"),
    Call((452, 452), "chmod", "descriptor path mode flags"),
    Call((92, None), "chown", "path user group"),
    Call((93, 55), "chown", "descriptor user group"),
    Call((94, None), "chown", "path user group", follows_links=False),
    Call((260, 54), "chown", "descriptor path user group flags"),
    Call((280, 88), "utime", "descriptor path times flags"),
    Call((188, 5), "setxattr", "path name value size how"),
    Call((189, 6), "setxattr", "path name value size how", follows_links=False),
    Call((190, 7), "setxattr", "descriptor name value size how"),
    Call((197, 14), "removexattr", "path name"),
    Call((198, 15), "removexattr", "path name", follows_links=False),
    Call((199, 16), "removexattr", "descriptor name"),
    Call((76, 45), "truncate", "path length"),
)
# utime, utimes and futimesat, for which C libraries use utimensat; setxattrat, removexattrat and
# file_setattr, which are too new for any program to count on.
_MISSING = ((132, None), (235, None), (261, None), (463, 463), (466, 466), (469, 469))
_IOCTL, _SECCOMP = (16, 29), (317, 277)
_CHATTR = (0x40086602, 0x401C5820)

_SET_FILTER, _NEW_LISTENER, _WAIT_KILLABLY = 1, 0x8, 0x20
_LOAD, _IF_EQUAL, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x45, 0x06
_NUMBER, _SECOND_ARGUMENT = 0, 24
_ALLOW, _NOTIFY, _ERRNO = 0x7FFF0000, 0x7FC00000, 0x00050000

_Instruction = tuple[int, int, int, int]


def by_number() -> dict[int, Call]:
    return {number: call for call in _CALLS if (number := _here(call.numbers))}


def intercept(landlock: int) -> int:
    """Installs the filter, and returns the descriptor on which the calls are heard.

    It does not check a call's architecture, which the filter in `seccomp` does.
    """
    allow, refuse = (_RETURN, 0, 0, _ALLOW), (_RETURN, 0, 0, _ERRNO | errno.EPERM)
    second_argument = (_LOAD, 0, 0, _SECOND_ARGUMENT)
    program = [(_LOAD, 0, 0, _NUMBER)]
    for number in by_number():
        program += _when(number, (_RETURN, 0, 0, _NOTIFY))
    for numbers in _MISSING:
        program += _when(_here(numbers), (_RETURN, 0, 0, _ERRNO | errno.ENOSYS))
    chattr = [step for request in _CHATTR for step in _when(request, refuse)]
    program += _when(_here(_IOCTL), second_argument, *chattr, allow)
    # A listener of the sandbox's own could let the calls through.
    own_listener = (_IF_ANY_BIT, 0, 1, _NEW_LISTENER)
    program += [*_when(_here(_SECCOMP), second_argument, own_listener, refuse), allow]
    code = ctypes.create_string_buffer(b"".join(struct.pack("=HBBI", *each) for each in program))
    # Landlock's second version came with that flag, in Linux 5.19.
    flags = _NEW_LISTENER | (_WAIT_KILLABLY if landlock >= 2 else 0)
    header = struct.pack("HP", len(program), ctypes.addressof(code))
    return linux.syscall(_here(_SECCOMP), _SET_FILTER, flags, header)


def _here(numbers: tuple[int | None, int | None]) -> int:
    """A call's number on this processor, or zero if it has no such call."""
    return numbers[os.uname().machine == "aarch64"] or 0


def _when(value: int, *body: _Instruction) -> list[_Instruction]:
    return [(_IF_EQUAL, 0, len(body), value), *body] if value else []
