"""Builds and release commands."""

import contextlib
import json
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.support.files import write_files
from tests.support.kubernetes import Namespace
from tests.support.marks import needs_node
from tests.support.packages import npm_package
from tests.support.server import Server, hotplate
from tests.support.services import CONTAINER_BACKENDS, on
from tests.support.waiting import eventually

EXAMPLES = Path(__file__).parents[2] / "examples"
READS = "def handler(request):\n    return open('out/made.txt').read()\n"
MAKES = "mkdir out && tr a-z A-Z < words.txt > out/made.txt"


def project(build=MAKES, words="one", **more):
    settings = {"handler": "read.py", "build": build, **more}
    config = json.dumps({"functions": {"read": settings}})
    return {"hotplate.yaml": config, "read.py": READS, "words.txt": words}


def runs(server, name):
    return server.log.count(f"{name} runs `")


def reload(server, files, outcome="reloaded"):
    before = server.log.count(outcome)
    write_files(server.project, files)
    server.process.send_signal(signal.SIGHUP)
    eventually(lambda: server.log.count(outcome) > before)


@pytest.fixture(params=map(on, ("process", *CONTAINER_BACKENDS)))
def backend(request):
    return request.param


@pytest.fixture
def flags(backend):
    """What a server and its successor have to share."""
    with Namespace() if backend == "kubernetes" else contextlib.nullcontext() as namespace:
        yield namespace.flags if namespace else ()


def test_each_revision_is_built_and_released_once_and_a_failure_loses_nothing(
    tmp_path, backend, flags
):
    in_python = "open('out/made.txt', 'w').write(open('words.txt').read().upper())"
    build = ["python3", "-c", f"import os; os.mkdir('out'); {in_python}"]
    check = (
        "import sys; made = open('out/made.txt').read(); print('saw', made); assert made != 'BAD'"
    )
    files = project(build, release=["python3", "-c", check])
    with Server(tmp_path, files, *flags, backend=backend) as server:
        assert server.call("read").text == "ONE"
        assert not (server.project / "out").exists()

        reload(server, {"words.txt": "two"})
        assert server.call("read").text == "TWO"
        assert (runs(server, "build:read"), runs(server, "release:read")) == (2, 2)
        eventually(lambda: "saw TWO" in server.log)

        reload(server, {"words.txt": "bad"}, "failed in part")
        assert "the release command failed: it exited with code 1: AssertionError" in server.log
        (server.project / "words.txt").unlink()
        reload(server, {}, "failed in part")
        assert "the build failed: it exited with code 1: FileNotFoundError" in server.log
        assert server.call("read").text == "TWO"

        before = runs(server, "build:read"), runs(server, "release:read")
        reload(server, {"words.txt": "one"})
        assert server.call("read").text == "ONE"
        assert (runs(server, "build:read"), runs(server, "release:read")) == before
        assert [each["name"] for each in server.api("functions")] == ["read"]

    with Server(tmp_path, {}, *flags, backend=backend) as server:
        assert server.call("read").text == "ONE"
        assert " runs `" not in server.log


def test_what_a_build_deletes_is_gone_and_its_output_shows_no_token(serve):
    build = "rm -r out words.txt && mkdir out && echo new > out/made.txt && echo is $NPM_TOKEN"
    config = json.dumps({"functions": {"list": {"command": "ls . out", "build": build}}})
    files = {"hotplate.yaml": config, "words.txt": "", "out/old.txt": "", "kept.txt": ""}
    server = serve(files, env={"NPM_TOKEN": "open-sesame"})
    assert server.call("list").text.split() == [".:", "kept.txt", "out", "out:", "made.txt"]
    eventually(lambda: "is [secret]" in server.log)


def test_a_slow_build_holds_only_its_own_calls_and_a_later_edit_ends_it(tmp_path):
    files = project("while [ $(cat words.txt) = one ]; do sleep 0.1; done; " + MAKES)
    config = json.loads(files["hotplate.yaml"])
    config["functions"]["other"] = {"command": ["echo", "other"]}
    files["hotplate.yaml"] = json.dumps(config)
    with Server(tmp_path, files) as server, ThreadPoolExecutor() as threads:
        waiting = threads.submit(server.call, "read")
        assert server.call("other").text == "other\n"
        eventually(lambda: any(each["waiting"] for each in server.api("functions")))
        eventually(lambda: any("sleep 0.1" in line for line in server.command_lines()))
        reload(server, {"words.txt": "two"})
        assert waiting.result().text == "TWO"
        eventually(lambda: not any("sleep 0.1" in line for line in server.command_lines()))


