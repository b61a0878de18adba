"""`hotplate.Client`, against a real server and against ones that misbehave."""

import contextlib
import itertools
import pickle
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import hotplate
from hotplate.model.errors import CallError, Fault, Reason
from tests.support.waiting import TIMEOUT, eventually

AWKWARD = "a b/é?x=1&y#z%41+\U0001f373"
FOREVER = "asyncio.sleep(600)"


@pytest.fixture
def client(server):
    return hotplate.Client(server.admin_url, server.token)


def failure(function, *arguments, **more):
    with pytest.raises(hotplate.CallError) as raised:
        function(*arguments, **more)
    return raised.value


@contextlib.contextmanager
def canned(response, *, hang=False):
    """A client of a server that answers with these bytes, and the requests that it has had."""
    requests, done = [], threading.Event()

    def answer():
        with contextlib.suppress(OSError):
            while True:
                with listener.accept()[0] as connection:
                    requests.append(connection.recv(65536))
                    connection.sendall(response)
                    if hang:
                        done.wait()

    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(1) as thread:
        thread.submit(answer)
        try:
            yield hotplate.Client(f"127.0.0.1:{listener.getsockname()[1]}", "token"), requests
        finally:
            done.set()
            listener.shutdown(socket.SHUT_RDWR)


def test_a_call_gives_a_reply(client):
    reply = client.call("run", "('é', 201, {'X-Word': ['naïve …', 'b']})")
    assert isinstance(reply, hotplate.Reply)
    assert (reply.status, reply.body, reply.text) == (201, "é".encode(), "é")
    assert reply.headers.getall("x-word") == ["naïve …", "b"]
    assert reply.call_id == reply.headers["Hotplate-Id"]


@pytest.mark.parametrize(
    ("arguments", "method", "text", "content_type"),
    [
        ({}, "GET", "", None),
        ({"body": b""}, "POST", "", None),
        ({"body": "é", "method": "put"}, "PUT", "é", ["text/plain; charset=utf-8"]),
        ({"json": {}}, "POST", "{}", ["application/json"]),
        ({"json": 0, "headers": {"content-type": "a/b"}}, "POST", "0", ["a/b"]),
        ({"body": b"abc", "headers": {"Content-Length": 1}}, "POST", "abc", None),
    ],
)
def test_the_body_sets_the_method_and_the_type(client, arguments, method, text, content_type):
    seen = client.call("echo", **arguments).json()
    assert (seen["method"], seen["text"]) == (method, text)
    assert seen["headers"].get("content-type") == content_type


@pytest.mark.parametrize("path", [f"/{AWKWARD}", "/../../status", "//a//"])
def test_text_arrives_as_it_was_given(client, path):
    headers = {"x-a": AWKWARD, "authorization": "Mine", "host": "a.example", "origin": "http://b"}
    query = {AWKWARD: AWKWARD, "n": [1, 2], "absent": None}
    seen = client.call("echo", path=path, query=query, headers=headers).json()
    assert (seen["path"], seen["query"]) == (path, {AWKWARD: [AWKWARD], "n": ["1", "2"]})
    assert {name: seen["headers"][name][0] for name in headers} == headers


@pytest.mark.parametrize("name", ["echo/a", "echo?a", "../status", "é", ""])
def test_a_name_is_only_a_name(client, name):
    assert failure(client.call, name).reason == "not_found"


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ({"headers": {"A": "b\r\n C: d"}}, ValueError),
        ({"headers": {"A: b": "c"}}, ValueError),
        ({"method": "GET /"}, ValueError),
        ({"timeout": 0}, ValueError),
        ({"json": float("nan")}, ValueError),
        ({"body": {"a": 1}}, TypeError),
        ({"body": b"", "json": 1}, TypeError),
        ({"query": "a=b"}, TypeError),
        ({"querry": {}}, TypeError),
    ],
)
def test_what_cannot_be_sent_is_refused_before_anything_is(arguments, error):
    with canned(b"") as (client, requests), pytest.raises(error):
        client.call("echo", **arguments)
    assert not requests


