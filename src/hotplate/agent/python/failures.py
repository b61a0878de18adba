"""Describes an exception to the server."""

from __future__ import annotations

import errno
import json
import os
import traceback
from typing import Callable

from .. import frames
from .request import InvalidJSON

_AGENT = os.path.dirname(os.path.dirname(__file__)) + os.sep
_LONGEST_TEXT = 70_000
_READ_ONLY = (
    "; a function's folder is read-only, so name this path in `writable`, or in `mounts` to keep it"
)

ran_out_of_memory: Callable[[], bool] = bool
"""Whether there has been an OOM kill. It is replaced where a sandbox can see its own cgroup."""

debugger_ended = "pdb got no input: there is a prompt only under `hotplate run`, on a terminal"
"""What `BdbQuit` means. It is replaced where there is a terminal."""


class Failure(Exception):
    """An error that needs no traceback: its message says it all."""


class Killed(Failure):
    """A process was killed. That may have been for its memory."""


class BadRequest(Failure):
    """The caller is at fault."""


class NoExecutable(Failure):
    """The function's program is missing or not executable."""


def code_of(error: BaseException) -> bytes:
    """The body of a FAILED frame, for what its reason does not tell apart."""
    return frames.NO_EXECUTABLE if isinstance(error, NoExecutable) else b""


def describe(error: BaseException, reason: str) -> bytes:
    """The meta part of a FAILED frame."""
    if isinstance(error, Failure):
        message, detail = str(error), ""
        if isinstance(error, Killed):
            reason = "out_of_memory" if ran_out_of_memory() else "crashed"
        elif isinstance(error, BadRequest):
            reason = "bad_request"
    elif _is_from_debugger(error):
        message, detail = debugger_ended, ""
    elif isinstance(error, InvalidJSON):
        reason, message, detail = "bad_request", f"the body is not valid JSON: {error}", ""
    else:
        report = traceback.TracebackException.from_exception(error)
        report.stack[:] = [
            frame
            for frame in report.stack
            if not frame.filename.startswith((_AGENT, "<frozen importlib"))
        ]
        message, detail = _summary(error), "".join(report.format())
        if isinstance(error, OSError) and error.errno == errno.EROFS:
            message += _READ_ONLY
        if isinstance(error, MemoryError):
            reason = "out_of_memory"
    if len(detail) > _LONGEST_TEXT:
        # Whole lines, so that the server can still recognise any secret in them.
        detail = detail[-_LONGEST_TEXT:].partition("\n")[2]
    texts = (text.encode("utf-8", "replace").decode() for text in (message[:_LONGEST_TEXT], detail))
    return json.dumps([reason, *texts], ensure_ascii=False).encode()


def _is_from_debugger(error: BaseException) -> bool:
    """From Python 3.14, pdb quits by `sys.exit`."""
    if isinstance(error, SystemExit):
        modules = [f.f_globals.get("__name__") for f, _ in traceback.walk_tb(error.__traceback__)]
        return modules[-1:] == ["pdb"]
    return (type(error).__module__, type(error).__name__) == ("bdb", "BdbQuit")


def _summary(error: BaseException) -> str:
    try:
        text = str(error)
    except Exception:
        text = ""
    return f"{type(error).__name__}: {text}" if text else type(error).__name__