def test_a_request_for_a_static_file_waits_for_the_first_build(tmp_path):
    build = "while [ $(cat words.txt) = one ]; do sleep 0.1; done; " + MAKES
    files = project(build, static={"/": "out/"})
    with Server(tmp_path, files) as server, server.connect() as waiting:
        waiting.sendall(b"GET /fn/read/made.txt HTTP/1.0\r\n\r\n")
        assert server.call("absent").status == 404  # so the request before it has been read
        reload(server, {"words.txt": "two"})
        reply = waiting.makefile("rb").read()
        assert b"Hotplate-Static: true" in reply
        assert reply.endswith(b"TWO")
        assert "has no files" not in server.log


def releasing(tmp_path, word):
    """A project whose release command notes its word, and then waits for the file `go`."""
    (notes := tmp_path / "notes").mkdir(exist_ok=True)
    notes.chmod(0o777)
    release = f"echo {word} >> n/log; until [ -e n/go ]; do sleep 0.05; done; echo end >> n/log"
    function = {"command": "cat n/log", "release": release, "mounts": {"n/": "notes"}}
    config = {"volumes": {"notes": {"path": str(notes)}}, "functions": {"f": function}}
    return {"hotplate.yaml": json.dumps(config)}


def test_a_release_that_has_begun_finishes_and_one_that_was_replaced_never_begins(tmp_path):
    with Server(tmp_path, releasing(tmp_path, "first")) as server:
        eventually((tmp_path / "notes/log").exists)
        for word in ("typo", "last"):
            reload(server, releasing(tmp_path, word), "waits for another release command")
        (tmp_path / "notes/go").touch()
        assert server.call("f").text.split() == ["first", "end", "last", "end"]


def test_a_server_that_is_stopping_waits_for_a_release(tmp_path):
    with Server(tmp_path, releasing(tmp_path, "first")) as server:
        eventually((tmp_path / "notes/log").exists)
        server.process.terminate()
        eventually(lambda: "draining; a second" in server.log)
        (tmp_path / "notes/go").touch()
        server.process.wait(30)
    assert (tmp_path / "notes/log").read_text().split() == ["first", "end"]
    assert list(server.state.glob("releases/f/*"))


@pytest.mark.thorough("late")
@pytest.mark.parametrize("folder", ["late"])
def test_a_release_that_got_no_sandbox_is_tried_again(tmp_path, folder):
    files = releasing(tmp_path, "first")
    (tmp_path / "notes/go").touch()
    (tmp_path / "notes").rename(tmp_path / folder)
    with Server(tmp_path, files) as server:
        assert server.call("f").error == (503, "start_failed")
        (tmp_path / folder).rename(tmp_path / "notes")
        eventually(lambda: server.call("f").text == "first\nend\n")


def test_a_first_build_that_fails_tells_callers_why_until_it_is_put_right(tmp_path):
    with Server(tmp_path, project("echo 'error: no such target' >&2; echo done; exit 2")) as server:
        response = server.call("read")
        assert response.error == (502, "load_failed")
        assert "the build failed: it exited with code 2: error: no such target" in response.text
        reload(server, project())
        assert server.call("read").text == "ONE"


def test_a_deploy_shows_its_steps_and_changes_nothing_if_one_fails(tmp_path):
    sent = write_files(tmp_path / "sent", project(release="echo migrating"))
    with Server(tmp_path, {}, path=None) as server:
        result = server.cli("deploy", sent)
        assert result.returncode == 0, result.err
        assert "migrating" in result.out + result.err
        for broken in (project("exit 3", "two"), project(words="two", release="exit 4")):
            result = server.cli("deploy", write_files(sent, broken))
            assert result.returncode == 1
            assert "failed: it exited with code" in result.err
            assert server.call("read").text == "ONE"
        assert server.cli("deploy", write_files(sent, project(words="two"))).returncode == 0
        assert server.call("read").text == "TWO"
        assert server.cli("rollback", "read").returncode == 0
        assert server.call("read").text == "ONE"
        assert runs(server, "release:read") == 2  # the first, and the one that failed


