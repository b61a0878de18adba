"""hotplate in its own image, on Docker: with processes, and with the engine's socket mounted."""

import contextlib
import json
import os
import shutil
import subprocess
import urllib.error
import urllib.request
from pathlib import Path

import pytest

from tests.support.docker import docker
from tests.support.files import write_files
from tests.support.services import NODE_IMAGE, PYTHON_IMAGE, REGISTRY, needs
from tests.support.shipping import ROOT, own_image
from tests.support.waiting import eventually

pytestmark = needs("docker")

EVAL = "def handler(request): return [eval(request.text)]"
MOUNTING = """
    environments: {python: {pool_size: 0}}
    volumes: {data: {}, given: {path: /project/given, read_only: true}, own: {path: /opt/hotplate, read_only: true}}
    functions:
      f: {mounts: {/data/: data, /given/: given}}
      unshared: {handler: f.py, mounts: {/own/: own}}
"""


def with_the_socket():
    socket = os.environ["DOCKER_HOST"].removeprefix("unix://")
    mount = f"--volume={socket}:/var/run/docker.sock"
    return (
        mount,
        f"--group-add={os.stat(socket).st_gid}",
        f"--env=HOTPLATE_PYTHON_IMAGE={PYTHON_IMAGE}",
    )


class Container:
    def __init__(self, name):
        self.name = name

    def describe(self):
        return json.loads(docker("inspect", self.name))[0]

    def is_healthy(self):
        check = self.describe()["Config"]["Healthcheck"]["Test"][1:]
        return not subprocess.run(["docker", "exec", self.name, *check], check=False).returncode

    def call(self, function, body=b""):
        [network] = self.describe()["NetworkSettings"]["Networks"].values()
        try:
            reply = urllib.request.urlopen(
                f"http://{network['IPAddress']}:8080/fn/{function}", body
            )
        except urllib.error.HTTPError as error:
            reply = error
        with reply:
            return json.load(reply)


@contextlib.contextmanager
def serving(project, options, image, *flags):
    subprocess.run(["chmod", "-R", "a+rX", project], check=True)
    command = (image, "serve", "/project", "--host=0.0.0.0", *flags)
    name = docker("run", "--detach", f"--volume={project}:/project", *options, *command).strip()
    try:
        eventually(Container(name).is_healthy)
        yield Container(name)
    finally:
        docker("stop", name)
        print(docker("logs", name))
        docker("rm", "--volumes", name)


def test_with_the_socket_mounted_it_needs_no_host_network_and_its_volumes_are_shared(tmp_path):
    write_files(tmp_path, {"hotplate.yaml": MOUNTING, "f.py": EVAL, "given/a": "from outside"})
    with serving(tmp_path, with_the_socket(), own_image(), "--backend=docker") as server:
        assert server.call("f", b"open('/given/a').read()") == ["from outside"]
        server.call("f", b"__import__('pathlib').Path('/data/b').write_text('kept')")
        assert docker("exec", server.name, "sh", "-c", "cat /state/hotplate/volumes/*/b") == "kept"
        assert "only in hotplate's own container" in server.call("unshared")["detail"]


@pytest.mark.parametrize(
    ("network", "problem"),
    [
        ("bridge", None),
        pytest.param("host", None, marks=pytest.mark.thorough),
        ("none", "no gateway"),
    ],
)
def test_doctor_in_a_container_says_whether_others_can_be_reached(network, problem):
    docker("pull", PYTHON_IMAGE)
    options = ("--rm", f"--network={network}", *with_the_socket())
    found = json.loads(docker("run", *options, own_image(), "doctor", "--json"))["docker"]
    missing = [each["detail"] for each in found if not each["active"]]
    if problem:
        assert [problem in each and "--network host" in each for each in missing] == [True]
    else:
        assert (missing, found[-1]["name"]) == ([], "test container")


@pytest.mark.skipif(not shutil.which("npm"), reason="needs npm")
def test_it_runs_node_js_and_its_health_follows_the_server_s_flags(tmp_path):
    node, image = f"{REGISTRY}/tests/node-in-usr-local", f"{REGISTRY}/tests/hotplate-with-node"
    shutil.copytree(Path(shutil.which("npm")).resolve().parents[1], tmp_path / "node/npm")
    recipe = f"""FROM {NODE_IMAGE}
        COPY npm /usr/local/lib/node_modules/npm
        RUN mkdir /usr/local/bin && cd /usr/local/bin && cp /usr/bin/node . && ln -s ../lib/node_modules/npm/bin/npm-cli.js npm
    """
    docker("build", "--tag", node, write_files(tmp_path / "node", {"Dockerfile": recipe}))
    own_image()  # which leaves its base, and its steps in the builder's cache
    bases = (f"--build-arg=BASE={REGISTRY}/tests/base", f"--build-arg=NODE={node}")
    docker("build", "--tag", image, *bases, ROOT)
    project = write_files(tmp_path / "project", {"f.mjs": "export const handler = () => [6 * 7];"})
    flags = ("--admin-port=9000", "--state-dir", "/state/other")
    with serving(project, ["--init"], image, *flags) as server:
        assert server.call("f") == [42]
        assert docker("exec", server.name, "npm", "--version")[0].isdigit()
        assert [
            each["Type"] for each in server.describe()["Mounts"] if each["Destination"] == "/state"
        ] == ["volume"]
        docker("exec", server.name, "sed", "-i", "s/:9000/:9001/", "/state/other/server.json")
        assert not server.is_healthy()
