"""A database is copied whole while another process writes to it."""

import contextlib
import os
import sqlite3
import subprocess
import sys
import time
from pathlib import Path

import pytest

from hotplate.app.backups import live_sqlite
from hotplate.model.units import MIB
from tests.support.waiting import eventually

WRITER = """
import itertools, sqlite3, sys, time
turns = itertools.count()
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
    sql.execute("UPDATE rows SET round = round + 1 WHERE rowid % 40 = ? % 40", [next(turns)])
    if habit == "reconnects":
        sql.close()
        time.sleep(0.002)
        sql = connect()
"""


@pytest.mark.parametrize(
    ("mode", "habit"),
    [("wal", "stays"), ("wal", "reconnects"), ("delete", "stays"), ("wal", "keeps its lock")],
)
def test_each_copy_is_of_one_moment(tmp_path, monkeypatch, mode, habit):
    def slowly(source, target):
        """As a large file is copied, so that the writer has time to get in the way."""
        start = source.read(MIB)
        time.sleep(0.03)
        Path(target).write_bytes(start + source.read())

    monkeypatch.setattr(live_sqlite, "_copy_file", slowly)
    rounds = []

    def copy():
        live_sqlite.copy_database(folder, "db", tmp_path / "copy")
        with contextlib.closing(sqlite3.connect(tmp_path / "copy")) as sql:
            assert sql.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
            seen = [each for (each,) in sql.execute("SELECT round FROM rows ORDER BY rowid")]
        turns = (sum(seen) - 400) // 10
        assert seen == [1 + len(range(row % 40, turns, 40)) for row in range(1, 401)]
        rounds.append(turns)
        return len(set(rounds)) >= 5 or habit == "keeps its lock"

    command = [sys.executable, "-c", WRITER, tmp_path / "db", mode, habit]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as writer, contextlib.ExitStack() as end:
        end.callback(writer.kill)
        end.callback(os.close, folder := os.open(tmp_path, os.O_RDONLY))
        writer.stdout.readline()
        eventually(copy)
        assert writer.poll() is None
    assert rounds == sorted(rounds)
