"""A pod that has callers of its own: it loads its function with no server, and outwaits them."""

from __future__ import annotations

import contextlib
import json
import os
import sys
import threading
import time

from . import capture, rpc
from .mux import Multiplexer

_UNLISTED_AFTER = 5.0
"""How long new callers may come after SIGTERM, since nodes hear of a deletion only then."""
_POLL_INTERVAL = 0.25
_FAILURE_KEPT_FOR = 10.0
"""How long a server has to come and read why the load failed, before the kubelet tries again."""


def read_parts(folder: str) -> bytes:
    """A value that is split among files named 0, 1 and so on, as a Secret holds only 1 MiB."""
    parts = []
    for number in sorted(filter(str.isdecimal, os.listdir(folder)), key=int):
        with open(f"{folder}/{number}", "rb") as file:
            parts.append(file.read())
    return b"".join(parts)


def begin(mux: Multiplexer, port: int, load_from: str) -> None:
    def outwait_callers() -> None:
        time.sleep(_UNLISTED_AFTER)
        while rpc.callers_of(port):
            time.sleep(_POLL_INTERVAL)

    def give_up(failure: bytes) -> None:
        message = json.loads(failure)[1]
        print(message, file=sys.__stderr__, flush=True)
        with contextlib.suppress(OSError), open(capture.TERMINATION_LOG, "w") as file:
            file.write(mux.raw_output()[-2000:])
        time.sleep(_FAILURE_KEPT_FOR)
        os._exit(1)

    mux.before_stop = outwait_callers
    mux.on_failed = lambda failure: threading.Thread(target=give_up, args=(failure,)).start()
    mux.load_alone(read_parts(load_from))
