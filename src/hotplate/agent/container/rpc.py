"""What a server may ask of a container besides calls. Each ends in an END frame, or raises."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import socket
import stat
import subprocess
import tarfile
import threading
from collections.abc import Collection
from typing import Any

from .. import frames
from ..python.commands import check_program
from ..python.web_server import connect_locally

_PIECE = 65536

_filling = threading.Condition()
_filled: set[str] = set()
_claims: dict[str, str] = {}


def unpack(connection: socket.socket, folder: str, claim: str = "") -> None:
    """Unless the folder is filled already, asks for a tar archive, which follows its size.

    Of the servers that give a `claim`, only the first gets the folder.
    """
    with _filling:
        if claim and _claims.setdefault(folder, claim) != claim:
            succeed(connection, taken=True)
            return
        if folder not in _filled:
            connection.sendall(frames.encode(frames.WANT_INPUT, frames.NO_CALL))
            _empty(folder)  # of an attempt that failed, or from before the container was restarted
            size = int.from_bytes(read_exactly(connection, 8), "big")
            _extract(_Limited(connection, size), folder)
            _filled.add(folder)
            _filling.notify_all()
    succeed(connection)


def wait_for(folders: Collection[str]) -> None:
    with _filling:
        _filling.wait_for(lambda: _filled.issuperset(folders))


def _empty(folder: str) -> None:
    for parent, folders, _ in os.walk(folder):
        for path in (os.path.join(parent, name) for name in folders):
            if not os.path.islink(path):
                os.chmod(path, 0o700)
    for entry in list(os.scandir(folder)):
        (shutil.rmtree if entry.is_dir(follow_symlinks=False) else os.unlink)(entry.path)


def _extract(source: _Limited, folder: str) -> None:
    def read_only(member: tarfile.TarInfo) -> tarfile.TarInfo:
        if not member.mode & stat.S_IWOTH:  # which marks a `writable` folder and its contents
            member.mode &= ~0o222
        return member

    try:
        with _Archive.open(fileobj=source, mode="r|") as archive:  # type: ignore[call-overload]
            archive.extraction_filter = lambda member, _: member  # it stays within this container
            archive.extractall(folder, (read_only(member) for member in archive))
    finally:
        while source.read(_PIECE):  # or closing would reset the connection, and lose the answer
            pass


def pack(connection: socket.socket, folder: str) -> None:
    """Sends a folder as a tar archive, in CHUNK frames."""
    with tarfile.open(fileobj=_Chunks(connection), mode="w|", bufsize=_PIECE) as archive:  # type: ignore[call-overload]
        for name in sorted(os.listdir(folder)):
            archive.add(os.path.join(folder, name), name)
    succeed(connection)


def run(connection: socket.socket, argv: list[str], variables: dict[str, str]) -> None:
    """Sends a program's output in LOG frames, and then its exit code."""
    check_program(argv[0])
    with subprocess.Popen(
        argv,
        env={**os.environ, **variables},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    ) as process:
        assert process.stdout is not None
        while data := os.read(process.stdout.fileno(), _PIECE):
            connection.sendall(frames.encode(frames.LOG, frames.NO_CALL, b"stderr", data))
    succeed(connection, code=process.returncode)


def tunnel(connection: socket.socket, port: int) -> None:
    """After its END frame, the connection leads to a port on the container's loopback."""
    with connect_locally(port) as server:
        server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        succeed(connection)
        inward = threading.Thread(target=_pump, args=(connection, server), daemon=True)
        inward.start()
        _pump(server, connection)
        inward.join()


def count_callers(connection: socket.socket, port: int) -> None:
    succeed(connection, count=callers_of(port))


def callers_of(port: int) -> int:
    """Counts the connections to a port of the container."""
    rows: list[list[str]] = []
    for table in ("/proc/net/tcp", "/proc/net/tcp6"):
        with contextlib.suppress(OSError), open(table) as file:
            rows += map(str.split, file)
    return sum(row[1].endswith(f":{port:04X}") and row[3] == "01" for row in rows)


def succeed(connection: socket.socket, **result: Any) -> None:
    connection.sendall(frames.encode(frames.END, frames.NO_CALL, json.dumps(result).encode()))


def read_exactly(connection: socket.socket, size: int) -> bytes:
    data = b""
    while len(data) < size:
        if not (piece := connection.recv(size - len(data))):
            raise ConnectionResetError("the server hung up")
        data += piece
    return data


def _pump(source: socket.socket, target: socket.socket) -> None:
    try:
        while data := source.recv(_PIECE):
            target.sendall(data)
        ending = socket.SHUT_WR
    except OSError:
        ending = socket.SHUT_RDWR
    with contextlib.suppress(OSError):
        target.shutdown(ending)


class _Archive(tarfile.TarFile):
    def chown(self, *_: Any, **__: Any) -> None:
        """Leaves owners alone. Root would try to set them, and has no capability for it."""


class _Limited:
    def __init__(self, connection: socket.socket, size: int) -> None:
        self._connection, self._left = connection, size

    def read(self, size: int) -> bytes:
        data = read_exactly(self._connection, min(size, self._left))
        self._left -= len(data)
        return data


class _Chunks:
    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection

    def write(self, data: bytes) -> None:
        self._connection.sendall(frames.encode(frames.CHUNK, frames.NO_CALL, b"", data))
