"""Looks at the engine with the `docker` command, which hotplate itself never uses."""

import hashlib
import json
import os
import subprocess

import pytest

ENGINE = os.environ.get("LAB_ENGINE", "docker")
ON_PODMAN = ENGINE in ("podman", "rootless")

needs_cgroups = pytest.mark.skipif(
    ENGINE == "rootless", reason="under cgroup v1 it has no limits, and cannot pause"
)
needs_addresses = pytest.mark.skipif(
    ENGINE == "rootless", reason="its containers have no address on the host"
)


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
