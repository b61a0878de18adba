"""Stored secrets, and the digests of API keys. Both are also held in memory."""

import contextlib
import hashlib
import json
import secrets
import sqlite3
import time
from collections.abc import Sequence
from typing import Any, Self

from msgspec import Struct

from hotplate.store.sqlite import Sql, Store


class ApiKey(Struct, frozen=True):
    name: str
    time: float
    functions: tuple[str, ...]
    """The functions that the key may call. Empty means all of them."""


def key_digest(key: str) -> str:
    """The digest by which an API key is stored. A key is too long to guess, so SHA-256 will do."""
    return hashlib.sha256(key.encode(errors="surrogateescape")).hexdigest()


class SecretStore(Store):
    is_small = True
    migrations = (
        """
        CREATE TABLE secrets (name TEXT PRIMARY KEY, time REAL NOT NULL, value TEXT NOT NULL);
        CREATE TABLE api_keys (
            name TEXT PRIMARY KEY, time REAL NOT NULL, functions TEXT NOT NULL, digest TEXT NOT NULL
        );
        """,
    )

    values: dict[str, str]
    times: dict[str, float]
    keys: dict[str, ApiKey]
    """The API keys, by their digests."""

    async def __aenter__(self) -> Self:
        await super().__aenter__()
        await self.refresh()
        return self

    async def refresh(self) -> None:
        """Reads the secrets and the API keys again, which another server may have changed."""
        secret_rows, key_rows = await self._transact(_read)
        with self._detecting_damage():
            self.keys = {
                digest: ApiKey(name, moment, tuple(json.loads(functions)))
                for name, moment, functions, digest in key_rows
            }
        self.values = {name: value for name, _, value in secret_rows}
        self.times = {name: moment for name, moment, _ in secret_rows}

    async def set(self, name: str, value: str) -> None:
        await self._change(
            "INSERT INTO secrets VALUES (?, ?, ?) "
            "ON CONFLICT (name) DO UPDATE SET time = excluded.time, value = excluded.value",
            *(name, time.time(), value),
        )

    async def delete(self, name: str) -> None:
        await self._change("DELETE FROM secrets WHERE name = ?", name)

    async def create_key(self, name: str, functions: Sequence[str]) -> str:
        """Returns a new key, only this once. Raises `sqlite3.IntegrityError` for a name in use."""
        key = f"hp_{secrets.token_urlsafe(32)}"
        row = name, time.time(), json.dumps(functions), key_digest(key)
        query = "INSERT INTO api_keys VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING"
        if not await self._change(query, *row):
            raise sqlite3.IntegrityError(f"there is a key named {name} already")
        return key

    async def delete_key(self, name: str) -> None:
        await self._change("DELETE FROM api_keys WHERE name = ?", name)

    def _open(self) -> Sql:
        sql = super()._open()
        sql.execute("PRAGMA secure_delete = ON")
        return sql

    async def _change(self, query: str, *values: object) -> int:
        """Returns how many rows it changed."""
        count: int = await self._transact(lambda sql: sql.execute(query, values).rowcount)
        await self.refresh()
        await self._erase_old_values()
        return count

    async def _erase_old_values(self) -> None:
        with contextlib.suppress(sqlite3.Error):  # the log would keep an old value for a while
            await self._rows("PRAGMA wal_checkpoint(TRUNCATE)")


def _read(sql: Sql) -> tuple[list[Any], list[Any]]:
    return (
        sql.execute("SELECT name, time, value FROM secrets ORDER BY name").fetchall(),
        sql.execute("SELECT * FROM api_keys ORDER BY name").fetchall(),
    )
