"""What a server had is served again after `backup` and `restore`, whichever the two stores are."""

import contextlib
import io
import itertools
import random
import sqlite3
import stat
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from hotplate.app.backups.restoring import restore
from hotplate.model.units import MIB
from tests.backups.support import members, refusal, succeed
from tests.operating.test_deploys import send
from tests.support.files import write_files
from tests.support.packages import wheel
from tests.support.server import Server, hotplate
from tests.support.services import needs
from tests.support.waiting import eventually

MODEL = random.Random(0).randbytes(MIB)
KEYS = {"HOTPLATE_SECRET_KEYS": "the-secret-key"}
SHOP = {
    "model": MODEL,
    "requirements.txt": "helper",
    "release.py": "open('data/releases', 'a').write('x')",
    "hotplate.yaml": """
        volumes: {data: {}}
        functions:
          shop:
            auth: api_key
            secrets: {TOKEN: {from_store: db}}
            mounts: {data/: data}
            build: sh -c "od -An -N8 -tx8 /dev/urandom > built"
            release: python release.py
            schedule: "@yearly"
    """,
}
CODE = """
import os, sqlite3, helper
db = sqlite3.connect("data/shop.db", isolation_level=None, check_same_thread=False)
db.executescript("PRAGMA journal_mode = WAL; CREATE TABLE IF NOT EXISTS orders (what)")
def handler(request):
    print("called")
    if request.text:
        db.execute("INSERT INTO orders VALUES (?)", [request.text])
    return {
        "version": %d, "token": os.environ["TOKEN"].upper(), "helper": helper.NAME,
        "model": os.path.getsize("model"), "built": open("built").read(),
        "releases": open("data/releases").read(),
        "orders": db.execute("SELECT what FROM orders").fetchall(),
    }
"""


def started(folder, *flags, env=KEYS):
    """With no package index."""
    return Server(folder, {"unused": ""}, *flags, path=None, env={"UV_OFFLINE": "1", **env})


def listings(server):
    return {each: server.api(each) for each in ("deploys", "secrets", "keys", "background")}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """The backup of a running server, and what that server said."""
    folder = tmp_path_factory.mktemp("original")
    links = write_files(folder / "links", dict([wheel("helper", "1.0", "NAME = 'installed'")]))
    with started(folder, env=KEYS | {"PIP_FIND_LINKS": str(links)}) as server:
        server.cli("secret", "set", "db", stdin=b"hunter2")
        key = {"X-API-Key": server.cli("key", "create", "ci").out.strip()}
        for version in (1, 2):
            end = send(server, {**SHOP, "shop.py": CODE % version}, "?name=shop")
            assert "deployed" in end, end
        job = server.call("shop", b"tea", headers=key | {"Prefer": "respond-async"})
        eventually(lambda: server.request(job.headers["Location"]).status == 200)
        said = SimpleNamespace(key=key, job=job.headers["Location"], token=server.token)
        said.reply, said.listings = server.call("shop", headers=key), listings(server)
        eventually(lambda: server.logs_of(said.reply))
        said.file = folder / "backup.tar.gz"
        assert "warning" not in succeed("backup", said.file, "--state-dir", server.state).err
        url = "--url", server.admin_url, "--token", server.token
        said.without_builds = succeed("backup", "-", "--without-builds", *url).stdout
        assert "stop it first" in refusal("restore", said.file, "--state-dir", server.state)
        assert not list(server.state.glob("backup*"))
    links.joinpath("helper-1.0-py3-none-any.whl").unlink()
    return said


def check_it_serves(server, original):
    assert listings(server) == original.listings
    reply = server.call("shop", headers=original.key)
    assert reply.json() == original.reply.json()
    assert reply.json()["orders"] == [["tea"]]
    assert server.request(f"{original.job}/result").json()["token"] == "HUNTER2"
    assert server.logs_of(original.reply) == "called\n"
    assert server.token == original.token


def check_it_rolls_back(server, original):
    succeed("rollback", "shop", "--state-dir", server.state)
    reply = server.call("shop", headers=original.key).json()
    assert (reply["version"], reply["model"], reply["releases"]) == (1, MIB, "xx")


def test_a_backup_is_private_and_holds_a_large_file_once_and_no_key(original):
    assert stat.S_IMODE(original.file.stat().st_mode) == 0o600
    everything = b"".join(content for _, content in members(original.file.read_bytes()))
    assert b"hunter2" not in everything
    assert b"the-secret-key" not in everything
    small = members(original.without_builds)
    assert [content for _, content in small].count(MODEL) == 1
    assert not [each for each, _ in small if each.name.startswith(("builds", "dependency-sets"))]


