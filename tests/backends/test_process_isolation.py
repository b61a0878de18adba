"""What a sandbox can see and do, under root and not, with namespaces and without."""

import os
import re
import shutil
import signal
import socket
import ssl
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import psutil
import pytest

import hotplate as package
from hotplate.agent.isolation.fallback import _is_public
from hotplate.backends.process.cgroups import own_cgroups
from tests.support.server import HOTPLATE, Server, hotplate, is_running
from tests.support.waiting import eventually

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="isolation needs Linux")

FILES = {
    "hotplate.yaml": """
        defaults: {memory: 64Mi}
        functions:
          a: {handler: probe.py}
          b: {handler: other/probe.py, source: other}
          offline: {handler: probe.py, network: none}
          slow: {handler: probe.py, cpu: 0.1}
          greedy: {handler: probe.py, env: {AT_LOAD: "b'x' * 200_000_000"}}
          cached: {handler: probe.py, env: {AT_LOAD: "tempfile.gettempdir() + '/cache'"}}
          nosy: {handler: probe.py, env: {AT_LOAD: "[ctypes.CDLL(None).ptrace(0, 0, 0, 0)]"}}
    """,
    "probe.py": """
        import ctypes, os, socket, ssl, subprocess, sys, tempfile, time
        AT_LOAD = os.environ.get("AT_LOAD") and eval(os.environ["AT_LOAD"])
        def handler(request):
            try:
                return [eval(request.text)]
            except OSError:
                return ["denied"]
    """,
    ".env": "PASSWORD=x",
}
FILES["other/probe.py"] = FILES["probe.py"]
USER = 12345

# Docker's default profile refuses unshare in the same way.
WITHOUT_NAMESPACES = """
import os, sys
from hotplate.agent.isolation import linux, seccomp
linux.prctl(linux.SET_NO_NEW_PRIVILEGES, 1)
seccomp.Filter(tuple(range(20))).install()
os.execv(sys.executable, [sys.executable, "-m", "hotplate", *sys.argv[1:]])
"""
NO_NAMESPACES = (sys.executable, "-c", WITHOUT_NAMESPACES)


@pytest.fixture(scope="module")
def as_a_user():
    """How to start hotplate as somebody who is not root and has no cgroup."""
    pythons = (os.path.realpath(sys.executable), "/usr/bin/python{}.{}".format(*sys.version_info))
    python = next((each for each in pythons if os.path.exists(each) and _is_public(each)), None)
    if os.getuid() != 0 or not python:
        pytest.skip("this needs root, and a Python that other users can run")
    in_place = [str(Path(package.__file__).parents[1]), sysconfig.get_path("purelib")]
    if all(map(_is_public, in_place)):
        yield python, {"PYTHONPATH": ":".join(in_place)}
        return
    with tempfile.TemporaryDirectory() as folder:
        libraries = Path(folder, "libraries")
        large = ("*mypy*", "numpy*", "pip*", "hypothesis*", "scipy*", "sklearn", "onnx*", "pandas")
        skip = shutil.ignore_patterns(*large, "hotplate")
        shutil.copytree(sysconfig.get_path("purelib"), libraries, ignore=skip)
        shutil.copytree(Path(package.__file__).parent, libraries / "hotplate")
        subprocess.run(["chmod", "-R", "a+rX", folder], check=True)
        yield python, {"PYTHONPATH": str(libraries)}


SET_UPS = ["own user", "other user", "own user, no ns", "other user, no ns"]


@pytest.fixture(scope="module", params=[*SET_UPS, *(f"{each}, load_once" for each in SET_UPS)])
def launch(request):
    files = dict(FILES)
    if "load_once" in request.param:
        files["hotplate.yaml"] = files["hotplate.yaml"].replace("64Mi}", "64Mi, load_once: true}")

    def start(folder):
        command = NO_NAMESPACES if "no ns" in request.param else HOTPLATE
        home = Path(folder, "home")
        home.mkdir(exist_ok=True)
        (home / "diary").write_text("private")
        more = {"env": {"HOME": str(home), "SERVER_ONLY": "1"}}
        if "other user" in request.param:
            python, variables = request.getfixturevalue("as_a_user")
            os.chown(folder, USER, USER)
            command = (python, *command[1:])
            more = {"env": more["env"] | variables, "user": USER, "group": USER, "cwd": folder}
        return Server(Path(folder), files, command=command, **more)

    return start


