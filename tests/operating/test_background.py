import asyncio
import contextlib
import http.client
import os
import random
import re
import signal
import sqlite3
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import pytest

from hotplate.background.cron import Cron
from hotplate.model.schedule import Schedule
from hotplate.store.jobs import JobStore
from tests.support.server import Server
from tests.support.stores import SHORT_LEASE, STORES, flags_for
from tests.support.waiting import eventually, soon

CODE = """
import time
def handler(request):
    attempt = int(request.headers.get("Hotplate-Attempt", 0))
    return eval(request.text)
"""
CONFIG = """
defaults: {timeout: 90s}
functions:
  f: {}
  flaky: {handler: f.py, retries: 1}
  two: {handler: f.py, max_instances: 2}
  web: {app: web.py}
  broken: {max_instances: 1}
  hangs: {start_timeout: 300ms}
"""
WEB = """
def app(environ, start):
    start("200 OK", [])
    return [environ["SCRIPT_NAME"].encode(), environ["wsgi.input"].read()]
"""
FILES = {
    "f.py": CODE,
    "web.py": WEB,
    "hotplate.yaml": CONFIG,
    "broken.py": f"{CODE}1 / 0",
    "hangs.py": f"{CODE}time.sleep(60)",
}


def later(server, target, body, **headers):
    headers = {"Prefer": "respond-async"} | {k.replace("_", "-"): v for k, v in headers.items()}
    return server.call(target, body, headers=headers)


def ended(server, accepted):
    assert accepted.status == 202, accepted.body
    address = accepted.headers["Location"]
    return eventually(lambda: (got := server.request(address)).status == 200 and got.json())


def status_of(server, accepted):
    return server.request(accepted.headers["Location"]).json()["status"]


@pytest.fixture(scope="module", params=STORES)
def server(request, tmp_path_factory):
    flags = ("--max-backlog", "8", "--max-reply-size", "1Mi", "--drain-timeout", "100ms")
    folder = tmp_path_factory.mktemp("background")
    with flags_for(request.param) as store, Server(folder, FILES, *flags, *store) as running:
        yield running


def test_the_address_gives_the_status_and_then_the_result(server):
    body = b"(bytes([255]) + f'{request.path} {request.query[\"a\"]} {request.headers.get(\"Prefer\")}'.encode(), 201, {'X-Own': '1'})"
    accepted = later(server, "f/sub?a=b", body, Prefer="wait=5, Respond-Async")
    job = ended(server, accepted)
    assert (job["status"], job["attempts"], job["result"]["status"]) == ("succeeded", 1, 201)
    assert server.record(job["call"])["outcome"] == "ok"
    address = accepted.headers["Location"]
    result = server.request(f"{address}/result")
    assert (result.status, result.headers["X-Own"], result.body) == (201, "1", b"\xff/sub b None")
    guessed = address[:-1] + ("0" if address[-1] != "0" else "1")
    assert server.request(guessed).error == (404, "not_found")
    assert server.request(address, method="PUT").headers["Allow"] == "DELETE, GET, HEAD"
    assert server.request(address, method="DELETE").error == (409, "conflict")


def test_streams_and_web_apps_have_results_within_the_limit(server):
    assert ended(server, later(server, "f", b"(c for c in 'abc')"))["result"]["body"] == "abc"
    large = b"x" * 300_000
    assert (
        ended(server, later(server, "web", large))["result"]["body"] == f"/fn/web{large.decode()}"
    )
    endless = ended(server, later(server, "f", b"(b'x' * 65536 for _ in iter(int, 1))"))
    assert (endless["status"], "over the limit" in endless["error"]["detail"]) == ("dead", True)


def test_failures_are_retried_and_then_kept_as_dead_letters(server):
    cured = later(server, "flaky", b"'cured' if attempt == 2 else ('', 503)")
    hopeless = later(server, "flaky", b"1 / 0")
    job = ended(server, cured)
    assert (job["attempts"], job["result"]["body"], job["error"]) == (2, "cured", None)
    assert job["ended"] - job["accepted"] >= 0.75
    dead = ended(server, hopeless)
    assert (dead["status"], dead["attempts"]) == ("dead", 2)
    assert server.request(f"{dead['location']}/result").error == (500, "handler_error")
    listed = server.cli("background", "list", "flaky", "--status", "dead").out
    assert (dead["id"] in listed, job["id"] in listed) == (True, False)
    assert server.cli("background", "retry", "--dead", "flaky").returncode == 0
    assert ended(server, hopeless)["call"] != dead["call"]
    assert server.cli("background", "cancel", dead["id"]).returncode == 0
    assert server.api("background?function=flaky&status=dead") == []


