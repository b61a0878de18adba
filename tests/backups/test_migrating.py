"""`hotplate migrate`, on the state that releases wrote."""

import contextlib
import io
import sqlite3
from pathlib import Path

import pytest

from hotplate.app.backups.backing_up import back_up
from hotplate.app.backups.contents import DATABASES
from hotplate.app.backups.restoring import migrate, restore
from hotplate.store.sqlite import connect
from tests.backups.support import contents, refusal, succeed
from tests.operating.test_stored_state import CODE, CONFIG, format_1
from tests.released import goldens, state, test_state
from tests.support.files import write_files
from tests.support.postgres import query
from tests.support.server import Server
from tests.support.services import needs

pytestmark = needs("postgres")

ADVICE = "hotplate migrate --state-dir"


def started(folder, database):
    flags = ("--database", database, *state.KEEP_RECORDS, *state.KEEP_RESULTS)
    return Server(folder, {"unused": ""}, *flags, path=None, env={"PHASE": "the test"})


@pytest.mark.parametrize("release", goldens.RELEASES)
def test_a_released_folder_serves_from_the_database(release, database, tmp_path):
    said, folder = state.unpack(release, tmp_path), tmp_path / "state"
    command = "migrate", "--state-dir", folder, "--database", database
    with started(tmp_path, database) as server:
        assert "not served: deploys, secrets, API keys, queued calls." in server.log
        assert ADVICE in server.log
        assert "stop it first" in refusal(*command)
    before = contents(folder)
    succeed(*command)
    assert contents(folder) == before
    assert "holds deploys already" in refusal(*command)
    assert query(database, "SELECT function FROM schedules") == [("yearly",)]

    (replica := tmp_path / "replica").mkdir()
    with started(replica, database) as server:
        server.said = said | {"token": server.token}
        test_state.test_deploys_serve_with_their_secret_and_key_and_roll_back(server)
        test_state.test_background_calls_keep_their_results_and_the_unfinished_ones_run(server)
        test_state.test_records_and_logs_are_there(server)
        assert server.ask("DELETE", "deploys/greet").status == 200
    with started(tmp_path, database) as server:
        assert ADVICE not in server.log


def test_a_move_is_all_or_nothing_and_waits_for_servers_to_stop(database, tmp_path):
    format_1(tmp_path, {"f.py": CODE, "hotplate.yaml": CONFIG})
    command = "migrate", "--state-dir", tmp_path / "state", "--database", database

    def set_attempts(value):
        with contextlib.closing(sqlite3.connect(tmp_path / "state/background.db")) as sql, sql:
            sql.execute("UPDATE jobs SET attempts = ?, cause = ?", [value, "a NUL: \0"])

    set_attempts("not a number")
    assert "has failed" in refusal(*command)
    assert query(database, "SELECT name FROM secrets UNION SELECT function FROM versions") == []
    set_attempts(1)
    (replica := tmp_path / "replica").mkdir()
    with started(replica, database):
        assert "stop every one first" in refusal(*command)
    succeed(*command)
    with started(replica, database) as server:
        assert server.call("f", b"now", headers={"X-API-Key": "a-key"}).text == "value now"


@pytest.mark.parametrize("number", [1, 2])
def test_every_row_of_each_format_goes_in_and_comes_out(database, tmp_path, number):
    def rows(folder):
        for name, migrations in DATABASES.items():
            with contextlib.closing(connect(folder / name, migrations)) as sql:
                yield from (f"{name} {line}" for line in sql.iterdump() if "INSERT" in line)

    tests, folder = (
        Path(__file__).parents[1],
        write_files(tmp_path / "in", {"hotplate-format": "1"}),
    )
    dumps = {each.stem: each for each in tests.glob(f"operating/format-{number}/*.sql")}
    for name, dump in {**dumps, "records": tests / f"store/format-{number}.sql"}.items():
        with contextlib.closing(sqlite3.connect(folder / f"{name}.db")) as sql:
            sql.executescript(dump.read_text())
            if name == "background":
                sql.executescript("UPDATE jobs SET status = 'queued' WHERE status = 'dead'")
    migrate(folder, database)
    query(database, "UPDATE jobs SET status = 'running' WHERE status = 'queued'")
    back_up((backup := io.BytesIO()).write, None, database, with_built=True)
    restore(io.BytesIO(backup.getvalue()), tmp_path / "out", "", replace=False)
    assert sorted(rows(tmp_path / "out")) == sorted(rows(folder)) != []
