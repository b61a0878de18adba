"""Copies a SQLite database that other processes are writing to.

It takes a reader's locks (sqlite.org/lockingv3.html and walformat.html), and copies the database
with its journal. SQLite's own backup will not do for a function's file: it follows any link that
the function puts in the path, and leaves files beside it that the function may not be able to use.

Closing a file drops all of a process's locks on it, so SQLite must not have it open in this one.
"""

import contextlib
import errno
import fcntl
import os
import stat
import time
from pathlib import Path
from typing import BinaryIO

from hotplate.model.units import MIB

JOURNALS = ("-wal", "-journal")
INDEX = "-shm"

_HEADER = b"SQLite format 3\0"
_WAL_FLAG = 18
_PENDING = 1, 0x40000000
_SHARED = 510, 0x40000002
_READ_MARKS = 2, 123
"""Lengths and offsets. The first read mark holds checkpoints off, and the second a new log."""
_PATIENCE = 30.0
_QUIET_FOR = 1.0


def open_file(folder: int, name: str) -> BinaryIO | None:
    """Opens a regular file. None if it has gone, or is something else, such as a link."""
    try:
        descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ELOOP, errno.ENXIO, errno.ENAMETOOLONG):
            return None
        raise
    if stat.S_ISREG(os.fstat(descriptor).st_mode):
        return open(descriptor, "rb")
    os.close(descriptor)
    return None


def is_database(file: BinaryIO) -> bool:
    return os.pread(file.fileno(), len(_HEADER), 0) == _HEADER


def copy_database(folder: int, name: str, target: Path) -> None:
    """Writes `target`, and any journal beside it, as they were at one moment. Raises `OSError`."""
    give_up = time.monotonic() + _PATIENCE
    while not _try_copy(folder, name, target):
        if time.monotonic() > give_up:
            raise OSError(errno.EBUSY, "another program keeps it locked, and goes on writing", name)
        time.sleep(0.002)


def last_change(folder: int | None, name: str) -> list[tuple[float, int]]:
    """Differs after each write to a database."""
    found = []
    for ending in ("", *JOURNALS):
        with contextlib.suppress(OSError):
            status = os.stat(name + ending, dir_fd=folder)
            found.append((status.st_mtime, status.st_size))
    return found


def _try_copy(folder: int, name: str, target: Path) -> bool:
    with contextlib.ExitStack() as stack:

        def opened(ending: str) -> BinaryIO | None:
            file = open_file(folder, name + ending)
            return file and stack.enter_context(file)

        for ending in ("", *JOURNALS):
            Path(f"{target}{ending}").unlink(missing_ok=True)
        if not (main := opened("")):
            return True
        is_locked = _share(main, _PENDING) and _share(main, _SHARED)
        fcntl.lockf(main, fcntl.LOCK_UN, *_PENDING)
        has_log = os.pread(main.fileno(), 1, _WAL_FLAG) == b"\2"
        if index := opened(INDEX):
            is_locked = is_locked and _share(index, _READ_MARKS)
        before = last_change(folder, name)
        # In `locking_mode = EXCLUSIVE` the lock is never free, but files at rest are consistent.
        if not is_locked and any(abs(time.time() - moment) < _QUIET_FOR for moment, _ in before):
            return False
        for ending in ("", *JOURNALS):
            if source := opened(ending) if ending else main:
                _copy_file(source, f"{target}{ending}")
        if not is_locked:
            return last_change(folder, name) == before
        # With no index there were no read marks to take, so no writer may have come since.
        return bool(index or not has_log or not opened(INDEX))


def _share(file: BinaryIO, span: tuple[int, int]) -> bool:
    try:
        fcntl.lockf(file, fcntl.LOCK_SH | fcntl.LOCK_NB, *span)
    except OSError:
        return False
    return True


def _copy_file(source: BinaryIO, target: str) -> None:
    """Only as far as it goes now, since a busy log may grow as fast as it is read."""
    with open(os.open(target, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as copy:
        for _ in range(0, os.fstat(source.fileno()).st_size, MIB):
            copy.write(source.read(MIB))
