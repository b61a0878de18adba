import os
import time

import pytest

from hotplate.agent.python import cgi_variables
from hotplate.agent.python.failures import BadRequest
from tests.support.server import Server
from tests.support.waiting import eventually

FILES = {
    "hotplate.yaml": """
        functions:
          upper: {command: [tr, a-z, A-Z]}
          cat: {command: cat}
          shell: {command: [sh], concurrency: 2, memory: 48Mi, env: {GREETING: hello}}
          ahead: {command: [sh, -c, 'date +%s.%N; cat -'], prestart: true}
          eager: {command: [date, +%s.%N], prestart: true, min_instances: 1}
          env: {command: [env, "-0"], env: {HTTP_MODE: own}}
          proxied: {command: [env, "-0"], env: {HTTP_PROXY: "http://127.0.0.1:1"}}
          env-ahead: {command: [sh, -c, 'cat; env -0'], prestart: true}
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


def variables(response):
    assert response.status == 200, response.body
    return dict(each.split(b"=", 1) for each in response.body.split(b"\0")[:-1])


def test_a_function_s_own_proxy_has_the_name_that_programs_trust(server):
    assert variables(server.call("proxied"))[b"http_proxy"] == b"http://127.0.0.1:1"


def test_the_request_s_details_are_variables(server):
    parent = b"00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
    headers = {"Content-Type": "text/csv", "X-Name": b"$(id) caf\xe9", "traceparent": parent}
    response = server.call("env/a%20b/%00?x=%26", b"body", "PUT", headers)
    expected = {
        b"REQUEST_METHOD": b"PUT",
        b"PATH_INFO": b"/a b/%00",
        b"QUERY_STRING": b"x=%26",
        b"REQUEST_URI": b"/a%20b/%00?x=%26",
        b"CONTENT_TYPE": b"text/csv",
        b"CONTENT_LENGTH": b"4",
        b"HTTP_X_NAME": b"$(id) caf\xe9",
        b"TRACEPARENT": parent,
        b"HOTPLATE_CALL_ID": response.id.encode(),
    }
    given = variables(response)
    assert {name: given.get(name) for name in expected} == expected
    assert float(given[b"HOTPLATE_DEADLINE"]) == pytest.approx(time.time() + 60, abs=30)
    assert b"HTTP_X_NAME" not in variables(server.call("env"))
    assert b"REQUEST_METHOD" not in variables(server.call("env-ahead"))


def test_a_caller_sets_no_proxy_and_none_of_the_function_s_own_variables(server):
    headers = {"Proxy": "x", "Proxy-User": "x", "Mode": "x", "X_User": "x", "X.User": "x"}
    given = variables(server.call("env", headers=headers))
    assert (given[b"HTTP_MODE"], b"x" in given.values()) == (b"own", False)


def test_a_command_sees_none_of_the_server_s_credentials(server):
    key = server.ask("POST", "keys/k").json()["key"]
    keyed = server.call("env", headers={"X-API-Key": key, "Authorization": f"Bearer {key}"})
    for response, secret in ((keyed, key), (server.ask("POST", "invoke/env"), server.token)):
        assert variables(response)[b"REQUEST_METHOD"]
        assert secret.encode() not in response.body


def test_repeated_headers_are_joined_up_to_what_a_variable_holds():
    def joined(*lines):
        return cgi_variables.of_request(b"\n".join([b"id\n0\nGET\n/\n", *lines]), b"")

    given = joined(b"A:1", b"a:2", b"Cookie:a=1", b"Cookie:b=2")
    assert (given[b"HTTP_A"], given[b"HTTP_COOKIE"]) == (b"1,2", b"a=1; b=2")
    with pytest.raises(BadRequest, match="HTTP_A would be over 128 KiB"):
        joined(*[b"A:" + b"x" * 16_000] * 9)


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
    eventually(lambda: "cat -" in server.command_lines())  # a plain `cat` may be env-ahead's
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
