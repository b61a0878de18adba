"""The admin API gives everything that is asked for, without holding it all in memory."""

import contextlib
import json
import re
from pathlib import Path

import pytest

from hotplate.background import listing
from hotplate.model.background import Job
from hotplate.model.record import Output
from hotplate.model.units import MIB
from hotplate.store.database import Database
from hotplate.store.trimming import Retention
from tests.support.server import Server

ENTRIES, ENTRY = 96, 1_000_000


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("long-replies")
    (folder / "state").mkdir()
    (folder / "state/hotplate-format").write_text("1")
    with contextlib.closing(Database(folder / "state/records.db", Retention())) as database:
        for number in range(ENTRIES):
            database.write([], [Output(4e9, "f", "s", "c", "stdout", f"{number:<{ENTRY}}")], 0)
    code = "def handler(request):\n    print(request.text)\n    raise KeyError(request.text)"
    with Server(folder, {"g.py": code}) as running:
        yield running


def peak_memory(server):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024


def test_large_entries_all_come_in_little_memory(server):
    before = peak_memory(server)
    page = server.api("logs?function=f&limit=1000")
    assert [int(each["text"]) for each in page["logs"]] == list(range(ENTRIES))
    assert page["after"] == ENTRIES
    assert peak_memory(server) - before < 32 * MIB


def test_a_size_ends_a_page_and_the_next_one_goes_on_from_there(server):
    def numbers(query):
        page = server.api(f"logs?function=f&size={ENTRY + 1000}&{query}")
        return [int(each["text"]) for each in page["logs"]], page["after"]

    assert numbers("") == ([ENTRIES - 2, ENTRIES - 1], ENTRIES)
    assert numbers("after=0") == ([0, 1], 2)
    assert numbers("after=2&limit=1") == ([2], 3)


def test_readers_that_stall_have_a_limit_and_short_replies_go_on(server):
    headers = {"Authorization": f"Bearer {server.token}"}
    with contextlib.ExitStack() as stack:
        statuses = [
            stack.enter_context(
                server.open("/api/v1/logs", headers=headers, url=server.admin_url)
            ).status
            for _ in range(40)
        ]
        assert (statuses[0], statuses[-1]) == (200, 429)
        assert server.api("logs?function=none")["logs"] == []


def test_a_long_record_and_a_long_list_of_records_are_whole(server):
    ids = [server.call("g", b"x" * 100_000).id for _ in range(5)]
    assert [each["id"] for each in server.api("calls?function=g&limit=5")] == ids[::-1]
    found = json.loads(server.cli("history", ids[0], "--json").out)
    assert (found["id"], "x" * 100_000 in "".join(e["text"] for e in found["logs"])) == (
        ids[0],
        True,
    )


def test_marks_that_reorder_text_are_shown_as_escapes(server):
    call = server.call("g", "a\u202eb\u2066c\u200bd".encode()).id
    for command in (("logs", call), ("history", call)):
        shown = server.cli(*command).out
        assert r"a\u202eb\u2066c\u200bd" in shown
        assert not re.search("[\u202e\u2066\u200b]", shown)


@pytest.mark.parametrize(
    ("method", "resource", "allowed"),
    [("POST", "logs", "GET, HEAD"), ("GET", "secrets/a", "DELETE, PUT")],
)
def test_a_wrong_method_is_told_the_right_ones(server, method, resource, allowed):
    response = server.ask(method, resource)
    assert (response.error, response.headers["Allow"]) == ((405, "bad_request"), allowed)
    assert response.json()["status"] == 405


async def test_background_calls_in_memory_and_on_disk_are_listed_once_each_in_order():
    jobs = [Job(f"bg{number:04}", "f", 0, 0) for number in range(1000)]
    finished = jobs[::2][::-1]

    async def read(count, before):
        return [job for job in finished if job.id < (before or "~")][:count]

    unfinished = listing.from_memory(sorted(jobs[1::2] + jobs[:900:100], key=str), bool)
    pages = [page async for page in listing.merged(unfinished, listing.from_disk(read, 990), 990)]
    assert [job for page in pages for job in page] == jobs[:9:-1]
    assert len(pages) > 1
