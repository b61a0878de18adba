"""The function port and the admin port."""

import gzip
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.server import Server
from tests.support.waiting import eventually

FILES = {
    "hotplate.yaml": """
        functions:
          echo: {}
          fresh: {handler: echo.py}
          where: {handler: "echo.py:where", route: /api/where}
          narrow:
            {handler: "echo.py:slow", min_instances: 1, max_instances: 1, max_queue: 1, timeout: 2s}
          flood: {handler: "echo.py:flood"}
          broken: {}
          no-secret: {handler: echo.py, secrets: {TOKEN: {from_env: NOT_SET}}}
    """,
    "echo.py": """
        import time
        def handler(request): return request.body
        def where(request): return [request.path, request.headers.get("authorization")]
        def slow(request): time.sleep(60)
        def flood(request):
            while True: yield bytes(100_000)
    """,
    "broken.py": "def handler(request:\n",
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    flags = ("--max-request-size", "1Mi", "--stall-timeout", "1s")
    with Server(tmp_path_factory.mktemp("http"), FILES, *flags) as running:
        yield running


def exchange(server, data):
    with server.connect() as connection:
        connection.sendall(data)
        return connection.recv(65536)


def test_a_reply_says_how_it_was_served_and_so_does_its_record(server):
    first, second = server.call("fresh", b"x"), server.call("fresh", b"x")
    assert [each.headers["Hotplate-Start"] for each in (first, second)] == ["pool", "warm"]
    assert first.sandbox == second.sandbox
    timings = dict(re.findall(r"(\w+);dur=([\d.]+)", first.headers["Server-Timing"]))
    record = server.record(first.id)
    assert (record["outcome"], record["sandbox"], record["start"]) == ("ok", first.sandbox, "pool")
    assert list(timings) == ["queue", "start", "run"]
    assert float(timings["start"]) == pytest.approx(record["starting"] * 1000, abs=0.01)
    assert record["starting"] > 0 == server.record(second.id)["starting"]


def test_start_up_prints_each_url_and_the_isolation_and_each_event_has_a_line(server):
    assert f"{server.url}/fn/echo" in server.log
    assert "\nisolation: " in server.log
    sandbox = server.call("echo").sandbox
    eventually(
        lambda: f"sandbox id={sandbox} state=ready environment=python function=echo" in server.log
    )


def test_a_route_is_an_extra_path(server):
    paths = ("/api/where", "/api/where/a/b", "/fn/where/c")
    assert [server.request(path).json()[0] for path in paths] == ["/", "/a/b", "/c"]
    assert server.request("/api/whereabouts").status == 404


def test_an_error_is_a_problem_document(server):
    response = server.call("nobody")
    assert response.headers["Content-Type"] == "application/problem+json"
    assert response.error == (404, "not_found")
    assert (
        response.json().items() >= {"status": 404, "fault": "caller", "reason": "not_found"}.items()
    )


def test_a_path_with_no_route_says_which_port_it_is(server):
    assert server.request("/api/v1/status").headers["Hotplate-Port"] == "functions"
    assert "Hotplate-Port" not in server.admin("/api/v1/nothing").headers


def test_a_broken_function_says_why_and_takes_nothing_else_down(server):
    for name, cause in (("broken", "SyntaxError"), ("no-secret", "NOT_SET")):
        response = server.call(name)
        assert response.error == (502, "load_failed")
        assert cause in response.text
        assert re.search(f"/fn/{name} +cannot run: ", server.log)
    assert server.call("echo", b"fine").body == b"fine"


def test_a_full_queue_refuses_with_retry_after(server):
    eventually(lambda: [each for each in server.sandboxes("narrow") if each["state"] == "ready"])
    with ThreadPoolExecutor(3) as callers:
        responses = sorted(callers.map(server.call, ["narrow"] * 3), key=lambda each: each.status)
    assert [each.error for each in responses] == [(429, "queue_full"), *[(504, "timeout")] * 2]
    assert responses[0].headers["Retry-After"] == "1"


def test_the_body_is_the_exact_bytes_even_when_compressed_or_chunked(server):
    body = gzip.compress(b"text")
    assert server.call("echo", body, headers={"Content-Encoding": "gzip"}).body == body
    assert server.call("echo", iter([b"a", b"b"])).body == b"ab"


def test_pipelined_requests_head_and_http_1_0_are_answered_properly(server):
    post = b"POST /fn/echo HTTP/1.%d\r\nHost: x\r\nContent-Length: 2\r\n\r\n%b"
    with server.connect() as connection:
        connection.sendall(
            post % (1, b"aa") + b"HEAD /fn/where HTTP/1.1\r\nHost: x\r\n\r\n" + post % (0, b"bb")
        )
        replies = connection.makefile("rb").read().split(b"HTTP/1.")[1:]
    assert [reply.partition(b"\r\n\r\n")[2] for reply in replies] == [b"aa", b"", b"bb"]


def test_an_oversized_request_is_refused_before_it_is_sent(server):
    head = (
        b"POST /fn/echo HTTP/1.1\r\nHost: x\r\nExpect: 100-continue\r\nContent-Length: %d\r\n\r\n"
    )
    assert exchange(server, head % 10**10).startswith(b"HTTP/1.1 413")
    assert exchange(server, head % 5).startswith(b"HTTP/1.1 100")
    assert server.call("echo", iter([bytes(2**20), b"x"])).error == (413, "too_large")
    assert server.call("echo", bytes(2**20)).status == 200


def test_a_stalled_request_is_ended_and_holds_no_sandbox(server):
    reply = exchange(server, b"POST /fn/echo HTTP/1.1\r\nHost: x\r\nContent-Length: 9\r\n\r\nabc")
    assert reply.startswith(b"HTTP/1.1 408")
    assert server.api("calls?limit=1")[0].items() >= {"outcome": "stalled", "sandbox": ""}.items()
    assert exchange(server, b"GET /fn/echo HT") == b""


def test_a_reader_that_stalls_loses_its_slot_and_the_sandbox_lives_on(server):
    with server.open("/fn/flood") as response:
        eventually(lambda: not server.running("flood"))
    assert server.record(response.headers["Hotplate-Id"])["fault"] == "caller"
    assert [each["state"] for each in server.sandboxes("flood")] == ["ready"]


def test_what_is_not_http_gets_a_400(server):
    assert b"Hotplate-Error: bad_request" in exchange(server, b"\x16\x03\x01 nonsense\r\n\r\n")
    assert server.call("echo", headers={"Hotplate-Timeout": "soon"}).error == (400, "bad_request")
    assert server.call("where/%ff?%ff", headers={"X": "\xff"}).status == 200


def test_health_is_open_and_the_api_needs_the_token(server):
    assert [server.admin(path).status for path in ("/healthz", "/readyz")] == [200, 200]
    for headers in ({}, {"Authorization": "Bearer wrong"}, {"Authorization": "Bearer \xff"}):
        assert server.admin("/api/v1/calls", headers=headers).error == (401, "unauthorized")
    assert server.request("/api/v1/calls").status == 404
    assert (server.state / "token").stat().st_mode & 0o777 == 0o600


def test_a_function_never_sees_the_admin_token(server):
    assert server.api("invoke/where/x") == ["/x", None]


def test_metrics_count_calls(server):
    def samples():
        families = text_string_to_metric_families(server.admin("/metrics").text)
        return [sample for family in families for sample in family.samples]

    def total(name):
        return sum(
            s.value for s in samples() if s.name == name and s.labels.get("function") == "echo"
        )

    before = total("hotplate_calls_total")
    server.call("echo")
    assert total("hotplate_calls_total") == total("hotplate_call_seconds_count") == before + 1
    assert {"hotplate_sandboxes", "hotplate_records_shed_total"} <= {
        each.name for each in samples()
    }


def test_the_bodies_that_wait_are_bounded_together(serve):
    server = serve(FILES, "--max-request-size", "1Mi", "--max-buffered-size", "1Mi")
    with ThreadPoolExecutor(1) as caller:
        held = caller.submit(server.call, "narrow", bytes(900_000))
        eventually(lambda: server.running("narrow"))
        assert server.call("echo", bytes(900_000)).error == (429, "queue_full")
        assert server.call("echo", b"small").status == 200
        held.result()
    assert server.call("echo", bytes(900_000)).status == 200