def test_a_load_that_fails_or_hangs_is_charged_only_to_the_calls_that_it_was_made_for(server):
    stuck = later(server, "hangs", b"1")
    accepted = [later(server, "broken", b"1") for _ in range(3)]
    assert {ended(server, each)["error"]["reason"] for each in accepted} == {"load_failed"}
    eventually(lambda: len(re.findall(r"state=loading .* function=broken", server.log)) == 3)
    assert ended(server, stuck)["status"] == "dead"


def test_a_large_reply_of_a_failure_is_not_kept(server):
    job = ended(server, later(server, "f", b"('x' * 100_000, 500)"))
    assert (job["result"], job["error"]["detail"]) == (None, "it answered 500")


def test_an_idempotency_key_makes_one_call(server):
    def send(body=b"request.id", target="f"):
        return later(server, target, body, Idempotency_Key="order-1")

    with ThreadPoolExecutor(4) as threads:
        replies = list(threads.map(lambda _: send(), range(4)))
    first = ended(server, replies[0])
    assert {each.headers["Location"] for each in (*replies, send())} == {first["location"]}
    assert ended(server, send()) == first
    assert send(b"1").error == (422, "key_reused")
    assert send(target="flaky").headers["Location"] != first["location"]


def test_the_backlog_is_bounded_leaves_room_for_direct_calls_and_can_be_cancelled(server, gate):
    accepted = [later(server, "two", gate.wait.encode()) for _ in range(8)]
    refused = later(server, "two", b"1")
    assert (refused.error, "Retry-After" in refused.headers) == ((429, "queue_full"), True)
    eventually(lambda: server.running("two"))
    assert server.call("two", b"'direct'").text == "direct"
    assert [status_of(server, each) for each in accepted] == ["running"] + ["queued"] * 7
    assert ended(server, later(server, "f", b"'other'"))["status"] == "succeeded"
    for each in reversed(accepted):
        assert server.request(each.headers["Location"], method="DELETE").status == 200
    assert {status_of(server, each) for each in accepted} == {"cancelled"}
    gate.open()
    assert ended(server, later(server, "two", b"'next'"))["result"]["body"] == "next"


def test_every_accepted_call_ends_though_the_server_is_killed(tmp_path, store_flags):
    chance, addresses = random.Random(1), {}

    def keep_sending(server, name):
        with contextlib.suppress(OSError, http.client.HTTPException):
            for number in range(300):
                reply = later(server, "f", f"time.sleep(0.01) or '{name} {number}'".encode())
                addresses[reply.headers["Location"]] = f"{name} {number}"

    for life in range(3):
        with Server(tmp_path, FILES, *store_flags, *SHORT_LEASE) as server:
            enough = len(addresses) + chance.randrange(20, 120)
            senders = [
                threading.Thread(target=keep_sending, args=(server, f"{life} {each}"))
                for each in range(4)
            ]
            for each in senders:
                each.start()
            eventually(lambda enough=enough: len(addresses) >= enough)
            server.process.send_signal(signal.SIGKILL)
            for each in senders:
                each.join()
    with Server(tmp_path, FILES, *store_flags, *SHORT_LEASE) as server:
        eventually(lambda: not server.api("background?status=queued"))
        eventually(lambda: not server.api("background?status=running"))
        assert {each: server.request(f"{each}/result").text for each in addresses} == addresses


def test_a_call_that_a_stop_interrupts_runs_again_with_its_attempts_intact(tmp_path, store_flags):
    with Server(tmp_path, FILES, "--drain-timeout", "100ms", *store_flags) as server:
        accepted = later(server, "f", b"time.sleep(60)")
        eventually(lambda: server.running("f"))
    with Server(
        tmp_path, FILES | {"f.py": "def handler(request): return 'ok'"}, *store_flags
    ) as server:
        job = ended(server, accepted)
        assert (job["attempts"], job["result"]["body"]) == (1, "ok")


