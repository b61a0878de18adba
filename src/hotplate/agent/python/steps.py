"""Runs a build or a release command. A build's reply is a zip of what it changed."""

from __future__ import annotations

import os
import re
import signal
import sys
from collections.abc import Iterator
from typing import Any

from .. import frames
from ..processes import Program, describe_end
from .commands import check_program
from .failures import Failure, Killed
from .working_copy import WorkingCopy

_ERROR = r"(?i)error\b|not found"
_PLACE = r"(--> )?\S+:\d+:\d+:?$"
_COLOUR = r"\x1b\[[0-9;]*m"
_LONGEST_CAUSE = 500


def run(settings: dict[str, Any]) -> Iterator[bytes]:
    import tempfile  # these two are seldom needed, and would take room in every sandbox
    import zipfile

    os.environ["PATH"] = os.pathsep.join([os.environ.get("PATH", os.defpath), *settings["path"]])
    if not settings["build"]:
        _execute(settings["argv"])
        return
    work = os.path.realpath(tempfile.mkdtemp())
    copy = WorkingCopy(work, settings["code"], **settings["build"])
    # Cargo's intermediate files would otherwise join the code.
    os.environ.setdefault("CARGO_BUILD_BUILD_DIR", os.path.join(work, "cargo"))
    os.chdir(copy.folder)
    _execute(settings["argv"])
    with tempfile.TemporaryFile() as file:
        with zipfile.ZipFile(file, "w", strict_timestamps=False) as archive:
            copy.add_changes(archive)
            archive.writestr(frames.DELETED, os.fsencode("\0".join(copy.deleted())))
        file.seek(0)
        yield from iter(lambda: file.read(frames.LARGEST_CHUNK), b"")


def _execute(argv: list[str]) -> None:
    check_program(argv[0])
    program = Program(argv, prestart=False, largest_output=0, logs_stdout=True)
    code, _, output = program.run(program.take(), b"", sys.stderr.buffer.write)
    if code:
        cause = _cause(output.decode(errors="replace"))
        failure = Killed if code in (-signal.SIGKILL, 128 + signal.SIGKILL) else Failure
        raise failure(f"it {describe_end(code)}" + (f": {cause}" if cause else ""))


def _cause(output: str) -> str:
    """The line that best says what went wrong: a compiler's first error, or a traceback's last."""
    # A whole line or none, so that the server can still recognise any secret in it.
    lines = [each.strip() for each in re.sub(_COLOUR, "", output).splitlines()]
    lines = [each for each in lines if 0 < len(each) <= _LONGEST_CAUSE]
    errors = [each for each in lines if re.search(_ERROR, each)]
    if errors and "Traceback (most recent call last)" not in output:
        following = lines[lines.index(errors[0]) + 1 :][:1]
        return " ".join([errors[0], *(each for each in following if re.match(_PLACE, each))])
    return "".join((errors or lines)[-1:])
