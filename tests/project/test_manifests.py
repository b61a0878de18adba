"""What loading makes of manifests, locks and versions, with nothing installed."""

import json
import os
from pathlib import Path

import pytest

from hotplate.artifacts.snapshots import Snapshots
from hotplate.backends.containers.image_resolution import DefaultImages, resolve
from hotplate.project.load import LoadContext, load_project
from tests.support.files import write_files
from tests.support.locked_projects import PROJECT

PY, JS = {"f.py": "def handler(request): pass"}, {"f.js": "exports.handler = () => 1"}
PYPROJECT = PROJECT.format("app", '["greeting"]')
PACKAGE = json.dumps({"dependencies": {"greeting": "1"}})


@pytest.fixture
def load(tmp_path):
    def load(files, within="", **variables):
        context = LoadContext(Snapshots(tmp_path / "snapshots").take, variables)
        return load_project(write_files(tmp_path / "project", files) / within, context)

    return load


def packages_of(project):
    assert project.problems() == {}
    [found] = project.functions[0].environment.dependencies
    return found


@pytest.mark.parametrize(
    ("files", "unused"),
    [
        (PY | {"requirements.txt": "a", "pyproject.toml": PYPROJECT, "uv.lock": ""}, "uv.lock"),
        (PY | {"pyproject.toml": PYPROJECT, "uv.lock": "", "poetry.lock": ""}, "poetry.lock"),
        (PY | {"requirements.txt": "a", "pylock.toml": ""}, "pylock.toml"),
        (PY | {"pyproject.toml": PYPROJECT, "pdm.lock": ""}, "pdm.lock"),
        (PY | {"environment.yml": ""}, "environment.yml"),
        (PY | {"Pipfile": "[packages]\na = '*'"}, "Pipfile"),
        (PY | {"runtime.txt": "python-3.10.2"}, "runtime.txt"),
        (PY | {".python-version": "my-virtualenv"}, ".python-version"),
        (JS | {"package.json": PACKAGE, "bun.lock": ""}, "bun.lock"),
        (JS | {"package.json": PACKAGE, "yarn.lock": "", "package-lock.json": ""}, "yarn.lock"),
        (
            PY
            | {
                "hotplate.yaml": "functions: {f: {build: npm run pages}}",
                "package.json": PACKAGE,
                "bun.lock": "",
            },
            "bun.lock",
        ),
        (JS | {".nvmrc": "18"}, ".nvmrc"),
        (
            {
                "hotplate.yaml": "functions: {f: {handler: a/f.js}}",
                "package.json": '{"workspaces": ["a"]}',
                "a/f.js": "",
                "a/package.json": PACKAGE,
                "a/yarn.lock": "",
            },
            "a/yarn.lock",
        ),
    ],
)
def test_what_is_not_honoured_is_named(load, files, unused):
    [warning] = load(files).warnings
    assert warning.startswith(f"{unused} is not honoured")


@pytest.mark.parametrize(
    ("declared", "files", "tool"),
    [
        ({}, {"pnpm-lock.yaml": "lockfileVersion: 5.4"}, "pnpm@7"),
        ({}, {"pnpm-lock.yaml": "\ufefflockfileVersion: '6.0'\r\n"}, "pnpm@8"),
        ({"engines": {"pnpm": ">=7"}}, {"pnpm-lock.yaml": "lockfileVersion: '6.0'"}, "pnpm@8"),
        ({"packageManager": "pnpm@9.1.0+sha1.0f"}, {}, "pnpm@9.1.0"),
        (
            {"packageManager": "yarn@1.22.1"},
            {"yarn.lock": "", "package-lock.json": ""},
            "yarn@1.22.1",
        ),
        ({"packageManager": "yarn@1.22.1"}, {"package-lock.json": ""}, ""),
        ({}, {"yarn.lock": "# yarn lockfile v1"}, "yarn@1"),
        (
            {"engines": {"yarn": "1.x"}},
            {"yarn.lock": "__metadata:\r\n  version: 6"},
            "@yarnpkg/cli-dist@3",
        ),
    ],
)
def test_the_tool_is_the_one_that_the_project_or_its_lock_asks_for(load, declared, files, tool):
    package = json.dumps(json.loads(PACKAGE) | declared)
    assert packages_of(load(JS | files | {"package.json": package})).installer.tool == tool


