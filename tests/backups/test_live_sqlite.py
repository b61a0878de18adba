"""A database is copied whole while another process writes to it."""

import contextlib
import os
import sqlite3
import subprocess
import sys

import pytest

from hotplate.app.backups.live_sqlite import copy_database
from tests.support.waiting import eventually

WRITER = """
import sqlite3, sys, time
file, mode, habit = sys.argv[1:]
def connect():
    sql = sqlite3.connect(file, timeout=60, isolation_level=None)
    sql.executescript("PRAGMA synchronous = OFF; PRAGMA wal_autocheckpoint = 50; PRAGMA cache_size = 9")
    return sql
sql = connect()
sql.executescript(f'''
    PRAGMA locking_mode = {"EXCLUSIVE" if habit == "keeps its lock" else "NORMAL"};
    PRAGMA journal_mode = {mode};
    CREATE TABLE rows AS WITH RECURSIVE n(i) AS (SELECT 1 UNION SELECT i + 1 FROM n LIMIT 400)
    SELECT 1 AS round, randomblob(3000) AS padding FROM n;
''')
print(flush=True)
while True:
    time.sleep(600 if habit == "keeps its lock" else 0.002)
    sql.execute("UPDATE rows SET round = round + 1")
    if habit == "reconnects":
        sql.close()
        time.sleep(0.002)
        sql = connect()
"""


@pytest.mark.parametrize(
    ("mode", "habit"),
    [("wal", "stays"), ("wal", "reconnects"), ("delete", "stays"), ("wal", "keeps its lock")],
)
def test_each_copy_is_of_one_moment(tmp_path, mode, habit):
    rounds = []

    def copy():
        copy_database(folder, "db", tmp_path / "copy")
        with contextlib.closing(sqlite3.connect(tmp_path / "copy")) as sql:
            assert sql.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
            [(seen, count)] = sql.execute("SELECT round, count(*) FROM rows GROUP BY 1")
        assert count == 400
        rounds.append(seen)
        return len(rounds) >= 10 and (len(set(rounds)) >= 10 or habit == "keeps its lock")

    command = [sys.executable, "-c", WRITER, tmp_path / "db", mode, habit]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as writer, contextlib.ExitStack() as end:
        end.callback(writer.kill)
        end.callback(os.close, folder := os.open(tmp_path, os.O_RDONLY))
        writer.stdout.readline()
        eventually(copy)
        assert writer.poll() is None
    assert rounds == sorted(rounds)
