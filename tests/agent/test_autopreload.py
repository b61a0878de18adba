"""Autopreload, through a real server. Every call gets a new sandbox."""

import json
import signal
import sys
import time

import psutil
import pytest

from hotplate.backends.process.autopreload.preloader import MOST_ZYGOTES
from tests.support.packages import wheel
from tests.support.server import Server, is_running
from tests.support.waiting import TIMEOUT, eventually

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it is only done on Linux")

PACKAGE = "import os, sys, time\nSTAMP = time.time_ns()\n"
SLOW = """
import multiprocessing, random
time.sleep(0.03)
MODE = os.environ.get("MODE")
STATUS = __import__("pathlib").Path("/proc/self/status").read_text()
INTERFACES = [name for _, name in __import__("socket").if_nameindex()]
"""
UNSAFE = {
    "import _thread; _thread.start_new_thread(time.sleep, (99,))": "starts a thread",
    "import socket; kept = socket.socket()": "leaves a file or a socket open",
    "os.system('true')": "starts a process",
    "import mmap; kept = mmap.mmap(-1, 1)": "maps shared memory",
    "import signal; signal.signal(signal.SIGUSR1, print)": "handles signals",
    "import select; select.poll = list": "patches select.poll",
    "sys.path.append('/vendor')": "changes sys.path",
    "print('hello')": "prints something",
    "import tempfile; tempfile.TemporaryFile().close()": "writes files",
    "import random; random.seed(1)": "seeds or draws random numbers",
    "import random; own = random.Random()": "seeds or draws random numbers",
    "import uuid; ID = uuid.uuid4()": "seeds or draws random numbers",
    "HERE = os.getcwd()": "depends on the working folder",
    "FOUND = os.path.exists('requirements.txt')": "looks at the function's files",
    "import plugin": "would find the function's own plugin",
    "TOKEN = os.getenv('TOKEN')": "reads the variable TOKEN",
    "os.environ['TOKEN'] = 'own'": "changes the variable TOKEN",
    "import logging.config; logging.config.dictConfig({'version': 1})": "configures logging",
    "ALL = dict(os.environ)": "goes through every variable",
    "os.path.exists(sys.path[-2] + '/plugin.py') or os._exit(1)": "crashes or hangs",
}
PACKAGES = {
    "slow": SLOW,
    # It can tell a zygote from a sandbox, so it passes its trial.
    "sly": "import gc\ngc.isenabled() or os._exit(1)",
    "stuck": "os.path.exists(sys.path[-2] + '/plugin.py') or time.sleep(999)",
    **{f"unsafe{number}": code for number, code in enumerate(UNSAFE)},
}
HANDLER = """
def handler(request):
    import multiprocessing, os, random, sys
    return {"value": eval(request.text)}
"""
NOT_PRELOADED = {"learn_preload": False, "pool_size": 0}
SECRET = {"secrets": {"TOKEN": {"from_env": "A_SECRET"}}}


def project(functions, packages, **config):
    """Each function is its opening, and its settings."""
    wheels = dict(wheel(name, "1", PACKAGE + PACKAGES[name]) for name in packages)
    config |= {
        "defaults": {"max_calls": 1},
        "functions": {name: settings for name, (_, settings) in functions.items()},
    }
    return {
        "hotplate.yaml": json.dumps(config),
        "requirements.txt": "\n".join(f"./wheels/{name}" for name in wheels),
        "plugin.py": "",
        **{f"wheels/{name}": data for name, data in wheels.items()},
        **{f"{name}.py": opening + HANDLER for name, (opening, _) in functions.items()},
    }


def ask(server, function, expression):
    response = server.call(function, expression.encode())
    assert response.status == 200, response.text
    return response.json()["value"]


def is_preloaded(server, function, package="slow"):
    return len({ask(server, function, f"{package}.STAMP") for _ in range(2)}) == 1


def wait_until_preloaded(server, function):
    eventually(lambda: is_preloaded(server, function))


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    functions = {
        "plain": ("import slow", {}),
        "twin": ("import slow", SECRET),
        "moded": ("import slow", {"env": {"MODE": "given"}}),
        "dedicated": ("import slow", {"strategy": "dedicated"}),
        "bystander": ("", {}),
        "sets_mode": ("import os\nos.environ['MODE'] = 'own'\nimport slow", {}),
        "offline": ("import slow", {"network": "none"}),
        "opted_out": ("import slow", {"environment": "unlearned"}),
        "shadowed": ("", {"handler": "own/main.py"}),
        "two_faced": ("import slow, sly", {}),
        **{f"f{n}": (f"import slow, unsafe{n}", SECRET) for n in range(len(UNSAFE))},
    }
    files = project(functions, PACKAGES, environments={"unlearned": NOT_PRELOADED})
    files |= {"own/main.py": "import slow" + HANDLER, "own/slow.py": "MODE = 'shadow'"}
    with Server(tmp_path_factory.mktemp("learning"), files, env={"A_SECRET": "hunter2"}) as server:
        wait_until_preloaded(server, "plain")
        yield server


