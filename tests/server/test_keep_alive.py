"""`idle_timeout: auto` and `hotplate simulate`, with a real server."""

import json

from click.testing import CliRunner

from hotplate.cli.main import hotplate
from tests.support.files import write_files
from tests.support.server import Server
from tests.support.waiting import eventually

HELLO = {"hello.py": "def handler(request):\n    return 'hello'\n"}


def run(*arguments):
    return CliRunner().invoke(hotplate, list(map(str, arguments)))


def calls_replayed(state):
    result = run("simulate", state, "--json")
    return result.exit_code == 0 and json.loads(result.stdout)[0]["calls"]


def test_a_restarted_server_starts_a_sandbox_for_the_call_that_is_due(tmp_path):
    with Server(tmp_path, HELLO, env={"HOTPLATE_AUTO_IDLE_TIMEOUT": "1"}) as server:
        server.call("hello")
        server.call("missing")
        eventually(lambda: calls_replayed(server.state) == 1)
    before = sorted(server.state.iterdir())
    assert calls_replayed(server.state) == 1
    assert sorted(server.state.iterdir()) == before

    # As if it had been called on the hour, and the last time was an hour ago.
    file = server.state / "learned" / "process.jsonl"
    header, snapshot = map(json.loads, file.read_text().splitlines())
    snapshot["habits"][0][1][0] |= {"idle": 3600, "gaps": [3600, 3660, 3720] * 3}
    due = json.dumps(snapshot)
    # The minute for which any sandbox is held after a call would start this one too.
    snapshot["function"], snapshot["habits"][0][1][0]["idle"] = "not-due", 600
    file.write_text(f"{json.dumps(header)}\n{json.dumps(snapshot)}\n{due}\ndamage")

    project = HELLO | {"hotplate.yaml": "defaults: {idle_timeout: auto}"}
    project["not-due.py"] = HELLO["hello.py"]
    with Server(tmp_path, project) as server:
        eventually(lambda: [each["state"] for each in server.sandboxes("hello")] == ["ready"])
        assert server.call("hello").headers["Hotplate-Start"] == "warm"
        assert server.sandboxes("not-due") == []
        assert "is damaged" in server.log


def test_a_function_overrides_the_default_either_way(tmp_path):
    def resolved(default, own):
        config = (
            f"defaults: {{idle_timeout: {default}}}\nfunctions: {{hello: {{idle_timeout: {own}}}}}"
        )
        return run("check", write_files(tmp_path, HELLO | {"hotplate.yaml": config})).output

    assert "idle_timeout: auto\n" in resolved("5m", "Auto")
    assert "idle_timeout: 5m\n" in resolved("auto", "5m")
    assert "or write auto" in resolved("5m", "automatic")