def test_a_build_cannot_bring_the_servers_files_into_the_code(tmp_path):
    private = tmp_path / "private.txt"
    private.write_text("the server's")
    build = f"mkdir out; ln -s {private} out/made.txt; ln -s ../words.txt out/inside"
    files = project(build) | {
        "read.py": "import os\ndef handler(r):\n    return [os.listdir('out'), os.readlink('out/inside')]"
    }
    result = hotplate("run", write_files(tmp_path / "project", files))
    assert json.loads(result.out) == [["inside"], "../words.txt"], result.err


def test_single_runs_share_builds_and_releases(tmp_path):
    folder = write_files(tmp_path, project(f"echo building; {MAKES}", release="echo releasing"))
    first, second = hotplate("run", folder), hotplate("run", folder)
    assert (first.out, second.out) == ("ONE", "ONE"), first.err
    assert (first.err.split(), second.err) == (["building", "releasing"], "")


@pytest.mark.parametrize(("network", "seen"), [("outbound", "a,7"), ("none", "a,0")])
def test_a_build_has_variables_but_no_secret_of_a_function_without_a_network(
    tmp_path, network, seen
):
    secrets = {"KEY": {"from_env": "HOME_KEY"}}
    build = 'mkdir out; printf "$MODE,${#KEY}" > out/made.txt'
    files = project(build, env={"MODE": "a"}, secrets=secrets, network=network)
    with Server(tmp_path, files, env={"HOME_KEY": "hunter2"}) as server:
        assert server.call("read").text == seen


@needs_node
def test_the_members_of_a_workspace_import_each_other_as_they_were_built(tmp_path):
    build = {"build": "mkdir dist && cp source.js dist/index.js"}
    files = {
        "package.json": json.dumps(
            {"workspaces": ["packages/*"], "scripts": {"build": "npm run build --workspaces"}}
        ),
        "packages/lib/package.json": json.dumps(
            {"name": "@a/lib", "main": "dist", "scripts": build}
        ),
        "packages/lib/source.js": "module.exports = 'from the library'",
        "packages/web/package.json": json.dumps(
            {"name": "web", "dependencies": {"@a/lib": "*"}, "scripts": build}
        ),
        "packages/web/source.js": "exports.handler = () => require('@a/lib')",
        "hotplate.yaml": "functions: {web: {handler: packages/web/dist/index.js}}",
    }
    with Server(tmp_path, files) as server:
        assert server.call("web").text == "from the library"


@needs_node
def test_a_build_script_is_found_and_has_the_development_dependencies(tmp_path):
    writes = "require('fs').writeFileSync('dist/index.js', 'exports.handler = ' + (() => {"
    writes += "try { require('compiler'); } catch { return require('shipped'); } }))"
    compiler = f"#!/usr/bin/env node\nrequire('fs').mkdirSync('dist'); {writes}"
    package = {
        "scripts": {"build": "compile"},
        "dependencies": {"shipped": "file:shipped.tgz"},
        "devDependencies": {"compiler": "file:compiler.tgz"},
    }
    files = {
        "package.json": json.dumps(package),
        "shipped.tgz": npm_package("shipped", "module.exports = 'only what ships'"),
        "compiler.tgz": npm_package("compiler", compiler, bin={"compile": "index.js"}),
        ".gitignore": "dist/",
        "dist/index.js": "exports.handler = () => 'stale'",
        "hotplate.yaml": "functions: {built: {handler: dist/index.js}}",
    }
    with Server(tmp_path, files) as server:
        assert server.call("built").text == "only what ships"


CARGO = {
    "Cargo.toml": '[package]\nname = "hello"\nversion = "0.1.0"\nedition = "2021"\n',
    "src/main.rs": 'fn main() { print!("Hello from Rust, world!\\n"); }',
    ".gitignore": "target/",
    "hotplate.yaml": "functions: {a: {build: cargo build --release, command: target/release/hello}}",
}


@pytest.mark.thorough("Go")
@pytest.mark.parametrize(("language", "program"), [("Go", "go"), ("Rust", "cargo")])
def test_a_build_has_the_machines_compilers(tmp_path, language, program):
    if not shutil.which(program):
        pytest.skip(f"this needs {program}")
    folder = EXAMPLES / "more/go" if language == "Go" else write_files(tmp_path / "own", CARGO)
    with Server(tmp_path, {}, path=folder) as server:
        [function] = server.api("functions")
        assert server.call(function["name"]).text == f"Hello from {language}, world!\n"
        assert not list(server.state.glob("builds/*/target/release/deps/*"))
