"""Reads the calls in a state folder, whether or not its server runs. It writes nothing there."""

import contextlib
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from hotplate.model.errors import SetupError
from hotplate.model.record import Record
from hotplate.store.database import MIGRATIONS
from hotplate.store.failures import explaining
from hotplate.store.sqlite import schema_version

_COLUMNS = ("id", "time", "function", "sandbox", "start", "queued", "starting", "running")


def calls_that_ran(path: Path) -> Iterator[Record]:
    """Records with only their timings. Builds, pulls and calls with no sandbox are left out."""
    # With no log beside it, even a reader would make one, and needs the right to.
    mode = "mode=ro" if Path(f"{path}-wal").exists() else "immutable=1"
    query = f"SELECT {', '.join(_COLUMNS)} FROM calls WHERE start != '' ORDER BY time"
    try:
        with explaining(path):
            sql = sqlite3.connect(f"{path.absolute().as_uri()}?{mode}", uri=True)
            sql.text_factory = bytes.decode
            with contextlib.closing(sql):
                schema_version(sql, path, MIGRATIONS)
                for row in sql.execute(query):
                    yield Record(**dict(zip(_COLUMNS, row, strict=True)))
    except sqlite3.Error as error:
        raise SetupError(f"cannot read the calls: {error}") from None
