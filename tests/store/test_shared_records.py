"""Records and logs of several servers in one database, which may be slow, away or behind a pooler."""

import asyncio
import contextlib
import json
import time

import psycopg
import pytest
from yarl import URL

from hotplate.model.record import Output
from hotplate.model.units import KIB, MIB
from hotplate.store.failures import DatabaseError
from hotplate.store.postgres import record_copying, record_store, record_writing
from hotplate.store.postgres.address import Address
from hotplate.store.postgres.connection import Connection
from hotplate.store.postgres.record_store import SharedRecordStore
from hotplate.store.postgres.record_tables import SIZES
from hotplate.store.trimming import Retention
from tests.store.conftest import migrated
from tests.store.test_records import ids, logs, output, record
from tests.support.cable import Cable
from tests.support.postgres import PgBouncer, query
from tests.support.server import Server, hotplate
from tests.support.services import needs
from tests.support.waiting import eventually, soon

pytestmark = needs("postgres")

FILES = {"f.py": "def handler(request):\n    print(request.body.decode())\n    return 'ok'\n"}


@pytest.fixture
def address(database):
    return migrated(database)


@pytest.fixture
def cable(database):
    url = URL(database)
    cable = Cable((url.host, url.port)).plug_in()
    cable.url = str(url.with_host("127.0.0.1").with_port(cable.port))
    yield cable
    cable.flowing.set()
    cable.unplug()


@contextlib.asynccontextmanager
async def stores(address, count, retention=None):
    async with contextlib.AsyncExitStack() as stack:
        yield [
            await stack.enter_async_context(SharedRecordStore(address, retention))
            for _ in range(count)
        ]


def assert_totals_are_right(database):
    rows = " UNION ALL ".join(
        f"SELECT '{table}', function, count(*), sum({size}) FROM {table} GROUP BY 2"
        for table, size in SIZES.items()
    )
    totals = (
        "SELECT kind, function, sum(count), sum(size)"
        " FROM (TABLE record_totals UNION ALL TABLE record_changes) AS parts"
        " GROUP BY 1, 2 HAVING sum(size) != 0"
    )
    assert sorted(query(database, totals)) == sorted(query(database, rows))


@pytest.mark.parametrize("is_pooled", [False, True])
async def test_a_follower_gets_each_server_s_lines_once_and_in_order(database, address, is_pooled):
    async def write(number, store):
        for line in range(40):
            store.function_wrote(output(f"{number} {line}"))
            store.call_ended(record(f"{number}-{line}"))
            await store.flush()

    with PgBouncer(database) if is_pooled else contextlib.nullcontext() as pooler:
        async with stores(Address.parse(pooler.url) if pooler else address, 4) as (reader, *others):
            writing = asyncio.gather(*(write(*each) for each in enumerate(others)))
            seen, after = [], 0
            while len(seen) < 120:
                entries, after = await logs(reader, after=after, wait=60)
                assert entries
                seen += [tuple(map(int, each.text.split())) for each in entries]
            await writing
            in_order = [(number, line) for number in range(3) for line in range(40)]
            assert sorted(seen, key=lambda each: each[0]) == in_order
            assert len(set(await ids(reader))) == 120


async def test_a_line_that_is_slow_to_commit_is_not_passed_over(database, address):
    async with stores(address, 2) as (reader, writer):
        with psycopg.connect(database, options="-c search_path=hotplate") as slow:
            slow.execute(record_writing.inserting_logs([output("slow")]))
            writer.function_wrote(output("quick"))
            waiting = "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'advisory'"
            waiting += " AND datname = current_database()"
            await soon(lambda: query(database, f"{waiting} UNION SELECT 1 FROM logs"))
            early, after = await logs(reader, after=0)
        await writer.flush()
        late, _ = await logs(reader, after=after)
        assert [each.text for each in early + late] == ["slow", "quick"]


async def test_a_server_that_stalls_in_a_write_or_a_trim_holds_up_no_other(database, address):
    async with SharedRecordStore(address, Retention(records=2)) as store:
        await store.flush()
        with contextlib.closing(Connection(address, idle_timeout=600)) as stalled, stalled:
            record_writing.copy_records(stalled, [record("stalled")])
            stalled.execute("SELECT pg_advisory_xact_lock('calls'::regclass::oid::bigint)")
            stalled.execute("DELETE FROM record_changes; UPDATE record_totals SET size = size")
            for number in range(3):
                store.call_ended(record(number))
                store.function_wrote(output("line"))
            assert await ids(store) == ["call-2", "call-1", "call-0"]
            stalled.execute("ROLLBACK AND CHAIN")
        await soon(lambda: len(query(database, "TABLE calls")) == 2)


