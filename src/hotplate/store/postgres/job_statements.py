"""The longer statements of `SharedJobStore`. Those with `unnest` take a list for each column."""

from hotplate.store.jobs import COLUMNS
from hotplate.store.postgres.notifications import notify

TOTALS = (
    "SELECT function, sum(count)::bigint, sum(size)::bigint FROM job_totals"
    " GROUP BY function HAVING sum(count) > 0"
)
NEXT_DUE = f"""
    SELECT function, due,
        EXISTS (SELECT FROM servers WHERE totals.function = ANY(functions))
        OR EXISTS (SELECT FROM versions WHERE function = totals.function AND is_current),
        EXISTS (
            SELECT FROM servers
            WHERE totals.function = ANY(functions) AND is_serving AND lease > now() AND id != ?
        )
    FROM ({TOTALS}) AS totals, LATERAL (
        SELECT due FROM jobs WHERE status = 'queued' AND function = totals.function
        ORDER BY due LIMIT 1
    ) AS next
"""
ADD = f"""
    WITH new ({COLUMNS}, idempotency_key, fingerprint, request) AS (
        SELECT * FROM unnest(
            ?::text[], ?::text[], ?::float8[], ?::bigint[], ?::float8[], ?::text[], ?::integer[],
            ?::float8[], ?::text[], ?::text[], ?::text[], ?::text[], ?::text[], ?b::bytea[]
        )
    ), job AS (
        INSERT INTO jobs ({COLUMNS}, idempotency_key, fingerprint)
        SELECT {COLUMNS}, idempotency_key, fingerprint FROM new
        ORDER BY idempotency_key  -- so that servers wait for each other's keys in one order
        ON CONFLICT (idempotency_key) WHERE idempotency_key IS NOT NULL DO NOTHING RETURNING id
    )
    INSERT INTO requests SELECT id, request FROM new JOIN job USING (id)
    RETURNING id, {notify("queued")}::text
"""
CLAIM = f"""
    UPDATE jobs SET status = 'running', epoch = epoch + 1, lease = now() + ? * interval '1s'
    WHERE id = ANY(ARRAY(
        SELECT next.id FROM unnest(?::text[], ?::integer[]) AS wanted (name, count), LATERAL (
            SELECT id FROM jobs
            WHERE status = 'queued' AND function = wanted.name AND due <= ? AND id != ALL(?)
            ORDER BY due LIMIT wanted.count FOR UPDATE SKIP LOCKED
        ) AS next
    )) RETURNING epoch, {COLUMNS}
"""
SETTLE = """
    WITH new (id, epoch, due, status, attempts, ended, call, reason, cause, result) AS (
        SELECT * FROM unnest(
            ?::text[], ?::bigint[], ?::float8[], ?::text[], ?::integer[], ?::float8[], ?::text[],
            ?::text[], ?::text[], ?b::bytea[]
        )
    ), job AS (
        UPDATE jobs SET epoch = new.epoch + 1, lease = NULL,
            (due, status, attempts, ended, call, reason, cause) =
            (new.due, new.status, new.attempts, new.ended, new.call, new.reason, new.cause)
        FROM new WHERE jobs.id = new.id AND jobs.epoch = new.epoch
        RETURNING new.id, new.epoch, new.status, new.result
    ), no_request AS (
        DELETE FROM requests WHERE id = ANY(ARRAY(SELECT id FROM job WHERE status = 'succeeded'))
    ), no_result AS (
        DELETE FROM results WHERE id = ANY(ARRAY(SELECT id FROM job WHERE result IS NULL))
    ), result AS (
        INSERT INTO results SELECT id, result FROM job WHERE result IS NOT NULL
        ON CONFLICT (id) DO UPDATE SET result = excluded.result
    )
    SELECT id, epoch FROM job
"""
_DROP_RESULT = "DELETE FROM results USING job WHERE results.id = job.id"
CANCEL = f"""
    WITH job AS (
        UPDATE jobs SET status = 'cancelled', ended = ?, epoch = epoch + 1, lease = NULL
        WHERE id = ? AND status NOT IN ('succeeded', 'cancelled') RETURNING *
    ), request AS (DELETE FROM requests USING job WHERE requests.id = job.id),
    result AS ({_DROP_RESULT})
    SELECT {notify("cancelled")}::text, {COLUMNS} FROM job
"""
SEND_AGAIN = f"""
    WITH job AS (
        UPDATE jobs SET status = 'queued', attempts = 0, due = ?, ended = NULL
        WHERE id = ? AND status = 'dead' RETURNING *
    ), result AS ({_DROP_RESULT})
    SELECT {notify("queued")}::text, {COLUMNS} FROM job
"""
CLAIMED = "(id, epoch) IN (SELECT * FROM unnest(?::text[], ?::bigint[]))"
REQUEUE = f"""
    WITH job AS (
        UPDATE jobs SET status = 'queued', lease = NULL WHERE id = ANY(ARRAY(
            SELECT id FROM jobs WHERE status = 'running' AND {{which}} FOR UPDATE SKIP LOCKED
        )) RETURNING id
    )
    SELECT id, {notify("queued")}::text FROM job
"""
