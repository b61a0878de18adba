"""What is found in a project that names no function. None of these files is ever run."""

import codecs
import re

import pytest
import yaml

from hotplate.model.errors import SetupError
from tests.support.django_site import django_site

FASTAPI = "from fastapi import FastAPI\napp = FastAPI()"
FLASK = "import flask\napp = flask.Flask(__name__)"
START = '{"scripts": {"start": "node ."}}'
NEST = (
    '{{"scripts": {{"start": "{}", "start:prod": "node dist"}}, '
    '"devDependencies": {{"@nestjs/cli": "1", "@types/node": "1"}}}}'
).format
ENTRYPOINT = '[tool.fastapi]\nentrypoint = "{}"'.format
HANDLER = "def handler(request): pass"
GO = {"go.mod": "module a", "main.go": 'package main\nfunc main() { os.Getenv("PORT") }'}
CARGO = {"Cargo.toml": '[package]\nname = "shop"', "src/main.rs": 'bind("0.0.0.0:3000")'}


def served(project):
    [function] = project.functions
    assert (function.name, function.route, project.problems()) == ("app", "/", {})
    return project.settings["app"].get("source"), str(function.entry)


def printed_config(error):
    return str(error.value).rpartition("\n\n")[2]


@pytest.mark.parametrize(
    ("files", "source", "entry"),
    [
        ({"src/shop/main.py": FASTAPI}, None, "src/shop/main.py:app"),
        ({"src/__init__.py": "", "src/app/main.py": FASTAPI}, None, "src/app/main.py:app"),
        ({"shop/__init__.py": FLASK}, None, "shop/__init__.py:app"),
        ({"api/app/main.py": FASTAPI, "api/pyproject.toml": ""}, "api", "app/main.py:app"),
        (
            {"api/app/main.py": FASTAPI, "api/pyproject.toml": "", "pyproject.toml": ""},
            None,
            "api/app/main.py:app",
        ),
        (
            {"api/main.py": f"import api.db\n{FLASK}", "api/db.py": "", "api/setup.py": ""},
            None,
            "api/main.py:app",
        ),
        (
            {"pyproject.toml": ENTRYPOINT("shop.web:api"), "src/shop/web.py": "api = 1"},
            None,
            "src/shop/web.py:api",
        ),
        (
            {
                "shop/wsgi.py": "from shop import create_app\napplication = create_app()",
                "shop/__init__.py": "import flask\ndef create_app(): return flask.Flask('a')",
            },
            None,
            "shop/wsgi.py:application",
        ),
        (
            {
                "shop/main.py": FASTAPI,
                "worker/app.py": "import celery\napp = celery.Celery()",
                "tests/app.py": FLASK,
                "old/app.py": FLASK,
                ".gitignore": "old/",
            },
            None,
            "shop/main.py:app",
        ),
        ({".flaskenv": "FLASK_APP=blog.py", "blog.py": FLASK}, None, "blog.py:app"),
        ({"package.json": NEST("nest start")}, None, "npm run start:prod --silent"),
        ({"package.json": NEST("node .")}, None, "npm start --silent"),
        ({"server/package.json": START}, "server", "npm start --silent"),
    ],
)
def test_an_app_is_found_wherever_it_usually_lies(project_of, files, source, entry):
    project = project_of(files)
    assert (served(project), project.warnings) == ((source, entry), [])


@pytest.mark.parametrize(
    ("files", "entry", "passed_over"),
    [
        (
            {"main.py": FLASK, "Procfile": "web: gunicorn main:app"},
            "main.py:app",
            "web, since main.py:app",
        ),
        (
            {"app.py": FLASK, ".flaskenv": "FLASK_APP=b", "b.py": "from app import app"},
            "app.py:app",
            "not b.py:app (from FLASK_APP",
        ),
        ({"app.py": FLASK, "server.py": FASTAPI}, "app.py:app", "not server.py:app"),
        ({"package.json": START, "Procfile": "web: npm start"}, "npm start --silent", ""),
        ({"wsgi.py": "from app import app", "app/__init__.py": FLASK}, "wsgi.py:app", ""),
        ({"app.py": FLASK, "package.json": "{", "a/main.py": FLASK}, "app.py:app", "not a/main.py"),
        ({"package.json": START, "api/main.py": FASTAPI}, "npm start --silent", "not api/main.py"),
        (
            {
                "run.py": "from shop import create_app\napp = create_app('dev')",
                "shop/__init__.py": "import flask\ndef create_app(name): return flask.Flask(name)",
            },
            "run.py:app",
            "",
        ),
        (
            {"app.py": FLASK, "pyproject.toml": ENTRYPOINT("b:api"), "b.py": "api = 1"},
            "app.py:app",
            "not b.py:api",
        ),
        ({"a/main.py": FLASK, "a/b/app.py": FLASK}, "a/main.py:app", "not a/b/app.py:app"),
        ({"a/main.py": FLASK, "ui/package.json": START}, "a/main.py:app", "ui/package.json"),
    ],
)
def test_the_usual_places_come_first_and_the_rest_is_named(project_of, files, entry, passed_over):
    project = project_of(files)
    assert served(project) == (None, entry)
    assert [passed_over in each for each in project.warnings] == [True] * bool(passed_over)


