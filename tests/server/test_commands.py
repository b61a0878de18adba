"""The command line."""

import json
import os
import signal
import socket
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from hotplate import __version__
from tests.support.files import write_files
from tests.support.server import HOTPLATE, Server, hotplate, is_running
from tests.support.waiting import OUTLASTS_ANY_WAIT, TIMEOUT, eventually

ROOT = Path(__file__).parents[2]
FILES = {
    "talk.py": """
        def handler(request):
            print("heard", request.text)
            return f"{request.method} {request.path} {dict(request.query)} {request.text}"
    """,
    "fail.py": "def handler(request): raise ValueError('no good')",
    "slow.py": "import time\ndef handler(request): return eval(request.text) or 'done'",
}

LONG_DRAIN = ("--drain-timeout", str(OUTLASTS_ANY_WAIT))


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("commands"), FILES) as running:
        yield running


def test_version_and_misuse():
    assert hotplate("--version").out == f"hotplate {__version__}\n"
    for arguments in (
        ["serve", "--watch"],
        ["nonsense"],
        ["serve", ".", "--memory-budget", "lots"],
    ):
        assert hotplate(*arguments).returncode == 2


def test_run_makes_one_call(tmp_path):
    write_files(tmp_path, FILES)
    piped = hotplate("run", tmp_path / "talk.py", "--path", "/a?b=c", stdin=b"hi")
    assert (piped.returncode, piped.out) == (0, "POST /a {'b': 'c'} hi")
    assert "heard hi\n" in piped.err
    failed = hotplate("run", tmp_path, "fail", "--data", "x")
    assert (failed.returncode, failed.out) == (1, "")
    assert 'fail.py", line 1' in failed.err
    assert "fail, slow, talk" in hotplate("run", tmp_path).err


def test_check_prints_what_a_project_resolves_to_and_fails_on_a_problem(tmp_path):
    config = "defaults: {timeout: 90, secrets: {A: {from_env: A}}}"
    write_files(tmp_path, FILES | {"hotplate.yaml": config})
    good = hotplate("check", tmp_path, env=os.environ | {"A": "hunter2"})
    assert (good.returncode, "timeout: 1m30s" in good.out, "hunter2" in good.out) == (
        0,
        True,
        False,
    )
    bad = hotplate("check", tmp_path, "--json")
    assert (bad.returncode, "no variable A" in bad.err) == (1, True)
    assert json.loads(bad.out)["functions"]["talk"]["timeout"] == 90


def test_what_stops_a_start_is_said_in_one_line(server, tmp_path):
    write_files(tmp_path, {"hotplate.yaml": "functions: [", "ok/f.py": FILES["fail.py"]})
    with socket.create_server(("127.0.0.1", 0)) as taken:
        cases = {
            "not valid YAML": [tmp_path],
            "does not exist": [tmp_path / "absent"],
            "already in use": [tmp_path / "ok", "--port", taken.getsockname()[1]],
            "another hotplate": [tmp_path / "ok", "--state-dir", server.state],
        }
        for message, arguments in cases.items():
            free_ports = os.environ | {"HOTPLATE_PORT": "0", "HOTPLATE_ADMIN_PORT": "0"}
            result = hotplate("serve", *arguments, env=free_ports)
            assert (result.returncode, result.err.count("\n"), message in result.err) == (
                1,
                1,
                True,
            )
    assert server.cli("ps").returncode == 0


def test_invoke_ps_and_history(server):
    assert server.cli("invoke", "talk", "-X", "put", "-d", "é").out == "PUT / {} é"
    failed = server.cli("invoke", "fail")
    assert (failed.returncode, "ValueError: no good" in failed.err) == (1, True)
    assert "talk" in [each["function"] for each in json.loads(server.cli("ps", "--json").out)]
    assert "ready" in server.cli("ps").out
    [record] = json.loads(server.cli("history", "--failed", "--json").out)
    assert record["id"] in failed.err
    assert record["id"] in server.cli("history", "fail").out
    assert "Traceback" in server.cli("history", record["id"]).out
    assert server.cli("history", "nobody").returncode == 1


