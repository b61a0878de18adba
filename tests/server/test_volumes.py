"""Volumes, mounts and writable folders on the backends whose sandboxes run on this machine."""

import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from hotplate.store.state_location import default_state_folder
from tests.support.files import write_files
from tests.support.marks import needs_node
from tests.support.server import Server, hotplate
from tests.support.services import BUSYBOX_IMAGE, needs, on
from tests.support.volumes import PROBE, ask
from tests.support.waiting import eventually

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="mounts need Linux")

CONFIG = """
    volumes:
      data: {}
      other: {}
      models: {path: HOST/models, read_only: true}
      out: {path: HOST/out}
      near: {path: kept/here}
      absent: {path: HOST/absent}
      cluster: {claim: shared}
    environments:
      python: {pool_size: 0}
      node: {pool_size: 0}
      pooled: {pool_size: 1}
    defaults: {source: code}
    functions:
      site:
        handler: f.py
        mounts: {db.sqlite3: data/db/site.sqlite3, media/: data/media/, deep/er/: near}
        writable: [logs, src/app/logs, /var/scratch]
      twin: {handler: f.py, mounts: {/srv/db/twin.db: data/db/site.sqlite3}, writable: [logs]}
      reader:
        handler: f.py
        mounts:
          /models/: models
          /etc/probe/weights.txt: models/weights.txt
          weights.txt: models/weights.txt
          /tmp/.cache/out/: out/made/
      plain: {handler: f.py, writable: [/usr/share]}
      large:
        handler: f.py
        source: large
        mounts: {var/kept/: data/large/, media/: data/large/}
        writable: [var, src/logs]
      app: {app: "app.py:app", writable: [src/app/logs]}
      web: {command: [python3, app.py], port: auto, writable: [src/app/logs]}
      single: {handler: f.py, mounts: {weights.txt: models/weights.txt}}
      pooled: {handler: f.py, environment: pooled, max_calls: 1, mounts: {in/: other/in/}}
      keeper: {handler: f.py, mounts: {all/: other}}
      victim: {handler: f.py, mounts: {in/: other/planted/in/}}
      file-victim: {handler: f.py, mounts: {a.txt: other/planted.txt}}
      no-slash: {handler: f.py, mounts: {in: other/in}}
      lost: {handler: f.py, mounts: {a/: absent}}
      lacking: {handler: f.py, mounts: {a.txt: models/lacking.txt}}
      claiming: {handler: f.py, mounts: {a/: cluster}}
      node: {handler: f.cjs, mounts: {media/: data/media/}, writable: [logs]}
      shell:
        command: [sh, -c, 'echo b >> logs/old.log && cat logs/old.log && ls -d media/']
        mounts: {media/: data/media/}
        writable: [logs]
"""
CODE = {
    "code/f.py": PROBE,
    "code/db.sqlite3": "the source's own",
    "code/media/sample.txt": "covered",
    "code/logs/old.log": "a\n",
    "code/src/app/main.py": "",
    "large/f.py": PROBE,
    "large/big": bytes(5 * 2**20),
    "large/media/sample.txt": "covered",
    "large/var/seed.txt": "seed",
    "code/app.py": """
        import os, wsgiref.simple_server
        logs = os.path.join(os.path.dirname(os.path.abspath(__file__)), "src/app/logs")
        os.makedirs(logs, exist_ok=True)
        open(f"{logs}/app.log", "w").close()
        def app(_, start):
            start("200 OK", [])
            return [" ".join(os.listdir(logs)).encode()]
        if __name__ == "__main__":
            wsgiref.simple_server.make_server("", int(os.environ["PORT"]), app).serve_forever()
    """,
    "code/f.cjs": """
        const fs = require("node:fs");
        exports.handler = () => {
          fs.appendFileSync("logs/old.log", "b");
          fs.writeFileSync("media/node.txt", "by node");
          return fs.readFileSync("logs/old.log", "utf8");
        };
    """,
}
BACKENDS = [on("process"), on("docker")]


