"""The store of secrets and API keys, in SQLite and in PostgreSQL."""

import contextlib
import sqlite3
from pathlib import Path

import pytest

from hotplate.store.postgres.address import Address
from hotplate.store.postgres.connection import Connection
from hotplate.store.postgres.schema import migrate
from hotplate.store.postgres.secrets import SharedSecretStore
from hotplate.store.secrets import SecretStore, key_digest
from tests.support.services import needs

ROWS = "SELECT name, value FROM secrets"


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=needs("postgres"))])
def store(request, tmp_path):
    """Makes stores that all have the same data, each with the given keys."""
    if request.param == "sqlite":
        return lambda *keys: SecretStore(tmp_path / "secrets.db", keys)
    address = Address.parse(request.getfixturevalue("database"))
    with contextlib.closing(Connection(address)) as sql:
        migrate(sql)
    return lambda *keys: SharedSecretStore(address, keys)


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


async def test_a_key_is_rotated_on_replicas_one_by_one(store):
    async with store() as keyless, store("old", "new") as one, store("new", "old") as other:
        await keyless.set("plain", "a-plain-value")
        await one.set("first", "ü first")
        await other.set("second", "second")
        await one.refresh()
        assert one.values == other.values
        assert [each.key for each in other.stored.values()] == [2, None, 1]
        times = other.times
        await other.encrypt_all()
        assert "a-plain-value" not in str(await other._rows(ROWS))
    async with store("new") as last:
        assert (last.values, last.times, last.unreadable) == (one.values, times, {})


@pytest.mark.parametrize(("keys", "cause"), [((), "is not set"), (("wrong",), "no key in")])
async def test_a_secret_without_its_key_is_named_and_kept(store, keys, cause):
    async with store("right") as first:
        await first.set("db", "value")
    async with store(*keys) as without:
        await without.set("other", "1")
        if keys:
            await without.encrypt_all()
        assert without.values == {"other": "1"}
        assert "the secret db is encrypted" in without.unreadable["db"]
        assert cause in without.unreadable["db"]
    async with store("right") as again:
        assert again.values["db"] == "value"


async def test_a_replica_without_the_new_key_keeps_a_value_until_that_changes(store):
    async with store() as behind, store("new") as ahead:
        await behind.set("db", "value")
        await ahead.encrypt_all()
        await behind.refresh()
        assert behind.values == {"db": "value"}
        await ahead.set("db", "changed")
        await behind.refresh()
        assert (behind.values, list(behind.unreadable)) == ({}, ["db"])


async def test_ciphertext_is_never_taken_for_a_value_nor_for_another_secret_s(store):
    async with store("key") as keyed, store() as keyless:
        await keyed.set("a", "value")
        [(_, ciphertext)] = await keyed._rows(ROWS)
        await keyless.set("looks-encrypted", ciphertext)
        for name, stored in {"swapped": ciphertext, "cut": ciphertext[:8], "junk": "é!"}.items():
            await keyed.set(name, "its own")
            await keyed._rows("UPDATE secrets SET value = ? WHERE name = ?", stored, name)
    async with store("key") as again:
        assert again.values == {"a": "value", "looks-encrypted": ciphertext}


async def test_encrypting_leaves_no_old_value_in_the_file_or_its_log(tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "db")) as sql:
        sql.execute("PRAGMA secure_delete = OFF")
        sql.executescript(
            (Path(__file__).parents[1] / "operating/format-1/secrets.sql").read_text()
        )
        rows = [(f"s{number}", "hunter2" * number * 50) for number in range(1, 40)]
        sql.executemany("INSERT INTO secrets VALUES (?, 0, ?)", rows)
        sql.execute("DELETE FROM secrets WHERE name > 's3'")
        sql.commit()
    async with SecretStore(tmp_path / "db", ["key"]) as store:
        values = store.values
        await store.encrypt_all()
        assert store.values == values
        assert not [file for file in tmp_path.iterdir() if b"hunter2" in file.read_bytes()]


async def test_format_2_opens(tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "db")) as sql:
        sql.executescript(
            (Path(__file__).parents[1] / "operating/format-2/secrets.sql").read_text()
        )
    async with SecretStore(tmp_path / "db", ["a-key"]) as store:
        assert store.values == {"encrypted": "two", "plain": "one"}
