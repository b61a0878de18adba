"""Projects as people lay them out, through a real server."""

import json
import re
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.django_site import django_site
from tests.support.files import write_files
from tests.support.marks import needs_node
from tests.support.packages import wheel
from tests.support.server import Server, hotplate
from tests.support.services import CONTAINER_BACKENDS, on
from tests.support.waiting import eventually

SLOW = "import time\ntime.sleep(0.03)\nSTAMP = time.time_ns()"
WHEELS = dict([wheel("slow", "1", SLOW), wheel("tasks", "1", "QUEUE = 1")])
NESTED = {
    "requirements.txt": "\n".join(f"./{name}" for name in WHEELS),
    **WHEELS,
    "backend/pyproject.toml": "",
    "backend/shared.py": "",
    "backend/app/__init__.py": "",
    "backend/app/db.py": "",
    "backend/app/tasks.py": "from tasks import QUEUE",
    "backend/app/routes.py": "from app import db\nfrom slow import STAMP\nimport app.tasks",
    "backend/app/main.py": """
        from . import db, routes
        import json, shared

        def app(environ, start_response):
            start_response("200 OK", [])
            return [json.dumps([__name__, db is routes.db, routes.STAMP]).encode()]
    """,
}


@pytest.mark.parametrize("backend", [on("process"), *map(on, CONTAINER_BACKENDS)])
def test_a_package_in_a_subfolder_is_imported_once_under_its_own_name(serve, backend):
    config = {"functions": {"app": {"app": "backend/app/main.py:app", "max_calls": 1}}}
    files = NESTED | {"hotplate.yaml": json.dumps(config)}
    server = serve(files, backend=backend)
    assert server.call("app").json()[:2] == ["app.main", True]
    if backend == "process" and sys.platform == "linux":
        eventually(lambda: "app: preloaded slow" in server.log)
        eventually(lambda: server.call("app").json() == server.call("app").json())
        assert server.call("app").json()[:2] == ["app.main", True]


@pytest.mark.parametrize("backend", [*map(on, CONTAINER_BACKENDS)])
def test_a_procfile_s_server_that_exits_in_a_container_is_quoted(serve, backend):
    server = serve({"Procfile": "web: python -m absent $PORT"}, backend=backend)
    assert server.request("/").json()["detail"].endswith("No module named absent")


