"""Process 1 of each sandbox's PID namespace.

Process 1 ignores signals from its own namespace and inherits orphans. The function should do
neither, so this stands in: it ignores SIGCHLD, which has the kernel reap the orphans, and waits.

No common program does just that. A fork that sets it up and then runs `sleep` takes ten times the
CPU and three times the memory of the two system calls below. Other processors use Python.
"""

from __future__ import annotations

import os
import struct
import sys

PATH = "/.hotplate/init"

_IN_PYTHON = "import _signal as s\ns.signal(s.SIGCHLD, s.SIG_IGN)\nwhile True: s.pause()"
_PROGRAMS = {
    # For each processor: its number in ELF, and its instructions.
    "x86_64": (
        62,
        "6a00 6a00 6a00 6a01"  # push 0, 0, 0, 1     a sigaction whose handler is SIG_IGN
        "bf11000000"  # mov edi, 17                  SIGCHLD
        "4889e6"  # mov rsi, rsp
        "31d2"  # xor edx, edx                       no old action is wanted
        "41ba08000000"  # mov r10d, 8                the size of a signal mask
        "b80d000000 0f05"  # mov eax, 13; syscall    rt_sigaction
        "b822000000 0f05"  # mov eax, 34; syscall    pause
        "ebf7",  # jmp to the line above
    ),
    "aarch64": (
        183,
        "290080d2"  # mov x9, 1
        "ff7fbfa9 e97fbfa9"  # push 0, 0, 0, x9      a sigaction whose handler is SIG_IGN
        "200280d2"  # mov x0, 17                     SIGCHLD
        "e1030091"  # mov x1, sp
        "020080d2"  # mov x2, 0                      no old action is wanted
        "030180d2"  # mov x3, 8                      the size of a signal mask
        "c81080d2 010000d4"  # mov x8, 134; svc 0    rt_sigaction
        "000080d2 010080d2 030080d2"  # mov x0, x1 and x3, 0
        "280980d2 010000d4"  # mov x8, 73; svc 0     ppoll, on nothing and for ever
        "fbffff17",  # b to two lines above
    ),
}
_ADDRESS = 0x400000
_HEADER = struct.Struct("<4s3B9xHHIQQQIHHH6x")
_SEGMENT = struct.Struct("<IIQQQQQQ")
_NO_OUTPUT = [(os.POSIX_SPAWN_CLOSE, descriptor) for descriptor in (0, 1, 2)]


def program(machine: str) -> bytes:
    """An executable file, in 64-bit ELF with one segment."""
    number, instructions = _PROGRAMS[machine]
    code, start = bytes.fromhex(instructions), _HEADER.size + _SEGMENT.size
    identity = (b"\x7fELF", 2, 1, 1, 2, number, 1)  # 64-bit, little-endian and executable
    layout = (_ADDRESS + start, _HEADER.size, 0, 0, _HEADER.size, _SEGMENT.size, 1)
    size = start + len(code)
    segment = (1, 5, 0, _ADDRESS, _ADDRESS, size, size, 0x10000)  # loaded, to be read and run
    return _HEADER.pack(*identity, *layout) + _SEGMENT.pack(*segment) + code


def install(root: str) -> list[str]:
    """Puts the program in a new root file system, and returns the command that runs it there."""
    if (machine := os.uname().machine) not in _PROGRAMS:
        return [sys.executable, "-I", "-S", "-c", _IN_PYTHON]
    os.makedirs(os.path.dirname(root + PATH), exist_ok=True)
    with open(os.open(root + PATH, os.O_WRONLY | os.O_CREAT, 0o555), "wb") as file:
        file.write(program(machine))
    return [PATH]


def start(command: list[str]) -> int:
    """Not by a fork, which would copy the zygote's page tables and run its fork hooks."""
    return os.posix_spawn(command[0], command, {}, file_actions=_NO_OUTPUT)
