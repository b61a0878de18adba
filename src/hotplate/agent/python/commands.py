"""Runs a command per call: the body on stdin, the reply on stdout, logs on stderr."""

from __future__ import annotations

import contextlib
import os
import selectors
import shutil
import signal
import subprocess
import sys
import threading
from typing import Any, NoReturn

from .failures import Failure, Killed
from .jobs import Job

Process = subprocess.Popen[bytes]

_PIECE = 65536
_STDERR_IN_MESSAGE = 500
_CHECK_EVERY = 0.1


class Command:
    def __init__(self, argv: list[str], *, prestart: bool, largest_reply: int) -> None:
        check_program(argv[0])
        self._argv = argv
        self._prestart = prestart
        self._largest_reply = largest_reply
        self._lock = threading.Lock()
        self._ahead: Process | None = None
        self.start_ahead()

    def __call__(self, job: Job) -> Any:
        process = self._take()
        job.on_cancel = lambda: _kill(process)
        job.on_finish = self.start_ahead
        try:
            if job.cancelled:
                raise Failure("the call was cancelled")
            stdout, stderr = self._exchange(process, job.body)
        except BaseException:
            _kill(process)
            raise
        finally:
            _close(process)
            job.on_cancel = None
        if process.returncode:
            killed = process.returncode in (-signal.SIGKILL, 128 + signal.SIGKILL)
            raise (Killed if killed else Failure)(
                describe_exit(self._argv[0], process.returncode, stderr)
            )
        try:
            return stdout.decode() if b"\0" not in stdout else stdout
        except UnicodeDecodeError:
            return stdout

    def start_ahead(self) -> None:
        with self._lock, contextlib.suppress(OSError):  # the next call meets the error itself
            if self._prestart and self._ahead is None:
                self._ahead = self._spawn()

    def _take(self) -> Process:
        with self._lock:
            process, self._ahead = self._ahead, None
        if process and process.poll() is not None:
            # Whatever it did, it did not do it for this call.
            self._prestart = False
            _close(process)
            print(
                f"prestart is now off: {self._argv[0]} exited before it was given any input",
                file=sys.stderr,
            )
            process = None
        return process or self._spawn()

    def _spawn(self) -> Process:
        # A group of its own lets a cancelled call take its children with it.
        group: Any = {"process_group": 0}
        if sys.version_info < (3, 11):
            group = {"start_new_session": True}
        pipe = subprocess.PIPE
        return subprocess.Popen(self._argv, 0, None, pipe, pipe, pipe, **group)

    def _exchange(self, process: Process, body: bytes) -> tuple[bytes, bytes]:
        """Like `communicate`, but bounded, and with stderr logged as it comes."""
        stdin, stdout, stderr = _pipes(process)
        unsent, reply, complaints = memoryview(body), bytearray(), b""
        os.set_blocking(stdin.fileno(), False)
        with selectors.PollSelector() as selector:
            selector.register(stdin, selectors.EVENT_WRITE)
            selector.register(stdout, selectors.EVENT_READ)
            selector.register(stderr, selectors.EVENT_READ)
            while selector.get_map():
                # A child left in the background may keep the pipes open for ever.
                exited = process.poll() is not None
                ready = selector.select(0 if exited else _CHECK_EVERY)
                if exited and not ready:
                    break
                for key, _ in ready:
                    if key.events == selectors.EVENT_WRITE:
                        unsent = _feed(stdin, unsent)
                        if not unsent:
                            selector.unregister(stdin)
                            stdin.close()
                    elif not (data := os.read(key.fd, _PIECE)):
                        selector.unregister(key.fileobj)
                    elif key.fileobj is stderr:
                        sys.stderr.buffer.write(data)
                        complaints = (complaints + data)[-_PIECE:]
                    else:
                        reply += data
                if len(reply) > self._largest_reply:
                    raise Failure(f"the output is over the limit of {self._largest_reply} bytes")
        return bytes(reply), complaints


def check_program(program: str) -> None:
    if shutil.which(program) is None:
        problem = "is not executable" if os.path.isfile(program) else "was not found"
        raise Failure(f"the command {program!r} {problem} (PATH is {os.environ['PATH']})")


def follow_out(process: Process) -> NoReturn:
    """Waits for it, and ends this process in the same way."""
    code = process.wait()
    if code == -signal.SIGKILL:
        os.kill(os.getpid(), signal.SIGKILL)
    os._exit(code if code >= 0 else 128 - code)


def _pipes(process: Process) -> tuple[Any, Any, Any]:
    return process.stdin, process.stdout, process.stderr


def _feed(stdin: Any, unsent: memoryview) -> memoryview:
    try:
        return unsent[os.write(stdin.fileno(), unsent[:_PIECE]) :]
    except BrokenPipeError:
        return unsent[:0]  # a command need not read its input


def _kill(process: Process) -> None:
    with contextlib.suppress(OSError):
        os.killpg(process.pid, signal.SIGKILL)


def _close(process: Process) -> None:
    for pipe in _pipes(process):
        pipe.close()
    process.wait()


def describe_exit(command: str, code: int, stderr: bytes) -> str:
    if code > 0:
        ending = f"exited with code {code}"
    else:
        ending = f"was killed by signal {-code} ({signal.strsignal(-code)})"
    lines = stderr.decode(errors="replace").strip().splitlines()
    # A whole line or none, so that the server can still recognise any secret in it.
    last = lines[-1] if lines and len(lines[-1]) <= _STDERR_IN_MESSAGE else ""
    return f"{command} {ending}: {last}" if last else f"{command} {ending}"