@pytest.mark.parametrize(("web", "release"), [("main:app", ("make",)), ("other:app", ())])
def test_a_procfiles_release_line_goes_with_the_app_that_it_starts(project_of, web, release):
    project = project_of({"main.py": FLASK, "Procfile": f"web: gunicorn {web}\nrelease: make"})
    assert project.functions[0].release == release


@pytest.mark.parametrize("code", [HANDLER, "handler = Mangum(app)"])
def test_a_handler_beats_an_app_in_a_subfolder(project_of, code):
    project = project_of({"f.py": code, "shop/main.py": FASTAPI, "Procfile": "web: serve"})
    assert [each.name for each in project.functions] == ["f"]


@pytest.mark.parametrize("path", ["shop", "shop/main.py"])
def test_an_app_that_is_served_from_inside_its_package_is_told_so(project_of, path):
    project = project_of({"shop/main.py": f"import shop.db\n{FLASK}", "shop/db.py": ""}, path)
    assert ["Serve the folder above" in each for each in project.warnings] == [True]


def test_a_discovered_server_takes_its_port_from_the_defaults(project_of):
    files = {"package.json": '{"scripts": {"start": "node s.js"}}', "s.js": ""}
    project = project_of(files | {"hotplate.yaml": "defaults: {port: 3000}"})
    assert [each.entry.port for each in project.functions] == [3000]
    with pytest.raises(SetupError, match=":2: `port` in defaults is for a server that is disc"):
        project_of({"hotplate.yaml": "functions: {f: {command: cat}}\ndefaults: {port: 3000}"})
    with pytest.raises(SetupError, match="f has a port, which is only for a command"):
        project_of({"hotplate.yaml": "defaults: {port: 3000}", "f.py": "handler = print"})


def test_typescript_changes_nothing_that_is_found_without_it(project_of):
    script = "export const handler = 1; server.listen(1)"
    project = project_of({"f.py": HANDLER, "f.mts": script, "types.d.ts": script})
    assert [str(each.entry) for each in project.functions] == ["f.py:handler"]
    project = project_of({"app/package.json": START, "app/edge.ts": script}, "app")
    assert served(project) == (None, "npm start --silent")
    with pytest.raises(SetupError, match=r"command: \[tsx, ./server.ts]"):
        project_of({"server.ts": "app.listen(1)"}, "server.ts")


def test_several_apps_are_listed_in_a_file_that_serves_them(project_of):
    files = {"shop/main.py": FASTAPI, "Blog/app.py": FLASK, "Blog/requirements.txt": ""}
    with pytest.raises(SetupError, match="several web apps") as error:
        project_of(files)
    project = project_of({"hotplate.yaml": printed_config(error)})
    entries = {each.name: str(each.entry) for each in project.functions}
    assert (entries, project.problems()) == ({"blog": "app.py:app", "shop": "shop/main.py:app"}, {})


@pytest.mark.parametrize(
    ("entrypoint", "problem"),
    [("a.py", "is not a module and a name"), ("a:b", "not in the project")],
)
def test_a_wrong_entrypoint_is_an_error(project_of, entrypoint, problem):
    with pytest.raises(SetupError, match=problem):
        project_of({"pyproject.toml": ENTRYPOINT(entrypoint)})


@pytest.mark.parametrize(
    ("main", "factory", "concurrency"),
    [
        ("from .core import make\napp = make()", "import fastapi as f\nmake = f.FastAPI", 100),
        (
            "from shop.core import make\napp = make()\napp = Sentry(app)",
            "def make():\n from litestar import Litestar\n a = Litestar()\n return a",
            100,
        ),
        ("from . import core\napp = core.Site()", "import quart\nclass Site(quart.Quart): 0", 100),
        (
            "from .core import *\napp = make()",
            "import fastapi\ndef make() -> fastapi.FastAPI: 0",
            100,
        ),
        (
            "from .core import create_app",
            "from sanic import *\nasync def create_app(s, r, t): 0",
            100,
        ),
        (
            "from .core import make\napp = make()",
            "import flask, starlette.config\ndef make(): return flask.Flask('a')",
            1,
        ),
    ],
)
def test_a_factory_in_another_file_decides_the_concurrency(project_of, main, factory, concurrency):
    [function] = project_of({"shop/main.py": main, "shop/core.py": factory}).functions
    assert function.scaling.concurrency == concurrency


def test_imports_in_a_circle_end(project_of):
    files = {"main.py": "from a import app", "a.py": "from main import app\napp = app(app)"}
    assert project_of(files).functions[0].scaling.concurrency == 1


PROCFILE = "# ours\nweb: sh run.sh --port $PORT\n\nrelease:  sh 'a b'\nworker: rq\nclock: tick\n"


