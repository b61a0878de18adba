"""Which functions have been deployed, and from which uploads."""

import sqlite3
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import astuple

from hotplate.store.sqlite import Store

VERSIONS_KEPT = 20


class Upload(Struct, frozen=True):
    digest: str
    entry: str
    """The file within it that was asked for, if it was not the whole folder."""


class Version(Struct, frozen=True):
    function: str
    number: int
    time: float
    revision: str
    """As it was when it was deployed. A change to a secret gives it another."""
    upload: Upload
    previous: int
    """The number that was current when it was deployed, or 0."""
    is_current: bool = True


class DeployStore(Store):
    migrations = (
        """
        CREATE TABLE versions (
            function TEXT NOT NULL, number INTEGER NOT NULL, time REAL NOT NULL,
            revision TEXT NOT NULL, upload TEXT NOT NULL, entry TEXT NOT NULL,
            previous INTEGER NOT NULL, is_current INTEGER NOT NULL, PRIMARY KEY (function, number)
        );
        """,
    )

    async def versions(self) -> list[Version]:
        """By function, and then newest first."""
        rows = await self._rows("SELECT * FROM versions ORDER BY function, number DESC")
        return [
            Version(
                function, number, time, revision, Upload(digest, entry), previous, bool(current)
            )
            for function, number, time, revision, digest, entry, previous, current in rows
        ]

    async def make_current(self, versions: Sequence[Version]) -> None:
        """All or none. Each may be new."""

        def write(sql: sqlite3.Connection) -> None:
            for each in versions:
                name = each.function
                sql.execute("UPDATE versions SET is_current = 0 WHERE function = ?", (name,))
                sql.execute(
                    "REPLACE INTO versions VALUES (?, ?, ?, ?, ?, ?, ?, 1)",
                    (
                        name,
                        each.number,
                        each.time,
                        each.revision,
                        *astuple(each.upload),
                        each.previous,
                    ),
                )
                sql.execute(
                    "DELETE FROM versions WHERE function = ? AND number <= ?",
                    (name, each.number - VERSIONS_KEPT),
                )

        await self._transact(write)

    async def delete(self, function: str) -> None:
        await self._rows("DELETE FROM versions WHERE function = ?", function)
