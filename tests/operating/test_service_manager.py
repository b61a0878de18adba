"""Socket activation, readiness notification, and a log that is all JSON."""

import contextlib
import json
import os
import secrets
import socket
import sys

import psutil
import pytest

from hotplate.app.service_manager import VARIABLES
from tests.support.server import HOTPLATE, hotplate
from tests.support.takeover import Successor, connect
from tests.support.waiting import TIMEOUT, eventually

FILES = {"run.py": "import os\ndef handler(request): return [eval(request.text or '1')]"}
_ACTIVATE = """
import os, sys
passed = [int(each) for each in sys.argv[1].split(",")]
for number, descriptor in enumerate(passed, 3):
    os.dup2(descriptor, number)
    os.close(descriptor)
os.environ.update(LISTEN_PID=str(os.getpid()), LISTEN_FDS=str(len(passed)))
os.execv(sys.argv[2], sys.argv[2:])
"""


def activated(*sockets):
    """The arguments that start hotplate as systemd would, with these sockets."""
    numbers = [each.fileno() for each in sockets]
    command = (sys.executable, "-c", _ACTIVATE, ",".join(map(str, numbers)), *HOTPLATE)
    return {"command": command, "pass_fds": numbers}


def url_of(listening):
    return f"http://127.0.0.1:{listening.getsockname()[1]}"


@pytest.fixture
def sockets():
    with contextlib.ExitStack() as stack:
        made = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(4)]
        yield made[2:]  # whose numbers are above those that they are passed at


@pytest.fixture
def manager():
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listening:
        listening.bind(f"\0hotplate-test-{secrets.token_hex(8)}")
        listening.settimeout(TIMEOUT)
        yield listening


def heard(manager):
    return manager.recv(4096).decode().split("\n")


def test_passed_sockets_are_served_and_handed_over_but_reach_no_sandbox(serve, sockets, manager):
    admin, calls = sockets
    notify = {"NOTIFY_SOCKET": f"@{manager.getsockname()[1:].decode()}"}
    with contextlib.closing(connect(url_of(calls))) as early:
        early.request("GET", "/fn/run")
        names = {"LISTEN_FDNAMES": "hotplate-admin.socket:hotplate.socket"}
        old = serve(FILES, env=notify | names, **activated(admin, calls))
        assert early.getresponse().read() == b"[1]"
    assert (old.url, old.admin_url) == (url_of(calls), url_of(admin))
    assert heard(manager) == ["READY=1", "STATUS=serving"]

    with Successor(old, env=notify) as new:
        main = f"MAINPID={new.process.pid}"
        assert [heard(manager), heard(manager)[:2]] == [[main], [main, "READY=1"]]
        assert not set(VARIABLES) & set(new.call("run", "list(os.environ)").json()[0])
        passed = {f"socket:[{os.fstat(each.fileno()).st_ino}]" for each in sockets}
        for process in new.descendants():
            assert not passed & descriptors_of(process)
        assert passed <= descriptors_of(psutil.Process(new.process.pid))
        assert old.process.wait(TIMEOUT) == 0
        manager.setblocking(False)
        with pytest.raises(BlockingIOError):  # the service is not stopping
            heard(manager)
    assert heard(manager)[0] == "STOPPING=1"


def descriptors_of(process):
    found = set()
    with contextlib.suppress(OSError):
        for entry in list(os.scandir(f"/proc/{process.pid}/fd")):
            with contextlib.suppress(OSError):
                found.add(os.readlink(entry.path))
    return found


def test_a_socket_that_does_not_listen_is_refused(sockets, tmp_path):
    with socket.socket(type=socket.SOCK_DGRAM) as datagrams:
        refused = hotplate("serve", "--state-dir", tmp_path, **activated(datagrams))
    assert refused.returncode == 1
    assert "descriptor 3 of LISTEN_FDS is not a listening TCP socket" in refused.err


def test_ready_is_said_only_once_the_functions_have_loaded(serve, gate, tmp_path):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(path := str(tmp_path / "notify"))
        manager.settimeout(TIMEOUT)
        files = {"slow.py": f"{gate.wait}\ndef handler(request): pass"}
        # Sockets that are meant for another process are left alone.
        env = {"NOTIFY_SOCKET": path, "LISTEN_PID": "1", "LISTEN_FDS": "2"}
        serve(files, "--require-functions", env=env)
        assert heard(manager)[0].startswith("STATUS=not ready: ")
        gate.open()
        eventually(lambda: "READY=1" in heard(manager))


def test_a_json_log_has_only_json_and_gives_the_base_url(serve):
    files = FILES | {"hotplate.yaml": "functions: {run: {}, boxed: {image: example/boxed}}"}
    base = "https://functions.example"
    server = serve(files, "--log-format", "json", "--base-url", base)
    eventually(lambda: "boxed cannot run" in server.log and server.log.endswith("\n"))
    entries = {each.get("message"): each for each in map(json.loads, server.log.splitlines())}
    assert entries["serving"]["url"] == server.api("status")["url"] == base
    assert f"{base}/fn/run" in entries["serving"]["text"]
    assert entries["boxed cannot run"]["function"] == "boxed"
    assert server.call("run").json() == [1]  # at the address in server.json

    again = ("--log-format", "json", "--port", "0", "--admin-port", "0")
    refused = server.cli("serve", *again)
    assert refused.returncode == 1
    assert "is using the state folder" in json.loads(refused.err)["message"]
