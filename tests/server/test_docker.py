"""What is true of Docker alone. See test_containers.py for the rest."""

import errno
import json
import os
import re
import socket

import pytest

from hotplate.backends.containers.layout import AUTO_PORT
from tests.server.test_dependencies import HANDLER, IN_WHEELS, OFFLINE, requiring, source_package
from tests.support.cable import Cable
from tests.support.docker import (
    ENGINE,
    ON_PODMAN,
    container_of,
    docker,
    inspect,
    needs_addresses,
    needs_cgroups,
    owner_of,
    things_of,
)
from tests.support.images import Repository, busybox
from tests.support.server import Server, hotplate
from tests.support.services import BUSYBOX_IMAGE, PYTHON_IMAGE, needs
from tests.support.waiting import eventually

pytestmark = needs("docker")

DOCKER = ("--backend", "docker")
EVAL = """
import os, socket, time
def handler(request):
    return [eval(request.text)]
def reaches(*address):
    try:
        return not socket.create_connection(address, 0.5).close()
    except OSError:
        return False
"""
ONE = {"f.py": EVAL, "hotplate.yaml": "environments: {python: {pool_size: 1}}"}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    config = f"""
        environments:
          with-folder: {{writable: [/data], pool_size: 0}}
        functions:
          f: {{memory: 100Mi, cpu: 500m, secrets: {{TOKEN: {{from_env: TOKEN}}}}}}
          neighbour: {{handler: f.py}}
          resting: {{handler: f.py, pause_after: 10ms}}
          busy: {{handler: f.py, strategy: dedicated, concurrency: 9, cpu_request: 50m, target_cpu: 50, max_instances: 2}}
          cached: {{image: {BUSYBOX_IMAGE}, args: [sh, -c, 'touch /var/a && echo yes; touch /a || echo no'], writable: [/var]}}
          added: {{handler: f.py, environment: with-folder}}
    """
    files = {"hotplate.yaml": config, "f.py": EVAL}
    flags = (*DOCKER, "--docker-runtime", "crun" if ON_PODMAN else "runc")
    flags += () if ON_PODMAN else ("--require-isolation",)
    with Server(tmp_path_factory.mktemp("docker"), files, *flags, env={"TOKEN": "hunter2"}) as it:
        yield it


def test_a_container_is_confined_and_holds_no_secret_where_docker_shows_it(server):
    status = server.call("f", b"open('/proc/self/status').read()").json()[0]
    for line in ("CapBnd:\t0000000000000000", "NoNewPrivs:\t1", "Uid:\t65534"):
        assert line in status
    described = inspect(server.sandboxes("f")[0])
    assert described["HostConfig"]["ReadonlyRootfs"]
    assert described["HostConfig"]["LogConfig"]["Type"] == "none"
    assert "hunter2" not in json.dumps(described)
    assert server.call("cached").text == "yes\nno\n"
    assert server.call("added", b"open('/data/a', 'w').write('x')").json() == [1]


@needs_cgroups
@pytest.mark.parametrize("pool_size", [0, 1])
def test_a_function_s_limits_are_in_its_container_s_cgroup(serve, pool_size):
    """Asks the kernel, since Podman 4 goes on showing the limits that a container was made with."""
    config = {
        "environments": {"python": {"pool_size": pool_size}},
        "functions": {"f": {"memory": "100Mi", "cpu": "500m"}},
    }
    server = serve({"f.py": EVAL, "hotplate.yaml": json.dumps(config)}, *DOCKER)
    eventually(
        lambda: [each["state"] for each in server.api("sandboxes")] == ["generic"] * pool_size
    )
    listing = server.call("f", b"os.listdir('/sys/fs/cgroup')")
    assert (listing.headers["Hotplate-Start"] == "pool") == bool(pool_size)
    names = ["memory.max", "cpu.max", "pids.max"]
    if "pids.max" not in listing.json()[0]:
        names = ["memory/memory.limit_in_bytes", "cpu/cpu.cfs_quota_us", "pids/pids.max"]
    read = f"[int(open('/sys/fs/cgroup/' + each).read().split()[0]) for each in {names}]"
    assert server.call("f", read).json() == [[100 * 2**20, 50_000, 1024]]


