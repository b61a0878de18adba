"""deploy/compose.yaml, used as docs/server/running.md says."""

import os
import secrets
import shutil
import subprocess
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.docker import docker
from tests.support.files import write_files
from tests.support.services import PYTHON_IMAGE, needs
from tests.support.shipping import ROOT, own_image
from tests.support.waiting import TIMEOUT, eventually

pytestmark = [
    needs("docker"),
    pytest.mark.skipif(not shutil.which("docker-compose"), reason="this needs docker-compose"),
]

FILES = {
    "name.py": "def handler(request): return 'first'",
    # For longer than the 10 seconds after which Docker usually kills.
    "slow.py": "import time\ndef handler(request):\n print('began')\n return str(time.sleep(12))",
}


class Compose:
    def __init__(self, folder):
        self.folder = folder
        shutil.copy(ROOT / "deploy/compose.yaml", folder)
        write_files(folder / "functions", FILES)
        socket = os.environ["DOCKER_HOST"].removeprefix("unix://")
        self.configure(
            COMPOSE_PROJECT_NAME=f"test-{secrets.token_hex(4)}",
            HOTPLATE_IMAGE=own_image(),
            HOTPLATE_PYTHON_IMAGE=PYTHON_IMAGE,
            DOCKER_SOCKET=socket,
            DOCKER_GID=os.stat(socket).st_gid,
            PUBLISH_AT="127.0.0.1:",
        )

    def configure(self, **variables):
        with (self.folder / ".env").open("a") as file:
            file.writelines(f"{name}={value}\n" for name, value in variables.items())

    def __call__(self, *arguments, stdin=b""):
        command = ("docker-compose", *arguments)
        done = subprocess.run(command, cwd=self.folder, input=stdin, capture_output=True)
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout

    def hotplate(self, *arguments, **more):
        return self("exec", "-T", "hotplate", "hotplate", *arguments, **more)

    def up(self):
        self("up", "--detach", "--wait")
        self._address = self("port", "hotplate", "8080").decode().strip()

    def call(self, name):
        with urllib.request.urlopen(f"http://{self._address}/fn/{name}", timeout=TIMEOUT) as reply:
            return reply.read()


@pytest.fixture
def compose(tmp_path):
    project = Compose(tmp_path)
    yield project
    print(project("logs").decode())
    project("down", "--volumes")


def test_install_release_upgrade_and_restore(compose):
    compose.up()
    assert compose.call("name") == b"first"
    write_files(compose.folder / "functions", {"name.py": "def handler(request): return 'second'"})
    compose("exec", "-T", "hotplate", "sh", "-c", "kill -HUP 1")
    eventually(lambda: compose.call("name") == b"second")

    compose.hotplate("secret", "set", "kept", stdin=b"value")
    backup = compose.hotplate("backup", "-")
    compose.hotplate("secret", "delete", "kept")

    before = compose("ps", "--quiet")
    docker("tag", own_image(), newer := f"localhost/hotplate:{secrets.token_hex(4)}")
    try:
        compose.configure(HOTPLATE_IMAGE=newer)
        with ThreadPoolExecutor() as threads:
            running = threads.submit(compose.call, "slow")
            eventually(lambda: b"began" in compose("logs"))
            compose.up()
            assert running.result() == b"None"
        assert compose("ps", "--quiet") != before

        compose("stop")
        compose("run", "--rm", "-T", "hotplate", "restore", "-", "--replace", stdin=backup)
        compose.configure(HOTPLATE_IMAGE=own_image())
        compose.up()
    finally:
        docker("rmi", "--force", newer)
    assert b"kept" in compose.hotplate("secret", "list")
    assert compose.call("name") == b"second"
