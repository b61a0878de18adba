"""Makes imports one by one in a sandbox that is thrown away, and says how far they are safe.

The server sends a line of JSON. Each line of the answer is about one import: the seconds that it
took, or why it is unsafe, which ends the trial.
"""

from __future__ import annotations

import json
import os
import socket
import time

from .fork_safety import Unsafe, check_nothing_is_left, take_stock
from .imports import run_import, set_variables
from .watch import Watch

_NICENESS = 10


def run_trial(server: socket.SocketType) -> None:
    os.nice(_NICENESS)
    with open(server.fileno(), "rb", closefd=False) as lines:
        request = json.loads(lines.readline())
    imports = request.pop("imports")
    set_variables(request["variables"])
    output = os.memfd_create("output")
    for descriptor in (1, 2):
        os.dup2(output, descriptor)
    # Many libraries have it look up $HOME, for a folder of packages that no sandbox has.
    __import__("sysconfig").get_config_vars()
    watch = Watch(**request)
    before = take_stock()
    for module, names in imports:
        began = time.perf_counter()
        verdict: float | str
        try:
            run_import(module, names)
            verdict = time.perf_counter() - began
            check_nothing_is_left(before)
            watch.check()
            if os.fstat(output).st_size:
                raise Unsafe("prints something")
        except Unsafe as error:
            verdict = str(error)
        except BaseException as error:
            verdict = watch.first_deed or f"raises {type(error).__name__}"
        server.sendall(json.dumps(verdict).encode() + b"\n")
        if isinstance(verdict, str):
            return
