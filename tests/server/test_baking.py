"""`hotplate bake`, and the servers that are given its result."""

import contextlib
import json
import os
import shutil
import signal
from types import SimpleNamespace
from urllib.request import urlopen

import pytest

from hotplate.artifacts.snapshots import Snapshots
from hotplate.backends.containers.image_resolution import DefaultImages
from hotplate.backends.kubernetes.manifests import pool_name
from hotplate.backends.kubernetes.settings import KubernetesSettings
from hotplate.project.load import LoadContext, load_project
from tests.operating.test_deploys import send
from tests.support.docker import docker
from tests.support.files import write_files
from tests.support.kubernetes import Namespace
from tests.support.server import Server, hotplate
from tests.support.services import BUSYBOX_IMAGE, PYTHON_IMAGE, REGISTRY, needs
from tests.support.shipping import install, own_image
from tests.support.unpinned import BUILD, Index, installs, project, runs
from tests.support.waiting import eventually

BAKE = ".hotplate-bake"


def bake(folder, index, *flags):
    done = hotplate("bake", folder, *flags, env=os.environ | index.env)
    assert done.returncode == 0, done.err
    return done


@pytest.fixture(scope="module")
def baked(tmp_path_factory):
    """Version 1 is baked, and the index has gone on to version 2."""
    files = project(build=BUILD, secrets={"TOKEN": {"from_env": "ONLY_ON_SERVERS"}})
    folder = write_files(tmp_path_factory.mktemp("baking") / "project", files)
    with Index() as index:
        said = bake(folder, index).err
        assert "f is built without its secrets" in said
        assert "is not used" not in said
        index.publish(2)
        index.env["ONLY_ON_SERVERS"] = "secret"
        yield folder, index


@pytest.fixture
def index(baked, tmp_path):
    """Puts a copy of the baked project where `serve` looks."""
    shutil.copytree(baked[0], tmp_path / "project")
    return baked[1]


def test_a_server_takes_what_is_baked_and_leaves_it_out_of_the_source(index, serve):
    server = serve({}, env=index.env)
    assert server.call("f").json()[0] == 1
    assert (installs(server), runs("build", server)) == (0, 0)
    assert server.call("f", "sorted(os.listdir())").json() == [
        "f.py",
        "made.txt",
        "requirements.txt",
    ]
    assert "bake is not used" not in server.log

    write_files(server.project, {"requirements.txt": "greeting>0"})
    server.process.send_signal(signal.SIGHUP)
    eventually(lambda: server.call("f").json()[0] == 2)
    assert "the bake is not used for requirements.txt, which is new or has changed" in server.log
    assert "the bake is not used for the build of f" in server.log


def test_baking_again_changes_nothing_unless_fresh_which_beats_the_state_folder(index, tmp_path):
    folder = tmp_path / "project"
    with Server(tmp_path, {}, env=index.env) as server:
        assert server.call("f").json()[0] == 1
    before = sorted(os.listdir(folder / BAKE))
    assert bake(folder, index).out.count("kept the") == 3
    assert sorted(os.listdir(folder / BAKE)) == before
    assert bake(folder, index, "--fresh", "--skip-build=f").out.count("baked the") == 2
    archives = {each.name for each in (folder / BAKE).glob("*.tar.gz")}
    assert archives
    assert archives.isdisjoint(before)
    with Server(tmp_path, {}, env=index.env) as server:
        assert server.call("f").json()[0] == 2
        assert (installs(server), runs("build", server)) == (0, 1)


def test_a_running_server_takes_a_fresh_bake_and_goes_back_with_no_index(index, serve, tmp_path):
    def reload_until(is_wanted):
        server.process.send_signal(signal.SIGHUP)
        return eventually(lambda: is_wanted(reply := server.call("f").json()) and reply)

    server = serve({}, env=index.env | {"UV_OFFLINE": "1"})
    assert server.call("f").json()[0] == 1
    bake(server.project, index, "--fresh")
    fresh = reload_until(lambda reply: reply[0] == 2)
    write_files(server.project, {"requirements.txt": "greeting==1.0"})
    bake(server.project, index)
    reload_until(lambda reply: reply[0] == 1)
    write_files(server.project, {"requirements.txt": "greeting"})
    assert reload_until(lambda reply: reply[0] == 2) == fresh
    assert (installs(server), runs("build", server)) == (0, 0)


