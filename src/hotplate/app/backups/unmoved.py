"""Notices state in a server's folder that its database lacks. Everything here blocks."""

import contextlib
import logging
import sqlite3
from pathlib import Path
from typing import NamedTuple

from hotplate.store.postgres.address import Address
from hotplate.store.postgres.connection import Connection
from hotplate.store.sqlite import number
from hotplate.store.state_folder import StateFolder

log = logging.getLogger(__name__)

_SAMPLE = 1000
_LONGEST_SCAN = 3600.0
_IMPORTED = "imported"
"""The setting that has the time of the newest thing that was moved or restored in."""


class _Kind(NamedTuple):
    file: str
    table: str
    name: str
    time: str
    condition: str = "1"


_KINDS = {
    "deploys": _Kind("deploys.db", "versions", "function", "time", "is_current"),
    "secrets": _Kind("secrets.db", "secrets", "name", "time"),
    "API keys": _Kind("secrets.db", "api_keys", "name", "time"),
    "queued calls": _Kind("background.db", "jobs", "id", "accepted", "status = 'queued'"),
}


def warn_of_unmoved_state(state: StateFolder, address: Address) -> None:
    if not any((state.path / kind.file).exists() for kind in _KINDS.values()):
        return
    with contextlib.suppress(sqlite3.Error), contextlib.closing(Connection(address)) as sql, sql:
        # What was moved in may have been deleted since, and is then not missed.
        is_same = setting(sql, "key") == state.own_key().decode()
        since = float(setting(sql, _IMPORTED) or -1) if is_same else -1
        if missed := [
            name for name, kind in _KINDS.items() if _lacks(sql, state.path, kind, since)
        ]:
            log.warning(
                "%s holds state that the database lacks, and that is not served: %s. To move it, "
                "stop the servers and run `hotplate migrate --state-dir %s --database URL`",
                *(state.path, ", ".join(missed), state.path),
            )


def note_import(sql: Connection) -> None:
    times = ", ".join(f"(SELECT max({kind.time}) FROM {kind.table})" for kind in _KINDS.values())
    [(latest,)] = sql.execute(f"SELECT greatest(0, {times})", timeout=_LONGEST_SCAN)
    set_setting(sql, _IMPORTED, repr(latest))


def setting(sql: Connection, name: str) -> str | None:
    row = sql.execute("SELECT value FROM settings WHERE name = ?", [name]).fetchone()
    return row[0] if row else None


def set_setting(sql: Connection, name: str, value: str) -> None:
    query = "INSERT INTO settings VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET value = ?"
    sql.execute(query, [name, value, value])


def _lacks(sql: Connection, folder: Path, kind: _Kind, since: float) -> bool:
    names, file = [], folder / kind.file
    query = f"SELECT {kind.name} FROM {kind.table} WHERE {kind.condition} AND {kind.time} > ?"
    if file.exists():
        with contextlib.suppress(sqlite3.Error), contextlib.closing(sqlite3.connect(file)) as own:
            names = [name for (name,) in own.execute(f"{query} LIMIT {_SAMPLE}", [since])]
    query = f"SELECT count(DISTINCT {kind.name}) FROM {kind.table} WHERE {kind.name} = ANY(?)"
    return bool(names) and number(sql, query, names) < len(names)
