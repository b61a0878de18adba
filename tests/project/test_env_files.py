import codecs

import pytest

from hotplate.engine.redaction import Redactor
from hotplate.model.errors import SetupError
from hotplate.model.limits import Limits
from hotplate.project.upload import check_portable, files_to_send

FILES = {"f.py": "def handler(request): pass", "hotplate.yaml": "defaults: {env_file: .env}"}
ENV = '# ours\nexport A=Zoë # why\n\nB = "two\nlines"\nC=\nD\nURL=db://${A}/${NO:-x}\n'


@pytest.mark.parametrize(
    "saved",
    [
        ENV.encode(),
        codecs.BOM_UTF8 + ENV.removeprefix("# ours\n").encode(),
        ENV.replace("\n", "\r\n").encode(),
        ENV.encode("utf-16"),
        ENV.encode("cp1252"),
    ],
    ids=["clean", "BOM", "CRLF", "UTF-16", "Windows-1252"],
)
def test_its_values_are_secrets_however_it_was_saved(project_of, saved):
    project = project_of(FILES | {".env": saved})
    expected = {"A": "Zoë", "B": "two\nlines", "C": "", "URL": "db://Zoë/x"}
    assert (project.functions[0].secrets, project.functions[0].env) == (expected, {})
    assert "Zoë" not in repr(project)


def test_what_is_written_beats_a_later_file_which_beats_an_earlier(project_of, tmp_path):
    config = "defaults: {env_file: [a.env, b.env], env: {A: own}, secrets: {B: {from_env: B}}}"
    files = {"a.env": "A=1\nB=1\nC=1\nD=1", "b.env": "C=${A}${C}", "hotplate.yaml": config}
    project = project_of(FILES | files, B="fetched")
    assert project.functions[0].secrets == {"B": "fetched", "C": "own1", "D": "1"}
    assert (project_of.snapshotted, tmp_path / "a.env" in project.inputs) == ({"f.py"}, True)


def test_it_cannot_read_the_server_s_variables(project_of, monkeypatch):
    monkeypatch.setenv("OWN", "hunter2")
    project = project_of(FILES | {".env": "\n\nA=<${OWN}>"}, OWN="hunter2")
    assert project.functions[0].secrets == {"A": "<>"}
    assert [".env:3: a ${...} is left empty" in each for each in project.warnings] == [True]


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (None, "No such file"),
        ("A=1\n\nB='hunter2", r".env:3: expected NAME=value"),
        ("A: hunter2", ".env:1: expected"),
        ("A=hunter2\0", ".env:1: expected"),
        ("A=hunter2\n" + "A=${A}${A}\n" * 99, ".env:15: this value is over the limit"),
        ("#" * 2**21, "over the limit"),
        ("A=" + "${" * 100_000, "over the limit of 1000"),
        ("A=a" + " " * 200_000 + "b", "over the limit of 1000"),
    ],
    ids=range(8),
)
def test_a_bad_file_stops_its_function_and_is_not_quoted(project_of, content, problem):
    project = project_of(FILES | ({".env": content} if content else {}))
    assert problem in project.problems()["f"]
    assert "hunter2" not in repr(project)


def test_ordinary_values_are_not_masked(project_of):
    plain = "DEBUG=True PORT=5432 STAGE=local HOST=127.0.0.1 MODE=production TOKEN_MINUTES=30"
    secret = "PASSWORD=mango DB_PW=4821 URL=db://me:pw@db/app OTHER=x7Gh2k9Q"
    [function] = project_of(FILES | {".env": f"{plain} {secret}".replace(" ", "\n")}).functions
    redact = Redactor(function.secret_texts()).text
    assert redact(plain) == plain
    assert redact(secret) == "PASSWORD=[secret] DB_PW=[secret] URL=[secret] OTHER=[secret]"


@pytest.mark.parametrize(
    ("settings", "unread"),
    [
        ("", [".env", ".env.local", "src/.env"]),
        ("env_file: src/.env", [".env"]),
        ("env_file: []", []),
    ],
)
def test_a_file_that_is_not_read_is_mentioned(project_of, tmp_path, settings, unread):
    files = dict.fromkeys([".env", ".env.local", ".env.example", "src/.env"], "A=hunter2")
    files["hotplate.yaml"] = f"functions: {{f: {{handler: src/app/f.py, {settings}}}}}"
    project = project_of(files | {"src/app/f.py": FILES["f.py"], "src/app/.env/bin/python": ""})
    assert project.unread_env_files == [tmp_path / name for name in unread]
    assert [each.split()[0] for each in project.warnings] == list(
        map(str, project.unread_env_files)
    )


def test_one_in_the_project_cannot_be_deployed(project_of):
    with pytest.raises(SetupError, match=r"\.env is not sent"):
        check_portable(project_of(FILES | {".env": "A=1"}))


def test_the_projects_own_copy_of_a_servers_file_stays_at_home(project_of, tmp_path):
    config = "defaults: {env_file: /nonexistent/prod.env}"
    project_of(FILES | {"hotplate.yaml": config, "prod.env": "A=1"})
    assert project_of.snapshotted == {"f.py"}
    assert [each.name for each in files_to_send(tmp_path, (), Limits())] == [
        "f.py",
        "hotplate.yaml",
    ]
