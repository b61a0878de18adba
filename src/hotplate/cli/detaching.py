"""`serve --detach`: the command ends once the server is ready, and the server runs on."""

import contextlib
import os
import signal
from collections.abc import Callable


def detach() -> Callable[[], None]:
    """Forks, so call it before any thread exists. Only the server's process returns.

    The command exits with 0 when the server calls the result, and with 1 if it ends without that.
    Until then it passes on the signals that stop a server.
    """
    reading, writing = os.pipe()
    if group := os.fork():
        os.close(writing)
        os.waitpid(group, 0)
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda received, _: os.killpg(group, received))
        os._exit(0 if os.read(reading, 1) else 1)
    os.close(reading)
    os.setsid()
    # So that systemd is the parent by the time that it hears of the server. At a stop it does not
    # wait for a main process that was another's child, and kills it in the middle of its drain.
    if os.fork():
        os._exit(0)

    def report_ready() -> None:
        with contextlib.suppress(BrokenPipeError), open(writing, "wb", buffering=0) as pipe:
            pipe.write(b"+")

    return report_ready