WHO = "\ndef handler(request): return __name__"
LAYOUTS = {
    # pytest is installed, and only a package's own code is meant to get that one.
    "package": (
        {
            "pk/f.py": f"from .pytest import fixture{WHO}",
            "pk/pytest.py": "from pytest import fixture",
            "pk/__init__.py": "",
        },
        "pk.f",
    ),
    "scripts": (
        {
            "sc/f.py": f"from pytest import OWN{WHO}",
            "sc/pytest.py": "OWN = 1",
            "sc/__init__.py": "",
        },
        "sc.f",
    ),
    "rooted": (
        {"one/pkg/f.py": f"from ..x import *\nimport one.x{WHO}", "one/x.py": ""},
        "one.pkg.f",
    ),
    "plain": (
        {"two/json/f.py": f"from json import loads\nimport x{WHO}", "two/json/x.py": ""},
        "two.json.f",
    ),
    "inner": ({"in/src/pkg/f.py": f"import pkg.x{WHO}", "in/src/pkg/x.py": ""}, "pkg.f"),
    "beside": ({"by/f.py": f"import lib{WHO}", "by/src/lib.py": "", "by/setup.py": ""}, "by.f"),
}
SERVERS = {
    "python": ("python -c 'import absent'", "ModuleNotFoundError: No module named 'absent'"),
    "node": ("node absent.js", "Error: Cannot find module"),
    "shell": ("sh -c 'echo starting; echo no way: $TOKEN; exit 3'", "no way: [secret]"),
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    functions = {
        "wsgi": {"app": "mysite/mysite/wsgi.py:application", "route": "/"},
        "asgi": {"app": "mysite/mysite/asgi.py:application"},
        "live": {"app": "mysite/mysite/live.py:application"},
        **{name: {"handler": next(iter(files))} for name, (files, _) in LAYOUTS.items()},
        **{name: {"command": command, "port": "auto"} for name, (command, _) in SERVERS.items()},
        "env": {},
        "js": {"command": "node server.js", "port": "auto"},
    }
    for name in ("wsgi", "asgi", "live", "package", "scripts"):
        functions[name]["environment"] = "own"
    config = {
        "defaults": {"env_file": ".env"},
        "environments": {"own": {"python": sys.executable, "pool_size": 0}},
        "functions": functions,
    }
    files = {
        **django_site("mysite/"),
        **{name: text for files, _ in LAYOUTS.values() for name, text in files.items()},
        "mysite/mysite/live.py": """
            import mysite.settings
            mysite.settings.DEBUG, mysite.settings.ALLOWED_HOSTS = False, ["*"]
            from .wsgi import application
        """,
        "env.py": "import os\ndef handler(_): print(os.getenv('DEBUG'), os.getenv('TOKEN'))",
        "server.js": "require('http').createServer((_, r) => r.end()).listen(process.env.PORT)",
        ".env": "DEBUG=True\nTOKEN=hunter2",
        "hotplate.yaml": json.dumps(config),
    }
    with Server(tmp_path_factory.mktemp("layouts"), files, "--watch") as server:
        yield server


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_module_has_the_name_that_its_neighbours_import_it_by(server, name):
    assert server.call(name).text == LAYOUTS[name][1]


@pytest.mark.parametrize("prefix", ["", "/fn/wsgi", "/fn/asgi"])
def test_django_s_admin_has_its_static_files(server, prefix):
    page = server.request(f"{prefix}/admin/login/").text
    link = re.search(r'href="(.*?base\.css)"', page)[1]
    for path in (link, f"{prefix}/static/admin/css/base.css"):
        style = server.request(path)
        assert (style.status, style.headers.get_content_type()) == (200, "text/css")
    assert server.request(f"{prefix}/static/absent.css").status == 404


def test_without_debug_django_serves_no_static_files(server):
    assert server.call("live/static/admin/css/base.css").status == 404


@pytest.mark.parametrize("name", ["python", pytest.param("node", marks=needs_node), "shell"])
def test_a_server_that_exits_before_it_listens_is_quoted(server, name):
    detail = server.call(name).json()["detail"]
    assert re.search(rf"before it listened on \d+: {re.escape(SERVERS[name][1])}", detail), detail


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_a_server_that_listens_on_another_port_is_told_so(serve, gate):
    deaf = f"""
        import socket, sys
        own = socket.create_server(("127.0.0.1", 0))
        {gate.wait}
        sys.exit(f"its port was {{own.getsockname()[1]}}")
    """
    function = {"command": ["sh", "-c", "python deaf.py; true"], "port": "auto"}
    server = serve({"deaf.py": deaf, "hotplate.yaml": json.dumps({"functions": {"f": function}})})
    with ThreadPoolExecutor() as pool:
        call = pool.submit(server.call, "f")
        hint = eventually(lambda: re.search(r"sh listens on (\d+),.*`port: \1`", server.log))
        gate.open()
        assert call.result().error == (502, "load_failed")
    assert call.result().json()["detail"].endswith(f"its port was {hint[1]}")


@needs_node
def test_ps_says_that_a_node_server_runs_on_node(server):
    assert server.call("js").status == 200
    assert [each["environment"] for each in server.sandboxes("js")] == ["node"]


def test_an_env_file_is_masked_where_it_matters_and_is_watched(server):
    assert server.logs_of(server.call("env")) == "True [secret]\n"
    (server.project / ".env").write_text("DEBUG=False\nTOKEN=hunter2")
    eventually(lambda: server.logs_of(server.call("env")) == "False [secret]\n")
    assert "hunter2" not in server.log


@pytest.mark.parametrize("command", ["serve", "check", "run", "deploy"])
@pytest.mark.thorough("serve", "run")
def test_each_command_mentions_an_env_file_that_it_does_not_read(server, serve, tmp_path, command):
    files = {"f.py": WHO, ".env": "A=hunter2"}
    if command == "serve":
        said = serve(files).log
    else:
        said = (server.cli if command == "deploy" else hotplate)(
            command, write_files(tmp_path, files)
        ).err
    assert (".env is not" in said, "hunter2" in said) == (True, False)
