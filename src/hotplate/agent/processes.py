"""Runs a program once for each input, with its next process started ahead if that is wanted."""

from __future__ import annotations

import contextlib
import os
import selectors
import signal
import subprocess
import sys
import threading
from typing import Any, Callable, NamedTuple

Process = subprocess.Popen[bytes]
Log = Callable[[bytes], object]

KEPT_STDERR = 1024 * 1024

_PIECE = 65536
_CHECK_EVERY = 0.1


class Finished(NamedTuple):
    code: int
    """The exit code, which is negative for a signal."""
    stdout: bytes
    """Output that is over the limit is cut short, and means that the process was killed."""
    stderr: bytes


class Program:
    def __init__(
        self, argv: list[str], *, prestart: bool, largest_output: int, logs_stdout: bool = False
    ) -> None:
        self._logs_stdout = logs_stdout
        self._argv = argv
        self._prestart = prestart
        self._largest_output = largest_output
        self._lock = threading.Lock()
        self._ahead: Process | None = None
        self.start_ahead()

    def start_ahead(self) -> None:
        with self._lock, contextlib.suppress(OSError):  # the next call meets the error itself
            if self._prestart and self._ahead is None:
                self._ahead = self._spawn()

    def take(self, variables: dict[bytes, bytes] | None = None) -> Process:
        """The process that was started ahead, or a new one with `variables`. Raises `OSError`."""
        with self._lock:
            process, self._ahead = self._ahead, None
        if process and process.poll() is not None:
            # Whatever it did, it did not do it for this call.
            self._prestart = False
            _close(process)
            why = f"{self._argv[0]} exited before it was given any input"
            print(f"prestart is now off: {why}", file=sys.stderr)
            process = None
        return process or self._spawn(variables)

    def run(self, process: Process, body: bytes, log: Log) -> Finished:
        """Like `communicate`, but bounded, and with stderr logged as it comes."""
        try:
            stdout, stderr = self._exchange(process, body, log)
        except BaseException:
            kill(process)
            raise
        finally:
            _close(process)
        return Finished(process.returncode, stdout, stderr)

    def _spawn(self, variables: dict[bytes, bytes] | None = None) -> Process:
        # A group of its own lets a cancelled call take its children with it.
        group: Any = {"process_group": 0}
        if sys.version_info < (3, 11):
            group = {"start_new_session": True}
        pipe = subprocess.PIPE
        return subprocess.Popen(self._argv, 0, None, pipe, pipe, pipe, env=variables, **group)

    def _exchange(self, process: Process, body: bytes, log: Log) -> tuple[bytes, bytes]:
        stdin, stdout, stderr = _pipes(process)
        unsent, reply, errors = memoryview(body), bytearray(), bytearray()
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
                    elif key.fileobj is stderr or self._logs_stdout:
                        log(data)
                        errors += data
                        del errors[:-KEPT_STDERR]
                    else:
                        reply += data
                if len(reply) > self._largest_output:
                    kill(process)
                    break
        return bytes(reply), bytes(errors)


def kill(process: Process) -> None:
    with contextlib.suppress(OSError):
        os.killpg(process.pid, signal.SIGKILL)


def describe_end(code: int) -> str:
    if code >= 0:
        return f"exited with code {code}"
    return f"was killed by signal {-code} ({signal.strsignal(-code)})"


def become_init(child: int, ask_to_stop: Callable[[int], object]) -> int:
    """Reaps orphans until the child has ended, and returns its exit code as a shell would."""
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda received, _: ask_to_stop(received))
    while (exited := os.wait())[0] != child:
        pass
    code = os.waitstatus_to_exitcode(exited[1])
    return code if code >= 0 else 128 - code


def restore_locale() -> None:
    """Undoes Python's setting of LC_CTYPE, which a program that we start should not inherit."""
    with contextlib.suppress(OSError), open("/proc/self/environ", "rb") as original:
        given = dict(each.partition(b"=")[::2] for each in original.read().split(b"\0"))
        os.environb.pop(b"LC_CTYPE", None)
        if b"LC_CTYPE" in given:
            os.environb[b"LC_CTYPE"] = given[b"LC_CTYPE"]


def _pipes(process: Process) -> tuple[Any, Any, Any]:
    return process.stdin, process.stdout, process.stderr


def _feed(stdin: Any, unsent: memoryview) -> memoryview:
    try:
        return unsent[os.write(stdin.fileno(), unsent[:_PIECE]) :]
    except BrokenPipeError:
        return unsent[:0]  # a command need not read its input


def _close(process: Process) -> None:
    for pipe in _pipes(process):
        pipe.close()
    process.wait()
