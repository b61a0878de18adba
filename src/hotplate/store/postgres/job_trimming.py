"""Keeps finished background calls within their age and size. Everything here blocks.

Servers trim at the same time, so each passes over the rows that another has locked.
"""

from hotplate.store.jobs import FINISHED, SIZES
from hotplate.store.postgres.connection import Connection
from hotplate.store.sqlite import Sql, number

_AT_ONCE = 1000
_LONGEST_SCAN = 300.0
_SHRINKING_LOCK = 0x686F746A
_DELETE = """
    WITH job AS (DELETE FROM jobs WHERE id = ANY(ARRAY({ids})) RETURNING id),
    result AS (DELETE FROM results USING job WHERE results.id = job.id)
    SELECT count(*) FROM job
"""


def merge_totals(sql: Sql) -> None:
    """Takes over other sessions' running totals, or there would be rows for each that ever was."""
    sql.execute(
        """
        WITH other AS (
            DELETE FROM job_totals WHERE (function, session) IN (
                SELECT function, session FROM job_totals WHERE session != pg_backend_pid()
                FOR UPDATE SKIP LOCKED
            ) RETURNING *
        )
        INSERT INTO job_totals AS total
        SELECT function, pg_backend_pid(), sum(count), sum(size) FROM other GROUP BY function
        ON CONFLICT (function, session)
        DO UPDATE SET count = total.count + excluded.count, size = total.size + excluded.size;
        DELETE FROM job_totals WHERE session = pg_backend_pid() AND count = 0 AND size = 0
        """
    )


def expire(sql: Sql, before: float) -> int:
    """Deletes some of the jobs that finished before a time, and says how many."""
    ids = (
        f"SELECT id FROM jobs WHERE {FINISHED} AND ended < ?"
        f" LIMIT {_AT_ONCE} FOR UPDATE SKIP LOCKED"
    )
    return number(sql, _DELETE.format(ids=ids), before)


def size_on_disk(sql: Sql) -> int:
    """With the space that is free for reuse, so only a larger size calls for `shrink`."""
    sizes = (f"pg_total_relation_size('{each}')" for each in ("jobs", "requests", "results"))
    return number(sql, f"SELECT {' + '.join(sizes)}")


def shrink(sql: Connection, max_size: int) -> None:
    """Deletes the oldest results of the functions that hold the most, until all jobs fit."""
    if not number(sql, f"SELECT pg_try_advisory_xact_lock({_SHRINKING_LOCK})"):
        return
    finished = f"FROM jobs LEFT JOIN results USING (id) WHERE {FINISHED}"
    query = f"SELECT function, sum({SIZES}) {finished} GROUP BY function ORDER BY 2"
    held = sql.execute(query, timeout=_LONGEST_SCAN).fetchall()
    room = max_size - number(sql, "SELECT sum(size) FROM job_totals")
    newer = f"SELECT id, sum({SIZES}) OVER (ORDER BY ended DESC, id) AS total {finished}"
    ids = f"SELECT id FROM ({newer} AND function = ?) AS newer WHERE total > ?"
    for index, (function, size) in enumerate(held):
        share = max(room, 0) // (len(held) - index)
        if size > share:
            sql.execute(_DELETE.format(ids=ids), [function, share], timeout=_LONGEST_SCAN)
        room -= min(size, share)