def test_a_server_is_found_by_its_url_and_token(server):
    def ps(token):
        return hotplate("ps", "--url", server.admin_url, env=os.environ | {"HOTPLATE_TOKEN": token})

    assert ps(server.token).returncode == 0
    assert (ps("wrong").returncode, "unauthorized" in ps("wrong").err) == (1, True)


def test_logs_follows_and_shows_control_characters_as_text(server):
    server.call("talk", "before")
    command = [*HOTPLATE, "logs", "talk", "-f", "-n", "1", "--state-dir", server.state]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as following:
        try:
            assert following.stdout.readline().endswith("| heard before\n")
            call = server.call("talk", "\x1b[2J").id
            assert following.stdout.readline().endswith(f"{call} | heard \\x1b[2J\n")
        finally:
            following.terminate()
    eventually(lambda: call in server.log)
    assert "\x1b" not in server.log


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_drains_running_and_waiting_calls(serve, gate, number):
    server = serve(
        FILES | {"hotplate.yaml": "defaults: {max_instances: 1}"},
        *LONG_DRAIN,
        start_new_session=True,
    )
    with ThreadPoolExecutor(2) as callers:
        responses = callers.map(server.call, ["slow"] * 2, [gate.wait] * 2)
        eventually(
            lambda: any(each["waiting"] and each["running"] for each in server.api("functions"))
        )
        processes = server.descendants()
        os.killpg(server.process.pid, number)  # as a terminal does
        eventually(lambda: server.admin("/readyz").status == 503)
        gate.open()
        assert [response.text for response in responses] == ["done", "done"]
    assert server.process.wait(TIMEOUT) == 0
    assert not any(map(is_running, processes))
    assert len(serve({}).api("calls")) == 2


def test_a_second_signal_ends_calls_with_a_named_error(serve):
    server = serve(FILES, *LONG_DRAIN)
    with ThreadPoolExecutor(1) as caller:
        response = caller.submit(server.call, "slow", "time.sleep(600)")
        eventually(lambda: server.running("slow"))
        server.process.terminate()
        eventually(lambda: "draining;" in server.log)
        server.process.terminate()
        assert response.result().error == (503, "shutting_down")


def test_json_logs_are_one_object_a_line(serve):
    server = serve(FILES, "--log-format", "json")
    call = server.call("fail").id
    eventually(lambda: call in server.log and server.log.endswith("\n"))
    entries = [json.loads(line) for line in server.log.splitlines() if line.startswith("{")]
    assert {"sandbox", "call"} <= {entry["event"] for entry in entries}


def test_the_examples_work(serve):
    server = serve({}, path=ROOT / "examples")
    hello = server.call("hello")
    assert (hello.json(), hello.headers["Hotplate-Start"]) == ({"hello": "world"}, "pool")
    assert server.call("upper", "abc").text == "ABC"
    assert server.call("countdown?from=0").text == "data: lift-off\n\n"
    assert server.call("csv-summary", "a,b\nx,1\ny,3\n").json()["columns"]["b"]["mean"] == 2
    query = {"rows": [{"n": 1}, {"n": 2}], "sql": "SELECT sum(n) AS total FROM rows"}
    assert server.call("query", json.dumps(query)).json() == [{"total": 3}]


def test_the_wheel_holds_everything_that_serving_needs(serve, tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "installed")
    server = serve(FILES, path="talk.py", env={"PYTHONPATH": str(tmp_path / "installed")})
    assert server.call("talk").headers["Hotplate-Start"] == "pool"
    assert str(tmp_path / "installed") in str(server.command_lines())


@pytest.mark.parametrize("words", [["name=value"], ["name", "value"]])
def test_a_secret_among_the_arguments_is_warned_of_with_no_server(words, tmp_path):
    result = hotplate("secret", "set", *words, "--state-dir", tmp_path)
    assert (result.returncode, "others can see arguments" in result.err) == (2, True)


@pytest.mark.parametrize("path", ["/ ", "/é"])
def test_a_url_that_http_cannot_carry_is_named_in_one_line(path):
    with socket.create_server(("127.0.0.1", 0)) as port:
        url = f"http://127.0.0.1:{port.getsockname()[1]}{path}"
        result = hotplate("ps", "--url", url, "--token", "t")
    assert result.err.startswith("Error: cannot reach")
    assert result.err.count("\n") == 1
