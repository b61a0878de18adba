"""`serve --takeover`, between real servers."""

import contextlib
import json
import os
import pty
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from hotplate.app.takeover.channel import short_name
from hotplate.store.state_folder import StateFolder
from tests.support.files import write_files
from tests.support.server import HOTPLATE, Server, hotplate, is_running
from tests.support.services import CONTAINER_BACKENDS, on
from tests.support.takeover import Caller, Successor, connect, get
from tests.support.waiting import OUTLASTS_ANY_WAIT, TIMEOUT, eventually

LONG_DRAIN = ("--drain-timeout", str(OUTLASTS_ANY_WAIT))
ALONE = "the earlier servers have ended"


def release(name):
    return {
        "hotplate.yaml": "{defaults: {timeout: 300s}, environments: {default: {pool_size: 1}}}",
        "name.py": f"def handler(request): return {name!r}",
        "run.py": "def handler(request): return str(eval(request.text))",
    }


def held_call(threads, server, gate):
    """A call that runs until the gate opens, and then reads its own code."""
    call = threads.submit(server.call, "run", f"{gate.wait} or open('name.py').read()")
    eventually(lambda: server.running("run"))
    return call


def test_takeovers_in_a_row_fail_no_call_and_leave_nothing(serve, gate):
    first = serve(release("1"), *LONG_DRAIN)
    with contextlib.ExitStack() as stack:
        threads = stack.enter_context(ThreadPoolExecutor())
        stack.callback(gate.open)
        call = held_call(threads, first, gate)
        with (
            Caller(first.url, "/fn/name") as keeping,
            Caller(first.url, "/fn/name", keep_alive=False) as closing,
        ):
            second = stack.enter_context(Successor(first, release("2")))
            eventually(lambda: (200, b"2") in keeping.outcomes)
            third = stack.enter_context(Successor(second, release("3")))
            eventually(lambda: all((200, b"3") in each.outcomes for each in (keeping, closing)))
            assert second.process.wait(TIMEOUT) == 0
        assert {status for each in (keeping, closing) for status, _ in each.outcomes} == {200}
        assert (third.url, third.admin_url) == (first.url, first.admin_url)
        assert first.process.poll() is None
        assert ALONE not in second.log + third.log

        gate.open()
        assert call.result().text == release("1")["name.py"]
        assert first.process.wait(TIMEOUT) == 0
        eventually(lambda: ALONE in third.log)
        assert third.record(call.result().id)["outcome"] == "ok"
        eventually(lambda: len(list(first.state.glob("snapshots/*"))) == 1)
        assert json.loads((first.state / "server.json").read_text())["pid"] == third.process.pid
        assert "is using the state folder" in hotplate(*serve_again(first)).err
    assert [each.name for each in first.state.glob("sandboxes/**/*") if not each.is_dir()] == []
    assert not (first.state / "server.json").exists()


def test_calls_outlast_the_drain_timeout_until_the_old_server_is_told_to_stop(serve, gate):
    old = serve(release("1"), "--drain-timeout", "1ms")
    with ThreadPoolExecutor() as threads, contextlib.ExitStack() as stack:
        stack.callback(old.process.kill)
        call = held_call(threads, old, gate)
        endless = threads.submit(old.call, "run", "__import__('time').sleep(300)")
        eventually(lambda: old.running("run") == 2)
        stack.enter_context(Successor(old))
        eventually(lambda: "more for the calls in flight" in old.log)
        gate.open()
        assert call.result().status == 200
        old.process.terminate()
        assert (endless.result().status, old.process.wait(TIMEOUT)) == (503, 0)


def serve_again(server, *flags):
    ports = ("--port", "0", "--admin-port", "0")
    return "serve", server.project, "--state-dir", server.state, *ports, *flags


@pytest.mark.parametrize("backend", list(map(on, CONTAINER_BACKENDS)))
def test_neither_server_removes_the_other_s_containers(tmp_path, backend):
    """An upload that is not finished holds the call, since a container cannot reach the gate."""
    config = "{defaults: {timeout: 300s}, functions: {name: {}, echo: {app: 'echo.py:app'}}}"
    app = "def app(environ, start):\n start('200 OK', [])\n return [environ['wsgi.input'].read()]"
    files = release("1") | {"hotplate.yaml": config, "echo.py": app}
    flags = ("--stall-timeout", str(OUTLASTS_ANY_WAIT), *LONG_DRAIN)
    with Server(tmp_path, files, *flags, backend=backend) as old, old.connect() as upload:
        upload.sendall(b"POST /fn/echo HTTP/1.1\r\nHost: x\r\nTransfer-Encoding: chunked\r\n\r\n")
        eventually(lambda: old.running("echo"))
        with contextlib.ExitStack() as stack:
            with Caller(old.url, "/fn/name") as caller:
                new = stack.enter_context(Successor(old, {"name.py": release("2")["name.py"]}))
                eventually(lambda: (200, b"2") in caller.outcomes)
                serving = new.call("name").sandbox
                upload.sendall(b"8\r\nfinished\r\n0\r\n\r\n")
                with upload.makefile("rb") as reply:
                    assert b"finished" in reply.read()
                assert old.process.wait(TIMEOUT) == 0
            assert {status for status, _ in caller.outcomes} == {200}
            assert new.call("name").text == "2"
            assert serving in {each["id"] for each in new.sandboxes("name")}


