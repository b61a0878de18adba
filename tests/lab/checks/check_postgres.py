import os
import subprocess


def check_a_table_keeps_a_row() -> None:
    script = "CREATE TEMP TABLE t (n int); INSERT INTO t VALUES (7); SELECT n FROM t"
    psql = f"{os.environ['LAB_POSTGRES_BIN']}/psql"
    found = subprocess.check_output([psql, os.environ["POSTGRES_URL"], "-qAtc", script], text=True)
    assert found.strip() == "7", found
