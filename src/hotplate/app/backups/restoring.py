"""Puts a backup, or a stopped server's state, into a state folder or a database.

Everything blocks, returns warnings, and raises `SetupError`.
"""

import contextlib
import os
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

from hotplate.app.backups.contents import (
    BUILT,
    LOCAL,
    MARKER,
    SHARED,
    VOLUMES,
    check_format,
    explaining,
    held,
    work_folder,
)
from hotplate.app.backups.folder_copy import copy_folder
from hotplate.app.backups.live_sqlite import INDEX, JOURNALS
from hotplate.app.backups.unpacking import unpack
from hotplate.extras import require_extra
from hotplate.fronts.native.large_files import sync
from hotplate.model.errors import SetupError
from hotplate.store.sqlite import SET_ASIDE
from hotplate.store.state_folder import FORMAT, StateFolder


def restore(source: IO[bytes], folder: Path | None, database: str, *, replace: bool) -> list[str]:
    """With both, the folder gets what a database does not hold. A failure changes neither."""
    state = StateFolder(folder) if folder else None
    names = LOCAL if database else (*SHARED, *LOCAL)
    with explaining("restore the backup"), contextlib.ExitStack() as stack:
        if state:
            stack.enter_context(_made(state))
            stack.enter_context(_stopped(state))
            if (found := _present(state.path, names)) and not replace:
                raise SetupError(
                    f"{state.path} holds state already ({found[0]}); choose a new folder, or give "
                    f"--replace to move what it has to {SET_ASIDE}/"
                )
        copy = stack.enter_context(work_folder(state))
        warnings = unpack(source, copy, (state.path if state else copy).stat())
        if state:
            # Packages that are installed already stay, if the backup has none.
            wanted = [name for name in names if name not in BUILT or (copy / name).exists()]
            warnings += stack.enter_context(_moved_in(copy, state.path, wanted))
        elif left := _present(copy, (VOLUMES, "token", "openwhisk.db")):
            warnings.append(
                f"a database does not hold {', '.join(left)}; --state-dir restores those too"
            )
        if database:
            _copy_to_database(copy, database)
        elif state:
            state.use_no_database()
    return warnings


def migrate(folder: Path, database: str) -> list[str]:
    """The folder stays as it is."""
    state = StateFolder(folder)
    with explaining("move the state"), _stopped(state), work_folder(None) as copy:
        warnings = copy_folder(state.path, copy, SHARED)
        _copy_to_database(copy, database)
        if any(state.volumes.glob("*")):
            warnings.append(
                f"named volumes stay in {state.volumes}, which other servers do not see"
            )
    return warnings


def _copy_to_database(copy: Path, database: str) -> None:
    require_extra("postgres", "psycopg")
    from hotplate.app.backups.database_copy import copy_to_database

    copy_to_database(copy, database)


@contextlib.contextmanager
def _stopped(state: StateFolder) -> Iterator[None]:
    """Keeps servers out. Unlike `StateFolder.hold`, it writes nothing."""
    check_format(state.path)
    with held(state.path / MARKER, f"a server is using {state.path}; stop it first"):
        yield


@contextlib.contextmanager
def _made(state: StateFolder) -> Iterator[None]:
    """Makes a state folder if there is none, and takes it back on a failure."""
    marker = state.path / MARKER
    with contextlib.ExitStack() as undo:
        if not state.path.exists():
            state.path.mkdir(0o700, parents=True)
            undo.callback(_remove_if_empty, state.path)
        if not marker.exists():
            if found := [each.name for each in state.parts() if os.path.lexists(each)]:
                raise SetupError(
                    f"{state.path} is not a state folder, yet it holds {found[0]!r}; "
                    "choose another with --state-dir"
                )
            marker.touch(0o600, exist_ok=False)
            undo.callback(marker.unlink)
            marker.write_text(f"{FORMAT}\n")
            _give_to_owner(marker)
        yield
        undo.pop_all()


@contextlib.contextmanager
def _moved_in(copy: Path, folder: Path, names: Sequence[str]) -> Iterator[list[str]]:
    """Sets aside what the folder has of these, and moves the copy's in. A failure undoes both."""
    with contextlib.ExitStack() as undo:

        def move(name: str, source: Path, target: Path) -> None:
            (source / name).rename(target / name)
            undo.callback((target / name).rename, source / name)

        os.sync()  # once, where flushing each of a hundred thousand files would take minutes
        notes = []
        if old := _present(folder, names):
            (parent := folder / SET_ASIDE).mkdir(0o700, exist_ok=True)
            _give_to_owner(parent)
            aside = Path(tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=parent))
            _give_to_owner(aside)
            undo.callback(_remove_if_empty, aside)
            for name in old:
                move(name, folder, aside)
            notes.append(f"what the folder had is now in {aside}")
        for name in _present(copy, names):
            move(name, copy, folder)
        sync(folder)
        yield notes
        undo.pop_all()


def _present(folder: Path, names: Sequence[str]) -> list[str]:
    endings = "", INDEX, *JOURNALS
    return [
        name + end for name in names for end in endings if os.path.lexists(folder / (name + end))
    ]


def _give_to_owner(path: Path) -> None:
    """Root may restore a folder for a server that runs as that folder's owner."""
    if os.geteuid() == 0:
        owner = path.parent.stat()
        os.chown(path, owner.st_uid, owner.st_gid, follow_symlinks=False)


def _remove_if_empty(folder: Path) -> None:
    with contextlib.suppress(OSError):
        folder.rmdir()