@pytest.mark.parametrize("status", [404, 500])
def test_a_functions_own_failure_is_a_reply(client, status):
    assert client.call("run", f"('', {status}, {{'Hotplate-Error': 'crashed'}})").status == status


def test_hotplates_errors_say_whose_fault_they_are(server, client):
    error = failure(client.call, "run", "1 / 0")
    assert type(error) is CallError
    assert (error.fault, error.reason) == (Fault.FUNCTION, Reason.HANDLER_ERROR)
    assert "ZeroDivisionError" in str(error)
    assert server.record(error.call_id)["outcome"] == "handler_error"
    assert vars(pickle.loads(pickle.dumps(error))) == vars(error)
    wrong = failure(hotplate.Client(server.admin_url, "wrong").call, "echo")
    assert (wrong.fault, wrong.reason) == ("caller", "unauthorized")


def test_the_function_port_is_named_as_such(server):
    error = failure(hotplate.Client(server.url, server.token).call, "echo")
    assert (error.reason, "function port" in str(error)) == ("unexpected_reply", True)


def test_an_unreachable_server():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        error = failure(hotplate.Client(f"127.0.0.1:{unused.getsockname()[1]}", "t").call, "echo")
    assert (error.fault, error.reason) == ("platform", "unreachable")


@pytest.mark.parametrize(
    ("response", "fault", "reason"),
    [
        (b"", "platform", "connection_lost"),
        (b"SSH-2.0\r\n", "platform", "connection_lost"),
        (b"HTTP/1.1 200 \r\nHotplate-Id: 1\r\nContent-Length: 9\r\n\r\na", "platform", "connection_lost"),
        (b"HTTP/1.1 502 Bad Gateway\r\n\r\n<html>", "platform", "unexpected_reply"),
        (b'HTTP/1.1 402 \r\nHotplate-Error: unpaid\r\n\r\n{"fault": "caller"}', "caller", "unpaid"),
        (b'HTTP/1.1 500 \r\nHotplate-Error: odd\r\n\r\n{"fault": "moon"}', "platform", "odd"),
        (b"HTTP/1.1 502 \r\nHotplate-Error: crashed\r\n\r\n<html>", "function", "crashed"),
    ],
)  # fmt: skip
def test_a_strange_answer_is_an_error_and_the_call_is_not_sent_again(response, fault, reason):
    with canned(response) as (client, requests):
        error = failure(client.call, "echo")
    assert (error.fault, error.reason, len(requests)) == (fault, reason, 1)


def test_an_error_says_when_to_try_again():
    with canned(b"HTTP/1.1 429 \r\nHotplate-Error: queue_full\r\nRetry-After: 3\r\n\r\n") as (
        client,
        _,
    ):
        assert failure(client.call, "echo").retry_after == 3


def test_a_timeout_cancels_the_call(server, client):
    error = failure(client.call, "run", FOREVER, timeout=0.2)
    assert (error.fault, error.reason) == ("caller", "deadline_exceeded")
    eventually(lambda: not server.running("run"))
    assert client.call("echo", timeout=float("inf")).status == 200


def test_a_timeout_holds_though_the_server_is_silent():
    with canned(b"", hang=True) as (client, _):
        assert failure(client.call, "echo", timeout=0.01).reason == "deadline_exceeded"


def test_a_stream_is_collected_and_one_that_fails_is_an_error(client):
    assert client.call("run", "iter(['a', 'b'])").text == "ab"
    unfinished = b"HTTP/1.1 200 \r\nHotplate-Id: 1\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n"
    with canned(unfinished) as (other, _):
        assert failure(other.call, "echo").reason == "connection_lost"


