"""Backends and fronts from other packages are found by their entry points."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.files import write_files
from tests.support.server import Server, hotplate

FILES = {"hello.py": "import os\ndef handler(request): return [request.text, os.getppid()]"}


class PlainServer(Server):
    subcommand = "plain"


@pytest.fixture(scope="module")
def toys(tmp_path_factory):
    """The variables with which hotplate sees the toys' package, which pip has installed."""
    target = tmp_path_factory.mktemp("site")
    offline = "--no-index", "--no-deps", "--no-build-isolation", "--disable-pip-version-check"
    install = sys.executable, "-m", "pip", "install", "--quiet", *offline, "--target", target
    subprocess.run([*install, Path(__file__).with_name("toys")], check=True)
    return {"PYTHONPATH": str(target)}


@pytest.fixture
def stranger(tmp_path):
    """Makes a package look installed, and returns an environment in which it is found."""
    site = tmp_path / "site"

    def install(group, entry, package="stranger", module="raise RuntimeError('it is broken')"):
        files = {
            f"{package}.py": module,
            f"{package}-1.dist-info/METADATA": f"Name: {package}\nVersion: 1\n",
            f"{package}-1.dist-info/entry_points.txt": f"[hotplate.{group}]\n{entry}\n",
        }
        return os.environ | {"PYTHONPATH": str(write_files(site, files))}

    return install


@pytest.fixture
def project(tmp_path):
    return write_files(tmp_path / "project", FILES)


def test_a_call_is_served_through_an_installed_front_and_backend(toys, tmp_path):
    flags = "--max-request-size", "10"
    with PlainServer(tmp_path, FILES, *flags, backend="subprocess", env=toys) as server:
        reply = server.request("/hello", b"hi")
        assert reply.json() == ["hi", server.process.pid]  # a zygote's fork has another parent
        assert server.record(reply.id)["function"] == "hello"
        assert server.request("/hello", b"x" * 11).status == 413
        assert f"{server.url}/hello" in server.log
    assert server.process.returncode == 0


def test_an_installed_backend_works_with_the_built_in_commands(toys, serve, project):
    server = serve(FILES, backend="subprocess", env=toys)
    assert server.call("hello", b"hi").json() == ["hi", server.process.pid]
    ran = hotplate("run", project, "--backend", "subprocess", "-d", "hi", env=os.environ | toys)
    assert json.loads(ran.out)[0] == "hi"


def test_an_installed_front_works_with_a_built_in_backend(toys, tmp_path):
    with PlainServer(tmp_path, FILES, env=toys) as server:
        assert server.request("/hello", b"hi").json()[0] == "hi"


def test_help_lists_what_is_installed(toys):
    assert "plain" in hotplate("--help", env=os.environ | toys).out
    assert "|subprocess]" in hotplate("serve", "--help", env=os.environ | toys).out
    unknown = hotplate("serve", "--backend", "subprocess")
    assert unknown.returncode == 2
    assert "'subprocess' is not one of" in unknown.err


@pytest.mark.parametrize(
    ("module", "problem"),
    [
        ("raise RuntimeError('it is broken')", "cannot load the backend 'odd' of stranger: Runt"),
        ("plugin = 1", "the entry point of the backend 'odd' does not name a BackendPlugin"),
    ],
)
def test_a_broken_backend_fails_only_when_it_is_chosen(stranger, project, module, problem):
    env = stranger("backends", "odd = stranger:plugin", module=module)
    chosen = hotplate("run", project, "--backend", "odd", env=env)
    assert (chosen.returncode, chosen.err.count("\n")) == (1, 1)
    assert problem in chosen.err
    assert hotplate("run", project, env=env).returncode == 0


def test_doctor_names_a_broken_backend(stranger):
    found = hotplate("doctor", "--json", env=stranger("backends", "odd = stranger:plugin"))
    assert "it is broken" in json.loads(found.out)["odd"][0]["detail"]


@pytest.mark.parametrize(
    ("module", "problem"),
    [
        ("raise RuntimeError('it is broken')", "cannot load the front 'odd' of stranger: Runtime"),
        ("class Front: pass", "the entry point of the front 'odd' does not name a class with"),
    ],
)
def test_a_broken_front_fails_only_when_it_is_chosen(stranger, project, module, problem):
    env = stranger("fronts", "odd = stranger:Front", module=module)
    chosen = hotplate("odd", project, "--port", "0", "--admin-port", "0", env=env)
    assert (chosen.returncode, chosen.err.count("\n")) == (1, 1)
    assert problem in chosen.err
    assert hotplate("--help", env=env).returncode == 0


def test_a_built_in_backend_keeps_its_name(stranger, project):
    ran = hotplate("run", project, env=stranger("backends", "process = stranger:plugin"))
    assert ran.returncode == 0
    assert "the backend 'process' of stranger is ignored" in ran.err


def test_a_built_in_front_keeps_its_name(stranger, serve):
    server = serve(FILES, env=stranger("fronts", "serve = stranger:Front"))
    assert "the front 'serve' of stranger is ignored" in server.log


def test_a_command_keeps_its_name(stranger, project):
    checked = hotplate("check", project, env=stranger("fronts", "check = stranger:Front"))
    assert checked.returncode == 0
    assert "the front 'check' is ignored" in checked.err


def test_two_packages_cannot_share_a_name(stranger, project):
    stranger("backends", "odd = one:plugin", "one")
    env = stranger("backends", "odd = two:plugin", "two")
    ran = hotplate("run", project, "--backend", "odd", env=env)
    assert "one and two each have a backend named 'odd'" in ran.err


@pytest.mark.parametrize(
    ("command", "spared"),
    [
        ("ps", {"importlib.metadata", "hotplate.settings", "hotplate.engine.core"}),
        ("serve", {"aiohttp", "hotplate.engine.core", "hotplate.backends.plugin"}),
    ],
)
def test_a_command_imports_little_until_it_runs(command, spared):
    timed = sys.executable, "-X", "importtime", "-m", "hotplate"
    lines = hotplate(command, "--help", command=timed).err.splitlines()
    imported = {line.rpartition("|")[2].strip() for line in lines}
    assert "click" in imported
    assert not imported & spared
