"""Landlock, which restricts a process without needing any privilege or namespace."""

from __future__ import annotations

import contextlib
import os
import stat
import struct
import sys
from collections.abc import Iterable

from . import linux

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION = 1
_PATH_BENEATH = 1

_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_FOLDER = 1, 2, 4, 8
_TRUNCATE = 1 << 14
_READ = _EXECUTE | _READ_FILE | _READ_FOLDER
_OF_FILES = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE

TCP_RULES_SINCE = 4
_CONNECT_TCP = 2

SCOPES_SINCE = 6
_ABSTRACT_SOCKETS_AND_SIGNALS = 0b11


def version() -> int:
    """Landlock's ABI version, or zero where there is no Landlock."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            return linux.syscall(_CREATE_RULESET, None, 0, _ASK_VERSION)
    return 0


def scopes() -> int:
    """A ruleset that shuts out abstract sockets, such as X11's, which come with the network."""
    return _ruleset(0, _ABSTRACT_SOCKETS_AND_SIGNALS)


def refuse_tcp_connections() -> None:
    enforce(_ruleset(0, 0, network_access=_CONNECT_TCP))


def restrict_files(abi: int, readable: Iterable[str], writable: Iterable[str]) -> None:
    everything = (1 << {1: 13, 2: 14}.get(abi, 15)) - 1
    ruleset = _ruleset(everything, _ABSTRACT_SOCKETS_AND_SIGNALS if abi >= SCOPES_SINCE else 0)
    for paths, access in ((readable, _READ), (writable, everything)):
        for path in paths:
            _allow(ruleset, path, access)
    enforce(ruleset)


def _ruleset(file_access: int, scopes: int, network_access: int = 0) -> int:
    attributes = struct.pack("QQQ", file_access, network_access, scopes)
    return linux.syscall(_CREATE_RULESET, attributes, len(attributes), 0)


def _allow(ruleset: int, path: str, access: int) -> None:
    try:
        descriptor = os.open(path, os.O_PATH)
    except OSError:
        return  # what is missing or out of reach needs no rule
    if not stat.S_ISDIR(os.fstat(descriptor).st_mode):
        access &= _OF_FILES
    linux.syscall(_ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", access, descriptor), 0)
    os.close(descriptor)


def enforce(ruleset: int) -> None:
    linux.syscall(_RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)