@pytest.mark.parametrize(
    "saved",
    [
        PROCFILE.encode(),
        codecs.BOM_UTF8 + PROCFILE.removeprefix("# ours\n").replace("\n", "\r\n").encode(),
        PROCFILE.encode("utf-16"),
    ],
    ids=["clean", "BOM and CRLF", "UTF-16"],
)
def test_a_procfile_gives_a_server_and_a_release_step(project_of, saved):
    project = project_of({"Procfile": saved, "shop/main.py": FASTAPI})
    entry = project.functions[0].entry
    assert (entry.argv, entry.port) == (("sh", "-c", "sh run.sh --port $PORT"), None)
    assert project.settings["app"]["release"] == ("sh", "a b")
    assert ["are not run: worker, clock;" in each for each in project.warnings] == [True]


@pytest.mark.parametrize(
    ("line", "more", "entry"),
    [
        ("gunicorn -k gevent shop:app -b :$PORT", {}, "shop/__init__.py:app"),
        ("uvicorn --factory shop:app", {"requirements.txt": "# uvicorn"}, "shop/__init__.py:app()"),
        ("gunicorn shop:app", {"requirements.txt": "Gunicorn"}, "gunicorn shop:app"),
        ("flask init; gunicorn shop:app", {}, "sh -c flask init; gunicorn shop:app"),
    ],
)
def test_an_app_is_served_directly_if_its_server_is_not_installed(project_of, line, more, entry):
    extra = '[project]\nname = "a"\noptional-dependencies = {b = ["gunicorn"]}'
    files = {"Procfile": f"web: {line}", "shop/core.py": FLASK, "pyproject.toml": extra}
    files["shop/__init__.py"] = "from .core import *"
    project = project_of(files | more)
    assert served(project) == (None, entry)
    assert ["by hotplate itself" in each for each in project.warnings] == [True] * (".py" in entry)


@pytest.mark.parametrize(
    ("folder", "more", "source", "mounts"),
    [
        ("", {}, None, "{db.sqlite3: data/db.sqlite3}"),
        ("site/", {}, "site", "{db.sqlite3: data/db.sqlite3}"),
        ("site/", {"requirements.txt": ""}, None, "{site/db.sqlite3: data/db.sqlite3}"),
    ],
)
def test_django_is_found_and_told_what_it_lacks(project_of, folder, more, source, mounts):
    project = project_of(django_site(folder) | more)
    assert served(project) == (source, f"{'' if source else folder}mysite/wsgi.py:application")
    packages, database = project.warnings
    assert "requirements.txt" in packages
    volumes, *settings = re.findall("`(.*?: .*?)`", database)
    assert settings[0] == f"mounts: {mounts}"
    config = "\n  ".join([f"{volumes}\ndefaults:", *settings])
    project = project_of({"hotplate.yaml": config, f"{folder}requirements.txt": "django"})
    assert (project.warnings, project.problems()) == ([], {})


def test_django_s_settings_are_followed_through_their_files(project_of):
    files = {
        "manage.py": 'os.environ["DJANGO_SETTINGS_MODULE"] = "config.settings.dev"',
        "config/settings/dev.py": "from .base import *\nMEDIA_ROOT = BASE / 'var' / 'uploads'",
        "config/settings/base.py": """
            WSGI_APPLICATION = "config.wsgi.application"
            ASGI_APPLICATION = "config.routing.site"
            DATABASES = {"default": env.db("URL", default="sqlite:///shop.db")}
        """,
        "config/wsgi.py": "application = 1",
        "config/routing.py": "from channels.routing import Router\nsite = Router({})",
        "requirements.txt": "django",
    }
    project = project_of(files)
    assert served(project) == (None, "config/routing.py:site")
    assert project.functions[0].scaling.concurrency == 100
    assert "{shop.db: data/shop.db, var/uploads/: data/var/uploads/}" in project.warnings[0]


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (
            GO | {"ui/package.json": START},
            {"build": "go build -o server .", "command": ["./server"], "port": "auto"},
        ),
        (
            {"go.mod": "", "cmd/a/a.go": 'package main\nfunc main() { Serve(":8090") }'},
            {"build": "go build -o server ./cmd/a", "port": 8090},
        ),
        (
            CARGO,
            {"build": "cargo build --release", "command": ["./target/release/shop"], "port": 3000},
        ),
        ({"My: app.py": "import streamlit as st"}, {"port": "auto"}),
        ({"blog.py": "import flask\nsite = flask.Flask('a')"}, {"app": "blog.py:site"}),
        ({"notes.txt": ""}, {"handler": "hello.py:FUNCTION"}),
    ],
)
def test_with_nothing_found_the_message_has_the_file_to_write(project_of, files, expected):
    with pytest.raises(SetupError, match=r"(?s)has no function.*Procfile.*manage\.py") as error:
        project_of(files)
    [settings] = yaml.safe_load(printed_config(error))["functions"].values()
    assert expected.items() <= settings.items()
    assert len(project_of({"hotplate.yaml": printed_config(error)}).functions) == 1
