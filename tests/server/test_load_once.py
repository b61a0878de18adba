"""`load_once`, through a real server: a parent's life, and what its forks have of their own."""

import json
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.support.files import write_files
from tests.support.server import Server, hotplate, is_running
from tests.support.waiting import eventually

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it is only done on Linux")

MIB = 2**20
OPENING = "import os, time\nSTAMP = time.time_ns()\n"
HANDLER = "\ndef handler(request): return {'value': eval(request.text)}\n"
STATEFUL = """
import random, signal, tempfile
print("loading with", os.environ["TOKEN"])
os.environ["MODE"] = "changed"
signal.signal(signal.SIGCHLD, on_child := lambda *_: None)
own, seeded, seen = random.Random(), random.Random(7), []
folder = tempfile.mkdtemp()
with open(f"{folder}/model", "w") as file, open("cache/made", "w"):
    file.write("from the load")
os.chdir(folder)
"""
WSGI = """
def app(environ, start_response):
    start_response("200 OK", [])
    return [b"%d" % STAMP]
"""
ASGI = """
async def app(scope, receive, send):
    if scope["type"] == "lifespan":
        await receive()
        scope["state"]["began"] = time.time_ns()
        await send({"type": "lifespan.startup.complete"})
        await receive()
        print("shut down", scope["state"]["began"])
        return await send({"type": "lifespan.shutdown.complete"})
    await send({"type": "http.response.start", "status": 200, "headers": []})
    await send({"type": "http.response.body", "body": b"%d %d" % (STAMP, scope["state"]["began"])})
"""


def project(functions, **config):
    """Each function is its code, and its settings."""
    config |= {"functions": {name: settings for name, (_, settings) in functions.items()}}
    files = {f"{name}.py": OPENING + code + HANDLER for name, (code, _) in functions.items()}
    return files | {"hotplate.yaml": json.dumps({"defaults": {"load_once": True}} | config)}


def ask(server, function, expression):
    response = server.call(function, expression.encode())
    assert response.status == 200, response.text
    return response.json()["value"]


def states(server, function):
    return sorted(each["state"] for each in server.sandboxes(function))


def parent_of(server, function):
    [parent] = [each for each in server.sandboxes(function) if each["state"] == "parent"]
    return psutil.Process(int(parent["location"].split()[1]))


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    once, secret = {"max_calls": 1}, {"secrets": {"TOKEN": {"from_env": "A_SECRET"}}}
    functions = {
        "stateful": (STATEFUL, once | secret | {"env": {"MODE": "given"}, "writable": ["cache"]}),
        "wsgi": (WSGI, once | {"app": "wsgi.py:app"}),
        "asgi": (ASGI, once | {"app": "asgi.py:app"}),
        "burst": ("", {}),
        "mortal": ("", {}),
        "brief": ("", once | {"idle_timeout": "500ms"}),
        "broken": ("print('so far')\n1 / 0", {}),
        "crashes": ("os._exit(3)", {}),
        "stuck": ("time.sleep(999)", {"start_timeout": "500ms"}),
        "slow": ("time.sleep(0.5)", once | {"load_once": None}),
        "declined": ("time.sleep(0.5)", {"load_once": False}),
    }
    files = project(
        {name: (code, {"load_once": True} | own) for name, (code, own) in functions.items()},
        defaults={},
    )
    folder = tmp_path_factory.mktemp("load_once")
    with Server(folder, files, env={"A_SECRET": "hunter2"}) as server:
        yield server


def test_forks_begin_as_the_load_left_things(server):
    state = "[os.environ['MODE'], os.environ['TOKEN'], open('model').read(), seeded.random()]"
    first, second = (ask(server, "stateful", f"[STAMP, *{state}]") for _ in range(2))
    assert first == second
    assert first[1:4] == ["changed", "hunter2", "from the load"]
    assert ask(server, "stateful", "signal.getsignal(signal.SIGCHLD) is on_child")
    eventually(lambda: "loading with [secret]" in server.log)
    assert server.log.count("loading with") == 1


def test_no_call_sees_what_another_did(server):
    files = "['model', '/tmp/new', '/function/code/cache/made']"
    change = f"[seen.append(1), *(open(each, 'a').write('!') for each in {files})]"
    look = f"[list(seen), [open(each).read() for each in {files} if os.path.exists(each)]]"
    for _ in range(3):
        assert ask(server, "stateful", f"[{look}, {change}]")[0] == [[], ["from the load", ""]]


def test_no_two_forks_share_a_random_stream(server):
    draw = "[random.random(), own.random(), os.path.basename(tempfile.mktemp())]"
    drawn = [each for _ in range(3) for each in ask(server, "stateful", draw)]
    assert len(set(drawn)) == 9


def test_forks_wait_ready_for_calls_that_use_them_up(server):
    ask(server, "stateful", "0")
    for _ in range(3):
        eventually(lambda: states(server, "stateful") == ["parent", "ready", "ready"])
        assert server.call("stateful", b"0").headers["Hotplate-Start"] == "warm"


