"""Checks what callers saw against the faults, the witness and the server's records.

Each check yields a line for each violation.
"""

from collections import Counter

from hotplate.model.errors import Fault, Reason

_NEVER_RAN = {"queue_full", "start_failed", "start_timeout", "load_failed"}
_DEATHS = {"crashed", "sandbox_lost"}
_FUNCTION_FAULTS = {each.value for each in Reason if each.fault is Fault.FUNCTION}
_AFTERMATH = 80.0
"""For how long a fault can explain an error: until it is noticed, and starts have backed off."""
_DYING = 5.0
"""For how long the sandboxes of a zygote that was killed may still be given calls."""


def answers(run):
    """The right reply, or an error that something we did explains."""
    for attempt in run.attempts:
        if (
            attempt.outcome in ("lost", "cut short")
            and run.lives[attempt.life].killed < attempt.ended
        ):
            continue
        outcome = attempt.outcome
        if outcome == "cut short":  # which is all that HTTP can say, so the record has to say why
            record = run.records.get(attempt.id)
            if record is None and not _must_be_recorded(run, attempt):
                continue
            outcome = record["outcome"] if record and record["outcome"] != "ok" else outcome
        if not _is_explained(run, attempt, outcome):
            yield f"{attempt}" + (f", recorded as {outcome}" if outcome != attempt.outcome else "")


def _is_explained(run, attempt, outcome):
    recent = [
        each
        for each in run.faults
        if each.began < attempt.ended and attempt.sent < each.ended + _AFTERMATH
        if each.kind != "take descriptors"  # which may delay a call, but excuses no error
    ]
    if attempt.function == "fragile" and outcome in {*_DEATHS, "timeout", "out_of_memory"}:
        return True
    if outcome in _DEATHS and attempt.sandbox:
        return any(
            attempt.sent < each.ended + _DYING
            if each.kind == "kill zygote"
            else each.sandbox == attempt.sandbox
            for each in recent
        )
    if outcome in {*_DEATHS, "load_failed"}:  # of the sandbox that it was waiting for
        return any(each.kind != "kill server" for each in recent)
    return {
        "ok": attempt.deed in ("echo", "stream", "swell", "flood", "multiply"),
        "queue_full": f"{attempt.function} has used its share" in attempt.said,
        "hung up": True,
        "deadline_exceeded": attempt.deadline is not None,
        "handler_error": attempt.deed == "raise" and "as ordered" in attempt.said,
        "start_failed": bool(recent),
    }.get(outcome, False)


def runs(run):
    """Once at most, once if it was answered, and never if the error says so."""
    for attempt in run.attempts:
        count = len(run.witness.runs.get(attempt.token, ()))
        least = int(attempt.outcome in ("ok", "handler_error"))
        if not least <= count <= int(attempt.outcome not in _NEVER_RAN):
            yield f"it ran {count} times: {attempt}"


def records(run):
    """One for each call, which says what its caller was told, and none besides."""
    unclaimed, nameless = dict(run.records), Counter()
    for attempt in run.attempts:
        inside = set(run.witness.runs.get(attempt.token, {}).values()) - {None}
        ids = inside | ({attempt.id} - {None})
        if len(ids) > 1:
            yield f"the function was given the id {min(inside)}: {attempt}"
        elif not ids:
            nameless[attempt.function] += 1
        elif record := unclaimed.pop(ids.pop(), None):
            if not _agrees(attempt, record):
                yield f"recorded as {record['outcome']} in {record['sandbox']}: {attempt}"
        elif _must_be_recorded(run, attempt):
            yield f"no record: {attempt}"
    extra = Counter(each["function"] for each in unclaimed.values())
    for function, count in (extra - nameless).items():
        yield f"{count} records of {function} that are of no call"


def _must_be_recorded(run, attempt):
    """A kill loses what was not yet written. A call that its caller gave up may have run on."""
    life = run.lives[attempt.life]
    gave_up = attempt.outcome == "hung up" or attempt.deadline is not None
    return life is run.lives[-1] or (attempt.ended < life.flushed and not gave_up)


def _agrees(attempt, record):
    if record["function"] != attempt.function or attempt.sandbox not in (None, record["sandbox"]):
        return False
    if attempt.outcome == "deadline_exceeded" and record["outcome"] in _FUNCTION_FAULTS:
        return True  # it went on to do worse
    return attempt.outcome in (record["outcome"], "hung up", "cut short", "lost", "wrong")