def test_results_expire(store_flags, serve):
    server = serve(FILES, "--keep-results", "200ms", *store_flags)
    done, dead = later(server, "f", b"1"), later(server, "f", b"1 / 0")
    assert ended(server, dead)["status"] == "dead"
    again = later(server, "f", b"1")
    for each in (done, again):
        eventually(lambda each=each: server.request(each.headers["Location"]).status == 404)
    assert status_of(server, dead) == "dead"


def test_a_full_disk_refuses_background_calls_while_direct_calls_go_on(tmp_path):
    state = tmp_path / "state"
    state.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", state]
    if os.geteuid() or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("this needs the right to mount")
    try:
        with Server(tmp_path, FILES) as server:
            before = later(server, "f", b"time.sleep(0.5) or 'x' * 200_000")
            with contextlib.suppress(OSError), open(state / "filler", "wb", buffering=0) as filler:
                while filler.write(bytes(4096)):
                    pass
            assert later(server, "f", b"1").error == (503, "not_stored")
            assert server.call("two", b"'direct'").text == "direct"
            assert server.request(before.headers["Location"]).status in (200, 202)
            (state / "filler").unlink()
            assert len(ended(server, before)["result"]["body"]) == 200_000
            assert ended(server, later(server, "f", b"1"))["status"] == "succeeded"
    finally:
        subprocess.run(["umount", "--lazy", state], check=True)


def test_a_schedule_fires_once_a_time_and_makes_up_once_for_those_it_missed(tmp_path, store_flags):
    files = {
        "tick.py": "def handler(request): return request.headers['Hotplate-Scheduled']",
        "hotplate.yaml": "functions: {tick: {schedule: {cron: '* * * * * *', timezone: asia/tokyo}}}",
    }

    def times(server):
        jobs = server.api("background?status=succeeded&limit=1000")
        stamps = (server.api(f"background/{each['id']}")["result"]["body"] for each in jobs)
        return sorted(datetime.fromisoformat(each).timestamp() for each in stamps)

    with Server(tmp_path, files, *store_flags) as server:
        eventually(lambda: len(times(server)) >= 2)
    stopped = time.time()
    eventually(lambda: time.time() > stopped + 3)
    with Server(tmp_path, files, *store_flags) as server:
        fired = eventually(lambda: (found := times(server))[-1] > stopped and found)
    assert len(fired) == len(set(fired))
    assert not [each for each in fired if stopped < each <= stopped + 2]


def test_a_time_that_was_missed_while_stopped_is_made_up(tmp_path):
    files = {
        "f.py": "def handler(r): pass",
        "hotplate.yaml": "functions: {f: {schedule: '@yearly'}}",
    }
    with Server(tmp_path, files) as server, closing(server.state / "background.db") as sql:
        eventually(lambda: sql.execute("SELECT * FROM schedules").fetchall())
        assert server.api("background") == []
    with closing(server.state / "background.db") as sql, sql:
        sql.execute("UPDATE schedules SET last = last - 3 * 366 * 86400")
    with Server(tmp_path, files) as server:
        eventually(lambda: server.api("background?status=succeeded"))
        assert len(server.api("background")) == 1


def closing(database):
    return contextlib.closing(sqlite3.connect(database))


@pytest.mark.parametrize(
    ("start", "expected"),
    [
        ("2026-03-28T12:00+01:00", ["2026-03-29T03:00+02:00", "2026-03-30T02:30+02:00"]),
        ("2026-10-24T12:00+02:00", ["2026-10-25T02:30+02:00", "2026-10-26T02:30+01:00"]),
        ("2026-10-25T02:10+01:00", ["2026-10-26T02:30+01:00"]),
    ],
)
def test_a_daily_time_comes_once_when_the_clocks_change(start, expected):
    schedule, moment = (
        Schedule("30 2 * * *", "Europe/Berlin"),
        datetime.fromisoformat(start).timestamp(),
    )
    for each in expected:
        moment = schedule.after(moment)
        assert moment == schedule.latest(moment + 60) == datetime.fromisoformat(each).timestamp()


@pytest.mark.parametrize("turns", range(4))
async def test_cron_stops_even_just_as_the_functions_change(tmp_path, turns):
    async with JobStore(tmp_path / "db") as store:
        cron = Cron(None, store, lambda: False)
        running = asyncio.create_task(cron.run())
        await soon(lambda: cron._changed._waiters)
        cron.follow([])
        for _ in range(turns):
            await asyncio.sleep(0)
        running.cancel()
        await soon(running.done)
    assert running.cancelled()
