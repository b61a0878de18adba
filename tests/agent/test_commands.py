import os
import time

import pytest

from tests.support.server import Server
from tests.support.waiting import eventually

FILES = {
    "hotplate.yaml": """
        functions:
          upper: {command: [tr, a-z, A-Z]}
          cat: {command: cat}
          shell: {command: [sh], concurrency: 2, memory: 48Mi, env: {GREETING: hello}}
          ahead: {command: [sh, -c, 'date +%s.%N; cat'], prestart: true}
          eager: {command: [date, +%s.%N], prestart: true, min_instances: 1}
          missing: {command: [no-such-program]}
    """
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("commands"), FILES, "--max-reply-size", "5Mi") as running:
        yield running


def test_the_body_goes_in_and_the_output_comes_back(server):
    assert server.call("upper", b"abc").body == b"ABC"
    body = os.urandom(3_000_000)
    assert server.call("cat", body).body == body


def test_stderr_is_the_log_and_a_failure_has_the_exit_code(server):
    response = server.call("shell", b"echo $GREETING >&2; exit 4")
    assert response.error == (500, "handler_error")
    assert response.json()["detail"] == "sh exited with code 4: hello"
    assert server.logs_of(response) == "hello\n"


def test_a_command_need_not_read_its_input_or_wait_for_its_children(server):
    assert (
        server.call("shell", b"sleep 600 & echo done; exit\n" + b"#" * 2_000_000).body == b"done\n"
    )


def test_endless_output_is_cut_off(server):
    assert "over the limit" in server.call("shell", b"yes").json()["detail"]


def test_a_cancelled_call_kills_its_command(server):
    response = server.call("shell", b"tail -f /dev/null", headers={"Hotplate-Timeout": "300ms"})
    assert response.error == (504, "deadline_exceeded")
    eventually(
        lambda: not server.running("shell") and "tail -f /dev/null" not in server.command_lines()
    )


def test_a_missing_program_fails_to_load(server):
    response = server.call("missing")
    assert response.error == (502, "load_failed")
    assert "'no-such-program' was not found" in response.json()["detail"]


def test_prestart_starts_the_next_process_before_its_call(server):
    server.call("ahead", b"")
    eventually(lambda: "cat" in server.command_lines())
    sent = time.time()
    started, body = server.call("ahead", b"body").text.split()
    assert (float(started) < sent, body) == (True, "body")


def test_a_process_that_exits_by_itself_is_discarded_and_prestart_turns_off(server):
    eventually(lambda: "date <ended>" in server.command_lines())
    for expected in (True, False):
        sent = time.time()
        response = server.call("eager")
        assert float(response.text) > sent
        assert ("prestart is now off" in server.logs_of(response)) is expected


def test_a_killed_command_is_out_of_memory_only_if_it_was(server):
    assert server.call("shell", b"kill -9 $$").error == (500, "handler_error")
    if "missing memory limits" not in server.log:
        assert server.call("shell", b"exec tail /dev/zero").error == (502, "out_of_memory")