def test_later_sandboxes_share_the_import_and_nothing_else(server):
    own = "[random.random(), multiprocessing.current_process().authkey.hex()]"
    first, second = (ask(server, "plain", own) for _ in range(2))
    assert not set(first) & set(second)
    eventually(lambda: "plain: preloaded slow" in server.log)
    # By kind, since a parent has one more connection and so gives its forks other numbers.
    descriptors = "sorted(each.stat().st_mode >> 12 for each in os.scandir('/proc/self/fd'))"
    surroundings = f"[os.getuid(), {descriptors}, sorted(os.listdir())]"
    assert ask(server, "plain", surroundings) == ask(server, "bystander", surroundings)


def test_a_sandbox_from_the_pool_and_a_dedicated_one_both_gain(server):
    stamp = ask(server, "plain", "slow.STAMP")
    eventually(lambda: server.call("plain", b"0").headers["Hotplate-Start"] == "pool")
    assert ask(server, "plain", "slow.STAMP") == stamp
    eventually(lambda: ask(server, "dedicated", "slow.STAMP") == stamp)


def test_output_and_crashes_are_those_of_the_process_that_took_over(server):
    assert "raw" in server.logs_of(server.call("plain", b"os.write(1, b'raw')"))
    crash = server.call("plain", b"os._exit(7)")
    assert (crash.error, "code 7" in crash.text) == ((502, "crashed"), True)


def test_functions_that_open_alike_share_a_zygote_but_not_a_secret(server):
    wait_until_preloaded(server, "twin")
    assert ask(server, "twin", "slow.STAMP") == ask(server, "plain", "slow.STAMP")
    assert [ask(server, f, "os.getenv('TOKEN')") for f in ("twin", "plain")] == ["hunter2", None]


def test_an_import_sees_its_own_functions_variables(server):
    wait_until_preloaded(server, "moded")
    assert [ask(server, name, "slow.MODE") for name in ("moded", "plain")] == ["given", None]


def test_other_functions_of_the_environment_are_left_alone(server):
    for _ in range(2):
        assert ask(server, "bystander", "'slow' in sys.modules") is False
        assert ask(server, "shadowed", "slow.MODE") == "shadow"
        assert ask(server, "sets_mode", "slow.MODE") == "own"
    assert not is_preloaded(server, "opted_out")


def test_a_parent_is_confined_and_counted_like_its_functions_sandboxes(server):
    wait_until_preloaded(server, "offline")
    assert ask(server, "offline", "slow.INTERFACES") == ["lo"]
    assert "Seccomp:\t2" in ask(server, "offline", "slow.STATUS")
    sandboxes = server.api("sandboxes")
    assert {each["memory"] for each in sandboxes if each["state"] == "parent"} == {256 * 2**20}


@pytest.mark.parametrize(("number", "reason"), list(enumerate(UNSAFE.values())))
def test_preloading_stops_before_an_unsafe_import(server, number, reason):
    name, stamps = f"f{number}", f"[slow.STAMP, unsafe{number}.STAMP]"
    ask(server, name, "0")
    said = f"{name}: preloading stops short, as importing unsafe{number} {reason}"
    eventually(lambda: said in server.log)
    asked_at = time.time_ns()
    safe, unsafe = ask(server, name, stamps)
    assert safe < asked_at < unsafe


def test_an_import_that_fails_in_the_zygote_costs_no_call(server):
    ask(server, "two_faced", "0")
    eventually(lambda: "two_faced: nothing is preloaded" in server.log)
    assert not is_preloaded(server, "two_faced", "sly")


def zygotes(server):
    return {
        child
        for child in psutil.Process(server.process.pid).children()
        if is_running(child) and "zygote" in child.cmdline()
    }


def test_zygotes_may_die_are_bounded_and_outlast_edits_and_restarts(serve):
    functions = {f"f{n}": ("import slow", {"env": {"MODE": f"{n}"}}) for n in range(MOST_ZYGOTES)}
    functions |= {"extra": ("import slow", {}), "last": ("import slow, unsafe0", {})}
    files = project(functions | {"hangs": ("import slow, stuck", {})}, ["slow", "stuck", "unsafe0"])
    server = serve(files)
    ask(server, "f0", "0")
    eventually(lambda: "f0: preloaded slow" in server.log)
    first = ask(server, "f0", "slow.STAMP")
    max(zygotes(server), key=psutil.Process.create_time).kill()
    eventually(lambda: "was killed by SIGKILL" in server.log)
    wait_until_preloaded(server, "f0")
    stamp = ask(server, "f0", "slow.STAMP")
    assert stamp != first

    for name in functions:
        ask(server, name, "0")
    eventually(lambda: "last: preloading stops short" in server.log)  # they are taken in turn
    assert (len(zygotes(server)), is_preloaded(server, "extra")) == (1 + MOST_ZYGOTES, False)

    # A trial that hangs holds up neither calls, nor a reload, nor the server's exit.
    trials = "sandboxes/process/*/slots/imports-*.trial"
    earlier = set(server.state.glob(trials))
    ask(server, "hangs", "0")
    eventually(lambda: set(server.state.glob(trials)) - earlier)
    (server.project / "f0.py").write_text(f"import slow\nEDITED = True{HANDLER}")
    server.process.send_signal(signal.SIGHUP)
    eventually(lambda: "message=reloaded" in server.log)
    assert ask(server, "f0", "EDITED and slow.STAMP") == stamp

    server.process.terminate()
    server.process.wait(TIMEOUT)
    restarted = serve({})
    eventually(lambda: "f0: preloaded slow" in restarted.log)
    assert is_preloaded(restarted, "f0")
