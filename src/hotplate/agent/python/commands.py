"""Runs a command per call: the body on stdin, the reply on stdout, logs on stderr."""

from __future__ import annotations

import contextlib
import os
import shutil
import signal
import sys
from typing import Any, NoReturn

from ..processes import KEPT_STDERR, Process, Program, describe_end, kill
from . import cgi_variables, failures
from .failures import Failure, Killed, NoExecutable
from .jobs import CallJob

_STDERR_IN_MESSAGE = 500


class CommandRunner:
    def __init__(self, settings: dict[str, Any]) -> None:
        argv = settings["argv"]
        self._name, self._reports = argv[0], settings["reports"]
        if not self._reports:  # otherwise each call says so, as a wrapper server's does
            check_program(self._name)
        self._memory_kills = _count_memory_kills() if self._reports else None
        # A report also holds stderr, and the piece of output that went past the limit.
        self._limit = settings["largest_reply"] - (2 * KEPT_STDERR if self._reports else 0)
        # A process that starts ahead of its call can be told nothing of it.
        self._own_variables = None if settings["prestart"] else dict(os.environb)
        if self._own_variables and (proxy := self._own_variables.get(b"HTTP_PROXY")):
            # Programs distrust the upper-case name once REQUEST_METHOD is set.
            self._own_variables.setdefault(b"http_proxy", proxy)
        self._program = Program(argv, prestart=settings["prestart"], largest_output=self._limit)

    def __call__(self, job: CallJob) -> Any:
        kills_before, variables = self._memory_kills, self._own_variables
        if variables is not None:  # the function's own come last, so that no caller replaces one
            variables = {**cgi_variables.of_request(job.meta, job.body), **variables}
        try:
            process = self._program.take(variables)
        except OSError as error:
            subject = "it" if self._reports else self._name
            raise Failure(f"{subject} cannot start: {error}") from None
        job.on_cancel = lambda: kill(process)
        job.on_finish = self._prepare
        if job.cancelled:
            kill(process)
        code, stdout, stderr = self._program.run(process, job.body, sys.stderr.buffer.write)
        job.on_cancel = None
        is_too_large = len(stdout) > self._limit
        is_killed = code in (-signal.SIGKILL, 128 + signal.SIGKILL) and not is_too_large
        if self._reports:
            headers = {"Exit-Code": str(code), "Stdout-Size": str(len(stdout))}
            if is_killed and (kills_before is None or kills_before != _count_memory_kills()):
                if failures.ran_out_of_memory():
                    raise MemoryError(describe_exit(self._name, code, stderr))
                # The kill for memory may have been another sandbox's, which the server can tell.
                headers["Was-Killed"] = "1"
            return stdout + stderr, 500 if code else 200, headers
        if is_too_large:
            raise Failure(f"the output is over the limit of {self._limit} bytes")
        if code:
            failure = Killed if is_killed else Failure
            raise failure(describe_exit(self._name, code, stderr))
        try:
            return stdout.decode() if b"\0" not in stdout else stdout
        except UnicodeDecodeError:
            return stdout

    def _prepare(self) -> None:
        self._program.start_ahead()
        if self._reports:
            self._memory_kills = _count_memory_kills()


def _count_memory_kills() -> int | None:
    """Counts OOM kills on the whole machine, since a sandbox may not see its own cgroup."""
    with contextlib.suppress(OSError, ValueError), open("/proc/vmstat", "rb") as file:
        return int(file.read().partition(b"\noom_kill ")[2].partition(b"\n")[0])
    return None


def check_program(program: str) -> None:
    if shutil.which(program) is None:
        problem = "is not executable" if os.path.isfile(program) else "was not found"
        raise NoExecutable(f"the command {program!r} {problem} (PATH is {os.environ['PATH']})")


def exit_with(process: Process) -> NoReturn:
    """Waits for the child, and ends this process in the same way."""
    code = process.wait()
    if code == -signal.SIGKILL:
        os.kill(os.getpid(), signal.SIGKILL)
    os._exit(code if code >= 0 else 128 - code)


def describe_exit(command: str, code: int, stderr: bytes) -> str:
    lines = stderr.decode(errors="replace").strip().splitlines()
    # A whole line or none, so that the server can still recognise any secret in it.
    last = lines[-1] if lines and len(lines[-1]) <= _STDERR_IN_MESSAGE else ""
    return f"{command} {describe_end(code)}" + (f": {last}" if last else "")
