"""Each kind of lock gives what it has locked, though newer versions have come out since."""

import functools
import json
import os
import shutil
from pathlib import Path

import pytest

from tests.support.docker import docker
from tests.support.files import write_files
from tests.support.locked_projects import (
    PROJECT,
    PYTHON_HANDLER,
    lock_with_uv,
    node_project,
    poetry_login,
    python_project,
)
from tests.support.marks import needs_node
from tests.support.npm_registry import PACKED, npm_registry
from tests.support.package_index import DOWNLOADED, package_index
from tests.support.packages import wheel
from tests.support.services import NODE_IMAGE, REGISTRY, on

needs_tools = pytest.mark.skipif(
    not (PACKED.exists() and DOWNLOADED.exists()) and not os.environ.get("CI"),
    reason="this needs `make sdk`",
)
TOKEN = "open-sesame"


def host_for(backend):
    return "127.0.0.1" if backend == "process" else os.environ["LAB_HOST_IP"]


def outdated_copy(folder, manifest, old, new):
    copy = shutil.copytree(folder, folder.with_name("stale"), symlinks=True)
    text = (copy / manifest).read_text()
    assert old in text
    (copy / manifest).write_text(text.replace(old, new))


def assert_is_stale(response, fix):
    assert response.error == (502, "load_failed")
    message = response.json()["detail"]
    assert "is out of date" in message
    assert fix in message


@pytest.fixture(scope="module")
def image_with_npm(tmp_path_factory):
    """Makes the image when it is called. The lab's own has Node.js alone."""

    def make():
        folder, name = tmp_path_factory.mktemp("image"), f"{REGISTRY}/tests/node-with-npm"
        shutil.copytree(Path(shutil.which("npm")).resolve().parents[1], folder / "npm")
        (folder / "bin").mkdir()
        (folder / "bin/npm").symlink_to("/npm/bin/npm-cli.js")
        (folder / "Dockerfile").write_text(f"FROM {NODE_IMAGE}\nCOPY npm /npm\nCOPY bin /usr/bin")
        docker("build", "-t", name, str(folder))
        docker("push", name)
        return name

    return functools.cache(make)


@pytest.mark.thorough("pipenv", "poetry", "pylock", "kubernetes")
@pytest.mark.parametrize(
    "case",
    [
        *(on("process", kind) for kind in ("uv", "pylock")),
        *(on("process", k, marks=[needs_tools]) for k in ("poetry-table", "pipenv")),
        on("docker", "poetry"),
        on("kubernetes", "uv"),
    ],
)
def test_python_packages_are_the_locked_ones(serve, tmp_path, case):
    backend, kind = case
    wheels = {path.name: path for path in DOWNLOADED.glob("*.whl")}
    wheels |= dict(wheel(name, "1", "VERSION = 1") for name in ("greeting", "linter", "other"))
    config = """
        environments: {python: {pool_size: 0}}
        functions:
          f: {source: good, handler: app/f.py}
          member: {source: good/app, handler: f.py}
          stale: {source: stale, handler: app/f.py}
          where: {source: good/app, command: [python3, -c, 'import greeting; print(greeting.__file__)']}
    """
    login = f"me:{TOKEN}" if kind == "poetry-table" else None
    with package_index(wheels, host=host_for(backend), login=login) as index:
        good, index = (
            tmp_path / "project/good",
            index.replace("//", f"//{login}@" if login else "//"),
        )
        outdated_copy(good, *python_project(kind, good, index))
        wheels |= dict([wheel("greeting", "2", "VERSION = 2")])
        variables = {"PIP_INDEX_URL": index} | poetry_login(index)
        server = serve({"hotplate.yaml": config}, backend=backend, env=variables)
        expected = [1, ["library"] if kind == "uv" else []]
        assert [server.call(name).json() for name in ("f", "member")] == [expected] * 2
        assert server.call("where").text.endswith("/site-packages/greeting.py\n")
        fixes = {"uv": "uv lock", "pylock": "uv pip compile", "pipenv": "pipenv lock"}
        assert_is_stale(server.call("stale"), fixes.get(kind, "poetry lock"))
        assert "not honoured" not in server.log
        assert TOKEN not in server.log


def test_a_uv_lock_is_installed_from_its_own_urls(serve, tmp_path):
    files = {"pyproject.toml": PROJECT.format("app", '["greeting"]'), "f.py": PYTHON_HANDLER}
    with package_index(dict([wheel("greeting", "1", "VERSION = 1")])) as index:
        lock_with_uv(write_files(tmp_path / "project", files), index)
        assert serve({}).call("f").json() == [1, []]


