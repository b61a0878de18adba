"""Says what is wrong with a file of the state folder, and what can safely be done about it."""

import contextlib
import errno
import os
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from hotplate.model.errors import SetupError
from hotplate.model.units import MIB

_NEARLY_FULL = MIB
_MAKE_SPACE = "free some space on its disk, but delete nothing in the state folder"
_CHECK_ACCESS = "check its disk, and that the server's user may write to it and to its folder"
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)
_CONTENTS = {
    "records.db": "the history of calls and their logs",
    "deploys.db": "the deployed functions, whose uploads are kept",
    "secrets.db": "the stored secrets and API keys",
    "background.db": "the background calls and their results",
}


class StoreError(sqlite3.OperationalError, SetupError):
    """A database has failed. At the start it ends the server, as any `SetupError` does."""

    def __init__(self, path: Path, problem: str) -> None:
        super().__init__(f"{path} {problem}")
        self.public = f"{path.name} {problem}"
        """The message for callers of functions, who are not told where the state folder is."""


class DatabaseError(StoreError):
    """PostgreSQL has failed. It is a `StoreError`, so that one handler suits both stores."""

    def __init__(self, address: str, cause: str, *, is_away: bool) -> None:
        problem = "cannot be reached" if is_away else "has failed"
        SetupError.__init__(self, f"the database {address} {problem}: {cause}")
        self.public = f"the database {problem}"
        self.is_away = is_away


def damaged(path: Path, cause: object) -> StoreError:
    return StoreError(
        path,
        f"is damaged ({cause}); stop the server, and move it and any {path.name}-wal and "
        f"{path.name}-shm to another folder. Then put a backup in its place, or start without "
        f"{_CONTENTS.get(path.name, 'what it held')}",
    )


def disk_full(path: Path) -> StoreError:
    return StoreError(path, f"cannot be written, as the disk is full; {_MAKE_SPACE}")


@contextlib.contextmanager
def explaining(path: Path) -> Iterator[None]:
    """Turns the failures of the database at `path` into `StoreError`."""
    try:
        yield
    except (StoreError, sqlite3.IntegrityError, sqlite3.ProgrammingError):
        raise
    except sqlite3.Error as error:
        raise _explain(path, error) from None
    except UnicodeDecodeError:
        raise damaged(path, "it holds text that is not UTF-8") from None
    except OSError as error:
        raise StoreError(path, f"cannot be used: {with_remedy(error)}") from None


def with_remedy(error: OSError) -> str:
    return f"{error.strerror}; {_MAKE_SPACE if is_out_of_space(error) else _CHECK_ACCESS}"


def is_out_of_space(error: OSError) -> bool:
    return error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def _explain(path: Path, error: sqlite3.Error) -> StoreError:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    if code in _DAMAGE:
        return damaged(path, error)
    if code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
        return StoreError(path, "is locked; close the other program that has it open")
    # On a full disk SQLite may also report an I/O error, or a file that it cannot open.
    if code == sqlite3.SQLITE_FULL or _is_full(path.parent):
        return disk_full(path)
    return StoreError(path, f"cannot be used: {error}; {_CHECK_ACCESS}")


def _is_full(folder: Path) -> bool:
    try:
        disk = os.statvfs(folder)
    except OSError:
        return False
    lacks_blocks = disk.f_blocks and disk.f_bavail * disk.f_frsize < _NEARLY_FULL
    return bool(lacks_blocks or (disk.f_files and not disk.f_favail))
