"""Background calls' bodies and turns are shared fairly among functions."""

import contextlib

import pytest

from hotplate.model.units import MIB
from tests.operating.test_background import ended, later, status_of
from tests.support.server import Server
from tests.support.waiting import eventually

CODE = """
def handler(request):
    return eval(request.body.partition(b"#")[0])
"""
FILES = {
    "f.py": CODE,
    "hotplate.yaml": "defaults: {timeout: 90s, max_instances: 20}\n"
    "functions: {f: {}, g: {handler: f.py}, two: {handler: f.py, max_instances: 2}}",
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    flags = ("--max-backlog-size", "32Mi", "--max-buffered-size", "11Mi")
    flags += ("--max-request-size", "3Mi")
    with Server(tmp_path_factory.mktemp("shares"), FILES, *flags) as running:
        yield running


def test_one_function_s_requests_leave_room_on_disk_and_in_memory(server, gate):
    body = f"{gate.wait} #".encode().ljust(2 * MIB)
    sent = [later(server, "f", body) for _ in range(9)]
    assert [each.status for each in sent] == [202] * 8 + [429]
    assert "f's share of 32 MiB" in sent[-1].json()["detail"]
    other = later(server, "g", b"'other' #".ljust(2 * MIB))
    assert ended(server, other)["result"]["body"] == "other"
    eventually(lambda: status_of(server, sent[2]) == "running")
    assert {status_of(server, each) for each in sent[3:8]} == {"queued"}
    assert server.call("f", b"'direct' #".ljust(MIB)).text == "direct"
    gate.open()
    assert {ended(server, each)["status"] for each in sent[:8]} == {"succeeded"}


def test_streams_larger_than_the_share_all_end_and_their_readers_have_a_limit(server):
    sent = [later(server, "g", b"(bytes(65536) for _ in range(112))") for _ in range(3)]
    jobs = [ended(server, each) for each in sent]
    assert {(job["status"], job["attempts"]) for job in jobs} == {("succeeded", 1)}
    address = f"{jobs[0]['location']}/result"
    with contextlib.ExitStack() as stack:
        stalled = stack.enter_context(server.open(address))
        assert server.request(address).error == (429, "queue_full")
        assert server.request(jobs[0]["location"]).json()["result"]["status"] == 200
        assert stalled.read() == bytes(7 * MIB)
    eventually(lambda: server.request(address).status == 200)


def test_a_cancelled_call_keeps_its_turn_while_it_keeps_its_slot(server, gate):
    body = f"print('begun', flush=True) or {gate.wait}".encode()
    first, second = (later(server, "two", body) for _ in range(2))
    eventually(lambda: server.api("logs?function=two")["logs"])
    assert server.request(first.headers["Location"], method="DELETE").status == 200
    assert ended(server, later(server, "g", b"1"))["status"] == "succeeded"
    assert (status_of(server, second), server.running("two")) == ("queued", 1)
    assert server.call("two", b"'direct'").text == "direct"
    gate.open()
    assert ended(server, second)["status"] == "succeeded"
