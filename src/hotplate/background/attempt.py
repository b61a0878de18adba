"""One attempt at a background call, and what follows from how it went."""

import asyncio
import contextlib
import io
import time
from dataclasses import dataclass

from hotplate.engine.call import Call
from hotplate.engine.status import Status
from hotplate.model.background import Job, JobRequest, JobResult, JobStatus
from hotplate.model.backoff import Backoff
from hotplate.model.budget import Claim
from hotplate.model.errors import CallError, Fault, Reason
from hotplate.model.invocation import BodyStream, Invocation
from hotplate.model.units import format_size

FIRST_DELAY = 1.0
LONGEST_DELAY = 900.0
_BACKOFF = Backoff(1.25 * FIRST_DELAY, 1.25 * LONGEST_DELAY, jitter=0.4)
"""Each delay lies within a quarter of its nominal length, on either side."""

LARGEST_FAILURE = 4096
"""The most bytes kept of a failed attempt. The backlog reserves this much for each call."""

_LONGEST_CAUSE = 500
_NEVER_TRIED = (Reason.QUEUE_FULL, Reason.SHUTTING_DOWN, Reason.NOT_STORED)


@dataclass(frozen=True, slots=True)
class AttemptOutcome:
    result: JobResult | None = None
    error: CallError | None = None
    counts: bool = True
    """Whether an attempt is used up. If not, the function's other calls would fare no better."""


def invocation_of(job: Job, request: JobRequest) -> Invocation:
    own = (
        (b"Hotplate-Background-Id", job.id.encode()),
        (b"Hotplate-Attempt", b"%d" % (job.attempts + 1)),
    )
    names = {name.lower() for name, _ in own}
    headers = [*(each for each in request.headers if each[0].lower() not in names), *own]
    query = request.query.decode(errors="surrogateescape")
    return Invocation(job.function, request.body, request.method, request.path, query, headers)


async def outcome_of(
    call: Call, status: Status, largest: int, overdraft: asyncio.Lock
) -> AttemptOutcome:
    """Awaits a call that is just submitted. A reply that outgrows its claim takes `overdraft`."""
    was_refused = call.answer.done()
    try:
        reply = await call.result()
        body = reply.body
        if reply.stream:
            with contextlib.closing(reply.stream):
                body = await _collect(reply.stream, largest, call.invocation.claim, overdraft)
    except CallError as error:
        is_backing_off = was_refused and error.retry_after is not None
        is_crowded = error.reason is Reason.START_TIMEOUT and status.instances(call.record.function)
        counts = not (is_backing_off or is_crowded or error.reason in _NEVER_TRIED)
        return AttemptOutcome(error=error, counts=counts)
    result = JobResult(reply.status, reply.headers, body)
    if reply.status >= 500 or reply.status == 429:
        fits = len(body) + len(str(reply.headers)) <= LARGEST_FAILURE - 2 * _LONGEST_CAUSE
        failure = CallError(Reason.HANDLER_ERROR, f"it answered {reply.status}")
        return AttemptOutcome(result if fits else None, failure)
    return AttemptOutcome(result)


async def _collect(
    stream: BodyStream, largest: int, claim: Claim | None, overdraft: asyncio.Lock | None
) -> bytes:
    """Reads a streamed reply. One per function may pass its share, or none might ever end."""
    body = io.BytesIO()
    async with contextlib.AsyncExitStack() as stack:
        async for chunk in stream:
            if body.tell() + len(chunk) > largest:
                message = f"the reply is over the limit of {format_size(largest)}"
                raise CallError(Reason.HANDLER_ERROR, message)
            if claim and not claim.take(len(chunk)):
                claim.charge(len(chunk))
                if overdraft:
                    await stack.enter_async_context(overdraft)
                    overdraft = None
            body.write(chunk)
    return body.getvalue()


def apply_outcome(job: Job, outcome: AttemptOutcome, retries: int) -> None:
    now, error = time.time(), outcome.error
    job.attempts += outcome.counts
    job.reason = error.reason.value if error else ""
    job.cause = error.message[:_LONGEST_CAUSE] if error else ""
    if error is None:
        job.status, job.ended = JobStatus.SUCCEEDED, now
    elif outcome.counts and (job.attempts > retries or error.reason.fault is Fault.CALLER):
        job.status, job.ended = JobStatus.DEAD, now
    else:
        delay = max(_BACKOFF.delay(job.attempts), error.retry_after or 0)
        job.status, job.due = JobStatus.QUEUED, now + delay