def test_containers_cannot_reach_each_other_or_start_up_says_that_they_can(server):
    own = server.call("neighbour", b"socket.gethostbyname(socket.gethostname())").json()[0]
    assert server.call("neighbour", f"reaches({own!r}, 19447)").json() == [True]
    assert server.call("f", f"reaches({own!r}, 19447)").json() == [ON_PODMAN]
    assert ("can reach each other" in server.log) == ON_PODMAN


@pytest.mark.skipif(ENGINE != "rootless", reason="this engine has cgroups")
def test_an_engine_without_cgroups_is_said_to_have_no_limits_and_no_pausing(server):
    assert "missing memory limits" in server.log
    assert "cannot pause: idle sandboxes run on" in server.log


@needs_cgroups
def test_an_idle_container_is_paused_and_resumed(server):
    first = server.call("resting", b"1")
    eventually(lambda: inspect(server.sandboxes("resting")[0])["State"]["Paused"])
    assert server.call("resting", b"2").sandbox == first.sandbox


def test_a_cpu_target_adds_a_container(server):
    eventually(
        lambda: server.call("busy", b"sum(range(3_000_000))") and len(server.sandboxes("busy")) == 2
    )


def test_ports_can_be_published_on_loopback(serve):
    config = """
        environments: {python: {pool_size: 0}}
        functions:
          f: {network: none}
          web: {command: [python3, -m, http.server, "8000"], port: 8000}
    """
    server = serve({"hotplate.yaml": config, "f.py": EVAL}, *DOCKER, "--docker-reach", "loopback")
    assert server.call("web/f.py").text == EVAL
    assert "not permitted" in server.call("f", b"socket.socket()").text
    ports = inspect(server.sandboxes("web")[0])["NetworkSettings"]["Ports"]
    assert [each["HostIp"] for bound in ports.values() for each in bound] == ["127.0.0.1"]


@needs_addresses
def test_start_up_names_each_web_server_that_can_be_called_past_hotplate(serve):
    config = """
        environments: {python: {pool_size: 0}}
        functions:
          f: {}
          fixed: &fixed {command: [python3, -m, http.server, "8000"], port: 8000}
          auto: &auto {command: [sh, -c, "exec python3 -m http.server $PORT"], port: auto}
          offline: {<<: *fixed, network: none}
          offline-auto: {<<: *auto, network: none}
          advised: {command: [python3, -m, http.server, -b, 127.0.0.1, "8000"], port: 8000}
          guarded: {<<: *fixed, network: public}
    """
    server = serve({"hotplate.yaml": config, "f.py": EVAL}, *DOCKER)
    named = re.findall(r"([\w-]+): its server listens .* past hotplate", server.log)
    assert sorted(named) == ["advised", "auto", "fixed", "offline", "offline-auto"]
    for name in named:
        assert server.call(f"{name}/f.py").text == EVAL
        [network] = inspect(server.sandboxes(name)[0])["NetworkSettings"]["Networks"].values()
        with socket.socket() as direct:
            failure = direct.connect_ex(
                (network["IPAddress"], AUTO_PORT if "auto" in name else 8000)
            )
        assert failure == (errno.ECONNREFUSED if name == "advised" else 0), name


@needs_cgroups
def test_the_next_start_removes_what_a_killed_server_left_and_nothing_else(serve, server):
    config = "{environments: {python: {pool_size: 1}}, defaults: {pause_after: 0}}"
    killed = serve({"f.py": EVAL, "hotplate.yaml": config}, *DOCKER)
    killed.call("f", b"1")
    eventually(lambda: inspect(killed.sandboxes("f")[0])["State"]["Paused"])
    paused, others = container_of(killed.sandboxes("f")[0]), server.call("f", b"1").sandbox
    killed.process.kill()
    killed.process.wait()
    left = things_of(owner_of(killed))
    assert paused in left
    again = serve({}, *DOCKER)
    assert not set(left) & set(things_of(owner_of(again)))
    assert server.call("f", b"1").sandbox == others
    again.process.terminate()
    again.process.wait()
    assert things_of(owner_of(again)) == []


