"""What has to hold after the soak. Each check yields a line for each violation."""

import math
from collections import defaultdict
from datetime import datetime

from tests.soak.replicas.load import clock
from tests.soak.replicas.servers import LEASE
from tests.support.postgres import query

_SLACK = 2.0
"""Seconds for a busy machine to store an outcome, or to notice that a fault is over."""
_EXPIRY = 5 + 2 * LEASE
"""Seconds until a silent server's transaction has been ended, and its lease has run out."""


def is_near_a_fault(run, began, ended):
    return any(_overlaps(each, began - _EXPIRY, ended) for each in run.faults)


def _overlaps(fault, began, ended):
    return fault.began <= ended and began <= (fault.ended or math.inf) + _SLACK


def _was_harmed(run, replica, began, ended):
    own = (each for each in run.faults if each.replica in (replica, None))
    return any(_overlaps(each, began, ended) for each in own)


def accepted(run):
    return [each for each in run.postings if each.status == 202]


def scheduled(run):
    """By scheduled time, the ids of the background calls that ran for it."""
    jobs = defaultdict(list)
    for token in list(run.witness.runs):
        stamp, _, job = token.partition("/")
        if job:
            jobs[datetime.fromisoformat(stamp).timestamp()].append(job)
    return jobs


def backlog(run):
    unfinished = "SELECT id, status FROM jobs WHERE status != 'succeeded' AND accepted < %s"
    for job, status in query(run.postgres.url, unfinished, run.ended):
        yield f"{job} is {status}"


def outcomes(run):
    """Each accepted call has one outcome, from one of its runs, whichever server is asked."""
    for posting in accepted(run):
        seen = [posting.look(each) for each in run.serving]
        job = posting.outcome = posting.outcome or seen[0]
        if not job or job["status"] != "succeeded" or any(each != job for each in seen):
            yield f"{posting} ended as {job}, and the servers now say {seen}"
        elif not job["result"]["body"] == job["call"] in run.witness.runs[posting.token].values():
            yield f"{posting} has the result of no run, or of another than it names: {job}"


def schedule(run):
    """Each second made one call."""
    jobs = scheduled(run)
    for moment in range(math.ceil(min(jobs, default=run.began)), math.floor(run.ended)):
        if len(jobs[moment]) != 1:
            yield f"{clock(moment)} made the calls {jobs[moment]}"


def deploys(run):
    for resource in ("deploys", "secrets"):
        listed = [each.server.api(resource) for each in run.serving]
        if any(each != listed[0] for each in listed):
            yield f"the servers list different {resource}: {listed}"
    revisions = [
        {each["name"]: each["revision"] for each in replica.server.api("functions")}
        for replica in run.serving
    ]
    if any(each != revisions[0] for each in revisions):
        yield f"the servers serve different revisions: {revisions}"


def records(run):
    """Each direct call has one record. A kill may lose only those that were not yet written."""
    counts = dict(query(run.postgres.url, "SELECT id, count(*) FROM calls GROUP BY id"))
    yield from (f"{call} has {count} records" for call, count in counts.items() if count > 1)
    for call in run.calls:
        is_excused = call.replica.killed < math.inf and _was_harmed(
            run, call.replica, call.ended, call.ended + _SLACK
        )
        if call.status == 200 and call.id not in counts and not is_excused:
            yield f"no record of {call}"


def reruns(run):
    """A background call ran again only if its server was killed, stalled or lost the database."""
    postings = {each.token: each for each in run.postings}
    for token, runs in run.witness.runs.items():
        posting = postings.get(token)
        if not posting and "/" not in token:
            continue
        length = (posting.seconds if posting else 0) + _SLACK
        starts = [(run.replica_of(call), run.witness.began[call]) for call in runs.values()]
        unharmed = [
            f"at {clock(began)} on server {replica.number}"
            for replica, began in starts
            if not _was_harmed(run, replica, began, began + length)
        ]
        if len(unharmed) > 1:
            yield f"{token} ran {' and '.join(unharmed)}"


def refusals(run):
    """A background call or a change was refused only because of a fault."""
    for each in run.postings:
        was_lost = each.status is None and each.replica.killed <= each.ended
        was_away = each.status == 503 and _was_harmed(run, each.replica, each.sent, each.ended)
        if not (each.status == 202 or was_lost or was_away):
            yield str(each)
    for change in run.operator.changes:
        if change.refusal and not is_near_a_fault(run, change.sent, change.ended):
            yield f"{change}: {change.refusal}"


def direct(run):
    """A direct call ran once, and failed only if its own server was killed."""
    for call in run.calls:
        if call.status != 200 and not (call.status is None and call.replica.killed <= call.ended):
            yield str(call)
        if len(run.witness.runs.get(call.token, ())) > 1:
            yield f"it ran twice: {call}"


def log(run):
    for replica in run.replicas:
        yield from (f"server {replica.number}: {line}" for line in replica.complaints)


AT_REST = (backlog, outcomes, schedule, deploys, records)
"""These are asked again until they hold, while the servers still run."""
AFTERWARDS = (reruns, refusals, direct, log)