@pytest.fixture(scope="module", params=BACKENDS)
def server(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("volumes")
    host = write_files(folder / "host", {"models/weights.txt": "1 2", "models/notes.txt": "n"})
    (host / "out").mkdir()
    files = CODE | {"hotplate.yaml": CONFIG.replace("HOST", str(host))}
    with Server(folder, files, backend=request.param) as running:
        running.host = host
        yield running


def failure(server, name):
    response = server.call(name, "0")
    assert response.error[1] == "start_failed", response.text
    return response.text


@pytest.mark.parametrize("journal", ["delete", "wal"])
def test_sandboxes_share_an_sqlite_database_that_did_not_exist(server, journal):
    ask(server, "site", f"sql('db.sqlite3', 'pragma journal_mode={journal}')")
    ask(server, "site", f"sql('db.sqlite3', 'create table {journal}_rows (a)')")
    insert = f"*['insert into {journal}_rows values (1)'] * 10"
    calls = [
        ("site", f"sql('db.sqlite3', {insert})"),
        ("twin", f"sql('/srv/db/twin.db', {insert})"),
    ]
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda each: ask(server, *each), calls * 2))
    count = f"sql('/srv/db/twin.db', 'select count(*) from {journal}_rows')"
    assert ask(server, "twin", count) == [[40]]
    assert (server.state / "volumes/data/db/site.sqlite3").read_bytes().startswith(b"SQLite")
    assert (server.project / "code/db.sqlite3").read_text() == "the source's own"


def test_a_function_sees_only_what_it_mounts(server):
    ask(server, "site", "write('media/upload.txt')")
    assert "sample.txt" not in ask(server, "site", "os.listdir('media')")
    assert ask(server, "site", "find('upload.txt')")
    assert ask(server, "twin", "find('upload.txt')") == []
    assert ask(server, "plain", "find('upload.txt')") == []
    assert ask(server, "plain", "read('media/sample.txt')") == "covered"
    assert ask(server, "single", "find('weights.txt')")
    assert ask(server, "single", "find('notes.txt')") == []
    assert f"the volume data is kept in {server.state}/volumes/data" in server.log


def test_host_folders_are_read_only_or_not(server):
    for path in ("/models/weights.txt", "/etc/probe/weights.txt", "weights.txt"):
        assert ask(server, "reader", f"read({path!r})") == "1 2"
        assert ask(server, "reader", f"write({path!r})") in ("OSError", "PermissionError")
    assert ask(server, "reader", "os.chmod('/models', 0o777)") == "OSError"
    assert ask(server, "reader", "'root' in read('/etc/passwd')")
    assert not os.path.lexists("/etc/probe")
    ask(server, "reader", "write('/tmp/.cache/out/a.txt', 'kept')")
    assert (server.host / "out/made/a.txt").read_text() == "kept"
    ask(server, "site", "write('deep/er/b.txt', 'near')")
    assert (server.project / "kept/here/b.txt").read_text() == "near"


def test_a_writable_folder_starts_as_the_sources_and_is_one_sandboxs(server):
    for path in ("logs/old.log", "src/app/logs/new.log", "/var/scratch/a"):
        assert ask(server, "site", f"write({path!r}, 'new') or read({path!r})") == "new"
    assert ask(server, "twin", "read('logs/old.log')") == "a\n"
    assert ask(server, "site", "write('src/app/other')") in ("OSError", "PermissionError")
    assert server.call("shell").text == "a\nb\nmedia/\n"
    assert server.call("app").text == server.call("web").text == "app.log"
    is_named = "plain: /usr/share is this machine's own" in server.log
    assert is_named == (server.backend == "process")


def test_large_code_may_have_a_mount_within_a_writable_folder(server):
    ask(server, "large", "write('var/kept/a', read('var/seed.txt')), write('src/logs/a')")
    assert ask(server, "large", "write('var/seed.txt') or os.listdir('media')") == ["a"]
    assert (server.state / "volumes/data/large/a").read_text() == "seed"


@needs_node
def test_node_has_mounts_and_writable_folders(server):
    assert server.call("node").text == "a\nb"
    assert ask(server, "site", "read('media/node.txt')") == "by node"


def test_a_first_call_comes_from_a_pool_and_finds_a_folder_that_was_replaced(server):
    def is_ready():
        return [each for each in server.api("sandboxes") if each["state"] == "generic"]

    eventually(is_ready)
    assert server.record(server.call("pooled", "0").id)["start"] == "pool"
    [stale] = eventually(is_ready)
    folder = server.state / "volumes/other/in"
    shutil.rmtree(folder)
    write_files(folder, {"restored.txt": "back"})
    assert ask(server, "pooled", "read('in/restored.txt')") == "back"
    eventually(lambda: stale["id"] not in str(server.api("sandboxes")))
    eventually(lambda: not list(server.state.glob(f"sandboxes/process/*/slots/{stale['id']}")))
    assert "names a folder; end its path with /" in failure(server, "no-slash")


def test_a_link_out_of_a_volume_is_refused(server):
    outside = server.host / "models"
    ask(server, "keeper", "shutil.rmtree('all/planted', ignore_errors=True)")
    ask(server, "keeper", f"os.symlink('{outside}', 'all/planted')")
    ask(server, "keeper", f"os.symlink('{outside}/notes.txt', 'all/planted.txt')")
    assert "`in/: other/planted/in/` leaves its volume by a symbolic" in failure(server, "victim")
    assert "by a symbolic link" in failure(server, "file-victim")
    assert sorted(os.listdir(outside)) == ["notes.txt", "weights.txt"]


