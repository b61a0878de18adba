import json
import signal

import pytest

from tests.support.files import write_files
from tests.support.marks import needs_node
from tests.support.packages import npm_package, wheel
from tests.support.server import Server, hotplate
from tests.support.waiting import OUTLASTS_ANY_WAIT, eventually

OFFLINE = {"UV_OFFLINE": "1", "npm_config_offline": "true"}
CODE = "def main(): print('script', VERSION)\nVERSION = {}"
WHEELS = dict(wheel("greeting", f"{number}.0", CODE.format(number)) for number in (1, 2, 3, 4))
IN_WHEELS = {f"wheels/{name}": data for name, data in WHEELS.items()}
HANDLER = """
import greeting, importlib.util, os
def handler(request):
    return eval(request.text) if request.text else greeting.VERSION
"""
# A build backend that needs nothing to be downloaded, and says what it could see.
BACKEND = """
import os, shutil, time
def build_wheel(folder, *_, **__):
    {}
    return os.path.basename(shutil.copy("greeting-1.0-py3-none-any.whl", folder))
"""


def requiring(version):
    return f"--no-index\n--find-links wheels\ngreeting=={version}\n"


def source_package(action):
    return {
        "requirements.txt": "./lib",
        "lib/pyproject.toml": '[build-system]\nrequires = []\nbuild-backend = "b"\nbackend-path = ["."]',
        "lib/b.py": BACKEND.format(action),
        "lib/greeting-1.0-py3-none-any.whl": WHEELS["greeting-1.0-py3-none-any.whl"],
        "f.py": HANDLER,
    }


def builds(server):
    return [each for each in server.api("calls?limit=999") if each["function"].startswith("build:")]


def sets(server):
    return sorted(path.name for path in server.state.glob("dependency-sets/*"))


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dependencies")
    elsewhere = write_files(folder / "elsewhere", WHEELS)
    inline = (
        f'# /// script\n# dependencies = ["greeting @ file://{elsewhere}/{list(WHEELS)[2]}"]\n# ///'
    )
    files = IN_WHEELS | {
        "hotplate.yaml": """
            environments:
              named: {requirements: other.txt, preload: [greeting]}
            functions:
              plain: {}
              twin: {handler: plain.py}
              project: {handler: project/main.py}
              inline: {}
              named: {handler: inline.py, environment: named}
              script: {command: [greeting]}
              broken: {handler: broken/main.py}
              upper: {command: [tr, a-z, A-Z], source: broken}
        """,
        "requirements.txt": "# as PowerShell saves it\r\n-r base.txt\r\n".encode("utf-16"),
        "base.txt": requiring(1),
        "other.txt": requiring(4),
        "plain.py": HANDLER,
        "project/pyproject.toml": """
            [project]
            name = "project"
            version = "1"
            dependencies = ["greeting"]
            [tool.uv.sources]
            greeting = {path = "../wheels/greeting-2.0-py3-none-any.whl"}
        """,
        "project/main.py": HANDLER,
        "inline.py": inline + HANDLER,
        "broken/requirements.txt": "--no-index\nno-such-package",
        "broken/main.py": HANDLER,
    }
    with Server(folder, files, env=OFFLINE) as running:
        yield running


def test_each_kind_of_manifest_is_found_and_installed(server):
    names = ("plain", "twin", "project", "inline", "named")
    assert [server.call(name).text for name in names] == ["1", "1", "2", "3", "4"]
    assert server.call("script").text == "script 1\n"


def test_a_set_is_built_once_compiled_read_only_and_alone(server):
    checks = "os.path.exists(greeting.__spec__.cached), importlib.util.find_spec('aiohttp')"
    assert server.call("plain", f"[{checks}]").json() == [True, None]
    assert server.call("plain", "open(greeting.__file__, 'a')").status == 500
    [build] = [each for each in builds(server) if each["function"] == "build:requirements.txt"]
    assert "+ greeting==1.0" in str(server.record(build["id"])["logs"])
    eventually(lambda: "+ greeting==1.0" in server.log)


def test_a_failed_build_names_the_cause_and_stops_no_other_function(server):
    response = server.call("broken")
    assert response.error == (502, "load_failed")
    assert "no-such-package" in response.json()["detail"]
    assert server.call("upper", "abc").text == "ABC"
    assert [each["function"] for each in builds(server) if each["fault"]] == [
        "build:broken/requirements.txt"
    ]


def test_a_set_survives_a_restart_and_an_edit_that_is_undone(serve):
    files = IN_WHEELS | {"requirements.txt": requiring(1), "f.py": HANDLER}
    with serve(files, env=OFFLINE) as first:
        assert first.call("f").text == "1"
    server = serve({"f.py": HANDLER + "# edited"}, env=OFFLINE)
    assert (server.call("f").text, len(builds(server))) == ("1", 1)
    [old] = sets(server)
    write_files(server.project, {"requirements.txt": requiring(2)})
    server.process.send_signal(signal.SIGHUP)
    eventually(lambda: server.call("f").json() == 2)
    write_files(server.project, {"requirements.txt": requiring(1)})
    server.process.send_signal(signal.SIGHUP)
    eventually(lambda: server.call("f").json() == 1)
    assert old in sets(server)
    assert [each["outcome"] for each in builds(server)] == ["ok", "ok"], "a build was tried again"


def test_a_build_runs_isolated(serve, tmp_path):
    look = f"assert not os.path.exists({str(tmp_path / 'state')!r}) and 'PRIVATE' not in os.environ"
    server = serve(source_package(look), env=OFFLINE | {"PRIVATE": "1"})
    if "missing namespaces" in server.log:
        pytest.skip("no namespaces on this machine")
    assert server.call("f").text == "1"


def test_an_interrupted_build_leaves_nothing_half_made(serve):
    long_drain = ("--drain-timeout", str(OUTLASTS_ANY_WAIT))
    with serve(source_package("time.sleep(600)"), *long_drain, env=OFFLINE) as first:
        eventually(lambda: "Building" in first.log or "installing" in first.log)
    assert sets(first) == []
    server = serve(source_package("pass"), env=OFFLINE)
    assert server.call("f").text == "1"
    assert "interrupted" in builds(server)[-1]["cause"]


def test_run_installs_once(tmp_path):
    write_files(tmp_path, IN_WHEELS | {"requirements.txt": requiring(1), "f.py": HANDLER})
    first, second = (hotplate("run", tmp_path) for _ in range(2))
    assert [(each.out, "installing" in each.err) for each in (first, second)] == [
        ("1", True),
        ("1", False),
    ]


@needs_node
def test_npm_packages_reach_commonjs_modules_and_commands(serve):
    package = {"dependencies": {"greeting": "file:greeting.tgz"}, "scripts": {"prepare": "false"}}
    files = {
        "hotplate.yaml": "functions: {old: {}, new: {}, command: {command: [node, -p, 'require(`greeting`)']}}",
        "package.json": json.dumps(package),
        "greeting.tgz": npm_package("greeting", "module.exports = 'hi'"),
        "old.js": "exports.handler = () => require('greeting')",
        "new.mjs": "import greeting from 'greeting'; export const handler = () => greeting",
    }
    server = serve(files, env=OFFLINE)
    assert [server.call(name).text.strip() for name in ("old", "new", "command")] == ["hi"] * 3
    assert len(builds(server)) == 1