def test_service_begins_and_resumes_by_itself_when_the_engine_is_there(serve):
    cable = Cable(os.environ["DOCKER_HOST"].removeprefix("unix://")).plug_in()
    cable.unplug()
    address = f"tcp://127.0.0.1:{cable.port}"
    files = ONE | {"hotplate.yaml": "environments: {python: {pool_size: 0}}"}
    server = serve(files, *DOCKER, env={"DOCKER_HOST": address})
    for _ in range(2):
        away = server.call("f", b"1")
        assert (away.status, away.json()["fault"]) == (503, "platform")
        assert f"cannot reach Docker at {address}" in away.json()["detail"]
        cable.plug_in()
        eventually(lambda: server.call("f", b"1").status == 200)
        assert "exited with code 3" in server.call("f", b"os._exit(3)").text
        warm = server.call("f", b"1").sandbox
        cable.unplug()
        assert server.call("f", b"1").sandbox == warm
        assert server.call("f", b"os._exit(3)").status != 200
    cable.plug_in()
    eventually(lambda: server.call("f", b"1").status == 200)
    server.process.terminate()
    server.process.wait()
    assert things_of(owner_of(server)) == []
    cable.unplug()


def test_an_image_that_was_only_built_on_the_engine_is_used(tmp_path):
    for word in ("first", "second"):
        recipe = f'FROM {BUSYBOX_IMAGE}\nENTRYPOINT ["echo", "{word}"]'
        docker("build", "--tag", "127.0.0.1:1/local", "-", input=recipe)
        (tmp_path / "hotplate.yaml").write_text("functions: {f: {image: 127.0.0.1:1/local}}")
        assert hotplate("run", tmp_path, *DOCKER).out == f"{word}\n"


def test_a_private_image_is_pulled_with_docker_s_login(tmp_path):
    private = Repository("pulled", private=True)
    private.push("1", {"echo": busybox(), "unique": bytes(tmp_path)}, Entrypoint=["/echo", "in"])
    (tmp_path / "hotplate.yaml").write_text(f"functions: {{f: {{image: '{private.name}:1'}}}}")
    refused = hotplate("run", tmp_path, *DOCKER)
    cause = "authentication required" if ON_PODMAN else "no basic auth credentials"
    assert (refused.returncode, cause in refused.err) == (1, True), refused.err
    (tmp_path / "config.json").write_text(
        json.dumps({"auths": {private.host: {"auth": private.auth}}})
    )
    pulled = hotplate("run", tmp_path, *DOCKER, env=os.environ | {"DOCKER_CONFIG": str(tmp_path)})
    assert (pulled.out, "1 of 1 layers" in pulled.err) == ("in\n", True), pulled.err


def test_a_runtime_that_the_engine_lacks_is_named(tmp_path):
    (tmp_path / "f.py").write_text(EVAL)
    failed = hotplate("run", tmp_path, *DOCKER, "--docker-runtime", "absent")
    assert (failed.returncode, "no runtime called absent" in failed.err) == (1, True)


def test_doctor_reports_on_the_engine():
    docker("pull", PYTHON_IMAGE)
    found = json.loads(hotplate("doctor", "--json").out)["docker"]
    assert found[-1]["name"] == "test container"
    missing = ["memory limits", "CPU limits", "process limits"] * (ENGINE == "rootless")
    missing += ["container network"] * ON_PODMAN
    assert [each["name"] for each in found if not each["active"]] == missing


def test_packages_that_were_pruned_are_put_back(serve):
    config = "{environments: {python: {pool_size: 0}}, defaults: {max_calls: 1}}"
    files = {"hotplate.yaml": config, "f.py": HANDLER, "requirements.txt": requiring(1)}
    server = serve(files | IN_WHEELS, *DOCKER, env=OFFLINE)
    for pruned in range(2):
        assert server.call("f").json() == 1
        eventually(lambda: len(things_of(owner_of(server))) == 2)
        docker("volume", "rm", things_of(owner_of(server))[pruned])
    assert server.call("f").json() == 1


def test_a_build_whose_container_is_taken_away_is_the_platform_s_fault(serve):
    files = source_package("print('begun'); time.sleep(600)") | {
        "hotplate.yaml": ONE["hotplate.yaml"]
    }
    server = serve(files, *DOCKER, env=OFFLINE)
    eventually(lambda: "Building" in server.log)
    docker("kill", next(each for each in things_of(owner_of(server)) if "build" in each))
    eventually(lambda: "the build's container was stopped from outside" in server.log)
    assert "load_failed" not in server.log
