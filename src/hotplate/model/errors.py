"""How a call can fail, and whose fault each failure is."""

import copy
from enum import StrEnum
from typing import Self


class Fault(StrEnum):
    CALLER = "caller"
    FUNCTION = "function"
    PLATFORM = "platform"


class Reason(StrEnum):
    BAD_REQUEST = "bad_request", Fault.CALLER
    UNAUTHORIZED = "unauthorized", Fault.CALLER
    NOT_FOUND = "not_found", Fault.CALLER
    CONFLICT = "conflict", Fault.CALLER
    FORBIDDEN = "forbidden", Fault.CALLER
    KEY_REUSED = "key_reused", Fault.CALLER
    TOO_LARGE = "too_large", Fault.CALLER
    STALLED = "stalled", Fault.CALLER
    CANCELLED = "cancelled", Fault.CALLER
    DEADLINE_EXCEEDED = "deadline_exceeded", Fault.CALLER

    HANDLER_ERROR = "handler_error", Fault.FUNCTION
    CRASHED = "crashed", Fault.FUNCTION
    OUT_OF_MEMORY = "out_of_memory", Fault.FUNCTION
    LOAD_FAILED = "load_failed", Fault.FUNCTION
    TIMEOUT = "timeout", Fault.FUNCTION

    QUEUE_FULL = "queue_full", Fault.PLATFORM
    START_FAILED = "start_failed", Fault.PLATFORM
    START_TIMEOUT = "start_timeout", Fault.PLATFORM
    SHUTTING_DOWN = "shutting_down", Fault.PLATFORM
    SANDBOX_LOST = "sandbox_lost", Fault.PLATFORM
    NOT_STORED = "not_stored", Fault.PLATFORM
    STATELESS = "stateless", Fault.PLATFORM

    _fault: Fault

    def __new__(cls, value: str, fault: Fault = Fault.PLATFORM) -> Self:
        reason = str.__new__(cls, value)
        reason._value_, reason._fault = value, fault
        return reason

    @property
    def fault(self) -> Fault:
        return self._fault


def _storable(text: str) -> str:
    """File names and headers can hold bytes that are not UTF-8, which SQLite and JSON refuse."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


class CallError(Exception):
    """The named end of a call that has no result.

    `message` may be shown to the caller. `detail` (a traceback, last output) is for the operator.
    """

    call_id: str | None = None
    """The id of the call's record, if the server has told a client of one."""

    def __init__(
        self, reason: Reason, message: str, detail: str = "", retry_after: float | None = None
    ) -> None:
        self.reason = reason
        self.message = _storable(message)
        self.detail = _storable(detail)
        super().__init__(self.message)
        self.retry_after = retry_after

    def __reduce__(self) -> tuple[object, ...]:
        """Copies and pickles skip `__init__`, whose arguments differ between subclasses."""
        return _rebuild, (type(self), self.args), self.__dict__

    @property
    def fault(self) -> Fault:
        return self.reason.fault

    def copy(self) -> Self:
        """An exception collects a traceback each time it is raised, so calls never share one."""
        return copy.copy(self)


def _rebuild(kind: type[CallError], args: tuple[object, ...]) -> CallError:
    return kind.__new__(kind, *args)


class ImagePullError(CallError):
    """A function's image cannot be looked up or pulled, or the backend runs no images."""


class IndexUnreachableError(CallError):
    """An install has failed through no fault of its manifest."""


class NoExecutableError(CallError):
    """A function's program is missing or not executable, or its image names none."""


class SetupError(Exception):
    """Something the operator has to put right. The message says what and, if it can, how."""
