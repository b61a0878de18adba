"""Mounts of processes where the server is not root, has no namespaces, or preloads imports."""

import os
import sys
import tempfile
from pathlib import Path

import pytest

from tests.backends.test_process_isolation import NO_NAMESPACES, USER
from tests.backends.test_process_isolation import as_a_user as as_a_user
from tests.support.files import write_files
from tests.support.packages import wheel
from tests.support.server import HOTPLATE, Server
from tests.support.volumes import PROBE, ask
from tests.support.waiting import eventually

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="mounts need Linux")

FILES = {
    "f.py": PROBE,
    "logs/old.log": "old",
    "hotplate.yaml": """
        volumes: {data: {}, models: {path: ../models, read_only: true}}
        environments: {python: {pool_size: 0}}
        functions:
          f: {mounts: {a.db: data/db/a.db, media/: data/media/, models/: models}, writable: [logs]}
          absolute: {handler: f.py, mounts: {/models/: models}}
    """,
}


@pytest.mark.thorough("other user", "other user, no ns")
@pytest.mark.parametrize("how", ["own user, no ns", "other user", "other user, no ns"])
def test_mounts_hold_for_any_user_and_without_namespaces(request, how):
    with tempfile.TemporaryDirectory() as name:
        folder = write_files(Path(name), {"models/a.txt": "weights"})
        command, more = NO_NAMESPACES if "no ns" in how else HOTPLATE, {}
        if "other user" in how:
            python, variables = request.getfixturevalue("as_a_user")
            for path in (folder, *folder.rglob("*")):
                os.chown(path, USER, USER)
            command = (python, *command[1:])
            more = {"env": variables | {"HOME": name}, "user": USER, "group": USER, "cwd": folder}
        with Server(folder, FILES, command=command, **more) as server:
            if "missing file isolation" in server.log:
                pytest.skip("this kernel has no Landlock")
            if how == "own user, no ns" and "has to be able to reach" in server.call("f", "0").text:
                pytest.skip("nobody cannot reach root's state folder, as the server says")
            statements = "'pragma journal_mode=wal', 'create table a (b)', 'select count(*) from a'"
            assert ask(server, "f", f"sql('a.db', {statements})") == [[0]]
            assert ask(server, "f", "write('media/a', 'b') or read('media/a')") == "b"
            assert ask(server, "f", "write('logs/new') or read('logs/old.log')") == "old"
            assert ask(server, "f", "read('models/a.txt')") == "weights"
            assert ask(server, "f", "write('models/a.txt')") in ("OSError", "PermissionError")
            whole = ask(server, "f", f"os.listdir('{server.state}/volumes/data')")
            assert whole in ("FileNotFoundError", "PermissionError")
            absolute = server.call("absolute", "read('/models/a.txt')")
            assert ("needs namespaces" if "no ns" in how else "weights") in absolute.text
        assert (server.state / "volumes/data/media/a").read_text() == "b"


@pytest.mark.thorough("reading")
@pytest.mark.parametrize("package", ["slow", "reading"])
def test_imports_are_preloaded_unless_they_look_at_a_volume(serve, package):
    code = "import os, time\ntime.sleep(0.03)\nSTAMP = time.time_ns()\n"
    code += "os.listdir('/data')" if package == "reading" else ""
    name, content = wheel(package, "1", code)
    config = (
        "{volumes: {data: {}}, functions: {f: {max_calls: 1, mounts: {/data/: data, a/: data}}}}"
    )
    files = {name: content, "requirements.txt": f"--no-index\n./{name}", "hotplate.yaml": config}
    server = serve(files | {"f.py": f"import {package}\n{PROBE}"})
    ask(server, "f", "write('a/b.txt', 'kept')")
    if package == "reading":
        eventually(lambda: "importing reading looks at a volume" in server.log)
        return
    eventually(lambda: "f: preloaded slow" in server.log)
    first, second = (ask(server, "f", "slow.STAMP, read('/data/b.txt')") for _ in range(2))
    assert first == second == [first[0], "kept"]