@pytest.mark.parametrize(("entry", "is_pooled"), [(0, True), (1, False), (2, False)])
def test_each_baked_part_counts_in_the_revision(index, tmp_path, entry, is_pooled):
    def load():
        context = LoadContext(Snapshots(tmp_path / "snapshots").take, index.env)
        [function] = load_project(tmp_path / "project", context).functions
        return function.revision, function.template(), pool_name(cluster, function.template())

    settings = KubernetesSettings("i", DefaultImages("p", "n"))
    cluster = SimpleNamespace(settings=settings)
    before = load()
    assert load() == before
    file = tmp_path / "project" / BAKE / "index.json"
    listed = json.loads(file.read_text())
    listed["entries"][entry]["sha256"] = "0" * 64
    file.write_text(json.dumps(listed))
    assert [a != b for a, b in zip(before, load(), strict=True)] == [True, is_pooled, is_pooled]


def test_a_bake_that_is_damaged_or_for_another_target_is_named(index, serve, tmp_path):
    file = tmp_path / "project" / BAKE / "index.json"
    listed = json.loads(file.read_text())
    own, for_builds, _ = listed["entries"]
    own |= {"target": "0" * 10, "built_for": "a Cray"}
    (file.parent / f"{for_builds['sha256'][:24]}.tar.gz").write_bytes(b"cut short")
    file.write_text(json.dumps(listed))
    server = serve({}, env=index.env)
    assert server.call("f").json()[0] == 2
    assert "the packages of requirements.txt: it was made for a Cray, and this is" in server.log
    eventually(lambda: "is not used: it is missing, unreadable or changed" in server.log)


def test_an_upload_s_bake_is_never_read(baked, serve):
    folder, index = baked
    server = serve({"x": ""}, path=None, env=index.env)
    files = {f"{BAKE}/{each.name}": each.read_bytes() for each in (folder / BAKE).iterdir()}
    send(server, project() | files)
    assert server.call("f").json()[0] == 2


def test_a_failure_leaves_the_bake_as_it_was(index, tmp_path):
    folder = write_files(tmp_path / "project", {"requirements.txt": "no-such-package"})
    before = {each: each.read_bytes() for each in (folder / BAKE).iterdir()}
    done = hotplate("bake", folder, env=os.environ | index.env)
    assert (done.returncode, "Error: f: installing requirements.txt failed" in done.err) == (
        1,
        True,
    )
    assert {each: each.read_bytes() for each in (folder / BAKE).iterdir()} == before
    assert "the bake is not used for" in hotplate("check", folder).err


@needs("docker")
@needs("kubernetes")
def test_the_chart_serves_what_docker_has_baked_with_no_index(tmp_path):
    def call():
        with contextlib.suppress(OSError), urlopen(f"http://{address}/fn/f") as reply:
            return json.load(reply)

    dockerfile = f"FROM {BUSYBOX_IMAGE}\nCOPY . /project\n"
    folder = write_files(tmp_path / "project", project(build=BUILD) | {"Dockerfile": dockerfile})
    with Index("docker") as index:
        bake(folder, index, "--backend=docker", f"--insecure-registry={REGISTRY}")
    image = f"{REGISTRY}/tests/baked:{os.urandom(8).hex()}"
    docker("build", "--tag", image, folder)
    docker("push", image)
    docker("rmi", image)
    settings = {"python-image": PYTHON_IMAGE, "insecure-registry": [REGISTRY]}
    values = {"image": own_image(), "project": {"image": image}, "settings": settings}
    with Namespace() as namespace:
        address = install(namespace, values)
        assert eventually(call)[0] == 1
        report = namespace.kubectl("exec", "deployment/hotplate", "--", "hotplate", "doctor")
        assert "For --backend kubernetes" in report
        assert "missing" not in report, report
