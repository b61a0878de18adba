"""Runs the examples of docs/functions/python-api.md, as a reader would."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.files import write_files
from tests.support.server import Server
from tests.support.waiting import TIMEOUT

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/functions/python-api.md").read_text()
BLOCKS = re.findall(r"^```\w+\n(?:# (\S+)\n)?(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)
PROGRAMS = [code for name, code in BLOCKS if not name]
PYTEST_FILES = {name: code for name, code in BLOCKS if name}

SETTINGS_APPLY = """
    import hotplate, pytest

    def test_limit(hotplate_server):
        with pytest.raises(hotplate.CallError, match="limit"):
            hotplate_server.call("hello", bytes(2000))
"""


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("page"), {}, path=ROOT / "examples") as running:
        yield running


def python(*arguments, **more):
    command = [sys.executable, *arguments]
    result = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT, **more)
    assert result.returncode == 0, result.stdout + result.stderr
    return result


@pytest.mark.parametrize("code", PROGRAMS, ids=range(len(PROGRAMS)))
def test_an_example_runs(examples, code):
    variables = os.environ | {"HOTPLATE_STATE_DIR": str(examples.state)}
    assert not python("-c", code, cwd=ROOT, env=variables).stderr


def test_the_pytest_example_passes(tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples", ignore=shutil.ignore_patterns("more"))
    write_files(tmp_path, PYTEST_FILES | {"deep/test_settings.py": SETTINGS_APPLY})
    assert "2 passed" in python("-m", "pytest", "..", cwd=tmp_path / "deep").stdout


def test_the_fixture_serves_the_root_folder_by_default(tmp_path):
    test = "def test_it(hotplate_server): assert hotplate_server.call('one').json() == 1"
    write_files(tmp_path, {"one.py": "def handler(request): return 1", "tests/test_one.py": test})
    assert "1 passed" in python("-m", "pytest", cwd=tmp_path).stdout


def test_type_checkers_see_the_api(tmp_path):
    programs = {f"example_{n}.py": code for n, code in enumerate(PROGRAMS)}
    programs["misuse.py"] = """
        import hotplate
        with hotplate.Server("examples") as server:
            server.call("hello").absent  # type: ignore[attr-defined]
            server.call("hello", querry={})  # type: ignore[call-arg]
    """
    flags = "--check-untyped-defs", "--warn-unused-ignores", "--follow-imports=silent"
    python("-m", "mypy", *flags, ".", cwd=write_files(tmp_path, programs))
