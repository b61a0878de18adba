"""The Python and the Node.js that a project asks for, on the process backend."""

import json
import os
import subprocess

import pytest

from hotplate.artifacts.bundle import base_python
from hotplate.artifacts.snapshots import Snapshots
from hotplate.backends.process.interpreters import Interpreters
from hotplate.backends.process.tools import Tools
from hotplate.project.load import LoadContext, load_project
from tests.support.files import write_files
from tests.support.marks import needs_node
from tests.support.server import hotplate

HANDLER = "import platform\ndef handler(request): return platform.python_version()"
SYSTEM = "/usr/bin/python3"


def version_of(python):
    return subprocess.check_output([python, "--version"], text=True).split()[1]


def test_a_function_runs_on_the_python_that_it_asks_for(tmp_path):
    if not os.path.exists(SYSTEM) or (wanted := version_of(SYSTEM)) == version_of(base_python()):
        pytest.skip("this needs a second Python")
    write_files(tmp_path, {"f.py": HANDLER, ".python-version": wanted})
    assert hotplate("run", tmp_path, env=os.environ | {"PATH": "/usr/bin"}).out == wanted


def test_a_project_that_allows_the_servers_python_keeps_its_revision(tmp_path):
    files = {"f.py": HANDLER, "pyproject.toml": "project.requires-python = '>=3.9'"}
    context = LoadContext(Snapshots(tmp_path / "snapshots").take)
    [before] = load_project(write_files(tmp_path / "project", files), context).functions
    after = Interpreters(Tools({})).choose(before)
    assert before.environment.versions
    assert (after.revision, after.environment.found_python) == (before.revision, None)


@needs_node
def test_check_says_what_to_install(tmp_path):
    files = {
        "hotplate.yaml": """
            environments: {new: {python: "3.98"}}
            functions:
              pinned: {handler: pinned/f.py}
              written: {handler: pinned/f.py, environment: new}
              old: {handler: old/f.py}
              engines: {handler: f.js}
              tool: {command: [cat], source: pinned}
        """,
        "pinned/.python-version": "3.99",
        "pinned/f.py": HANDLER + "\nsyntax of a later Python",
        "old/pyproject.toml": "project.requires-python = '<3.9'",
        "old/f.py": HANDLER,
        "package.json": json.dumps({"engines": {"node": "^99"}}),
        "f.js": "exports.handler = () => 1",
    }
    result = hotplate("check", write_files(tmp_path, files), env=os.environ | {"PATH": "/usr/bin"})
    pinned, written, old, engines = result.err.splitlines()
    assert result.returncode == 1
    assert "==3.99.* (pinned/.python-version)" in pinned
    assert "uv python install 3.99" in pinned
    assert "uv python install 3.98" in written
    assert "Python 3.9 or later" in old
    assert "Node.js ^99 (engines.node in package.json)" in engines