def test_a_client_finds_its_server_as_the_commands_do(server, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    assert failure(hotplate.Client).reason == "unreachable"
    assert failure(hotplate.Client, server.admin_url).reason == "unauthorized"
    (tmp_path / "hotplate").mkdir()
    (tmp_path / "hotplate/found").symlink_to(server.state)
    assert hotplate.Client().call("echo").status == 200
    (tmp_path / "hotplate/found").unlink()
    for variables in (
        {"HOTPLATE_STATE_DIR": str(server.state)},
        {"HOTPLATE_URL": server.admin_url, "HOTPLATE_TOKEN": server.token},
    ):
        with monkeypatch.context() as patch:
            for name, value in variables.items():
                patch.setenv(name, value)
            assert hotplate.Client().call("echo").status == 200
    monkeypatch.setenv("HOTPLATE_URL", server.url)
    assert hotplate.Client(state_dir=server.state).call("echo").status == 200


def test_threads_share_a_client(client):
    with ThreadPoolExecutor(8) as threads:
        replies = threads.map(lambda n: client.call("run", str(n)).json(), range(100))
        assert list(replies) == list(range(100))


def test_a_background_call_gives_its_result(client, gate):
    call = client.submit("run", gate.wait + " or ('done', 202)")
    assert call.poll() is None
    with pytest.raises(TimeoutError):
        call.result(0.05)
    eventually(lambda: call.status() == "running")
    gate.open()
    reply = call.result(TIMEOUT)
    assert (reply.status, reply.text, call.status()) == (202, "done", "succeeded")
    assert failure(call.cancel).reason == "conflict"


def test_a_background_call_ends_as_a_direct_one_would(client):
    assert client.submit("echo", json=[1], path=AWKWARD).result().json()["path"] == f"/{AWKWARD}"
    assert client.submit("run", "('no', 500)").result().status == 500
    assert failure(client.submit("run", "1 / 0").result).reason == "handler_error"
    assert failure(client.submit, "absent").reason == "not_found"


def test_a_cancelled_background_call_has_no_result(server, client):
    call = client.submit("run", FOREVER)
    call.cancel()
    assert failure(call.result, TIMEOUT).reason == "conflict"
    eventually(lambda: not server.running("run"))


def test_a_server_with_no_background_calls_says_that_it_ran_one():
    with canned(b"HTTP/1.1 200 OK\r\nHotplate-Id: 1\r\n\r\n") as (client, _):
        assert "at once" in str(failure(client.submit, "echo"))


def test_map_keeps_the_order_though_calls_end_in_another(server, client, gate):
    with ThreadPoolExecutor(1) as thread:
        before = len(server.api("calls?limit=1000"))
        replies = thread.submit(list, client.map("run", [gate.wait + " or 0", "1", b"2"]))
        eventually(lambda: len(server.api("calls?limit=1000")) == before + 2)
        gate.open()
        assert [reply.json() for reply in replies.result()] == [0, 1, 2]


def test_map_sends_other_values_as_json_and_its_options_with_each(client):
    replies = client.map("echo", [{"a": 1}, [2]], query=iter([("q", "1")]))
    seen = [(reply.json()["text"], reply.json()["query"]) for reply in replies]
    assert seen == [('{"a": 1}', {"q": ["1"]}), ("[2]", {"q": ["1"]})]


def test_map_takes_no_more_than_its_concurrency_ahead(client):
    numbers, threads = itertools.count(), threading.active_count()
    with contextlib.closing(client.map("echo", numbers, concurrency=3)) as replies:
        assert [next(replies).json()["text"] for _ in range(2)] == ["0", "1"]
    assert (next(numbers), threading.active_count()) == (4, threads)


def test_map_raises_an_error_in_its_place_and_cancels_the_rest(server, client, gate):
    bodies = iter(["0", gate.wait + " or 1 / 0", FOREVER, "'never sent'"])
    replies = client.map("run", bodies, concurrency=2)
    assert next(replies).json() == 0
    with ThreadPoolExecutor(1) as thread:
        second = thread.submit(failure, next, replies)
        eventually(lambda: server.running("run") == 2)
        gate.open()
        assert second.result(TIMEOUT).reason == "handler_error"
    eventually(lambda: not server.running("run"))
    assert list(bodies) == ["'never sent'"]


def test_map_can_yield_errors_and_go_on(client):
    first, error, last = client.map("run", ["0", "1 / 0", "2"], return_exceptions=True)
    assert (first.json(), error.reason, last.json()) == (0, "handler_error", 2)


def test_map_refuses_misuse_at_once(client):
    with pytest.raises(TypeError):
        client.map("echo", "one body")
    with pytest.raises(ValueError, match="concurrency"):
        client.map("echo", [], concurrency=0)
