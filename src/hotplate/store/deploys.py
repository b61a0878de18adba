"""Which functions have been deployed, and from which uploads."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct, field
from msgspec.structs import astuple

from hotplate.store.sqlite import Sql, Store

VERSIONS_KEPT = 20

_NONE_CURRENT = "UPDATE versions SET is_current = ? WHERE function = ?"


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


class Change(Struct, frozen=True):
    """What one deploy, rollback, deletion or restart does."""

    versions: tuple[Version, ...] = ()
    """Those that become current."""
    withdrawn: tuple[str, ...] = ()
    """Functions that are left with no current version, but keep their versions."""
    deleted: tuple[str, ...] = ()
    restarts: dict[str, int] = field(default_factory=dict)
    sealed: str = ""
    """Some encrypted text. A change that has it only asks whether each server can decrypt it."""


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
        "CREATE TABLE restarts (function TEXT PRIMARY KEY, number INTEGER NOT NULL);",
    )

    async def versions(self, function: str | None = None) -> list[Version]:
        """The versions, by function and then newest first."""
        query = (
            "SELECT * FROM versions WHERE function = coalesce(?, function)"
            " ORDER BY function, number DESC"
        )
        return list(map(_version, await self._rows(query, function)))

    async def restarts(self) -> dict[str, int]:
        """By function, how often `restart` has replaced its sandboxes."""
        return dict(await self._rows("SELECT function, number FROM restarts"))

    async def make_current(self, versions: Sequence[Version]) -> set[str]:
        return await self.apply(Change(tuple(versions)))

    async def delete(self, function: str) -> set[str]:
        return await self.apply(Change(deleted=(function,)))

    async def apply(self, change: Change) -> set[str]:
        """Makes all of a change, or none."""
        return await self._transact(lambda sql: self._apply(sql, change))

    def _apply(self, sql: Sql, change: Change) -> set[str]:
        before = _uploads(sql)
        for each in change.versions:
            _make_current(sql, each)
        for name in change.withdrawn:
            sql.execute(_NONE_CURRENT, (False, name))
        for name in change.deleted:
            sql.execute("DELETE FROM versions WHERE function = ?", (name,))
        for row in change.restarts.items():
            sql.execute(
                "INSERT INTO restarts VALUES (?, ?)"
                " ON CONFLICT (function) DO UPDATE SET number = excluded.number",
                row,
            )
        return before - _uploads(sql)


def _make_current(sql: Sql, version: Version) -> None:
    """The version that a rollback needs is always kept."""
    name, number, previous = version.function, version.number, version.previous
    sql.execute(_NONE_CURRENT, (False, name))
    sql.execute("DELETE FROM versions WHERE function = ? AND number = ?", (name, number))
    own = name, number, version.time, version.revision, *astuple(version.upload), previous
    row = (*own, True, version.has_route, *astuple(version.project))
    sql.execute(f"INSERT INTO versions VALUES ({', '.join('?' * len(row))})", row)
    sql.execute(
        "DELETE FROM versions WHERE function = ? AND number NOT IN ("
        " SELECT number FROM versions WHERE function = ?"
        " ORDER BY number IN (?, ?) DESC, number DESC LIMIT ?)",
        (name, name, number, previous, VERSIONS_KEPT),
    )


def _version(row: Sequence[Any]) -> Version:
    name, number, time, revision, digest, entry, previous, is_current, has_route, *project = row
    fields = name, number, time, revision, Upload(digest, entry), previous, bool(is_current)
    owner, app, repository, folder, is_legacy = project
    deployed = DeployedProject(owner, app, repository, folder, bool(is_legacy))
    return Version(*fields, deployed, bool(has_route))


def _uploads(sql: Sql) -> set[str]:
    return {digest for (digest,) in sql.execute("SELECT DISTINCT upload FROM versions")}
