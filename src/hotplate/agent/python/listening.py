"""Finds the ports that a command listens on, from Linux's /proc. Elsewhere it finds none."""

from __future__ import annotations

import contextlib
import glob
import os

_LISTEN = "0A"


def listening_ports(pid: int) -> list[int]:
    """The TCP ports of a process and of its descendants."""
    sockets = set()
    waiting = [str(pid)]
    for each in waiting:
        for path in glob.glob(f"/proc/{each}/task/*/children"):
            waiting += _read(path).split()
        for path in glob.glob(f"/proc/{each}/fd/*"):
            with contextlib.suppress(OSError):
                sockets.add(os.readlink(path))
    tables = (_read(f"/proc/{pid}/net/{name}").splitlines()[1:] for name in ("tcp", "tcp6"))
    rows = (line.split() for table in tables for line in table)
    own = (row for row in rows if row[3] == _LISTEN and f"socket:[{row[9]}]" in sockets)
    return sorted({int(row[1].rpartition(":")[2], 16) for row in own})


def _read(path: str) -> str:
    with contextlib.suppress(OSError), open(path) as file:
        return file.read()
    return ""