@pytest.mark.parametrize("arrives_late", [False, True])
async def test_a_batch_is_written_once_though_its_commit_is_not_answered(
    database, address, monkeypatch, arrives_late
):
    execute, lost = Connection.execute, []

    def losing(sql, text, *more, **others):
        if "COMMIT AND CHAIN" in text and not lost:
            lost.append(text)
            if not arrives_late:
                execute(sql, text)
            raise DatabaseError("", "the answer is lost", is_away=True)
        return execute(sql, text, *more, **others)

    monkeypatch.setattr(Connection, "execute", losing)
    async with SharedRecordStore(address) as store:
        for number in range(2):
            store.call_ended(record(number))
            store.function_wrote(output(str(number)))
            await store.flush()
        assert await ids(store) == ["call-1", "call-0"]
        with pytest.raises(psycopg.errors.CheckViolation):
            query(database, lost[0])
        assert [each.text for each in (await logs(store))[0]] == ["0", "1"]


async def test_retention_holds_for_all_servers_and_a_flood_pushes_out_its_own(database, address):
    async def flood(store):
        for number in range(60):
            store.function_wrote(Output(time.time(), "loud", "", "", "stdout", "x" * 200 * KIB))
            for each in range(10):
                store.call_ended(record(f"{number}-{each}"))
            await store.flush()

    def kept():
        [(count,)] = query(database, "SELECT count(*) FROM calls")
        [(size,)] = query(database, f"SELECT sum({SIZES['logs']}) FROM logs")
        return count == 500 and 2 * MIB < size < 4 * MIB

    async with stores(address, 3, Retention(records=500, size=4 * MIB)) as servers:
        servers[0].function_wrote(output("rare"))
        await servers[0].flush()
        await asyncio.gather(*map(flood, servers))
        await soon(kept)
        assert [each.text for each in (await logs(servers[1], "f"))[0]] == ["rare"]
    assert_totals_are_right(database)
    # 36 MiB were written, so the space of deleted rows has been used again.
    assert query(database, "SELECT pg_total_relation_size('logs')")[0][0] < 24 * MIB


async def test_old_logs_expire_on_an_idle_server(database, address):
    async with SharedRecordStore(address) as store:
        store.function_wrote(Output(time.time() - 100, "f", "", "", "stdout", "old"))
        store.function_wrote(output("new"))
    async with SharedRecordStore(address, Retention(age=50)) as store:
        assert [each.text for each in (await logs(store))[0]] == ["new"]


def test_everything_can_be_copied_in_and_out(database, address):
    records = [record(number, detail="d" * number) for number in range(2000)]
    outputs = [output("é" * number) for number in range(2000)]
    with contextlib.closing(Connection(address)) as sql:
        with sql:
            record_copying.add_records(sql, iter(records))
            record_copying.add_logs(sql, iter(outputs))
            assert list(record_copying.all_records(sql)) == records
            assert list(record_copying.all_logs(sql)) == outputs
        with sql:
            sql.execute("TRUNCATE logs; DELETE FROM calls WHERE seq % 2 = 0")
    assert_totals_are_right(database)


async def test_a_database_that_hangs_holds_up_neither_a_reader_nor_a_stop(
    address, cable, monkeypatch, caplog
):
    async with asyncio.timeout(9), SharedRecordStore(Address.parse(cable.url)) as store:
        assert await ids(store) == []
        monkeypatch.setattr(record_store, "_PATIENCE", 0.1)
        cable.flowing.clear()
        store.call_ended(record(1))
        with pytest.raises(DatabaseError, match="it does not answer"):
            await ids(store)
    assert "the latest records and logs are lost" in caplog.text


def test_any_server_shows_all_calls_and_an_outage_loses_none(tmp_path, database, cable):
    def lines(server):
        return [each["text"] for each in server.api("logs?function=f")["logs"]]

    with (
        Server(tmp_path / "a", FILES, "--database", cable.url) as first,
        Server(tmp_path / "b", FILES, "--database", database) as second,
    ):
        before = second.call("f", b"before")
        eventually(lambda: lines(first) == ["before\n"])
        cable.unplug()
        during = first.call("f", b"during\0")
        assert during.status == 200
        for resource in ("calls", f"calls/{before.id}", "logs", "overview/calls"):
            assert first.ask("GET", resource).error == (503, "not_stored")
        assert first.api("overview")["summary"]
        assert {first.admin(path).status for path in ("/metrics", "/healthz", "/readyz")} == {200}
        cable.plug_in()
        eventually(lambda: len(second.api("calls?function=f")) == 2)
        assert second.logs_of(during) == "during\ufffd\n"
        assert during.id in second.cli("history").out
        assert {before.id[-4:], during.id[-4:]} == {"0000", "0001"}
    replayed = hotplate("simulate", database, "--json")
    assert json.loads(replayed.out)[0]["calls"] == 2
    assert "give its URL instead" in hotplate("simulate", first.state).err


def test_simulating_on_an_unused_database_says_so(database):
    assert "no server has used the database" in hotplate("simulate", database).err
