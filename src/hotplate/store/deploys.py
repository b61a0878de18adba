"""Which functions have been deployed, and from which uploads."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import astuple

from hotplate.store.sqlite import Sql, Store

VERSIONS_KEPT = 20


class Upload(Struct, frozen=True):
    digest: str
    entry: str
    """The file in the upload that was deployed, if it was not the whole folder."""


class DeployedProject(Struct, frozen=True):
    """The project that a version belongs to. An anonymous deploy's has no name."""

    name: str = ""
    app: str = "app"
    """What its web app is called, if that is discovered."""
    repository: str = ""
    folder: str = ""
    is_legacy: bool = False
    """Whether it was stored in the first format, and so has run with no build or version check."""

    @property
    def is_named(self) -> bool:
        """Whether a user chose the name."""
        return self.name == self.app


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
    project: DeployedProject = DeployedProject()
    has_route: bool = True
    """False if it was deployed with no route, as a discovered app is that finds `/` taken."""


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
        """
        ALTER TABLE versions ADD COLUMN has_route INTEGER NOT NULL DEFAULT 1;
        ALTER TABLE versions ADD COLUMN project TEXT NOT NULL DEFAULT '';
        ALTER TABLE versions ADD COLUMN app TEXT NOT NULL DEFAULT 'app';
        ALTER TABLE versions ADD COLUMN repository TEXT NOT NULL DEFAULT '';
        ALTER TABLE versions ADD COLUMN folder TEXT NOT NULL DEFAULT '';
        ALTER TABLE versions ADD COLUMN is_legacy INTEGER NOT NULL DEFAULT 1;
        """,
    )

    async def versions(self, function: str | None = None) -> list[Version]:
        """The versions, by function and then newest first."""
        query = (
            "SELECT * FROM versions WHERE function = coalesce(?, function)"
            " ORDER BY function, number DESC"
        )
        return list(map(_version, await self._rows(query, function)))

    async def make_current(self, versions: Sequence[Version]) -> set[str]:
        """Makes all the versions current, or none. The one that a rollback needs is always kept."""

        def write(sql: Sql) -> set[str]:
            before = _uploads(sql)
            for each in versions:
                name = each.function
                sql.execute("UPDATE versions SET is_current = 0 WHERE function = ?", (name,))
                row = name, each.number, each.time, each.revision, *astuple(each.upload)
                query = "REPLACE INTO versions VALUES (?, ?, ?, ?, ?, ?, ?, 1, ?, ?, ?, ?, ?, ?)"
                sql.execute(query, (*row, each.previous, each.has_route, *astuple(each.project)))
                sql.execute(
                    "DELETE FROM versions WHERE function = ?1 AND number NOT IN ("
                    " SELECT number FROM versions WHERE function = ?1"
                    " ORDER BY number IN (?2, ?3) DESC, number DESC LIMIT ?4)",
                    (name, each.number, each.previous, VERSIONS_KEPT),
                )
            return before - _uploads(sql)

        return await self._transact(write)

    async def delete(self, function: str) -> set[str]:
        def write(sql: Sql) -> set[str]:
            before = _uploads(sql)
            sql.execute("DELETE FROM versions WHERE function = ?", (function,))
            return before - _uploads(sql)

        return await self._transact(write)


def _version(row: Sequence[Any]) -> Version:
    name, number, time, revision, digest, entry, previous, is_current, has_route, *project = row
    fields = name, number, time, revision, Upload(digest, entry), previous, bool(is_current)
    owner, app, repository, folder, is_legacy = project
    deployed = DeployedProject(owner, app, repository, folder, bool(is_legacy))
    return Version(*fields, deployed, bool(has_route))


def _uploads(sql: Sql) -> set[str]:
    return {digest for (digest,) in sql.execute("SELECT DISTINCT upload FROM versions")}
