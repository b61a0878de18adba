"""The store of secrets and API keys, in SQLite and in PostgreSQL."""

import contextlib
import sqlite3

import pytest

from hotplate.store.postgres.address import Address
from hotplate.store.postgres.connection import Connection
from hotplate.store.postgres.schema import migrate
from hotplate.store.postgres.secrets import SharedSecretStore
from hotplate.store.secrets import SecretStore, key_digest
from tests.support.services import needs


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=needs("postgres"))])
def store(request, tmp_path):
    """Makes stores that all have the same data."""
    if request.param == "sqlite":
        return lambda *keys: SecretStore(tmp_path / "secrets.db", *keys)
    address = Address.parse(request.getfixturevalue("database"))
    with contextlib.closing(Connection(address)) as sql:
        migrate(sql)
    return lambda *keys: SharedSecretStore(address, *keys)


async def test_secrets_are_set_replaced_and_deleted(store):
    async with store() as one:
        for name, value in [("b", "1"), ("a", "2"), ("B", "ü\n?%s"), ("b", "3"), ("gone", "4")]:
            await one.set(name, value)
        await one.delete("gone")
    async with store() as again:
        assert list(again.values.items()) == [("B", "ü\n?%s"), ("a", "2"), ("b", "3")]
        assert again.times == one.times


async def test_a_name_has_one_key(store):
    async with store() as one:
        key = await one.create_key("ci", ["hello"])
        with pytest.raises(sqlite3.IntegrityError):
            await one.create_key("ci", [])
        assert one.keys[key_digest(key)].functions == ("hello",)
        await one.delete_key("ci")
        assert not one.keys


async def test_a_refresh_reads_what_another_server_changed(store):
    async with store() as one, store() as other:
        await one.set("a", "1")
        await one.create_key("ci", [])
        assert (other.values, other.keys) == ({}, {})
        await other.refresh()
        assert (other.values, other.keys) == ({"a": "1"}, one.keys)
