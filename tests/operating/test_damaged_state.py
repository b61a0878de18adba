"""Whatever is wrong with the state folder, the message names the file, and nothing is deleted."""

import contextlib
import os
import shutil
import sqlite3
import subprocess

import pytest

from hotplate.fronts.native.uploads import UploadStore
from hotplate.model.errors import SetupError
from hotplate.model.limits import Limits
from hotplate.store.deploys import VERSIONS_KEPT, DeployStore, Upload, Version
from hotplate.store.jobs import JobStore
from hotplate.store.records import RecordStore
from hotplate.store.secrets import SecretStore
from hotplate.store.state_folder import StateFolder
from tests.operating.test_background import ended, later
from tests.operating.test_deploys import saying, send, zipped
from tests.support.server import Server
from tests.support.waiting import eventually

NOTHING = {"unused": ""}
PAGE = 4096


def spoil(database, first_page=1):
    with database.open("r+b") as file:
        file.seek(first_page * PAGE)
        file.write(b"\xa5" * (database.stat().st_size - first_page * PAGE))


def refusal(folder):
    server = Server(folder, NOTHING, path=None)
    assert (server.process.wait(100), "Traceback" in server.log) == (1, False), server.log
    return server.log


def test_a_backup_of_deploys_db_works_whatever_was_done_while_it_was_away(tmp_path):
    state, backup = tmp_path / "state", tmp_path / "backup.db"
    scheduled = {"a.py": saying("a"), "hotplate.yaml": "functions: {a: {schedule: '@yearly'}}"}

    def schedules():
        with contextlib.closing(sqlite3.connect(state / "background.db")) as sql:
            return sql.execute("SELECT * FROM schedules").fetchall()

    with Server(tmp_path, NOTHING, path=None) as server:
        send(server, scheduled)
        send(server, {"b.py": saying("b")})
        fired = eventually(schedules)
    shutil.copy(state / "deploys.db", backup)
    packages = state / "dependency-sets/0123-platform"
    packages.mkdir(parents=True)
    (state / "deploys.db").write_bytes(b"")
    with Server(tmp_path, NOTHING, path=None) as server:
        assert "deploys.db does not list 2 of the uploads" in server.log
        assert "deployed" in send(server, {"b.py": saying("b")})
        # The warning says to delete those, so the one that now serves must not be among them.
        assert len(list(state.glob("uploads/*.unlisted"))) == 1
        assert "error" in send(server, scheduled, "?entry=absent.py")
    for number in range(4):  # later sets, which are the spare ones that a server keeps
        packages.with_name(f"{number}-platform").mkdir()
    with Server(tmp_path, NOTHING, path=None) as server:
        assert server.ask("DELETE", "deploys/b").status == 200
    assert (schedules(), packages.exists()) == (fired, True)
    shutil.copy(backup, state / "deploys.db")
    with Server(tmp_path, NOTHING, path=None) as server:
        assert [server.call(name).text for name in "ab"] == ["a", "b"]
        assert "does not list" not in server.log
        for name in "ab":
            server.ask("DELETE", f"deploys/{name}")
        assert not list(state.glob("uploads/*"))
        eventually(lambda: not packages.exists())


async def test_the_version_to_roll_back_to_outlasts_any_number_of_others(tmp_path):
    def version(number, previous):
        return Version("f", number, 0, "", Upload(f"upload-{number}", ""), previous)

    async with DeployStore(tmp_path / "db") as store:
        dropped = await store.make_current([version(1, 0)])
        for number in range(2, VERSIONS_KEPT + 3):
            dropped |= await store.make_current([version(number, 1)])
            kept = [each.number for each in await store.versions()]
            assert 1 in kept
            await store.make_current([version(1, 0)])
    assert (len(kept), dropped) == (VERSIONS_KEPT, {"upload-2", "upload-3"})


def test_a_damaged_zip_costs_nothing_else_and_is_mended_by_sending_it_again(tmp_path):
    uploads = UploadStore(tmp_path, Limits())

    def keep():
        with uploads.receiving() as received:
            received.write(zipped({"f.py": "code"}))
            return uploads.keep(received)

    file = uploads.unpacked(digest := keep()) / "f.py"
    (tmp_path / f"{digest}.zip").write_bytes(b"")
    with pytest.raises(ValueError, match="not a valid zip"):
        uploads.unpacked(digest)
    assert file.read_text() == "code"
    assert (uploads.unpacked(keep()) / "f.py").read_text() == "code"


