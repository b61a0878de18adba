"""Makes imports one by one in a sandbox that is thrown away, and says how far they are safe.

The server sends a line of JSON. Each line of the answer is about one import: the seconds that it
took, or why it is unsafe, which ends the probe.
"""

from __future__ import annotations

import json
import os
import socket
import time

from .fork_safety import Unsafe, capture_state, check_unchanged
from .imports import run_import, set_variables
from .watch import ImportMonitor

_NICENESS = 10


def run_probe(server: socket.SocketType) -> None:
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
    monitor = ImportMonitor(**request)
    before = capture_state()
    for module, names in imports:
        began = time.perf_counter()
        result: float | str
        try:
            run_import(module, names)
            result = time.perf_counter() - began
            check_unchanged(before)
            monitor.check()
            if os.fstat(output).st_size:
                raise Unsafe("prints something")
        except Unsafe as error:
            result = str(error)
        except BaseException as error:
            result = monitor.first_effect or f"raises {type(error).__name__}"
        server.sendall(json.dumps(result).encode() + b"\n")
        if isinstance(result, str):
            return
