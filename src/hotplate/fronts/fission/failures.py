"""How each way for a call to fail is told, in Fission's terms."""

import json
import re
from collections.abc import Mapping
from typing import NamedTuple

from aiohttp import web

from hotplate.aio.supervision import Health
from hotplate.model.errors import CallError, Fault, Reason
from hotplate.web.problems import STATUSES, retry_header
from hotplate.web.request import Request

_ERROR_LINE = re.compile(r"^.*(?:Error|Exception|panic)\b.*$", re.MULTILINE)
_LONGEST_CAUSE = 500


class ErrorClass(NamedTuple):
    status: int
    component: str
    reason: str


CLIENT_LEFT = ErrorClass(499, "router", "client_disconnect")

_NOT_SPECIALIZED = ErrorClass(500, "executor", "specialization_failed")
_FUNCTION_ERROR = ErrorClass(500, "function", "function_error")
_CLASSES = {
    Reason.QUEUE_FULL: ErrorClass(429, "executor", "capacity_exceeded"),
    Reason.TIMEOUT: ErrorClass(504, "timeout", "function_timeout"),
    Reason.DEADLINE_EXCEEDED: ErrorClass(504, "timeout", "stream_max_duration"),
    Reason.SHUTTING_DOWN: ErrorClass(500, "executor", "executor_unavailable"),
    Reason.LOAD_FAILED: _NOT_SPECIALIZED,
    Reason.START_FAILED: _NOT_SPECIALIZED,
    Reason.START_TIMEOUT: _NOT_SPECIALIZED,
    Reason.CANCELLED: CLIENT_LEFT,
}


def classify(error: CallError, *, streams: bool = False) -> ErrorClass:
    reason = error.reason
    if streams and reason is Reason.TIMEOUT:
        return ErrorClass(504, "timeout", "stream_idle")
    if reason not in _CLASSES and reason.fault is Fault.CALLER:
        return ErrorClass(STATUSES[reason], "router", reason.value)
    return _CLASSES.get(reason, _FUNCTION_ERROR)


def router_response(
    error: CallError, error_class: ErrorClass, request: Request, request_id: str
) -> web.Response:
    trace = re.match(r"\w\w-([0-9a-f]{32})-", request.headers.get("traceparent", ""))
    document = {
        "component": error_class.component,
        "reason": error_class.reason,
        "requestId": request_id,
        "traceId": trace[1] if trace else "",
        "message": _with_cause(error),
    }
    headers = {"X-Fission-Component": error_class.component, "Hotplate-Error": error.reason.value}
    return web.Response(
        text=f"{json.dumps(document)}\n",
        status=error_class.status,
        content_type="application/json",
        headers=headers | retry_header(error),
    )


def executor_response(error: CallError) -> web.Response:
    """An error for Fission's router, which is trusted with all that the runtime has said."""
    text = f"{error.message}\n{error.detail}".strip()
    status = classify(error).status
    response = web.Response(text=f"{text}\n", status=status, headers=retry_header(error))
    if error.reason is Reason.SHUTTING_DOWN:
        response.force_close()  # so that the router's next try reaches the next server
    return response


def not_found(headers: Mapping[str, str] | None = None) -> web.Response:
    """A 404 in the words of Go's HTTP server."""
    return web.Response(status=404, text="404 page not found\n", headers=headers)


def wrong_method(headers: Mapping[str, str] | None = None) -> web.Response:
    return web.Response(status=405, text="405 method not allowed\n", headers=headers)


def probe_response(health: Health) -> web.Response:
    if problems := health.problems():
        return web.Response(status=503, text="".join(f"{each}\n" for each in problems))
    return web.Response()


def _with_cause(error: CallError) -> str:
    """The error's message, with what the runtime printed: a failed load answers a bare 500."""
    if error.reason is not Reason.LOAD_FAILED or not error.detail.strip():
        return error.message
    lines = _ERROR_LINE.findall(error.detail) or error.detail.strip().splitlines()
    cause = lines[-1].strip()[:_LONGEST_CAUSE]
    is_known = cause in error.message or _ERROR_LINE.match(error.message)
    return error.message if is_known else f"{error.message}: {cause}"
