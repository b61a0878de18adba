"""Stored secrets, and the digests of API keys. Both are also held in memory."""

import contextlib
import hashlib
import json
import logging
import secrets
import sqlite3
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from msgspec import Struct

from hotplate.model.own_variables import SECRET_KEYS
from hotplate.store.failures import StoreError
from hotplate.store.keyring import CIPHER, Keyring
from hotplate.store.sqlite import Sql, Store

log = logging.getLogger(__name__)


class ApiKey(Struct, frozen=True):
    name: str
    time: float
    functions: tuple[str, ...]
    """The functions that the key may call. Empty means all of them."""


def key_digest(key: str) -> str:
    """The digest by which an API key is stored. A key is too long to guess, so SHA-256 will do."""
    return hashlib.sha256(key.encode(errors="surrogateescape")).hexdigest()


class StoredSecret(Struct, frozen=True):
    """How a secret is kept."""

    time: float
    is_encrypted: bool
    key: int | None
    """The number, from 1, of the key that opens it. None if it needs none, or none does."""


class SecretStore(Store):
    is_small = True
    migrations = (
        """
        CREATE TABLE secrets (name TEXT PRIMARY KEY, time REAL NOT NULL, value TEXT NOT NULL);
        CREATE TABLE api_keys (
            name TEXT PRIMARY KEY, time REAL NOT NULL, functions TEXT NOT NULL, digest TEXT NOT NULL
        );
        """,
        "ALTER TABLE secrets ADD COLUMN cipher TEXT NOT NULL DEFAULT '';",
    )

    def __init__(self, path: Path, secret_keys: Sequence[str] = ()) -> None:
        super().__init__(path)
        self.keyring = Keyring(secret_keys)
        self.stored: dict[str, StoredSecret] = {}
        self.values: dict[str, str] = {}
        """The values of those secrets that can be read."""
        self.keys: dict[str, ApiKey] = {}
        """The API keys, by their digests."""

    async def __aenter__(self) -> Self:
        await super().__aenter__()
        await self.refresh()
        if self.keyring.is_weak:
            advice = "white space separates keys, so a passphrase counts as several"
            log.warning("the first key in %s is short enough to guess; %s", SECRET_KEYS, advice)
        if self.keyring and (count := sum(not each.is_encrypted for each in self.stored.values())):
            log.warning(
                "stored secrets not yet encrypted: %d; run `hotplate secret encrypt`", count
            )
        return self

    @property
    def times(self) -> dict[str, float]:
        return {name: each.time for name, each in self.stored.items()}

    @property
    def unreadable(self) -> dict[str, str]:
        """By name, why a stored secret has no value."""
        cause = f"no key in {SECRET_KEYS} opens it" if self.keyring else f"{SECRET_KEYS} is not set"
        return {
            name: f"the secret {name} is encrypted, and {cause}: "
            f"give the server its key, or run `hotplate secret set {name}`"
            for name in sorted(self.stored.keys() - self.values.keys())
        }

    async def refresh(self) -> None:
        """Reads the secrets and the API keys again, which another server may have changed."""
        stored, values, self.keys = await self._run(self._read)
        for name, value in self.values.items():
            # Another server may have encrypted it again, with a key that this one lacks.
            if name in stored and stored[name].time == self.stored[name].time:
                values.setdefault(name, value)
        known = self.unreadable
        self.stored, self.values = stored, values
        for name, problem in self.unreadable.items():
            if name not in known:
                log.error("%s", problem)

    async def set(self, name: str, value: str) -> None:
        if self.keyring:
            value = await self._run(self.keyring.encrypt, name, value)
        elif name in self.stored and self.stored[name].is_encrypted:
            log.warning("the secret %s is no longer encrypted, as %s is not set", name, SECRET_KEYS)
        await self._change(
            "INSERT INTO secrets VALUES (?, ?, ?, ?) ON CONFLICT (name) DO UPDATE"
            " SET time = excluded.time, value = excluded.value, cipher = excluded.cipher",
            *(name, time.time(), value, CIPHER if self.keyring else ""),
        )

    async def delete(self, name: str) -> None:
        await self._change("DELETE FROM secrets WHERE name = ?", name)

    async def encrypt_all(self) -> None:
        """Encrypts with the first key every secret that can be read, and erases what it was."""

        def encrypt() -> None:
            stored, values, _ = self._read()
            rows = [
                (self.keyring.encrypt(name, value), CIPHER, name, stored[name].time)
                for name, value in values.items()
                if stored[name].key != 1
            ]
            # By its time too, so that a value that another server has just set stays.
            query = "UPDATE secrets SET value = ?, cipher = ? WHERE name = ? AND time = ?"
            with self._db:
                self._db.executemany(query, rows)

        await self._run(encrypt)
        await self.refresh()
        await self._erase_old_values(thoroughly=True)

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
        with contextlib.suppress(sqlite3.Error):  # the change has been made, and has not failed
            await self._erase_old_values()
        return count

    async def _erase_old_values(self, *, thoroughly: bool = False) -> None:
        """Empties the log. `thoroughly` also rewrites the file, for what its free parts hold."""
        if thoroughly:
            await self._rows("VACUUM")
        [(is_busy, *_)] = await self._rows("PRAGMA wal_checkpoint(TRUNCATE)")
        if is_busy:
            raise StoreError(self.path, "still holds old values, as it is being read; try again")

    def _read(self) -> tuple[dict[str, StoredSecret], dict[str, str], dict[str, ApiKey]]:
        with self._db:
            query = "SELECT name, time, value, cipher FROM secrets ORDER BY name"
            rows = self._db.execute(query).fetchall()
            key_rows = self._db.execute("SELECT * FROM api_keys ORDER BY name").fetchall()
        stored, values = {}, {}
        with self._detecting_damage():
            for name, moment, value, cipher in rows:
                opened = self.keyring.decrypt(name, value) if cipher == CIPHER else None
                stored[name] = StoredSecret(moment, bool(cipher), opened[1] if opened else None)
                if opened or not cipher:
                    values[name] = opened[0] if opened else value
            keys = {
                digest: ApiKey(name, moment, tuple(json.loads(functions)))
                for name, moment, functions, digest in key_rows
            }
        return stored, values, keys
