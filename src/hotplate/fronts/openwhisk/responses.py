"""What an activation's response is, given what its runtime answered or how it failed."""

from enum import IntEnum

import msgspec
from msgspec import Raw, Struct

from hotplate.clients.openwhisk import Answer, Run
from hotplate.fronts.openwhisk.actions import Action
from hotplate.fronts.openwhisk.dialects import Dialect
from hotplate.fronts.openwhisk.message import EMPTY, decode_fields, whole_characters
from hotplate.model.errors import CallError, Fault, ImagePullError, NoExecutableError, Reason

_LONGEST_CAUSE = 500
_PLATFORM_REASONS = (Reason.SHUTTING_DOWN, Reason.START_FAILED)

_decode_any = msgspec.json.Decoder(Raw).decode


class StatusCode(IntEnum):
    SUCCESS = 0
    APPLICATION_ERROR = 1
    DEVELOPER_ERROR = 2
    SYSTEM_ERROR = 3


class Response(Struct):
    status: StatusCode
    result: Raw
    size: int | None = None
    """The size of the runtime's reply, if there was one."""
    error: str = ""
    timed_out: bool = False

    @classmethod
    def failure(cls, status: StatusCode, error: str | Raw, size: int | None = None) -> "Response":
        result = Raw(msgspec.json.encode({"error": error}))
        return cls(status, result, size, error if isinstance(error, str) else _as_text(error))

    @property
    def cause(self) -> str:
        return self.error[:_LONGEST_CAUSE]


def of_answer(answer: Answer, run: Run, dialect: Dialect, prefix_size: int) -> Response:
    texts, is_run = dialect.texts, bool(run.run_began)
    if answer.size > run.result_limit:
        prefix = answer.body[:prefix_size].decode(errors="ignore")
        text = texts.too_large.format(size=answer.size, limit=run.result_limit, prefix=prefix)
        status = StatusCode.APPLICATION_ERROR if is_run else StatusCode.DEVELOPER_ERROR
        return Response.failure(status, text, answer.size)
    text = answer.body.decode(errors="replace")
    size = _utf16_length(text) if dialect.sizes_in_characters else answer.size
    result, fields = _parse(whole_characters(answer.body if text.isascii() else text.encode()))
    error = fields.get("error") if fields else None
    if answer.status != 200:
        if error is not None and (not dialect.errors_are_strings or _is_a_message(error)):
            return Response.failure(StatusCode.DEVELOPER_ERROR, error, size)
        template = texts.run_refused if is_run else texts.init_refused
    elif error is not None and dialect.keeps_only_the_error:
        return Response.failure(StatusCode.APPLICATION_ERROR, error, size)
    elif fields is not None or (dialect.takes_arrays and bytes(result).startswith(b"[")):
        status = StatusCode.SUCCESS if error is None else StatusCode.APPLICATION_ERROR
        return Response(status, result, size)
    elif dialect.null_is_a_result and bytes(result) == b"null":
        return Response(StatusCode.SUCCESS, EMPTY, len(EMPTY))
    else:
        template = texts.invalid_result
    message = template.format(body=text, body_or_stop=f": {text}" if text else ".")
    return Response.failure(StatusCode.DEVELOPER_ERROR, message, size)


def of_failure(error: CallError, run: Run, action: Action, dialect: Dialect) -> Response:
    """A failed call's response. Status 3 marks the invoker unhealthy, so no user may cause it."""
    texts, reason = dialect.texts, error.reason
    if reason is Reason.TIMEOUT:
        text = texts.run_timeout if run.run_began else texts.init_timeout
        limit = run.timeout if run.run_began else run.init_timeout
        response = Response.failure(StatusCode.DEVELOPER_ERROR, text.format(round(limit * 1000)))
        response.timed_out = True
        return response
    if reason is Reason.OUT_OF_MEMORY:
        text = texts.out_of_memory
    elif (run.run_began or run.init_began) and reason not in _PLATFORM_REASONS:
        text = texts.exited_in_run if run.run_began else texts.exited_in_init
    elif action.image and isinstance(error, ImagePullError):
        text = texts.not_pulled.format(image=action.image)
    elif action.image and isinstance(error, NoExecutableError):
        text = texts.no_executable.format(image=action.image)
    elif action.image and (reason.fault is Fault.FUNCTION or reason is Reason.START_TIMEOUT):
        text = texts.exited_in_init
    else:
        return Response.failure(StatusCode.SYSTEM_ERROR, texts.not_provisioned)
    return Response.failure(StatusCode.DEVELOPER_ERROR, text)


def _utf16_length(text: str) -> int:
    """A text's length as Java counts it."""
    return len(text) if text.isascii() else len(text.encode("utf-16-le")) // 2


def _parse(body: bytes) -> tuple[Raw, dict[str, Raw] | None]:
    """A body's JSON, which is empty if it is not valid, and its fields if it is an object."""
    try:
        if body.lstrip().startswith(b"{"):
            return Raw(body), decode_fields(body)
        return _decode_any(body), None
    except (ValueError, RecursionError):
        return Raw(), None


def _is_a_message(error: Raw) -> bool:
    return bytes(error).startswith(b'"') and len(error) > 2


def _as_text(error: Raw) -> str:
    try:
        return msgspec.json.decode(error, type=str)
    except ValueError:
        return bytes(error).decode(errors="replace")
