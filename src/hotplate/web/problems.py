"""Errors as RFC 9457 problem documents."""

import json
import math
from collections.abc import Collection
from http import HTTPStatus

from aiohttp import web

from hotplate.model.errors import CallError, Reason

CONTENT_TYPE = "application/problem+json"

STATUSES = {
    Reason.BAD_REQUEST: 400,
    Reason.CANCELLED: 400,  # nobody is left to read it
    Reason.UNAUTHORIZED: 401,
    Reason.FORBIDDEN: 403,
    Reason.NOT_FOUND: 404,
    Reason.STALLED: 408,
    Reason.CONFLICT: 409,
    Reason.TOO_LARGE: 413,
    Reason.KEY_REUSED: 422,
    Reason.QUEUE_FULL: 429,
    Reason.HANDLER_ERROR: 500,
    Reason.STATELESS: 501,
    Reason.CRASHED: 502,
    Reason.OUT_OF_MEMORY: 502,
    Reason.LOAD_FAILED: 502,
    Reason.START_FAILED: 503,
    Reason.START_TIMEOUT: 503,
    Reason.SHUTTING_DOWN: 503,
    Reason.SANDBOX_LOST: 503,
    Reason.NOT_STORED: 503,
    Reason.TIMEOUT: 504,
    Reason.DEADLINE_EXCEEDED: 504,
}


def wrong_method(message: str, allowed: Collection[str]) -> web.Response:
    response = problem(CallError(Reason.BAD_REQUEST, message), status=405)
    response.headers["Allow"] = ", ".join(sorted({*allowed, *(["HEAD"] * ("GET" in allowed))}))
    return response


def retry_header(error: CallError) -> dict[str, str]:
    seconds = error.retry_after
    return {} if seconds is None else {"Retry-After": str(max(math.ceil(seconds), 1))}


def problem(error: CallError, call_id: str | None = None, *, status: int = 0) -> web.Response:
    status = status or STATUSES[error.reason]
    document = {
        "type": "about:blank",
        "title": HTTPStatus(status).phrase,
        "status": status,
        "detail": error.message,
        "fault": error.reason.fault,
        "reason": error.reason,
    }
    if call_id:
        document["id"] = call_id
    headers = {"Content-Type": CONTENT_TYPE, "Hotplate-Error": error.reason.value}
    headers |= retry_header(error)
    if error.reason is Reason.UNAUTHORIZED:
        headers["WWW-Authenticate"] = "Bearer"
    return web.Response(body=f"{json.dumps(document)}\n".encode(), status=status, headers=headers)
