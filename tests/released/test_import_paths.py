"""Modules and classes stay importable from where they were. `hotplate/moved.py` sees to it.

Each line of `import_paths.txt` is a module that main has had, followed by its public classes.
"""

import importlib
import inspect
import subprocess
import sys
import warnings
from pathlib import Path

import pytest

import hotplate
from hotplate.moved import NAMES

_LINES = [each.split() for each in Path(__file__).with_name("import_paths.txt").open()]


def run(code, *flags):
    return subprocess.run([sys.executable, *flags, "-c", code], capture_output=True, text=True)


def test_every_old_path_still_imports():
    # In a process of its own, since some modules are meant for a sandbox's interpreter.
    result = run(f"from {__name__} import lost; print(*lost(), sep='\\n', end='')")
    assert (result.stdout, result.returncode) == ("", 0), result.stderr


def lost():
    warnings.simplefilter("ignore")
    for name, *classes in _LINES:
        module = importlib.import_module(name)
        yield from (f"{name}.{e}" for e in classes if not inspect.isclass(getattr(module, e, None)))
    for name, members in NAMES.items():
        module = importlib.import_module(f"hotplate.{name}")
        yield from (f"{name}.{each}" for each in members if not hasattr(module, each))


@pytest.mark.parametrize(
    ("statement", "warning"),
    [
        ("import hotplate.engine.tasks", "hotplate.engine.tasks is now hotplate.aio.tasks"),
        ("from hotplate import pacing", "hotplate.pacing is now hotplate.aio.pacing"),
        ("from hotplate.hosting.uploads import Uploads", "is now hotplate.fronts.native.uploads"),
        ("from hotplate.hosting import lineup", "lineup is now hotplate.fronts.native.served"),
        (
            "from hotplate.engine.backend import Provision",
            "is now hotplate.engine.backend.LoadSpec",
        ),
        ("from hotplate.scheduler.fleet import Fleet", "accounting.SchedulerState"),
    ],
)
def test_an_old_path_warns_the_line_that_uses_it(statement, warning):
    result = run(statement)  # Python's default filter shows only what is blamed on `__main__`
    assert result.returncode == 0, result.stderr
    lines = [each for each in result.stderr.splitlines() if warning in each]
    assert lines, result.stderr
    assert lines[0].startswith("<string>:1: DeprecationWarning")


def test_an_old_path_gives_the_same_objects():
    result = run(
        "import hotplate.hosting.uploads as old, hotplate.fronts.native.uploads as new\n"
        "from hotplate.engine.backend import LoadSpec, Provision\n"
        "print(old is new, old.__name__, Provision is LoadSpec)"
    )
    assert result.stdout == "True hotplate.fronts.native.uploads True\n"


@pytest.mark.parametrize(
    "statement", ["import hotplate.hosting.nothing", "from hotplate.engine.backend import Nothing"]
)
def test_what_never_existed_is_still_an_import_error(statement):
    result = run(f"try: {statement}\nexcept ImportError: print('refused')")
    assert result.stdout == "refused\n"


def test_hotplate_uses_no_old_path_itself():
    root = Path(hotplate.__file__).parent
    paths = (each.relative_to(root.parent).with_suffix("") for each in root.rglob("[!_]*.py"))
    code = "\n".join(f"import {'.'.join(each.parts)}" for each in paths)
    result = run(code, "-W", "always::DeprecationWarning")
    assert result.returncode == 0, result.stderr
    assert " is now hotplate." not in result.stderr


def test_a_star_import_gives_old_names_too():
    result = run("from hotplate.engine.backend import *; print(Backend, Provision, Pausable)")
    assert result.returncode == 0, result.stderr
