"""Makes a backup of a state folder, of a database, or of both. Everything blocks."""

from collections.abc import Callable
from pathlib import Path

from hotplate.app.backups.contents import (
    BUILT,
    LOCAL,
    SHARED,
    check_format,
    explaining,
    work_folder,
)
from hotplate.app.backups.folder_copy import copy_folder
from hotplate.app.backups.packing import Packer
from hotplate.extras import require_extra
from hotplate.model.errors import SetupError
from hotplate.store.state_folder import StateFolder


def back_up(
    write: Callable[[bytes], object], folder: Path | None, database: str, *, with_built: bool
) -> list[str]:
    """Returns warnings, and raises `SetupError`. Never call it in a server: see `live_sqlite`."""
    state = StateFolder(folder) if folder else None
    shared = [name for name in SHARED if with_built or name not in BUILT]
    with explaining("make the backup"):
        if state:
            check_format(state.path)
        with work_folder(state) as copy:
            warnings = []
            if database:
                require_extra("postgres", "psycopg")
                from hotplate.app.backups.database_copy import copy_from_database

                warnings += copy_from_database(database, copy, with_built=with_built)
            elif state and state.release_cache.exists():
                raise SetupError(
                    f"the server of {state.path} keeps its state in a database; give --database too"
                )
            if state:
                warnings += copy_folder(state.path, copy, LOCAL if database else [*shared, *LOCAL])
            packer = Packer(write, warnings)
            packer.add_copy(copy)
            if state and state.volumes.is_dir():
                packer.add_volumes(state.volumes, copy)
            packer.finish()
    return warnings