def test_what_cannot_be_mounted_is_named(server):
    assert "host/absent, which does not exist" in failure(server, "lost")
    assert "lacking.txt, which does not exist" in failure(server, "lacking")
    assert "is a claim, which needs --backend kubernetes" in failure(server, "claiming")


KEPT = {
    "f.py": PROBE,
    "hotplate.yaml": """
        volumes: {data: {}}
        environments: {python: {pool_size: 0}}
        functions: {f: {mounts: {media/: data/media/, a.txt: data/a.txt}}}
    """,
}


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_volume_outlasts_a_reload_a_kill_and_its_functions(tmp_path, backend):
    with Server(tmp_path, KEPT, "--watch", backend=backend) as first:
        ask(first, "f", "write('media/upload.txt', 'one') or write('a.txt', 'two')")
        (first.project / "f.py").write_text(PROBE + "edited = True")
        eventually(lambda: first.call("f", "edited").status == 200)
        assert ask(first, "f", "read('media/upload.txt')") == "one"
        first.process.kill()
    with Server(tmp_path, {"hotplate.yaml": "functions: {f: {}}"}, backend=backend) as second:
        assert ask(second, "f", "read('a.txt')") == "FileNotFoundError"
    write_files(first.state / "volumes/data", {"media/restored/b.txt": "by the server's user"})
    with Server(tmp_path, KEPT, backend=backend) as third:
        assert ask(third, "f", "read('media/upload.txt') + read('a.txt')") == "onetwo"
        assert ask(third, "f", "write('media/restored/b.txt')") is None


@needs("docker")
def test_an_image_that_runs_as_root_has_its_mounts(serve):
    command = "[sh, -c, 'cat >> /data/a && cat /data/a']"
    function = f"{{image: {BUSYBOX_IMAGE}, command: {command}, mounts: {{/data/: data}}}}"
    config = f"{{volumes: {{data: {{}}}}, functions: {{f: {function}}}}}"
    server = serve({"hotplate.yaml": config}, backend="docker")
    assert [server.call("f", each).text for each in "ab"] == ["a", "ab"]


@pytest.mark.parametrize(
    ("path", "problem"),
    [("state", "would show the server's"), ("state/logs", "lies in the server's")],
)
def test_the_state_folder_cannot_be_mounted(serve, tmp_path, path, problem):
    config = f"""
        volumes: {{host: {{path: {tmp_path / path}}}}}
        functions: {{f: {{mounts: {{/host/: host}}}}}}
    """
    server = serve({"f.py": PROBE, "hotplate.yaml": config})
    (server.state / "logs").mkdir(exist_ok=True)
    assert f"{problem} state folder" in failure(server, "f")


def test_run_has_the_volumes_that_serve_would(tmp_path):
    project = write_files(tmp_path / "project", KEPT)
    done = hotplate("run", project, "f", "--data", "write('a.txt', 'by run')")
    assert done.returncode == 0, done.err
    assert (default_state_folder(project) / "volumes/data/a.txt").read_text() == "by run"


def test_deployed_projects_keep_their_own_volumes_and_mount_only_what_is_allowed(serve, tmp_path):
    allowed = write_files(tmp_path / "allowed", {"a.txt": "allowed"})
    server = serve({}, "--allow-mount", allowed, path=None)

    def deploy(name, path, code=PROBE, *flags):
        config = f"""
            volumes: {{data: {{}}, host: {{path: {path}, read_only: true}}}}
            environments: {{python: {{pool_size: 0}}}}
            functions: {{{name}: {{handler: f.py, mounts: {{data/: data, host/: host}}}}}}
        """
        folder = write_files(tmp_path / name, {"f.py": code, "hotplate.yaml": config})
        return server.cli("deploy", folder, "--name", name, *flags)

    for name in ("one", "two"):
        assert deploy(name, allowed).returncode == 0
        ask(server, name, f"write('data/a', '{name} ' + read('host/a.txt'))")
    assert deploy("one", allowed, PROBE + "edited = 1").returncode == 0
    assert "--allow-mount /etc" in deploy("one", "/etc").err
    assert ask(server, "one", "edited and read('data/a')") == "one allowed"
    renamed = deploy("two", allowed, PROBE, "--name", "three", "--replace")
    assert "two gets this project's own volume data" in renamed.out + renamed.err
    assert server.cli("delete", "two").returncode == 0
    assert (server.state / "volumes/data@two/a").read_text() == "two allowed"