def test_a_folder_is_restored_and_backed_up_again_while_stopped(original, tmp_path):
    succeed("restore", original.file, "--state-dir", tmp_path / "between")
    again = succeed("backup", "-", "--state-dir", tmp_path / "between").stdout
    succeed("restore", "-", "--state-dir", tmp_path / "state", stdin=again)
    with started(tmp_path) as server:
        check_it_serves(server, original)
        check_it_rolls_back(server, original)


@needs("postgres")
def test_a_backup_goes_into_a_database_and_comes_out_again(original, database, tmp_path):
    shared, back = tmp_path / "shared", tmp_path / "back"
    succeed("restore", original.file, "--database", database, "--state-dir", shared / "state")
    assert not (shared / "state/deploys.db").exists()
    assert "holds deploys already" in refusal("restore", original.file, "--database", database)
    with started(shared, "--database", database) as server:
        check_it_serves(server, original)
        backup = succeed("backup", "-", "--state-dir", server.state).stdout
        check_it_rolls_back(server, original)
    refused = hotplate("backup", "-", "--state-dir", server.state)
    assert (refused.returncode, "give --database too" in refused.err) == (1, True)
    succeed("restore", "-", "--state-dir", back / "state", stdin=backup)
    with started(back) as server:
        check_it_serves(server, original)
        check_it_rolls_back(server, original)
    names = {
        each.name for each, _ in members(succeed("backup", "-", "--database", database).stdout)
    }
    assert {"deploys.db", "key", "token", "volumes"} & names == {"deploys.db", "key"}


@pytest.mark.parametrize("store", ["sqlite", pytest.param("postgres", marks=needs("postgres"))])
def test_a_backup_is_consistent_while_deploys_come_and_go(request, serve, tmp_path, store):
    flags = ("--database", request.getfixturevalue("database")) if store == "postgres" else ()
    server, stop = serve({"unused": ""}, *flags, path=None), threading.Event()

    def churn():
        for number in itertools.takewhile(lambda _: not stop.is_set(), itertools.count()):
            code = f"def handler(request): return '{number}'"
            assert "deployed" in send(server, {"f.py": code, "model": MODEL[number:]})
            server.call("f", b"later", headers={"Prefer": "respond-async"})
            if number % 2:
                server.ask("DELETE", "deploys/f")

    with ThreadPoolExecutor() as pool:
        churning = pool.submit(churn)
        try:
            backups = [server.ask("GET", "backup").body for _ in range(4)]
        finally:
            stop.set()
        churning.result()
    for number, backup in enumerate(backups):
        state = tmp_path / str(number)
        assert restore(io.BytesIO(backup), state, "", replace=False) == []
        listed = column(state / "deploys.db", "SELECT upload FROM versions")
        assert listed == {each.stem for each in state.glob("uploads/*.zip")}
        assert listed == {each.parent.stem for each in state.glob("uploads/*.files/*")}
        unfinished = "SELECT id FROM jobs WHERE status IN ('queued', 'dead')"
        assert column(state / "background.db", unfinished) == column(
            state / "background.db", "SELECT id FROM requests"
        )


def column(file, query):
    with contextlib.closing(sqlite3.connect(file)) as sql:
        return {value for (value,) in sql.execute(query)}


def test_a_backup_that_fails_or_is_abandoned_leaves_nothing(serve, tmp_path):
    server = serve({"unused": ""}, path=None)
    write_files(server.state, {"volumes/data/large": random.randbytes(16 * MIB)})
    file = write_files(tmp_path / "out", {"backup": "the earlier one"}) / "backup"
    headers = {"Authorization": f"Bearer {server.token}"}
    with server.open("/api/v1/backup", headers=headers, url=server.admin_url):
        assert "under way" in refusal("backup", file, "--state-dir", server.state)
    eventually(lambda: not list(server.state.glob("backup*")))
    write_files(server.state, {"openwhisk.db": "not a database" * 100})
    eventually(lambda: "openwhisk.db cannot be read" in server.ask("GET", "backup").text)
    assert "openwhisk.db cannot be read" in refusal("backup", file, "--state-dir", server.state)
    assert [each.read_text() for each in file.parent.iterdir()] == ["the earlier one"]
    assert not list(server.state.glob("backup*"))
