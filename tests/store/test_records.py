import asyncio
import contextlib
import os
import sqlite3
import time
from pathlib import Path

import pytest

from hotplate.model.errors import SetupError
from hotplate.model.record import Output, Record
from hotplate.store.database import MIGRATIONS, Database
from hotplate.store.records import RecordBuffer, RecordStore
from hotplate.store.state_folder import StateFolder
from hotplate.store.trimming import Retention


def record(number, **more):
    return Record(
        f"call-{number}", more.pop("time", time.time()), more.pop("function", "f"), **more
    )


def output(text, call=""):
    return Output(time.time(), "f", "s", call, "stdout", text)


async def calls(store, function=None, which="all"):
    return [each async for page in store.pages_of_calls(function, which, 10**6) for each in page]


async def ids(store, **more):
    return [each.id for each in await calls(store, **more)]


async def logs(store, function=None, call=None, after=None, limit=100, wait=0.0):
    """The entries, and the `after` of those that follow."""
    span = await store.span_of_logs(function, call, after, limit, wait)
    pages = store.pages_of_logs(function, call, *span)
    return [each async for page in pages for each in page], span[1]


async def test_records_survive_a_restart_and_can_be_filtered(record_store):
    written = [record(1), record(2, outcome="timeout", cause="é'; --"), record(3, function="g")]
    async with record_store() as store:
        for each in written:
            store.call_ended(each)
    async with record_store() as store:
        assert await calls(store) == written[::-1]
        assert await ids(store, which="failed") == ["call-2"]
        assert await ids(store, function="g") == ["call-3"]
        assert (await store.call("call-2"), await store.call("call-4")) == (written[1], None)


async def test_errors_are_failures_and_replies_with_a_server_error(record_store):
    async with record_store() as store:
        store.call_ended(record(1, outcome="crashed"))
        store.call_ended(record(2, status=499))
        store.call_ended(record(3, status=500, function="g"))
        assert await ids(store, which="errors") == ["call-3", "call-1"]
        assert await ids(store, which="errors", function="g") == ["call-3"]


@pytest.mark.parametrize(
    "odd", ["a\0b", "\\u0000 \\. \\N '; $$ %s ? \"\t\r\n😀\uffff", os.urandom(3000).hex()], ids=len
)
async def test_odd_text_loses_no_row(record_store, odd):
    async with record_store() as store:
        store.call_ended(record(1, function=odd, detail=odd))
        store.function_wrote(Output(time.time(), odd, "s", "c", "stdout", odd))
        [found], [entry] = await calls(store, odd), (await logs(store, odd))[0]
        assert found.detail == entry.text
        assert entry.text in (odd, odd.replace("\0", "\ufffd"))
        assert await store.call(odd) is None
        assert (await logs(store, call=odd))[0] == []


async def test_a_span_of_logs_ends_at_its_limit_or_its_size(record_store):
    async def numbers(after, limit, size=0):
        span = await store.span_of_logs("f", None, after, limit, size=size)
        pages = store.pages_of_logs("f", None, *span)
        return [int(each.text) for page in [page async for page in pages] for each in page]

    async with record_store() as store:
        for number in range(6):
            store.function_wrote(output(f"{number:<10000}"))
        assert await numbers(None, 2) == [4, 5]
        assert await numbers(0, 2) == [0, 1]
        assert await numbers(None, 9, 25_000) == [3, 4, 5]
        assert await numbers(0, 9, 1) == [0]
        assert await numbers(0, -1) == list(range(6))
        _, end = await logs(store)
        assert await logs(store, limit=0) == await logs(store, "g") == ([], end)


@pytest.mark.parametrize("number", range(1, len(MIGRATIONS) + 1))
async def test_every_format_still_opens(tmp_path, number):
    with contextlib.closing(sqlite3.connect(tmp_path / "db")) as database:
        database.executescript(Path(__file__).with_name(f"format-{number}.sql").read_text())
    async with RecordStore(tmp_path / "db", Retention(age=1e12)) as store:
        assert (await store.call("call-1")).cause == "KeyError: 'a'"
        assert [each.text for each in (await logs(store, call="call-1"))[0]] == ["hello\n"]
        store.call_ended(record(2, status=503, trace="ab"))
        store.call_ended(record(3, status=404))
        errors = [(each.id, each.trace) for each in await calls(store, which="errors")]
        assert errors == [("call-2", "ab"), ("call-1", "")]


async def test_retention_bounds_the_count_the_age_and_the_size(record_store):
    async with record_store(Retention(1500, age=60, size=2_000_000)) as store:
        store.call_ended(record("old", time=time.time() - 61))
        assert await ids(store) == []
        for number in range(2000):
            store.call_ended(record(number))
        for number in range(100):
            store.function_wrote(output(f"{number:<100000}"))
        assert await ids(store) == [f"call-{number}" for number in range(1999, 499, -1)]
        kept, _ = await logs(store)
        assert 5 < len(kept) < 20
        assert kept[-1].text.strip() == "99"


async def test_falling_behind_sheds_only_quiet_successes_and_counts_them(record_store):
    async with record_store(buffer=RecordBuffer(shed_past=0)) as store:
        for each in (record(1), record(2), record(3, log_size=1), record(4, outcome="crashed")):
            store.call_ended(each)
        assert await ids(store) == ["call-4", "call-3", "call-1"]
        store.call_ended(record(5))
        assert (store.shed, store.lost, len(await ids(store))) == (1, 0, 4)


async def test_a_batch_that_cannot_be_written_is_kept_for_later(record_store, monkeypatch):
    def full(*_):
        raise sqlite3.OperationalError("database or disk is full")

    async with record_store() as store:
        with monkeypatch.context() as patch:
            patch.setattr(type(store._db), "write", full)
            store.call_ended(record(1))
            assert await ids(store) == []
        assert await ids(store) == ["call-1"]


async def test_following_logs_waits_for_the_next(record_store):
    async with record_store() as store:
        store.function_wrote(output("first"))
        _, after = await logs(store)
        following = asyncio.create_task(logs(store, after=after, wait=60))
        store.function_wrote(output("second"))
        assert [each.text for each in (await following)[0]] == ["second"]


def test_a_newer_or_damaged_database_is_refused_and_left_alone(tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "newer")) as database:
        database.execute("PRAGMA user_version = 99")
    (tmp_path / "damaged").write_bytes(b"not a database" * 100)
    for name, message in (("newer", "newer hotplate"), ("damaged", "not a database")):
        before = (tmp_path / name).read_bytes()
        with pytest.raises(SetupError, match=message):
            Database(tmp_path / name, Retention())
        assert (tmp_path / name).read_bytes() == before


@pytest.mark.parametrize(
    ("name", "message"), [("hotplate-format", "has format 99"), ("snapshots", "not hotplate's")]
)
def test_a_state_folder_that_is_newer_or_foreign_is_refused(tmp_path, name, message):
    (tmp_path / name).write_text("99")
    with pytest.raises(SetupError, match=message), StateFolder(tmp_path).hold():
        pass
