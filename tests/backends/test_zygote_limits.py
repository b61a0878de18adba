"""What code that runs in a zygote or a parent may do, whether or not it keeps to the protocol."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from hotplate.agent.isolation import init
from tests.server.test_load_once import ask, project, states
from tests.support.server import Server, is_running
from tests.support.waiting import eventually

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="isolation needs Linux")

LOOK = """
import ctypes, socket
libc = ctypes.CDLL(None)
SAW = {
    "ptrace": libc.ptrace(0, 0, 0, 0),
    "umount": libc.umount2(b"/function", 2),
    "slots": sorted(os.listdir("/function")) if os.access("/function", os.R_OK) else None,
    "processes": [each for each in os.listdir("/proc") if each.isdigit()],
    "cgroup": open("/proc/self/cgroup").read(),
    "interfaces": [name for _, name in socket.if_nameindex()],
}
"""
CONTROL = "import gc\n[control] = [e for e in (gc.unfreeze() or gc.get_objects()) if type(e).__name__ == 'Control']\n"
NOTES_ID = """
LAST, receive = [], control.receive
def noting():
    requests = receive()
    LAST[:] = [each["id"] for each in requests]
    return requests
control.receive = noting
"""
SKIPS_CONFINEMENT = """
import ctypes, sys
sys.modules["_hotplate_agent.isolation.namespaces"].Namespaces.confine_fork = lambda *_: None
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("zygote_limits")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder / "venv"], check=True)
    packages = next(folder.glob("venv/lib/*/site-packages"))
    (packages / "nosy.py").write_text(f"import os{LOOK}")
    (packages / "greedy.py").write_text("KEPT = b'x' * 200_000_000")
    (packages / "large.py").write_text(
        "import random\nKEPT, OWN = b'x' * 300_000_000, random.Random()"
    )
    own = {"python": str(folder / "venv"), "memory": "64Mi", "pool_size": 0}
    functions = {
        "preloaded": ("from nosy import SAW", {"environment": "nosy", "load_once": False}),
        "starved": ("", {"environment": "greedy", "load_once": False}),
        "many": ("", {"environment": "own", "memory": "16Mi", "max_instances": 60}),
        "loaded": (LOOK, {"network": "none"}),
        "babbles": (f"{CONTROL}os.register_at_fork(before=lambda: control.send(event='exited', id='x', code=0))", {}),
        "mumbles": (f"{CONTROL}os.register_at_fork(after_in_parent=lambda: control.send(event='exited', id=LAST[0], code=None))\n{NOTES_ID}", {}),
        "roomy": ("import large", {"environment": "large", "load_once": False, "max_calls": 1}),
        "lax": (SKIPS_CONFINEMENT, {"memory": "64Mi"}),
    }  # fmt: skip
    environments = {name: own | {"preload": [name]} for name in ("nosy", "greedy")} | {"own": own}
    environments["large"] = {"python": own["python"], "preload": ["large"]}
    with Server(folder, project(functions, environments=environments)) as server:
        has = {each["name"] for each in server.api("status")["isolation"] if each["active"]}
        if not has >= {"namespaces", "seccomp", "memory limits"}:
            pytest.skip("this needs namespaces, seccomp and cgroups")
        yield server


@pytest.mark.parametrize("name", ["preloaded", "loaded"])
def test_it_has_a_filter_a_cgroup_and_no_sight_of_other_processes(server, name):
    saw = ask(server, name, "SAW")
    assert (saw["ptrace"], saw["umount"], saw["processes"]) == (-1, -1, ["1"])
    assert f"/hotplate-{server.process.pid}-" in saw["cgroup"]


def test_a_parent_has_its_own_code_and_its_function_s_network(server):
    saw = ask(server, "loaded", "SAW")
    assert (saw["slots"], saw["interfaces"]) == (["code"], ["lo"])


def test_a_preload_past_its_limit_is_named_with_the_remedy(server):
    failed = server.call("starved")
    assert failed.error == (502, "out_of_memory")
    assert "preload went past its limit of 64 MiB; raise the environment's `memory`" in failed.text


def test_a_preload_has_more_room_than_a_sandbox_s_default_and_its_generators_are_reseeded(server):
    assert ask(server, "roomy", "large.OWN.random()") != ask(server, "roomy", "large.OWN.random()")


def test_a_small_parent_is_not_killed_for_the_cost_of_many_forks(server):
    with ThreadPoolExecutor(60) as threads:
        hold = "time.sleep(1) or STAMP"
        assert len(set(threads.map(lambda _: ask(server, "many", hold), range(60)))) == 1
    assert states(server, "many").count("ready") > 30


@pytest.mark.parametrize("name", ["babbles", "mumbles"])
def test_a_parent_that_breaks_the_protocol_is_ended_with_its_forks(server, name):
    server.call(name, b"1")
    eventually(lambda: set(states(server, name)) <= {"ready"})


def test_a_fork_that_its_parent_left_unconfined_has_the_parent_s_confinement(server):
    assert ask(server, "lax", "ctypes.CDLL(None).ptrace(0, 0, 0, 0)") == -1
    assert not ask(server, "lax", f"os.path.exists({str(server.project)!r})")
    assert server.call("lax", b"b'x' * 200_000_000").error == (502, "out_of_memory")


@pytest.mark.parametrize("machine", [os.uname().machine, "another"])
def test_process_1_ignores_its_children_and_waits(tmp_path, monkeypatch, machine):
    monkeypatch.setattr(os, "uname", lambda: os.uname_result((*"1234", machine)))
    command = init.install(str(tmp_path))
    process = psutil.Process(
        init.start([f"{tmp_path}{init.PATH}"] if len(command) == 1 else command)
    )
    try:
        status = Path(f"/proc/{process.pid}/status")
        ignored = lambda: int(status.read_text().partition("SigIgn:")[2].split()[0], 16)  # noqa: E731
        eventually(lambda: ignored() >> signal.SIGCHLD - 1 & 1 and process.status() == "sleeping")
        assert is_running(process)
    finally:
        process.kill()
        process.wait()
