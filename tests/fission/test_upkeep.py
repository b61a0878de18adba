"""Changes that fail, health, and what is left of a function that has gone."""

import contextlib
import json
import signal
import socket
import sys
from urllib.parse import urlsplit

import pytest
from prometheus_client.parser import text_string_to_metric_families

from hotplate.fronts.fission.metrics import FissionMetrics
from hotplate.fronts.fission.resources.schema import function_key
from tests.support.fission import (
    PYTHON,
    Fission,
    environment,
    function,
    package,
    trigger,
    with_triggers,
)
from tests.support.waiting import TIMEOUT, eventually

BASE = [environment("env", PYTHON, poolsize=0), package("code", "def main(): return 'hello'")]

# A server in which a method fails for the function `bad`, for as long as a file exists.
SABOTAGED = """
import os, pkgutil, runpy, sys
sys.tracebacklimit = 0
import hotplate.aio.supervision
from hotplate.model.backoff import Backoff
hotplate.aio.supervision._BACKOFF, hotplate.aio.supervision._RECOVERED_AFTER = Backoff(0.02, 10), 1
flag, where = sys.argv.pop(1), sys.argv.pop(1)
owner, _, name = where.rpartition(".")
real = getattr(owner := pkgutil.resolve_name(f"hotplate.{owner}"), name)
def failing(self, first, *more):
    if os.path.exists(flag) and "'bad'" in repr(first):
        raise KeyError("unforeseen")
    return real(self, first, *more)
setattr(owner, name, failing)
runpy.run_module("hotplate", run_name="__main__")
"""


def served(*names):
    return with_triggers(*BASE, *(function(name, code="code") for name in names))


def health(server):
    ports = {
        server.url: ("/router-healthz", "/readyz"),
        server.internal_url: ("/healthz", "/router-healthz", "/readyz"),
        server.executor_url: ("/healthz", "/readyz"),
    }
    return {server.request(path, url=url).status for url in ports for path in ports[url]}


@pytest.mark.parametrize(
    "where",
    [
        "functions.registry.FunctionRegistry.apply",
        "fronts.fission.functions.translation.Translator.base_of",
        "fronts.fission.router.routes.Triggers.update",
    ],
)
def test_a_change_that_fails_holds_up_no_other_fails_health_and_is_tried_again(tmp_path, where):
    (flag := tmp_path / "failing").touch()
    command = sys.executable, "-c", SABOTAGED, flag, where
    with Fission(tmp_path, served("first"), command=command) as server:
        assert health(server) == {200}
        server.rewrite(served("first", "bad", "good"))
        eventually(lambda: server.request("/good").text == "hello")
        eventually(lambda: health(server) == {503})
        assert server.request("/bad").status == 404
        flag.unlink()
        eventually(lambda: server.request("/bad").text == "hello")
        eventually(lambda: health(server) == {200})
        assert "KeyError: 'unforeseen'" in server.log


def test_series_go_with_their_function_or_their_path(fission):
    def series():
        families = text_string_to_metric_families(server.admin("/metrics").text)
        ours = [each for each in families if each.name.startswith(("fission_", "http_"))]
        return {value for each in ours for one in each.samples for value in one.labels.values()}

    server = fission(served("stays", "goes"))
    for name in ("stays", "goes"):
        assert server.request(f"/{name}").text == "hello"
    server.internal("/fission-function/goes")
    assert {"stays", "/stays", "goes", "/goes", "/fission-function/goes"} <= series()
    server.rewrite([*BASE, function("stays", code="code"), trigger("moved", "stays")])
    eventually(lambda: not any("goes" in each for each in series()))
    assert series() & {"stays", "/stays"} == {"stays"}


def test_a_scrape_takes_small_steps_and_survives_changes_between_them():
    keys = [function_key(f"f{number}") for number in range(200)]
    metrics = FissionMetrics(keys, list, [])
    for key in keys:
        metrics.routed(key, "/all", "GET", 200, None, 0.1)
    totals = []
    for family in metrics.collect():
        assert len(family.samples) < 500
        totals += [each.value for each in family.samples if each.name == "http_requests_total"]
        metrics.function_removed(keys.pop().name)
    assert totals == [200]
    metrics.routed(function_key("f199"), "/late", "GET", 200, None, 0.1)
    assert "f199" not in str(list(metrics.collect()))


def test_uploads_to_one_function_leave_room_for_another_s_on_the_internal_port(fission):
    size = 15 * 2**20
    server = fission(served("slow", "idle"), "--max-buffered-size", "64Mi")
    address = urlsplit(server.internal_url)
    head = f"POST /fission-function/slow HTTP/1.1\r\nHost: a\r\nContent-Length: {size}\r\n"
    with contextlib.ExitStack() as stack:
        answers = []
        for _ in range(6):
            upload = stack.enter_context(socket.create_connection((address.hostname, address.port)))
            upload.sendall(f"{head}Expect: 100-continue\r\n\r\n".encode())
            answers.append(upload.recv(12)[-3:])
            if answers[-1] == b"100":
                upload.sendall(bytes(size - 1))  # never whole, so the server has to hold it
        assert set(answers) == {b"100", b"429"}
        assert server.internal("/fission-function/idle", bytes(size)).text == "hello"


def test_a_start_that_waits_for_the_api_server_can_be_interrupted(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        cluster = {"server": f"http://127.0.0.1:{silent.getsockname()[1]}"}
        config = {
            "current-context": "a",
            "contexts": [{"name": "a", "context": {"cluster": "a"}}],
            "clusters": [{"name": "a", "cluster": cluster}],
        }
        (tmp_path / "config").write_text(json.dumps(config))
        server = Fission(tmp_path, None, env={"KUBECONFIG": str(tmp_path / "config")})
        silent.settimeout(TIMEOUT)
        with server.process, silent.accept()[0]:
            server.process.send_signal(signal.SIGINT)
    assert (server.process.returncode, "Traceback" in server.log) == (0, False), server.log
