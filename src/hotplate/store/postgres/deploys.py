"""Deployed versions in PostgreSQL, and the votes by which servers agree on a change.

Only the holder of the lock `CHANGES` makes a change. It proposes it under the lock's token, so a
proposal ends with its lock, and a server that has stalled past its lease commits nothing.
"""

from typing import Literal

from msgspec import Struct, msgpack

from hotplate.model.errors import Reason
from hotplate.store.deploys import Change, DeployStore
from hotplate.store.postgres import uploads
from hotplate.store.postgres.notifications import notify
from hotplate.store.postgres.store import SharedStore
from hotplate.store.sqlite import Sql

CHANGES = "changes"

_WAKE = f"SELECT {notify('servers')}"


class Refusal(Struct, frozen=True):
    """Why a server cannot load a change."""

    reason: Reason
    message: str
    detail: str


class SharedDeployStore(SharedStore, DeployStore):
    """Its methods raise `DatabaseError`."""

    async def propose(self, token: str, change: Change) -> None:
        def write(sql: Sql) -> None:
            sql.execute("DELETE FROM proposals WHERE id NOT IN (SELECT holder FROM locks)")
            sql.execute(
                "INSERT INTO proposals VALUES (?, ?, false)", [token, msgpack.encode(change)]
            )
            sql.execute(_WAKE)

        await self._transact(write)

    async def open_proposal(self, server: str) -> tuple[str, Change] | None:
        """The proposal that waits for the server's vote, with its token."""
        query = (
            "SELECT id, change FROM proposals JOIN locks ON holder = id WHERE NOT is_committed"
            " AND lease > now() AND id NOT IN (SELECT proposal FROM votes WHERE server = ?)"
        )
        rows = await self._rows(query, server)
        with self._detecting_damage():
            return (rows[0][0], msgpack.decode(rows[0][1], type=Change)) if rows else None

    async def vote(self, token: str, server: str, refusal: Refusal | None) -> None:
        query = (
            "INSERT INTO votes SELECT id, ?, ? FROM proposals WHERE id = ? FOR KEY SHARE"
            " ON CONFLICT DO NOTHING"
        )
        await self._rows(query, server, refusal and msgpack.encode(refusal), token)

    async def votes(self, token: str) -> dict[str, Refusal | None]:
        rows = await self._rows("SELECT server, refusal FROM votes WHERE proposal = ?", token)
        with self._detecting_damage():
            return {server: data and msgpack.decode(data, type=Refusal) for server, data in rows}

    async def decision(self, token: str) -> Literal["open", "committed", "dropped"]:
        query = (
            "SELECT is_committed, EXISTS (SELECT FROM locks WHERE holder = id AND lease > now())"
            " FROM proposals WHERE id = ?"
        )
        [(is_committed, is_open)] = await self._rows(query, token) or [(False, False)]
        return "committed" if is_committed else "open" if is_open else "dropped"

    async def commit(self, token: str, change: Change) -> bool:
        """Stores a change and removes the uploads that it leaves unused, if the lock is held."""

        def write(sql: Sql) -> bool:
            if not _holds_lock(sql, token):
                return False
            uploads.remove(sql, self._apply(sql, change))
            sql.execute("UPDATE proposals SET is_committed = true WHERE id = ?", [token])
            return True

        return await self._transact(write)

    async def discard_upload(self, token: str, digest: str) -> None:
        """Removes the upload of a deploy that has failed, unless a version has it."""

        def write(sql: Sql) -> None:
            in_use = sql.execute("SELECT 1 FROM versions WHERE upload = ?", [digest]).fetchone()
            if _holds_lock(sql, token) and not in_use:
                uploads.remove(sql, [digest])

        await self._transact(write)


def _holds_lock(sql: Sql, token: str) -> bool:
    return bool(sql.execute("SELECT 1 FROM locks WHERE holder = ? FOR SHARE", [token]).fetchone())