@pytest.fixture(scope="module")
def server(launch):
    with tempfile.TemporaryDirectory() as folder, launch(folder) as running:
        running.has = {
            each["name"] for each in running.api("status")["isolation"] if each["active"]
        }
        yield running
        assert set(re.findall(r"(\w+) cannot be forked", running.log)) <= {"cached"}


def needs(server, protection):
    if protection not in server.has:
        assert f"missing {protection}" in server.log
        pytest.skip(f"no {protection} in this set-up, as the server says")


def ask(server, expression, name="a"):
    response = server.call(name, expression)
    assert response.status == 200, response.text
    return response.json()[0]


def pid_of(server, name):
    return int(sandbox_of(server, name)["location"].split()[1])


def sandbox_of(server, name):
    answered = server.call(name, "1").sandbox
    return next(each for each in server.sandboxes(name) if each["id"] == answered)


def test_it_has_no_privileges(server):
    needs(server, "seccomp")
    status = Path(f"/proc/{pid_of(server, 'a')}/status").read_text()
    fields = {line.split(":")[0]: line.split()[1:] for line in status.splitlines()}
    assert {int(fields[name][0], 16) for name in ("CapEff", "CapPrm", "CapAmb")} == {0}
    assert (fields["NoNewPrivs"], fields["Seccomp"]) == (["1"], ["2"])
    assert ("0" not in fields["Uid"] + fields["Gid"]) == ("unprivileged user" in server.has)
    assert ask(server, "ctypes.CDLL(None).unshare(0x10000000)") == -1


def test_each_has_namespaces_of_its_own(server):
    needs(server, "namespaces")
    for kind in ("user", "mnt", "pid", "ipc", "uts", "net"):
        seen = [
            ask(server, f"os.readlink('/proc/self/ns/{kind}')", n) for n in ("a", "b", "offline")
        ]
        distinct = {*seen, os.readlink(f"/proc/self/ns/{kind}")}
        assert len(distinct) == (2 if kind == "net" else 4)
    assert ask(server, "[p for p in os.listdir('/proc') if p.isdigit()]") == ["2"]
    assert ask(server, "os.path.exists('/run/lock')") is False


def test_it_cannot_read_what_is_private(server):
    needs(server, "file isolation")
    other = pid_of(server, "b")
    its_code = ask(server, "os.getcwd()", "b")
    private = [
        server.state / "token",
        server.state.parent / "home/diary",
        server.project / ".env",
        ".env",
        "hotplate.yaml",
        "/etc/shadow",
        f"/proc/{server.process.pid}/environ",
        f"/proc/{other}/environ",
        "/proc/1/root/etc/passwd",
        *([] if "namespaces" in server.has else [f"{its_code}/probe.py"]),
    ]
    assert {path: ask(server, f"open({str(path)!r}).read()") for path in private} == dict.fromkeys(
        private, "denied"
    )
    assert ask(server, "os.listdir()", "b") == ["probe.py"]


def test_it_has_none_of_the_server_s_variables_descriptors_or_packages(server):
    assert "SERVER_ONLY" not in ask(server, "str(os.environ) + open('/proc/self/environ').read()")
    assert psutil.Process(pid_of(server, "a")).num_fds() == 4
    assert ask(server, "__import__('importlib.util').util.find_spec('aiohttp')") is None


def test_it_can_write_only_to_a_temporary_folder_of_its_own(server):
    needs(server, "file isolation")
    for path in ("'new'", "'probe.py'", "'/usr/new'", "'/new'", "sys.prefix + '/new'"):
        assert ask(server, f"open({path}, 'a').write('x')") == "denied"
    written = ask(server, "tempfile.mkstemp()[1]")
    assert ask(server, f"open({written!r}).read()") == ""
    assert ask(server, f"open({written!r}).read()", "b") == "denied"


def test_a_temporary_path_from_the_load_can_be_written_to(server):
    assert ask(server, "open(AT_LOAD, 'w').write('x')", "cached") == 1


def test_outbound_shares_the_network_and_none_has_none(server):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        connect = f"socket.create_connection(('localhost', {listener.getsockname()[1]})).close()"
        assert ask(server, connect) is None
        needs(server, "seccomp")
        assert ask(server, connect, "offline") == "denied"


def test_it_has_the_resolver_s_settings_and_the_tls_roots(server):
    assert ask(server, "open('/etc/resolv.conf').read()") == Path("/etc/resolv.conf").read_text()
    if not ssl.create_default_context().get_ca_certs():
        pytest.skip("this machine has no bundle of TLS roots")
    assert ask(server, "len(ssl.create_default_context().get_ca_certs())") > 0