@pytest.mark.parametrize(
    ("start", "development"),
    [("node f.js", False), ("A=1 tsx f.ts", True), ("npm run other", True)],
)
def test_a_command_gets_the_development_tool_that_it_runs(load, start, development):
    scripts = {"start": start, "other": "node --import tsx/esm f.ts", "test": "tsx test.ts"}
    package = json.loads(PACKAGE) | {"devDependencies": {"tsx": "1"}, "scripts": scripts}
    config = "functions: {f: {command: [npm, start]}}"
    project = load(JS | {"package.json": json.dumps(package), "hotplate.yaml": config})
    assert packages_of(project).development is development


def test_an_edit_to_a_member_of_a_workspace_installs_nothing_again(load):
    files = {
        "hotplate.yaml": "functions: {f: {handler: app/f.js}}",
        "pnpm-workspace.yaml": "packages: ['{app,library,skipped}', '!**/skipped/**']",
        "app/package.json": json.dumps({"dependencies": {"library": "workspace:^"}}),
        "app/f.js": JS["f.js"],
        "library/package.json": '{"name": "library"}',
        "skipped/package.json": '{"name": "skipped"}',
    }
    before, after = (load(files | {"library/index.js": text}) for text in "12")
    assert packages_of(before) == packages_of(after)
    assert packages_of(after).installer.members == ("app", "library")
    with open(f"{after.functions[0].code.path}/node_modules/library/index.js") as file:
        assert file.read() == "2"


def test_a_member_has_the_lock_and_the_python_of_a_workspace_above_the_project(load):
    files = {
        "pyproject.toml": '[tool.uv.workspace]\nmembers = ["app"]',
        "uv.lock": "",
        ".python-version": "# as PowerShell saves it\r\n3.12\r\n".encode("utf-16"),
        "app/pyproject.toml": PYPROJECT,
        "app/f.py": PY["f.py"],
    }
    project = load(files, "app")
    assert "uv.lock" in os.listdir(packages_of(project).inputs.path)
    versions = project.functions[0].environment.versions
    assert [each.text for each in versions] == [">=3.11", "==3.12.*"]


@pytest.mark.parametrize("is_virtual", [True, False])
def test_a_named_python_gets_the_requirements_or_a_warning(load, is_virtual):
    files = PY | {
        "requirements.txt": "a",
        "hotplate.yaml": "environments: {default: {python: ../e}}",
    }
    project = load(
        files | {"../e/bin/python": ""} | ({"../e/pyvenv.cfg": ""} if is_virtual else {})
    )
    assert len(project.functions[0].environment.dependencies) == (not is_virtual)
    assert ("requirements.txt is not installed" in str(project.warnings)) is is_virtual


@pytest.mark.parametrize(
    ("package", "more", "warning"),
    [
        (
            {"packageManager": "bun@1.1.0"},
            {},
            "package.json asks for bun, but is installed with npm",
        ),
        ({"packageManager": "pnpm@10.0.0"}, {"yarn.lock": ""}, "there is no lock of pnpm's"),
        ({"scripts": {"postinstall": "patch-package"}}, {}, "its `postinstall` script is not run"),
    ],
)
def test_a_part_of_a_package_json_that_is_not_honoured_is_named(load, package, more, warning):
    text = json.dumps(json.loads(PACKAGE) | package)
    [found] = load(JS | {"package.json": text} | more).warnings
    assert warning in found


def test_a_member_that_is_served_alone_is_told_that_the_others_are_not_built(load):
    files = {
        "package.json": '{"workspaces": ["app", "core"]}',
        "app/package.json": '{"name": "app", "dependencies": {"core": "*"}}',
        "app/f.js": JS["f.js"],
        "core/package.json": '{"name": "core", "version": "1.0.0", "scripts": {"build": "tsc"}}',
    }
    [warning] = load(files, "app").warnings
    assert warning.startswith("../core/package.json: its `build` script is not run")


