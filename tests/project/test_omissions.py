"""`include`, and what `check` says of files that a snapshot leaves out."""

import json

import pytest

from hotplate.artifacts.snapshots import Snapshots
from hotplate.model.errors import SetupError
from hotplate.project.load import LoadContext, load_project
from tests.support.files import write_files


def load(tmp_path, files, **settings):
    files = {"hotplate.yaml": json.dumps({"functions": {"f": settings}}), **files}
    context = LoadContext(Snapshots(tmp_path / "snapshots").take, {"PATH": "/usr/bin:/bin"})
    return load_project(write_files(tmp_path / "project", files), context)


def start(line):
    return {"package.json": json.dumps({"scripts": {"start": line}})}


HANDLER = "\ndef handler(request): pass"
JS = "\nexports.handler = () => 1"
NEEDS = {
    "a program": ({"out/server": ""}, {"command": "./out/server", "port": "auto"}),
    "a script": ({"out/a.js": ""}, {"command": "sh -c 'node out/a.js'"}),
    "a folder": ({"out/index.js": ""} | start("node out"), {"command": "npm start"}),
    "the main file": (
        {"out/a.js": "", "package.json": '{"main": "out/a.js"}'},
        {"command": "node ."},
    ),
    "an option": ({"out/a.ini": ""}, {"command": "cat --config=out/a.ini"}),
    "a start script": ({"out/a.js": ""} | start("node out/a.js"), {"command": "npm run start"}),
    "a module": ({"out/a.py": "", "f.py": f"import out.a{HANDLER}"}, {}),
    "a module's module": (
        {"out/a.py": "", "b.py": "from out import a", "f.py": f"import b{HANDLER}"},
        {},
    ),
    "a relative import": (
        {"out/a.py": "", "p/f.py": f"from ..out.a import x{HANDLER}"},
        {"handler": "p/f.py"},
    ),
    "require": ({"out/a.json": "", "f.js": f"const a = require('./out/a');{JS}"}, {}),
    "import": ({"out/a.js": "", "f.mjs": f'import {{\n a\n}} from "./out/a.js";{JS}'}, {}),
    "static files": ({"out/a.css": "", "f.py": HANDLER}, {"static": {"/css/": "out/"}}),
}


@pytest.mark.parametrize(("files", "settings"), NEEDS.values(), ids=NEEDS)
def test_an_ignored_file_that_is_needed_is_a_problem_until_it_is_included(
    tmp_path, files, settings
):
    files = files | {".gitignore": "out/"}
    assert "add `include: [out/]`" in load(tmp_path, files, **settings).problems()["f"]
    assert not load(tmp_path, files, **settings, include=["out/"]).problems()
    assert not load(tmp_path, files, **settings, build="make").problems()


@pytest.mark.parametrize(
    "code",
    [
        f"try:\n    import local\nexcept ImportError:\n    pass{HANDLER}",
        f"import json, out{HANDLER}",
    ],
)
def test_an_ignored_file_that_is_not_needed_is_no_problem(tmp_path, code):
    files = {"f.py": code, "local.py": "", "out/log.txt": "", ".gitignore": "local.py\nout/"}
    assert not load(tmp_path, files).problems()


@pytest.mark.parametrize(
    ("include", "taken"),
    [
        ("out", {"out/a", "out/[id]/b", "out/deep/c", "out/deep/.gitignore"}),
        ("./out/deep/c", {"out/deep/c"}),
        ("out\\[id]", {"out/[id]/b"}),
        ("**/*.bin", {"m.bin"}),
        (".env", set()),
        ("hotplate.yaml", set()),
    ],
)
def test_include_takes_what_it_names_but_no_secret(tmp_path, include, taken):
    files = dict.fromkeys(["out/a", "out/[id]/b", "out/deep/c", "out/.env", ".env", "m.bin"], "")
    files |= {".gitignore": "out/\n*.bin", "out/deep/.gitignore": "*", "f.py": HANDLER}
    [function] = load(tmp_path, files, include=include).functions
    code = tmp_path / "snapshots" / function.code.digest
    names = {str(path.relative_to(code)) for path in code.rglob("*") if path.is_file()}
    assert names == {".gitignore", "f.py", *taken}


@pytest.mark.parametrize("include", ["/etc", "../other", ".", "a/../..", "a**"])
def test_include_keeps_to_the_source(tmp_path, include):
    with pytest.raises(SetupError, match="expected paths in the source"):
        load(tmp_path, {"f.py": HANDLER}, include=include)


def test_an_include_that_names_nothing_is_a_problem(tmp_path):
    problems = load(tmp_path, {"f.py": HANDLER}, include="dist/").problems()
    assert problems == {"f": "`include` names dist, which does not exist"}


@pytest.mark.parametrize(
    "code", ["try { require('./local') } catch {}", "try {\n  require('./local')\n} catch {}"]
)
def test_a_require_that_may_fail_is_no_problem(tmp_path, code):
    files = {"f.js": f"{code}{JS}", "local.js": "", ".gitignore": "local.js"}
    assert not load(tmp_path, files).problems()


def test_a_script_that_nothing_makes_is_a_problem(tmp_path):
    problems = load(tmp_path, start("node dist/a.js"), command="npm start").problems()
    assert problems["f"].startswith("the command runs dist/a.js, which does not exist")


def test_static_files_that_nothing_makes_are_a_problem(tmp_path):
    problems = load(tmp_path, {"f.py": HANDLER}, static={"/css/": "styles/"}).problems()
    assert problems["f"].startswith("`static` names styles, which does not exist")


def test_a_build_script_can_be_turned_off(tmp_path):
    files = {"f.js": JS, "package.json": '{"scripts": {"build": "tsc"}}'}
    assert load(tmp_path, files).functions[0].builds
    assert not load(tmp_path, files, build=False).functions[0].builds
