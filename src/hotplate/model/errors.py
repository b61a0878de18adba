"""How a call can fail, and whose fault each failure is."""

from enum import StrEnum


class Fault(StrEnum):
    CALLER = "caller"
    FUNCTION = "function"
    PLATFORM = "platform"


class Reason(StrEnum):
    BAD_REQUEST = "bad_request"
    UNAUTHORIZED = "unauthorized"
    NOT_FOUND = "not_found"
    CONFLICT = "conflict"
    FORBIDDEN = "forbidden"
    KEY_REUSED = "key_reused"
    TOO_LARGE = "too_large"
    STALLED = "stalled"
    CANCELLED = "cancelled"
    DEADLINE_EXCEEDED = "deadline_exceeded"

    HANDLER_ERROR = "handler_error"
    CRASHED = "crashed"
    OUT_OF_MEMORY = "out_of_memory"
    LOAD_FAILED = "load_failed"
    TIMEOUT = "timeout"

    QUEUE_FULL = "queue_full"
    START_FAILED = "start_failed"
    START_TIMEOUT = "start_timeout"
    SHUTTING_DOWN = "shutting_down"
    SANDBOX_LOST = "sandbox_lost"
    NOT_STORED = "not_stored"
    STATELESS = "stateless"

    @property
    def fault(self) -> Fault:
        return next(fault for fault, reasons in _REASONS.items() if self in reasons)


_REASONS = {
    Fault.CALLER: {
        Reason.BAD_REQUEST,
        Reason.UNAUTHORIZED,
        Reason.NOT_FOUND,
        Reason.CONFLICT,
        Reason.FORBIDDEN,
        Reason.KEY_REUSED,
        Reason.TOO_LARGE,
        Reason.STALLED,
        Reason.CANCELLED,
        Reason.DEADLINE_EXCEEDED,
    },
    Fault.FUNCTION: {
        Reason.HANDLER_ERROR,
        Reason.CRASHED,
        Reason.OUT_OF_MEMORY,
        Reason.LOAD_FAILED,
        Reason.TIMEOUT,
    },
    Fault.PLATFORM: {
        Reason.QUEUE_FULL,
        Reason.START_FAILED,
        Reason.START_TIMEOUT,
        Reason.SHUTTING_DOWN,
        Reason.SANDBOX_LOST,
        Reason.NOT_STORED,
        Reason.STATELESS,
    },
}


def _storable(text: str) -> str:
    """File names and headers can hold bytes that are not UTF-8, which SQLite and JSON refuse."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


class CallError(Exception):
    """The named end of a call that has no result.

    `message` may be shown to the caller. `detail` (a traceback, last output) is for the operator.
    """

    def __init__(
        self, reason: Reason, message: str, detail: str = "", retry_after: float | None = None
    ) -> None:
        self.reason = reason
        self.message = _storable(message)
        self.detail = _storable(detail)
        super().__init__(self.message)
        self.retry_after = retry_after

    def copy(self) -> "CallError":
        """An exception collects a traceback each time it is raised, so calls never share one."""
        return CallError(self.reason, self.message, self.detail, self.retry_after)


class SetupError(Exception):
    """Something the operator has to put right. The message says what and, if it can, how."""
