"""`serve --detach`: the command ends once the server is ready, and the server runs on."""

import contextlib
import os
import signal
from collections.abc import Callable


def detach() -> Callable[[], None]:
    """Forks, so call it before any thread exists. Only the child returns.

    The parent exits with 0 when the child calls the result, and otherwise as the child does. Until
    then it passes on the signals that stop a server.
    """
    reading, writing = os.pipe()
    if child := os.fork():
        os.close(writing)
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda received, _: os.kill(child, received))
        if os.read(reading, 1):
            os._exit(0)
        os._exit(max(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), 1))
    os.close(reading)
    os.setsid()

    def report_ready() -> None:
        with contextlib.suppress(BrokenPipeError), open(writing, "wb", buffering=0) as pipe:
            pipe.write(b"+")

    return report_ready
