"""What a copy of a state folder holds, and where one is made."""

import contextlib
import fcntl
import os
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from hotplate.artifacts.trees import remove_tree, scratch_folder
from hotplate.model.errors import SetupError
from hotplate.store.database import MIGRATIONS
from hotplate.store.deploys import DeployStore
from hotplate.store.jobs import JobStore
from hotplate.store.openwhisk import WhiskStore
from hotplate.store.secrets import SecretStore
from hotplate.store.sqlite import number
from hotplate.store.state_folder import FORMAT, StateFolder

MARKER = "hotplate-format"
VOLUMES = "volumes"
DATABASES = {
    "deploys.db": DeployStore.migrations,
    "secrets.db": SecretStore.migrations,
    "background.db": JobStore.migrations,
    "records.db": MIGRATIONS,
    "openwhisk.db": WhiskStore.migrations,
}
BUILT = ("dependency-sets", "builds")
"""What can be made again, given a package index."""
SHARED = (
    *("background.db", "deploys.db", "secrets.db", "records.db"),
    *("key", "uploads", "releases", "pins.json", *BUILT),
)
"""What a server with `--database` keeps there."""
LOCAL = (
    *("token", "openwhisk-key", "openwhisk.db", VOLUMES),
    *("learned", "preloads.json", "served.json"),
)
"""What is always in the state folder."""


def check_format(folder: Path) -> None:
    """Raises `SetupError` unless this is a state folder that this hotplate reads."""
    if not (folder / MARKER).is_file():
        raise SetupError(f"{folder} is not a state folder; name one with --state-dir")
    if (folder / MARKER).read_bytes().strip() not in (b"", b"%d" % FORMAT):
        raise SetupError(f"{folder / MARKER} is damaged, or was written by a newer hotplate")


def check_database(file: Path, known_as: object) -> None:
    """Checks a copy's database, and leaves it as one file, with no log. Raises `SetupError`."""
    try:
        with contextlib.closing(sqlite3.connect(file)) as sql:
            if number(sql, "PRAGMA user_version") > len(DATABASES[file.name]):
                raise SetupError(f"{known_as} was written by a newer hotplate; upgrade to open it")
            if sql.execute("PRAGMA quick_check(1)").fetchone()[0] != "ok":
                raise SetupError(f"{known_as} is damaged: it fails SQLite's integrity check")
    except sqlite3.Error as error:
        raise SetupError(f"{known_as} cannot be read: {error}") from None


def listed_uploads(copy: Path) -> set[str]:
    """The uploads that a copy's versions come from."""
    if not (copy / "deploys.db").exists():
        return set()
    with contextlib.closing(sqlite3.connect(copy / "deploys.db")) as sql:
        query = "SELECT DISTINCT upload FROM versions"
        rows = sql.execute(query) if number(sql, "PRAGMA user_version") else ()
        return {str(digest) for (digest,) in rows}


@contextlib.contextmanager
def work_folder(state: StateFolder | None) -> Iterator[Path]:
    """An empty folder for a copy. One within a state folder can link to that folder's files."""
    if not state or not os.access(state.path, os.W_OK):
        with scratch_folder(prefix="hotplate-") as folder:
            yield folder
        return
    work = state.backup_work
    work.mkdir(0o700, exist_ok=True)
    with held(work, f"a backup of {state.path} is under way; try again when it has ended"):
        try:
            remove_tree(work / "copy")  # a killed process's
            (work / "copy").mkdir(0o700)
            yield work / "copy"
        finally:
            remove_tree(work)


@contextlib.contextmanager
def held(path: Path, refusal: str) -> Iterator[None]:
    """Locks a file or a folder, or raises `SetupError` if another process has."""
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise SetupError(refusal) from None
        if not os.fstat(descriptor).st_nlink:  # its last holder has just removed it
            raise SetupError(refusal)
        yield
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def explaining(task: str) -> Iterator[None]:
    """Turns the failures of files and of SQLite into `SetupError`."""
    try:
        yield
    except SetupError:
        raise
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        raise SetupError(f"cannot {task}: {where}{error.strerror or error}") from None
    except sqlite3.Error as error:
        raise SetupError(f"cannot {task}: {error}") from None
    except RecursionError:
        raise SetupError(f"cannot {task}: something in it is nested too deeply") from None