@pytest.mark.parametrize(
    ("marker", "is_stale"),
    [
        ("python_version >= '3.8'", True),
        ("python_version < '3.11'", False),
        ("sys_platform == 'linux'", False),
    ],
)
def test_a_pylock_may_lack_only_what_some_machines_do_without(load, marker, is_stale):
    project = PROJECT.format("app", json.dumps([f"greeting; {marker}"]))
    problems = load(PY | {"pyproject.toml": project, "pylock.toml": "packages = []"}).problems()
    assert ("is out of date" in str(problems)) is is_stale


def test_a_lock_is_installed_without_its_byte_order_mark(load):
    found = packages_of(load(JS | {"package.json": PACKAGE, "yarn.lock": b"\xef\xbb\xbf# v1"}))
    assert Path(found.inputs.path, "yarn.lock").read_bytes() == b"# v1"


@pytest.mark.parametrize(
    "files",
    [
        JS
        | {
            "package.json": PACKAGE,
            ".npmrc": "//a/:_authToken=${NPM_TOKEN}\n//b/:_authToken=${OTHER}\n# ${COMMENT}",
        },
        PY | {"requirements.txt": "-i http://me:${OTHER}@127.0.0.1/\na  # ${COMMENT}"},
    ],
)
def test_a_variable_that_builds_are_not_given_is_named(load, files):
    variables = {"NPM_TOKEN": "1", "OTHER": "2"}
    [warning] = load(files, **variables).warnings
    assert "${OTHER}" in warning
    assert load(files, **variables, HOTPLATE_BUILD_VARIABLES="A, OTHER").warnings == []


@pytest.mark.parametrize(
    ("files", "problem"),
    [
        (PY | {"pyproject.toml": PYPROJECT.replace(">=3.11", "three")}, "requires-python in"),
        (
            PY | {"pyproject.toml": PYPROJECT, "poetry.lock": "<<<<<<< HEAD"},
            "poetry.lock is not valid",
        ),
        (PY | {"pylock.toml": "packages = [1]"}, "pylock.toml is not valid"),
        (
            PY
            | {
                "pyproject.toml": PYPROJECT,
                "hotplate.yaml": "environments: {default: {extras: [a]}}",
            },
            "'a' is not among the extras",
        ),
        (JS | {"package.json": PACKAGE, "pnpm-workspace.yaml": "packages: 3: ["}, "not valid YAML"),
        (
            JS | {"package.json": '{"packageManager": "pnpm@file:/x", "dependencies": {"a": "1"}}'},
            "not a version",
        ),
    ],
)
def test_bad_input_is_named(load, files, problem):
    assert problem in load(files).problems()["f"]


def poetry(constraint):
    return PY | {"pyproject.toml": f'[tool.poetry.dependencies]\npython = "{constraint}"'}


@pytest.mark.parametrize(
    ("files", "image"),
    [
        (PY | {"pyproject.toml": PYPROJECT}, "python:3.13-slim"),
        (PY | {".python-version": "3.11.4"}, "python:3.11.4-slim"),
        (
            PY
            | {
                ".python-version": "3.9",
                "hotplate.yaml": "environments: {default: {python: 3.10}}",
            },
            "python:3.10-slim",
        ),
        (
            PY
            | {".python-version": "3.9", "hotplate.yaml": "environments: {default: {image: own}}"},
            "own",
        ),
        (
            {"f.py": "# /// script\n# requires-python = '>=3.14'\n# ///\n" + PY["f.py"]},
            "python:3.14-slim",
        ),
        (poetry("^3.9"), "python:3.13-slim"),
        (poetry("~3.10 || ~3.11"), "python:3.11-slim"),
        (JS | {"package.json": '{"engines": {"node": ">=18"}}'}, "node:22-slim"),
        (JS | {"package.json": '{"engines": {"node": ">=23"}}'}, "node:24-slim"),
        (JS | {"package.json": '{"engines": {"node": "20.11.1"}}'}, "node:20.11.1-slim"),
    ],
)
async def test_a_version_chooses_the_default_image(load, files, image):
    async def look_up(name):
        return None

    defaults = DefaultImages("python:3.13-slim", "node:22-slim")
    [function] = await resolve(load(files).functions, defaults, look_up)
    assert (function.defect, function.environment.image) == (None, image)
