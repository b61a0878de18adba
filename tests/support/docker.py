"""Looks at the engine with the `docker` command, which hotplate itself never uses."""

import contextlib
import hashlib
import json
import os
import socket
import subprocess
import threading


def docker(*arguments, check=True, **more):
    done = subprocess.run(["docker", *map(str, arguments)], capture_output=True, text=True, **more)
    assert not check or done.returncode == 0, done.stderr
    return done.stdout


def container_of(sandbox):
    location = sandbox["location"] if isinstance(sandbox, dict) else sandbox.location
    return location.removeprefix("container ")


def inspect(sandbox):
    return json.loads(docker("inspect", container_of(sandbox)))[0]


def owner_of(server):
    return hashlib.sha256((server.state / "key").read_text().strip().encode()).hexdigest()[:16]


def things_of(owner):
    label = f"--filter=label=hotplate.owner={owner}"
    containers = docker("ps", "--all", "--format={{.Names}}", label)
    return (containers + docker("volume", "ls", "--quiet", label)).split()


class Cable:
    """A socket that leads to the engine, and that a test can unplug."""

    def __init__(self, path):
        self.address = f"unix://{path}"
        self._path = path
        self._sockets = []

    def plug_in(self):
        listener = socket.socket(socket.AF_UNIX)
        listener.bind(str(self._path))
        listener.listen()
        self._sockets.append(listener)
        threading.Thread(target=self._accept, args=(listener,), daemon=True).start()

    def unplug(self):
        self._path.unlink(missing_ok=True)
        while self._sockets:
            with contextlib.suppress(OSError), self._sockets.pop() as each:
                each.shutdown(socket.SHUT_RDWR)

    def _accept(self, listener):
        with contextlib.suppress(OSError):
            while True:
                near, far = listener.accept()[0], socket.socket(socket.AF_UNIX)
                self._sockets += near, far
                far.connect(os.environ["DOCKER_HOST"].removeprefix("unix://"))
                for ends in ((near, far), (far, near)):
                    threading.Thread(target=self._pump, args=ends, daemon=True).start()

    @staticmethod
    def _pump(source, target):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)