def test_an_idle_connection_goes_to_the_new_server(serve):
    old = serve(release("1"), "--takeover")  # with no server running, it simply starts
    with (
        contextlib.closing(connect(old.url)) as calls,
        contextlib.closing(connect(old.admin_url)) as admin,
    ):
        assert get(calls, "/fn/name") == (200, None, b"1")
        assert get(admin, "/readyz") == (200, None, b"ready\n")
        with Successor(old, release("2"), "--port", "1") as new:
            assert old.process.wait(TIMEOUT) == 0
            assert get(calls, "/fn/name") == (200, None, b"2")
            assert get(admin, "/readyz") == (200, None, b"ready\n")
            assert "a takeover keeps the address of --port" in new.log
            assert "--admin-port" not in new.log
            calls.close(), admin.close()


def test_the_old_server_is_untouched_by_those_that_fail(serve):
    old = serve(release("1"))
    announced = (old.state / "server.json").read_text()
    failed = Successor(old, {"hotplate.yaml": "functions: 3"})
    assert failed.process.wait(TIMEOUT) == 1
    assert "hotplate.yaml" in failed.log

    # Its pool never fills. By then it has read another release, and would have pruned the old.
    hanging = {
        "hotplate.yaml": "defaults: {min_instances: 1, start_timeout: 300s}",
        "name.py": "import time; time.sleep(300)\ndef handler(request): pass",
    }
    killed = Successor(old, hanging)
    eventually(lambda: "state=loading" in killed.log)
    killed.process.kill()
    killed.process.wait()
    eventually(lambda: f"pid {killed.process.pid} did not take over" in old.log)

    assert old.call("run", "open('name.py').read()").text == release("1")["name.py"]
    assert (old.state / "server.json").read_text() == announced
    assert list(old.state.glob("sandboxes/server-1/*"))
    old.process.terminate()
    old.process.wait(TIMEOUT)
    serve(release("2"))
    eventually(lambda: not list(old.state.glob("sandboxes/server-1/*")))


def test_a_release_that_does_not_become_ready_does_not_take_over(serve):
    old = serve(release("1"), "--require-functions")
    eventually(lambda: old.admin("/readyz").status == 200)
    handler = "\ndef handler(request): pass"
    with Caller(old.url, "/fn/name") as caller:
        broken = Successor(old, {"name.py": f"import missing{handler}"}, "--require-functions")
        assert broken.process.wait(TIMEOUT) == 1
        slow = {"name.py": f"import time; time.sleep(300){handler}"}
        late = Successor(old, slow, "--require-functions", "--takeover-timeout", "0.5")
        assert late.process.wait(TIMEOUT) == 1
    assert "serves on, since this one has a broken function:\n  name cannot run" in broken.log
    assert "--takeover-timeout of 500ms has passed" in late.log
    assert set(caller.outcomes) == {(200, b"1")}


def test_a_server_that_is_stopping_is_taken_over_from_at_once(serve, gate):
    old = serve(release("1"), *LONG_DRAIN)
    with ThreadPoolExecutor() as threads, contextlib.ExitStack() as stack:
        stack.callback(gate.open)
        call = held_call(threads, old, gate)
        old.process.terminate()
        eventually(lambda: old.admin("/readyz").status == 503)
        new = stack.enter_context(Successor(old, release("2")))
        assert (new.call("name").text, old.admin("/readyz").status) == ("2", 200)
        gate.open()
        assert call.result().status == 200
        assert old.process.wait(TIMEOUT) == 0


def test_a_server_that_cannot_hand_over_is_named(tmp_path):
    with StateFolder(tmp_path / "state").hold():  # as an earlier release does, with no socket
        refused = hotplate("serve", "--takeover", "--state-dir", tmp_path / "state")
    assert refused.returncode == 1
    assert "cannot hand over: it is of an earlier release" in refused.err


def test_the_ports_go_only_to_whoever_can_read_the_state_folder(serve):
    old = serve(release("1"))
    hello = {"kind": "hello", "pid": 1, "proof": "guessed"}
    for sent in (json.dumps(hello), json.dumps(hello | {"proof": "é"}), "[", "3"):
        with socket.socket(socket.AF_UNIX) as stranger:
            with short_name(StateFolder(old.state).takeover_socket) as name:
                stranger.connect(name)
            stranger.sendall(sent.encode().ljust(1024))
            assert socket.recv_fds(stranger, 1024, 16)[1] == []
    assert old.call("name").text == "1"


def test_detach_returns_once_the_new_server_serves_or_has_failed(serve, tmp_path):
    old = serve(release("1"))
    command = [*HOTPLATE, *serve_again(old, "--takeover", "--detach")]
    with (tmp_path / "detached.log").open("w") as log:
        wrong = subprocess.run([*command, "--tls-cert", __file__], stdout=log, stderr=log)
        assert wrong.returncode == 1
    ours, theirs = pty.openpty()
    with open(ours, "rb"), open(theirs, "wb") as terminal:
        assert subprocess.run(command, stdout=terminal, stderr=terminal).returncode == 0
    new = psutil.Process(json.loads((old.state / "server.json").read_text())["pid"])
    try:
        assert old.process.wait(TIMEOUT) == 0
        assert old.call("name").text == "1"
        write_files(old.project, release("2"))
        new.send_signal(signal.SIGHUP)  # which reloads, though the terminal has closed
        eventually(lambda: old.call("name").text == "2")
    finally:
        new.send_signal(signal.SIGTERM)
        eventually(lambda: not is_running(new))


def test_a_server_that_is_not_detached_stops_when_its_terminal_closes(tmp_path):
    ours, theirs = pty.openpty()
    flags = ("--state-dir", tmp_path / "state", "--port", "0", "--admin-port", "0")
    command = [*HOTPLATE, "serve", *flags]
    with subprocess.Popen(command, preexec_fn=lambda: os.login_tty(theirs)) as server:
        os.close(theirs)
        try:
            with open(ours, "rb") as terminal:
                assert any(b"is serving" in line for line in terminal)
            assert server.wait(TIMEOUT) == 0
        finally:
            server.kill()