def test_with_a_mirror_a_uv_lock_keeps_its_versions_and_a_groups_index(serve, tmp_path):
    public = dict([wheel("greeting", "1", "VERSION = 1")])
    config = """
        environments: {python: {pool_size: 0}, grouped: {pool_size: 0, groups: [lint]}}
        functions:
          f: {source: good, handler: f.py, environment: grouped}
          built: {source: good, handler: f.py, build: python3 -c 'import linter'}
          stale: {source: stale, handler: f.py}
    """
    with package_index(public) as index, package_index(dict([wheel("linter", "1", "")])) as own:
        manifest = PROJECT.format("app", '["greeting"]') + (
            '[dependency-groups]\nlint = ["linter"]\n[tool.uv]\ndefault-groups = ["lint"]\n'
            'sources = {linter = {index = "own"}}\n'
            f'index = [{{name = "own", url = "{own}", explicit = true}}]\n'
        )
        files = {"pyproject.toml": manifest, "f.py": PYTHON_HANDLER}
        lock_with_uv(good := write_files(tmp_path / "project/good", files), index)
        public |= dict([wheel("greeting", "2", "VERSION = 2")])
        overrides = '[tool.uv]\noverride-dependencies = ["greeting==2"]'
        outdated_copy(good, "pyproject.toml", "[tool.uv]", overrides)
        server = serve({"hotplate.yaml": config}, env={"PIP_INDEX_URL": index})
        assert server.call("f").json() == [1, ["linter"]]
        assert server.call("built").json() == [1, []]
        assert_is_stale(server.call("stale"), "uv lock")


@needs_node
@needs_tools
@pytest.mark.thorough("pnpm", "yarn")
@pytest.mark.parametrize("tool", ["npm@10.0.0", "pnpm@10.34.10", "yarn@1.22.22", "yarn@4.13.0"])
def test_a_set_does_not_hold_the_password_of_the_registry(serve, tool):
    package = {"name": "app", "packageManager": tool, "dependencies": {"greeting": "1"}}
    files = {"package.json": json.dumps(package), ".yarnrc.yml": "npmMinimalAgeGate: 0"}
    files["f.js"] = "exports.handler = () => require('greeting')"
    with npm_registry({("greeting", "1.0.0"): "module.exports = 1"}) as registry:
        server = serve(files, env={"npm_config_registry": registry.replace("//", f"//me:{TOKEN}@")})
        assert server.call("f").json() == 1
    kept = filter(Path.is_file, (server.state / "dependency-sets").rglob("*"))
    assert [each for each in kept if TOKEN.encode() in each.read_bytes()] == []


@needs_node
@needs_tools
@pytest.mark.thorough("process-npm", "yarn", "kubernetes")
@pytest.mark.parametrize(
    "case",
    [
        *(on("process", kind) for kind in ("npm", "pnpm", "yarn1", "yarn")),
        on("kubernetes", "pnpm"),
    ],
)
def test_node_packages_are_the_locked_ones(serve, tmp_path, image_with_npm, case):
    backend, kind = case
    tool = kind.rstrip("1")
    made = {(name, "1.0.0"): "module.exports = 1" for name in ("greeting", "linter", "other")}
    config = f"""
        environments: {{node: {{pool_size: 0}}, python: {{pool_size: 0}}}}
        functions:
          f: {{source: good, handler: app/f.js}}
          member: {{source: good/app, handler: f.js}}
          stale: {{source: stale, handler: app/f.js}}
          script: {{source: good, command: [{tool}, run, hi], env: {{NPM_TOKEN: unused}}}}
    """
    flags = () if backend == "process" else ("--node-image", image_with_npm())
    with npm_registry(made, host=host_for(backend), token=TOKEN) as registry:
        good = tmp_path / "project/good"
        outdated_copy(good, *node_project(kind, good, registry, TOKEN))
        made |= {(n, v): "module.exports = 2" for n, _ in list(made) for v in ("1.1.0", "2.0.0")}
        server = serve({"hotplate.yaml": config}, *flags, backend=backend, env={"NPM_TOKEN": TOKEN})
        assert [server.call(name).json() for name in ("f", "member")] == [
            [1, "library 1", None]
        ] * 2
        assert "hi" in server.call("script").text.splitlines()
        assert_is_stale(server.call("stale"), f"{tool} install")
        assert TOKEN not in server.log
