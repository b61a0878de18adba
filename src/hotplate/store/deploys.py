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
    """The file in the upload that was deployed, if it was not the whole folder."""


class Version(Struct, frozen=True):
    function: str
    number: int
    time: float
    revision: str
    """The function's revision when it was deployed. A change to a secret gives it another."""
    upload: Upload
    previous: int
    """The number of the version that was current when this one was deployed, or 0."""
    is_current: bool = True


class DeployStore(Store):
    """Deployed versions. A change returns the digests of the uploads that it has left unused."""

    is_small = True
    migrations = (
        """
        CREATE TABLE versions (
            function TEXT NOT NULL, number INTEGER NOT NULL, time REAL NOT NULL,
            revision TEXT NOT NULL, upload TEXT NOT NULL, entry TEXT NOT NULL,
            previous INTEGER NOT NULL, is_current INTEGER NOT NULL, PRIMARY KEY (function, number)
        );
        """,
    )

    async def versions(self, function: str | None = None) -> list[Version]:
        """The versions, by function and then newest first."""
        query = (
            "SELECT * FROM versions WHERE function = coalesce(?, function)"
            " ORDER BY function, number DESC"
        )
        rows = await self._rows(query, function)
        return [
            Version(name, number, time, revision, Upload(digest, entry), previous, bool(is_current))
            for name, number, time, revision, digest, entry, previous, is_current in rows
        ]

    async def make_current(self, versions: Sequence[Version]) -> set[str]:
        """Makes all the versions current, or none. The one that a rollback needs is always kept."""

        def write(sql: sqlite3.Connection) -> set[str]:
            before = _uploads(sql)
            for each in versions:
                name = each.function
                sql.execute("UPDATE versions SET is_current = 0 WHERE function = ?", (name,))
                row = name, each.number, each.time, each.revision, *astuple(each.upload)
                query = "REPLACE INTO versions VALUES (?, ?, ?, ?, ?, ?, ?, 1)"
                sql.execute(query, (*row, each.previous))
                sql.execute(
                    "DELETE FROM versions WHERE function = ?1 AND number NOT IN ("
                    " SELECT number FROM versions WHERE function = ?1"
                    " ORDER BY number IN (?2, ?3) DESC, number DESC LIMIT ?4)",
                    (name, each.number, each.previous, VERSIONS_KEPT),
                )
            return before - _uploads(sql)

        return await self._transact(write)

    async def delete(self, function: str) -> set[str]:
        def write(sql: sqlite3.Connection) -> set[str]:
            before = _uploads(sql)
            sql.execute("DELETE FROM versions WHERE function = ?", (function,))
            return before - _uploads(sql)

        return await self._transact(write)


def _uploads(sql: sqlite3.Connection) -> set[str]:
    return {digest for (digest,) in sql.execute("SELECT DISTINCT upload FROM versions")}