def test_a_wsgi_app_is_loaded_once(server):
    first, second = server.call("wsgi"), server.call("wsgi")
    assert (first.text, first.status) == (second.text, 200)
    assert first.sandbox != second.sandbox


def test_an_asgi_app_is_loaded_once_and_has_its_lifespan_in_each_fork(server):
    loads, lifespans = zip(*(server.call("asgi").text.split() for _ in range(3)), strict=True)
    assert (len(set(loads)), len(set(lifespans))) == (1, 3)
    eventually(lambda: all(f"shut down {each}" in server.log for each in lifespans))


def test_a_burst_waits_for_one_load(server):
    with ThreadPoolExecutor(6) as threads:
        stamps = threads.map(lambda _: ask(server, "burst", "time.sleep(0.1) or STAMP"), range(6))
        assert len(set(stamps)) == 1
    assert states(server, "burst").count("ready") > 1


def test_a_fork_that_crashes_leaves_its_parent_and_a_dead_parent_is_replaced(server):
    stamp = ask(server, "mortal", "STAMP")
    assert server.call("mortal", b"os._exit(7)").error == (502, "crashed")
    assert ask(server, "mortal", "STAMP") == stamp
    parent_of(server, "mortal").kill()
    eventually(lambda: not states(server, "mortal"))
    assert ask(server, "mortal", "STAMP") > stamp
    assert states(server, "mortal") == ["parent", "ready"]


def test_a_parent_expires_with_its_forks(server):
    ask(server, "brief", "0")
    eventually(lambda: not states(server, "brief"))
    eventually(lambda: "function=brief cause=idle" in server.log)


def test_a_load_that_fails_fails_as_usual(server):
    failed = server.call("broken")
    assert failed.error == (502, "load_failed")
    assert "ZeroDivisionError" in failed.text
    assert "so far" in str(server.record(failed.id))
    crashed = server.call("crashes")
    assert (crashed.error, "code 3 while loading" in crashed.text) == ((502, "load_failed"), True)
    assert server.call("stuck").error[1] == "start_timeout"
    eventually(lambda: not any(states(server, each) for each in ("broken", "crashes", "stuck")))


def test_a_slow_load_brings_one_suggestion_unless_the_project_has_decided(server):
    for name in ("declined", "slow", "slow"):
        ask(server, name, "0")
    ask(server, "burst", "print('the end')")
    eventually(lambda: "the end" in server.log)
    [suggestion] = [each for each in server.log.splitlines() if "`load_once: true`" in each]
    assert "slow took" in suggestion


def test_a_new_revision_replaces_the_parent(serve):
    server = serve(project({"f": ("EDITION = 1", {})}))
    assert ask(server, "f", "EDITION") == 1
    old = parent_of(server, "f")
    (server.project / "f.py").write_text(f"{OPENING}EDITION = 2{HANDLER}")
    server.process.send_signal(signal.SIGHUP)
    eventually(lambda: ask(server, "f", "EDITION") == 2)
    eventually(lambda: not is_running(old) and states(server, "f") == ["parent", "ready"])


def test_a_parent_counts_against_the_budget_and_gives_way(serve):
    functions = {"a": ("", {}), "b": ("", {}), "large": ("", {"memory": "400Mi"})}
    server = serve(project(functions), "--memory-budget", "512Mi")
    for name in ("a", "b", "a"):
        ask(server, name, "0")
        assert states(server, name) == ["parent", "ready"]
        assert sum(each["memory"] for each in server.api("sandboxes")) == 512 * MIB
    ask(server, "large", "0")
    assert states(server, "large") == ["ready"]
    assert "large: load_once has no effect, since the memory budget" in server.log


def test_run_forks_too(tmp_path):
    write_files(tmp_path, project({"f": ("PID = os.getpid()", {})}))
    ran = hotplate("run", tmp_path, "f", "--data", "PID != os.getpid()")
    assert json.loads(ran.out) == {"value": True}


def test_check_says_where_there_can_be_no_fork(tmp_path):
    (tmp_path / "hotplate.yaml").write_text("""
        defaults: {load_once: true}
        functions:
          py: {}
          js: {handler: js.mjs}
          sh: {command: [cat], load_once: true}
          declined: {command: [cat], load_once: false}
    """)
    (tmp_path / "py.py").write_text(HANDLER)
    (tmp_path / "js.mjs").write_text("export const handler = () => 1")
    for backend, named in (("process", {"js", "sh"}), ("docker", {"js", "sh", "py"})):
        checked = hotplate("check", tmp_path, "--backend", backend)
        lines = [each for each in checked.err.splitlines() if "load_once has no effect" in each]
        assert {each.split(": ")[1] for each in lines} == named
        assert (checked.returncode, "load_once: true" in checked.out) == (0, True)
