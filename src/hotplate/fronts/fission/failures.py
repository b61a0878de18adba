"""How each way for a call to fail is told, in Fission's terms."""

import json
import re
from collections.abc import Mapping
from typing import NamedTuple

from aiohttp import web

from hotplate.aio.supervision import Health
from hotplate.model.errors import CallError, Fault, Reason
from hotplate.web.problems import STATUSES, retry_header

_COMPLAINT = re.compile(r"^.*(?:Error|Exception|panic)\b.*$", re.MULTILINE)
_LONGEST_CAUSE = 500


class Verdict(NamedTuple):
    status: int
    component: str
    reason: str


_NOT_SPECIALIZED = Verdict(500, "executor", "specialization_failed")
_FUNCTION_ERROR = Verdict(500, "function", "function_error")
_VERDICTS = {
    Reason.QUEUE_FULL: Verdict(429, "executor", "capacity_exceeded"),
    Reason.TIMEOUT: Verdict(504, "timeout", "function_timeout"),
    Reason.DEADLINE_EXCEEDED: Verdict(504, "timeout", "stream_max_duration"),
    Reason.SHUTTING_DOWN: Verdict(500, "executor", "executor_unavailable"),
    Reason.LOAD_FAILED: _NOT_SPECIALIZED,
    Reason.START_FAILED: _NOT_SPECIALIZED,
    Reason.START_TIMEOUT: _NOT_SPECIALIZED,
    Reason.CANCELLED: Verdict(499, "router", "client_disconnect"),
}


def verdict_on(error: CallError, *, streams: bool = False) -> Verdict:
    reason = error.reason
    if streams and reason is Reason.TIMEOUT:
        return Verdict(504, "timeout", "stream_idle")
    if reason not in _VERDICTS and reason.fault is Fault.CALLER:
        return Verdict(STATUSES[reason], "router", reason.value)
    return _VERDICTS.get(reason, _FUNCTION_ERROR)


def for_a_client(
    error: CallError, verdict: Verdict, request: web.BaseRequest, request_id: str
) -> web.Response:
    trace = re.match(r"\w\w-([0-9a-f]{32})-", request.headers.get("traceparent", ""))
    document = {
        "component": verdict.component,
        "reason": verdict.reason,
        "requestId": request_id,
        "traceId": trace[1] if trace else "",
        "message": _with_cause(error),
    }
    headers = {"X-Fission-Component": verdict.component, "Hotplate-Error": error.reason.value}
    return web.Response(
        text=f"{json.dumps(document)}\n",
        status=verdict.status,
        content_type="application/json",
        headers=headers | retry_header(error),
    )


def for_a_router(error: CallError) -> web.Response:
    """It is one of Fission's own parts, so it gets all that the runtime has said."""
    text = f"{error.message}\n{error.detail}".strip()
    status = verdict_on(error).status
    return web.Response(text=f"{text}\n", status=status, headers=retry_header(error))


def not_found(headers: Mapping[str, str] | None = None) -> web.Response:
    """In the words of Go's HTTP server, like `wrong_method`."""
    return web.Response(status=404, text="404 page not found\n", headers=headers)


def wrong_method(headers: Mapping[str, str] | None = None) -> web.Response:
    return web.Response(status=405, text="405 method not allowed\n", headers=headers)


def for_a_probe(health: Health) -> web.Response:
    if problems := health.problems():
        return web.Response(status=503, text="".join(f"{each}\n" for each in problems))
    return web.Response()


def _with_cause(error: CallError) -> str:
    """A runtime answers a failed load with a bare 500, and prints why."""
    said = _COMPLAINT.findall(error.detail) or error.detail.strip().splitlines()
    cause = said[-1].strip()[:_LONGEST_CAUSE] if said and error.reason is Reason.LOAD_FAILED else ""
    is_known = cause in error.message or _COMPLAINT.match(error.message)
    return error.message if is_known else f"{error.message}: {cause}"