def test_it_cannot_reach_the_host_s_unix_sockets(server):
    needs(server, "socket isolation")
    name = f"\0hotplate-test-{os.getpid()}"
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(name)
        listener.listen()
        assert ask(server, f"socket.socket(socket.AF_UNIX).connect({name!r})") == "denied"


def test_memory_is_limited_with_or_without_a_cgroup(server):
    assert ask(server, "len(b'x' * 20_000_000)") == 20_000_000
    assert server.call("a", "len(b'x' * 200_000_000)").error == (502, "out_of_memory")


def test_a_load_is_under_the_memory_limit_and_the_filter_too(server):
    assert server.call("greedy", "1").error == (502, "out_of_memory")
    needs(server, "seccomp")
    assert ask(server, "AT_LOAD", "nosy") == [-1]


def test_threads_that_use_little_memory_are_not_held_to_their_stacks(server):
    start = "__import__('threading').Thread(target=time.sleep, args=[0.5]).start()"
    assert ask(server, f"len([{start} for _ in range(100)])", "b") == 100


def test_cpu_is_limited_with_or_without_a_cgroup(server):
    if "CPU limits" not in server.has:
        assert ask(server, "len(os.sched_getaffinity(0))", "slow") == 1
        return
    burn = "next(time.time() for _ in iter(int, 1) if time.process_time() > cpu + 0.1) - wall"
    assert (
        ask(server, f"(lambda cpu, wall: {burn})(time.process_time(), time.time())", "slow") > 0.5
    )


def test_processes_are_limited_with_or_without_a_cgroup(server):
    if "process limits" in server.has:
        folder = next(own_cgroups()["pids"].path.glob(f"hotplate-{server.process.pid}-*"))
        assert (folder / sandbox_of(server, "a")["id"] / "pids.max").read_text() == "1024\n"
    else:
        needs(server, "namespaces")
        assert ask(server, "__import__('resource').getrlimit(6)") == [1024, 1024]


def test_orphans_are_reaped(server):
    ask(server, "os.system('true &')")
    eventually(lambda: all(map(is_running, server.descendants())))


def test_everything_dies_with_the_server_and_the_next_one_clears_up(launch):
    def cgroups(pid):
        return [
            path
            for place in own_cgroups().values()
            for path in place.path.glob(f"hotplate-{pid}-*")
        ]

    with tempfile.TemporaryDirectory() as folder:
        with launch(folder) as first:
            ask(first, "os.system('setsid sleep 600 &')")
            psutil.Process(pid_of(first, "b")).suspend()
            eventually(lambda: "sleep 600" in first.command_lines())
            processes = first.descendants()
            slots = [each.resolve() for each in first.state.glob("sandboxes/*")]
            first.process.send_signal(signal.SIGKILL)
            eventually(lambda: not any(map(is_running, processes)))
        with launch(folder) as second:
            assert cgroups(first.process.pid) == []
            assert ask(second, "1") == 1
        assert cgroups(second.process.pid) == []
        assert not any(each.exists() for each in slots)


def test_without_namespaces_doctor_says_so_and_require_isolation_refuses(tmp_path):
    report = hotplate("doctor", command=NO_NAMESPACES)
    assert report.returncode == 0
    assert "missing  namespaces" in report.out
    assert "Operation not permitted" in report.out
    assert "remedy:" in report.out
    (tmp_path / "f.py").write_text("def handler(request): return 'ran'")
    flags = ("--port", 0, "--admin-port", 0, "--require-isolation")
    refused = hotplate("serve", tmp_path, *flags, command=NO_NAMESPACES)
    assert (refused.returncode, "namespaces" in refused.err) == (1, True)


def test_a_zygote_has_the_sandbox_s_view_before_it_imports_anything(serve, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    packages = next(tmp_path.glob("venv/lib/*/site-packages"))
    (packages / "nosy.py").write_text(
        f"import os\nSAW = [os.path.exists({str(tmp_path / 'project')!r}), 'TOKEN' in os.environ]"
    )
    config = f"""
        environments: {{python: {{python: {tmp_path / "venv"}, preload: [nosy]}}}}
        defaults: {{secrets: {{TOKEN: {{from_env: TOKEN}}}}}}
    """
    code = "import nosy\ndef handler(request): return nosy.SAW"
    server = serve({"hotplate.yaml": config, "f.py": code}, env={"TOKEN": "x"})
    if "missing namespaces" in server.log:
        pytest.skip("no namespaces on this machine")
    assert server.call("f").json() == [False, False]
