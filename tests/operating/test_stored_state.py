"""What a release has stored opens in every later one."""

import contextlib
import sqlite3
from pathlib import Path

import psycopg

from hotplate.store.deploys import DeployedProject, DeployStore
from tests.operating.test_background import ended, later
from tests.operating.test_deploys import zipped
from tests.support.files import write_files
from tests.support.marks import needs_node
from tests.support.services import needs
from tests.support.waiting import eventually

CODE = "import os\ndef handler(request): return f\"{os.environ['TOKEN']} {request.text}\""
CONFIG = "functions: {f: {auth: api_key, secrets: {TOKEN: {from_store: db}}}}"


def format_1(tmp_path, sent):
    files = {
        "hotplate-format": "1",
        "key": "k",
        "uploads/7fdb8f3b59bc81c2e4a602c7a009e26c.zip": zipped(sent),
        "unused": "",
    }
    state = write_files(tmp_path / "state", files)
    for dump in Path(__file__).with_name("format-1").glob("*.sql"):
        with contextlib.closing(sqlite3.connect(state / f"{dump.stem}.db")) as database:
            database.executescript(dump.read_text())


@needs_node
def test_a_deploy_of_format_1_is_neither_built_nor_held_to_its_versions(serve, tmp_path):
    package = '{"scripts": {"build": "exit 1"}, "engines": {"node": "8.x"}}'
    sent = {"f.js": "exports.handler = () => 'as before'", "package.json": package}
    format_1(tmp_path, sent)
    server = serve({"unused": ""}, path=None)
    assert server.call("f").text == "as before"
    result = server.cli("deploy", write_files(tmp_path / "again", sent))
    assert result.returncode == 1
    assert "8.x" in result.err


def test_format_1_opens_whole(serve, tmp_path):
    format_1(tmp_path, {"f.py": CODE, "hotplate.yaml": CONFIG})
    server = serve({"unused": ""}, "--keep-results", "36500d", path=None)
    assert server.call("f", b"now", headers={"X-API-Key": "a-key"}).text == "value now"
    assert (
        server.request("/fn/_calls/bg18f47fdba866ae57-472fe809ea83429df7f8b4e055c4b68c/result").text
        == "value done"
    )
    [dead] = server.api("background?status=dead")
    server.ask("POST", f"background/{dead['id']}/retry")
    eventually(lambda: server.request(f"{dead['location']}/result").text == "value dead")


async def test_format_2_of_deploys_has_its_projects(tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "db")) as database:
        database.executescript((Path(__file__).parent / "format-2/deploys.sql").read_text())
    shop = DeployedProject("shop", "shop", "git.example/shop", "laptop:/home/me/shop")
    async with DeployStore(tmp_path / "db") as store:
        assert [each.project for each in await store.versions()] == [
            shop,
            DeployedProject(is_legacy=True),
        ]


async def test_format_3_of_deploys_has_its_restarts(tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "db")) as database:
        database.executescript((Path(__file__).parent / "format-3/deploys.sql").read_text())
    async with DeployStore(tmp_path / "db") as store:
        assert [each.number for each in await store.versions()] == [2, 1]
        assert await store.restarts() == {"f": 1}


@needs("postgres")
def test_schema_1_of_the_database_opens_whole(database, serve):
    with psycopg.connect(database) as connection:
        connection.execute(Path(__file__).with_name("postgres-1.sql").read_bytes())
    flags = "--database", database, "--keep-results", "36500d", "--keep-for", "36500d"
    server = serve({"unused": ""}, *flags, path=None, env={"HOTPLATE_SECRET_KEYS": "a-key"})
    [record] = server.api("calls")
    job = server.request("/fn/_calls/bg18f69111f990cef6-8939489913ef920ea8fdb8985761e04e").json()
    assert (job["call"], job["result"]["body"]) == (record["id"], "value done")
    assert server.cli("rollback", "f").returncode == 0
    assert server.call("f", b"now", headers={"X-API-Key": "a-key"}).text == "value now"
    assert ended(server, later(server, "f", b"", X_API_Key="a-key"))["status"] == "succeeded"
