"""`network: public`, `allow` and private ports on the process backend, under root and not."""

import contextlib
import os
import signal
import socket
import tempfile
from pathlib import Path

import psutil
import pytest

from tests.backends.egress import FUNCTIONS, PROBE, EgressContract, ask, refusal
from tests.backends.test_process_isolation import NO_NAMESPACES, USER, as_a_user  # noqa: F401
from tests.support import remote_hosts as hosts
from tests.support.marks import needs_node, needs_program
from tests.support.server import HOTPLATE, Server, hotplate
from tests.support.waiting import eventually

pytestmark = [
    pytest.mark.skipif(os.getuid() != 0, reason="only root can make the tests' network"),
    needs_program("dnsmasq"),
]

FILES = {
    "hotplate.yaml": f"""
        environments: {{default: {{pool_size: 0}}}}
        functions: {FUNCTIONS}
          local: {{handler: probe.py, network: {{allow: ["localhost:7001", listed.example]}}}}
          once:
            handler: probe.py
            network: {{allow: [other.example.com]}}
            load_once: true
            max_calls: 1
            env: {{AT_LOAD: "reach('other.example.com')"}}
          web: {{command: [python3, web.py], port: auto}}
          fixed: {{command: [python3, web.py], port: 8080, network: public}}
    """,
    "probe.py": PROBE,
    "web.py": """
        import http.server, json, os, types, probe
        class Handler(http.server.BaseHTTPRequestHandler):
            def do_POST(self):
                text = self.rfile.read(int(self.headers["Content-Length"])).decode()
                self.send_response(200)
                self.end_headers()
                self.wfile.write(json.dumps(probe.handler(types.SimpleNamespace(text=text))).encode())
        http.server.ThreadingHTTPServer(("", int(os.environ["PORT"])), Handler).serve_forever()
    """,
}
WITH_OWN_NAMES = (
    'mount --bind "$0/resolv.conf" /etc/resolv.conf; mount --bind "$0/hosts" /etc/hosts'
)


@pytest.fixture(scope="module")
def dns_log(tmp_path_factory):
    with hosts.in_a_new_network(), hosts.remote_hosts(tmp_path_factory.mktemp("hosts")) as log:
        yield log


@pytest.fixture(scope="module")
def launch(dns_log):
    @contextlib.contextmanager
    def start(files, command=HOTPLATE, flags=(), **more):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            folder.chmod(0o777)
            (folder / "resolv.conf").write_text(f"search corp.test\nnameserver {hosts.DNS}\n")
            listed = f"127.0.0.1 localhost\n{hosts.PRIVATE} listed.example\n"
            (folder / "hosts").write_text(listed)
            inside = ("unshare", "--mount", "sh", "-ec", f'{WITH_OWN_NAMES}; exec "$@"', name)
            with Server(
                folder, files, *flags, command=(*inside, *command), cwd=folder, **more
            ) as server:
                yield server

    return start


@pytest.fixture(scope="module", params=["root", "other user"])
def server(request, launch):
    more = {}
    if request.param == "other user":
        python, variables = request.getfixturevalue("as_a_user")
        as_user = ("setpriv", f"--reuid={USER}", f"--regid={USER}", "--clear-groups")
        more = {"command": (*as_user, python, "-m", "hotplate"), "env": variables}
    with launch(FILES, **more) as running:
        yield running


@pytest.fixture
def on_loopback(dns_log):
    with socket.create_server(("127.0.0.1", 7001)):
        yield "socket.create_connection((HOST, 7001)).getpeername()[1]"


def guards(server):
    found = psutil.Process(server.process.pid).children()
    return [each for each in found if each.status() != "zombie" and "egress.host" in each.cmdline()]


class TestProcesses(EgressContract):
    pass


def test_ipv6_is_reached(server):
    assert ask(server, "public", f"reach({hosts.PUBLIC6!r})") == f"{hosts.PUBLIC6} 80"
    assert ask(server, "names", "reach('api.example.com')") == f"{hosts.PUBLIC6} 80"


@pytest.mark.parametrize(
    ("name", "host"),
    [
        ("public", "127.0.0.1"),
        ("public", "0.0.0.0"),
        ("public", "::ffff:127.0.0.1"),
        ("public", "home.example.org"),
        ("names", "localhost"),
    ],
)
def test_the_hosts_loopback_is_refused(server, on_loopback, name, host):
    raised, log = refusal(server, name, on_loopback.replace("HOST", repr(host)))
    assert raised == "ConnectionRefusedError"
    assert '"localhost:7001"' in log


def test_a_socket_that_has_been_outside_cannot_listen_there(server):
    reused = f"(s := socket.socket()).connect_ex(({hosts.PUBLIC!r}, 81)) and s.listen()"
    assert ask(server, "public", reused) == "PermissionError"


def test_unix_sockets_are_the_sandbox_s_own(server):
    for bound, reached in [
        ("\0own", "\0own"),
        ("/tmp/a", "/tmp/a"),
        ("/tmp/b", "../" * 9 + "tmp/b"),
    ]:
        assert ask(server, "public", f"own_unix_server({bound!r}, {reached!r})") == "own"
    with socket.socket(socket.AF_UNIX) as outside:
        outside.bind(path := str(server.project.parent / "outside"))
        outside.listen()
        os.chmod(path, 0o777)
        linked = f"os.symlink({path!r}, '/tmp/link') or '/tmp/link'"
        for way in (repr(path), repr("../" * 9 + path[1:]), linked):
            reach = f"socket.socket(socket.AF_UNIX).connect({way})"
            assert ask(server, "public", reach) == "FileNotFoundError"


