"""Floods stay within their limits, in memory and on disk, and cost no other function anything."""

import contextlib
import os
import sqlite3
import time

import pytest

from hotplate.model.background import Job, JobRequest, JobResult, JobStatus
from hotplate.model.record import Output, Record
from hotplate.model.units import KIB, MIB
from hotplate.store.database import Database
from hotplate.store.failures import StoreError
from hotplate.store.jobs import JobStore
from hotplate.store.records import RecordBuffer, RecordStore
from hotplate.store.trimming import Retention
from tests.store.test_records import calls, logs
from tests.support.waiting import soon


def output(function, text, call=""):
    return Output(time.time(), function, "s", call, "stdout", text)


def on_disk(folder):
    return sum(file.stat().st_size for file in folder.iterdir())


@contextlib.contextmanager
def peaks_on_disk(folder, monkeypatch):
    """Measures before each statement, and so between any two transactions."""
    peaks, connect = [], sqlite3.connect

    def watched(*arguments):
        sql = connect(*arguments)
        sql.set_trace_callback(lambda _: peaks.append(on_disk(folder)))
        return sql

    monkeypatch.setattr(sqlite3, "connect", watched)
    yield peaks


@pytest.mark.parametrize(("keep", "entry"), [(16 * MIB, MIB), (4 * MIB, MIB), (2 * MIB, 200)])
async def test_a_flood_keeps_to_the_size_on_disk_and_pushes_out_only_its_own(
    tmp_path, monkeypatch, keep, entry
):
    with peaks_on_disk(tmp_path, monkeypatch) as peaks:
        async with RecordStore(tmp_path / "db", Retention(size=keep)) as store:
            store.function_wrote(output("quiet", "rare"))
            store.call_ended(Record("call", time.time(), "quiet"))
            for number in range(count := 2 * keep // (entry + 100)):
                store.function_wrote(output("loud", f"{number:<{entry}}", f"{number:020x}"))
            assert [each.text for each in (await logs(store, "quiet"))[0]] == ["rare"]
            assert int((await logs(store, "loud", limit=1))[0][0].text) == count - 1
            assert await store.call("call")
    assert keep / 3 < max(peaks) <= keep


async def test_a_file_that_grew_under_a_larger_limit_shrinks(tmp_path):
    async with RecordStore(tmp_path / "db") as store:
        for number in range(100):
            store.function_wrote(output("f", f"{number:<100000}"))
    async with RecordStore(tmp_path / "db", Retention(size=2 * MIB)) as store:
        await soon(lambda: on_disk(tmp_path) <= 2 * MIB)
        assert int((await logs(store, limit=1))[0][0].text) == 99


async def test_a_flood_in_memory_loses_its_own_logs_and_says_so(record_store, caplog):
    async with record_store(buffer=RecordBuffer(shed_past=MIB, lose_past=32 * MIB)) as store:
        for _ in range(100):
            store.function_wrote(output("loud", "😀" * 50_000, "flood"))
        store.function_wrote(output("quiet", "q" * 100 * KIB))
        for function in ("quiet", "loud"):
            store.call_ended(Record(function, time.time(), function))
        await store.flush()
        assert [each.id for each in await calls(store)] == ["loud", "quiet"]
        assert len((await logs(store, "quiet"))[0]) == 1
        *kept, note = (await logs(store, call="flood"))[0]
        assert (len(kept), store.lost, store.shed) == (10, 90, 0)
        assert note.text.startswith("4,500,000 characters of output were dropped")
    assert "some logs of loud are not kept" in caplog.text


async def test_a_flood_of_records_sheds_and_loses_only_its_own(record_store):
    async with record_store(buffer=RecordBuffer(shed_past=MIB, lose_past=4 * MIB)) as store:
        for _ in range(100):
            store.call_ended(
                Record("", time.time(), "loud", outcome="crashed", detail="x" * 64_000)
            )
        for _ in range(3):
            store.call_ended(Record("", time.time(), "quiet"))
        assert (len(await calls(store, "quiet")), store.shed, store.lost) == (3, 0, 72)


async def test_neither_a_row_that_cannot_be_stored_nor_a_bug_stops_the_writer(
    tmp_path, monkeypatch
):
    write, failures = Database.write, [RuntimeError("a bug")]

    def write_or_fail(*arguments):
        if failures:
            raise failures.pop()
        write(*arguments)

    monkeypatch.setattr(Database, "write", write_or_fail)
    async with RecordStore(tmp_path / "db") as store:
        for text in ("before", "\ud800", "after"):
            store.function_wrote(output("f", text))
        with contextlib.closing(sqlite3.connect(tmp_path / "db")) as sql:
            await soon(lambda: len(sql.execute("SELECT text FROM logs").fetchall()) == 2)
        assert store.lost == 1


async def test_pages_are_small_and_together_give_everything(record_store):
    async with record_store() as store:
        for number in range(30):
            store.function_wrote(output("fg"[number % 2], f"{number:<50000}"))
            store.call_ended(Record(str(number), time.time(), "f", detail="x" * 50_000))
        span = await store.span_of_logs("f", None, None, 10)
        store.function_wrote(output("f", "too late"))
        await store.flush()
        pages = [page async for page in store.pages_of_logs("f", None, *span)]
        assert [int(each.text) for page in pages for each in page] == list(range(10, 30, 2))
        records = [page async for page in store.pages_of_calls("f", "all", 25)]
        assert [int(each.id) for page in records for each in page] == list(range(29, 4, -1))
        assert max(map(len, pages + records)) == 3


async def test_large_results_push_out_their_own_function_s_first(tmp_path):
    async with JobStore(tmp_path / "db") as store:
        for number, (function, size) in enumerate([("quiet", 10), *[("loud", MIB)] * 8]):
            job = Job(f"bg{number}", function, 0, 0, status=JobStatus.SUCCEEDED, ended=number)
            await store.add(job, JobRequest("POST", "/", b"", [], b""), None)
            await store.save(job, JobResult(200, (("a", "b"),), bytes(size)))
        await store.trim(0, 4 * MIB)
        assert [job.id for job in await store.finished(None, None, 9)] == [
            "bg8",
            "bg7",
            "bg6",
            "bg0",
        ]
        assert await store.result_head("bg8") == (JobResult(200, (("a", "b"),), b""), MIB)
        assert await store.result_head("bg0") == (await store.result("bg0"), 10)


async def test_a_job_is_refused_before_the_disk_is_quite_full(tmp_path):
    disk = os.statvfs(tmp_path)
    job = Job("bg1", "f", 0, disk.f_blocks * disk.f_frsize, 0)
    async with JobStore(tmp_path / "db") as store:
        with pytest.raises(StoreError, match="the disk is full; free some space"):
            await store.add(job, JobRequest("POST", "/", b"", [], b""), None)
