"""/api/v1/overview, and the commands that show it."""

import contextlib
import json
import os
import pty
import select
import subprocess
import termios

import pytest

from hotplate.cli.remote_commands import open_privately
from tests.support.server import HOTPLATE
from tests.support.waiting import eventually


def names(server, query):
    return [row["name"] for row in server.api(f"overview?{query}")["functions"]["rows"]]


def test_functions_are_ranked_searched_and_paged(server):
    assert names(server, "limit=1") == ["echo"]
    assert names(server, "limit=2&sort=errors&search=l") == ["fails", "slow"]
    assert names(server, "sort=name&offset=4&limit=2") == ["idle00", "idle01"]
    assert names(server, "search=IDLE1&offset=8") == ["idle18", "idle19"]
    paged = [name for start in (0, 10, 20) for name in names(server, f"limit=10&offset={start}")]
    assert sorted(paged) == sorted(each["name"] for each in server.api("functions"))


@pytest.mark.parametrize("window", ["5m", "1h"])
def test_one_functions_figures(server, window):
    overview = server.api(f"overview?function=slow&window={window}")
    summary = overview["summary"]
    assert (summary["calls"], summary["errors"], overview["function"]["name"]) == (1, 1, "slow")
    assert sum(point["calls"] for point in overview["series"]) == 1
    [call] = server.api(f"overview/calls?function=slow&show=slowest&window={window}")
    took = call["queued"] + call["starting"] + call["running"]
    assert summary["p50"] == pytest.approx(took, rel=0.06)
    assert [row["function"] for row in overview["sandboxes"]["rows"]] == ["slow"]
    uses = overview["sandboxes"]["uses"].values()
    assert sum(each["memory"] for each in uses) == overview["memory"]["used"]


def test_errors_include_replies_of_500_and_over_and_leave_tracebacks_out(server):
    errors = server.api("overview/calls?show=errors")[-3:]
    assert [(each["function"], each["detail"]) for each in errors] == [
        ("slow", ""),
        *[("fails", "")] * 2,
    ]
    assert len(server.api("overview/calls?show=errors&function=fails")) == 2


def test_the_overview_needs_the_token_and_a_valid_query(server):
    assert server.admin("/api/v1/overview").error == (401, "unauthorized")
    headers = {"Authorization": f"Bearer {server.token}"}
    for query in ("limit=501", "offset=-1", "window=2d", "sort=", "limit=%ff"):
        response = server.admin(f"/api/v1/overview?{query}", headers=headers)
        assert response.error == (400, "bad_request")
        assert query.partition("=")[0] in response.json()["detail"]
    assert server.api("overview?function=%ff%00")["function"] is None
    assert server.admin("/static/../api.py").status == 404


def test_top_prints_once_when_not_on_a_terminal(server):
    lines = server.cli("top", "l", "--sort", "errors", "-n", 2).out.splitlines()
    assert "of 4 GiB" in lines[1]
    assert [(words[0], *words[2:4]) for words in map(str.split, lines[-4:-1])] == [
        ("FUNCTION", "CALLS", "ERRORS"),
        ("fails", "2", "2"),
        ("slow", "1", "1"),
    ]
    assert lines[-1] == "and 20 more"
    assert json.loads(server.cli("top", "fail", "--json").out)["functions"]["found"] == 1


def test_top_redraws_on_a_terminal_and_leaves_it_as_it_was(server):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (20, 120))
    before, screen = termios.tcgetattr(theirs), bytearray()

    def frames():
        if select.select([ours], [], [], 0)[0]:
            screen.extend(os.read(ours, 65536))
        return screen.count(b"q quits")

    command = [*HOTPLATE, "top", "--interval", "50ms", "--state-dir", server.state]
    with contextlib.ExitStack() as stack:
        for descriptor in (ours, theirs):
            stack.callback(os.close, descriptor)
        variables = os.environ | {"TERM": "xterm"}
        top = subprocess.Popen(command, stdin=theirs, stdout=theirs, env=variables)
        stack.callback(top.kill)
        eventually(lambda: frames() >= 2)
        os.write(ours, b"q")
        eventually(lambda: frames() and top.poll() is not None)
        assert (top.returncode, termios.tcgetattr(theirs)) == (0, before)
    assert b"fails" in screen


def test_the_token_is_kept_out_of_the_browsers_arguments(tmp_path, monkeypatch):
    seen = []

    def browser(address):
        file = tmp_path / address.removeprefix("file://")
        seen.append((address, file, file.read_text(), file.parent.stat().st_mode & 0o777))

    monkeypatch.setattr("webbrowser.open", browser)
    open_privately("http://127.0.0.1:1/#token=sesame", 0)
    [(address, file, text, mode)] = seen
    assert ("sesame" in address, "sesame" in text, mode) == (False, True, 0o700)
    assert not file.exists()