def test_names_in_the_hosts_file_can_be_allowed(server, on_loopback):
    assert ask(server, "local", on_loopback.replace("HOST", "'localhost'")) == 7001
    assert ask(server, "local", "reach('listed.example')") == f"{hosts.PRIVATE} 80"


def test_a_parent_and_each_of_its_forks_are_guarded(server):
    for _ in range(3):
        both = ask(server, "once", "AT_LOAD, reach('other.example.com')")
        assert both == [f"{hosts.OTHER_PUBLIC} 80"] * 2
        assert hosts.PUBLIC in refusal(server, "once", f"reach({hosts.PUBLIC!r})")[1]
    assert "cannot be forked" not in server.log


@pytest.mark.parametrize("name", ["web", "fixed"])
def test_a_web_server_is_reached_only_through_hotplate(server, name):
    port = int(ask(server, name, "os.environ['PORT']"))
    for host in ("127.0.0.1", hosts.OWN_PRIVATE):
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection((host, port))
    assert "host's network" not in server.log


def test_a_web_server_reaches_all_that_the_host_does(server, on_loopback):
    assert ask(server, "web", on_loopback.replace("HOST", "'localhost'")) == 7001
    assert ask(server, "web", "reach('db.internal')") == f"{hosts.PRIVATE} 80"
    assert ask(server, "web", f"reach({hosts.PRIVATE6!r})") == f"{hosts.PRIVATE6} 80"
    assert ask(server, "web", f"datagram({hosts.PRIVATE!r}, {hosts.UDP_PORT})") == "hello"
    assert ask(server, "web", "own_server()") == "own"
    assert ask(server, "web", f"own_server({hosts.OWN_PRIVATE!r})") == "own"


def test_a_web_server_takes_no_udp_port_of_the_hosts(server):
    bind = "(s := socket.socket(type=socket.SOCK_DGRAM)).bind(('', 9999)) or s.getsockname()[1]"
    assert ask(server, "web", bind) not in (0, 9999)
    eventually(lambda: "in place of 9999" in server.log)


def test_a_web_server_on_hotplate_s_own_port_reaches_other_functions(launch):
    config = """
        functions:
          web: {command: [python3, web.py], port: 7002, network: {allow: ["127.0.0.1:7002"]}}
          other: {command: [echo, other]}
    """
    url = "os.environ['HOTPLATE_BASE_URL'] + '/fn/other'"
    call = f"__import__('urllib.request').request.urlopen({url}).read().decode()"
    with launch(FILES | {"hotplate.yaml": config}, flags=("--port", "7002")) as server:
        assert ask(server, "web", call) == "other\n"


def test_a_web_server_keeps_to_its_network_setting(server):
    assert ask(server, "fixed", "reach('other.example.com')") == f"{hosts.OTHER_PUBLIC} 80"
    assert ask(server, "fixed", "reach('db.internal')") == "PermissionError"


def test_the_guard_keeps_nothing_of_a_sandbox_that_has_gone(server):
    def holdings():
        [guard] = guards(server)
        return guard.num_fds() + guard.num_threads()

    ask(server, "once", "reach('other.example.com')")
    before = holdings()
    for _ in range(20):
        ask(server, "once", "reach('other.example.com')")
    eventually(lambda: holdings() <= before + 5)  # of one fork, which may be waiting


def test_the_guard_stops_waiting_for_a_sandbox_that_has_gone(server):
    ask(server, "once", "1")
    [guard] = guards(server)
    before = guard.num_threads()
    start = "__import__('threading').Thread(target=unanswered, daemon=True).start()"
    ask(server, "once", f"[{start} for _ in range(20)] and time.sleep(0.5)")
    eventually(lambda: guard.num_threads() <= before + 1)


def test_sandboxes_are_replaced_if_the_guard_ends(server):
    for name in ("public", "once"):
        ask(server, name, "1")
    [guard] = guards(server)
    guard.send_signal(signal.SIGKILL)
    eventually(lambda: "the network guard has ended" in server.log)
    for name in ("public", "once"):
        eventually(lambda name=name: not server.sandboxes(name))
        assert ask(server, name, "reach('other.example.com')") == f"{hosts.OTHER_PUBLIC} 80"


@needs_node
def test_node_is_guarded(launch):
    files = {
        "hotplate.yaml": "functions: {f: {handler: f.mjs, network: {allow: ['db.internal:5432']}}}",
        "f.mjs": """
            import { connect } from "node:net";
            export const handler = (request) => new Promise((resolve) => {
              const socket = connect(Number(request.query.port), "db.internal");
              socket.on("data", (data) => resolve(`${data}`)).on("error", (error) => resolve(error.code));
            });
        """,
    }
    with launch(files) as server:
        assert server.call("f?port=5432").text == f"{hosts.PRIVATE} 5432\n"
        assert server.call("f?port=80").text == "EACCES"


def test_without_namespaces_a_rule_stops_its_function_and_a_port_is_warned_of(launch):
    with launch(FILES, NO_NAMESPACES) as server:
        for name in ("public", "names"):
            response = server.call(name, "1")
            assert response.error == (503, "start_failed")
            assert "cannot be enforced: namespaces cannot be used" in response.text
        assert server.log.count("web listens on the host's network") == 1
    no_engine = os.environ | {"DOCKER_HOST": "unix:///absent"}  # none is reached from this network
    report = hotplate("doctor", command=NO_NAMESPACES, env=no_engine).out
    assert "do not start" in " ".join(report.split())