@pytest.fixture(scope="module")
def used_state(tmp_path_factory):
    folder = tmp_path_factory.mktemp("used")
    with Server(folder, NOTHING, path=None) as server:
        send(server, {"f.py": saying("f")})
        server.ask("PUT", "secrets/s", b"value")
        ended(server, later(server, "f", b""))
    return server.state


@pytest.mark.parametrize("name", ["deploys.db", "secrets.db", "background.db"])
def test_damage_past_the_first_page_ends_a_start_with_a_remedy(used_state, tmp_path, name):
    database = shutil.copytree(used_state, tmp_path / "state") / name
    spoil(database)
    before = database.read_bytes(), sorted(tmp_path.glob("state/uploads/*"))
    said = refusal(tmp_path)
    assert f"{database} is damaged" in said
    assert f"move it and any {name}-wal" in said
    assert (database.read_bytes(), sorted(tmp_path.glob("state/uploads/*"))) == before


def test_damage_that_is_met_while_serving_is_named_and_calls_go_on(used_state, tmp_path):
    state = shutil.copytree(used_state, tmp_path / "state")
    spoil(state / "records.db")
    with contextlib.closing(sqlite3.connect(state / "background.db")) as sql, sql:
        sql.execute("UPDATE results SET result = x'c1'")
        sql.execute("INSERT INTO jobs VALUES ('bg1','f',0,0,0,'queued',0,NULL,'','','',NULL,NULL)")
        sql.execute("INSERT INTO requests VALUES ('bg1', x'c1')")
    with Server(tmp_path, NOTHING, path=None) as server:
        assert server.call("f").text == "f"
        for resource in ("calls", "logs", "overview/calls"):
            assert f"{state}/records.db is damaged" in server.ask("GET", resource).json()["detail"]
        assert f"{state}/records.db is damaged" in server.log
        [done] = server.api("background?status=succeeded")
        detail = server.request(done["location"]).json()["detail"]
        assert ("background.db is damaged" in detail, str(state) in detail) == (True, False)
        [dead] = eventually(lambda: server.api("background?status=dead"))
        assert "background.db" in dead["error"]["detail"]


@pytest.mark.parametrize("kind", [DeployStore, SecretStore, JobStore, RecordStore])
async def test_the_log_of_a_database_that_has_gone_is_kept(tmp_path, kind):
    (tmp_path / "db-wal").write_bytes(b"the latest changes")
    async with kind(tmp_path / "db"):
        assert [each.read_bytes() for each in tmp_path.glob("set-aside/*")] == [
            b"the latest changes"
        ]


async def test_a_damaged_secret_is_not_quoted(tmp_path):
    async with SecretStore(tmp_path / "db") as store:
        await store.set("name", "")
    with contextlib.closing(sqlite3.connect(tmp_path / "db")) as sql, sql:
        sql.execute("UPDATE secrets SET value = CAST(? AS TEXT)", [b"hunter2\xff"])
    with pytest.raises(SetupError, match="db is damaged") as raised:
        await SecretStore(tmp_path / "db").__aenter__()
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("name", "content"),
    [("hotplate-format", b"\xff\0"), ("token", b"\0\0"), ("key", None), ("server.json", None)],
)
def test_a_damaged_file_is_named(tmp_path, name, content):
    (tmp_path / "hotplate-format").write_text("1")
    (tmp_path / name).write_bytes(content) if content else (tmp_path / name).mkdir()
    state = StateFolder(tmp_path)
    with pytest.raises(SetupError, match=f"{tmp_path / name}.*; "), state.hold():
        state.make_token(), state.key(), state.announce()


@pytest.mark.parametrize("is_new", [True, False])
def test_a_full_disk_at_the_start_is_named_with_a_safe_remedy(used_state, tmp_path, is_new):
    (state := tmp_path / "state").mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=2m", "tmpfs", state]
    if os.geteuid() or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("this needs the right to mount")
    try:
        if not is_new:
            shutil.copytree(used_state, state, dirs_exist_ok=True)
        with contextlib.suppress(OSError), open(state / "filler", "wb", buffering=0) as filler:
            while filler.write(bytes(PAGE)):
                pass
        said = refusal(tmp_path)
        assert (f"{state}/" in said, "free some space" in said) == (True, True), said
    finally:
        subprocess.run(["umount", "--lazy", state], check=True)
