"""Turns problem documents, and failures to reach a server, into `CallError`."""

import json
from enum import StrEnum
from http.client import HTTPResponse
from typing import cast

from hotplate.model.errors import CallError, Fault, Reason


class ClientReason(StrEnum):
    """The reasons that the client gives itself, where no server has given one."""

    UNREACHABLE = "unreachable"
    """Nothing was sent."""
    CONNECTION_LOST = "connection_lost"
    """The request may have been carried out."""
    UNEXPECTED_REPLY = "unexpected_reply"
    """What answered is not an admin port, or not one that does what was asked."""

    @property
    def fault(self) -> Fault:
        return Fault.PLATFORM

    def error(self, message: str) -> CallError:
        return CallError(cast(Reason, self), message)


class _UnknownReason(str):
    """A newer server's reason, with the members of a `Reason`."""

    fault: Fault

    @property
    def value(self) -> str:
        return str(self)


def read_problem(response: HTTPResponse) -> CallError:
    """The error in a response that has `Hotplate-Error`, even if its body is missing."""
    if response.headers.get("Hotplate-Port") == "functions":
        message = "that is the function port; --url takes the admin port"
        return ClientReason.UNEXPECTED_REPLY.error(message)
    try:
        problem = dict(json.loads(response.read()))
    except (ValueError, TypeError):
        problem = {}
    name = response.headers["Hotplate-Error"]
    try:
        reason = Reason(name)
    except ValueError:
        unknown = _UnknownReason(name)
        unknown.fault = next((f for f in Fault if f == problem.get("fault")), Fault.PLATFORM)
        reason = cast(Reason, unknown)
    wait = response.headers.get("Retry-After", "")
    message = str(problem.get("detail", response.reason))
    error = CallError(reason, message, retry_after=float(wait) if wait.isdecimal() else None)
    error.call_id = response.headers.get("Hotplate-Id")
    return error
