"""One attempt at a background call, and what follows from how it went."""

import contextlib
import random
import time
from dataclasses import dataclass

from hotplate.engine.call import Call
from hotplate.model.background import Job, JobRequest, JobResult, JobStatus
from hotplate.model.errors import CallError, Fault, Reason
from hotplate.model.invocation import Invocation
from hotplate.model.units import format_size

FIRST_DELAY = 1.0
LONGEST_DELAY = 900.0

_NO_ROOM = (Reason.QUEUE_FULL, Reason.START_TIMEOUT, Reason.SHUTTING_DOWN)
"""These say nothing about the call, so they use up no attempt."""


@dataclass(frozen=True, slots=True)
class Outcome:
    result: JobResult | None = None
    error: CallError | None = None

    @property
    def counts(self) -> bool:
        return not (self.error and self.error.reason in _NO_ROOM)


def invocation_of(job: Job, request: JobRequest) -> Invocation:
    own = (
        (b"Hotplate-Background-Id", job.id.encode()),
        (b"Hotplate-Attempt", b"%d" % (job.attempts + 1)),
    )
    names = {name.lower() for name, _ in own}
    headers = [*(each for each in request.headers if each[0].lower() not in names), *own]
    query = request.query.decode(errors="surrogateescape")
    return Invocation(job.function, request.body, request.method, request.path, query, headers)


async def outcome_of(call: Call, largest: int) -> Outcome:
    try:
        reply = await call.result()
        body = bytearray(reply.body)
        if reply.stream:
            with contextlib.closing(reply.stream):
                async for chunk in reply.stream:
                    body += chunk
                    if len(body) > largest:
                        message = f"the reply is over the limit of {format_size(largest)}"
                        raise CallError(Reason.HANDLER_ERROR, message)
    except CallError as error:
        return Outcome(error=error)
    result = JobResult(reply.status, reply.headers, bytes(body))
    if reply.status >= 500 or reply.status == 429:
        return Outcome(result, CallError(Reason.HANDLER_ERROR, f"it answered {reply.status}"))
    return Outcome(result)


def conclude(job: Job, outcome: Outcome, retries: int) -> None:
    now, error = time.time(), outcome.error
    job.attempts += outcome.counts
    job.reason, job.cause = (error.reason.value, error.message) if error else ("", "")
    if error is None:
        job.status, job.ended = JobStatus.SUCCEEDED, now
    elif outcome.counts and (job.attempts > retries or error.reason.fault is Fault.CALLER):
        job.status, job.ended = JobStatus.DEAD, now
    else:
        delay = min(FIRST_DELAY * 2 ** min(max(job.attempts - 1, 0), 20), LONGEST_DELAY)
        # Calls that failed together should not all come back together.
        delay = max(delay * random.uniform(0.75, 1.25), error.retry_after or 0)
        job.status, job.due = JobStatus.QUEUED, now + delay
