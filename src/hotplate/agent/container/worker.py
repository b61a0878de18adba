"""Gets the sandbox ready, and then serves its function through the multiplexer."""

from __future__ import annotations

import contextlib
import gc
import json
import os
import shutil
import socket
import subprocess
import sys
import threading
from functools import partial
from typing import Any, Callable, NoReturn

from .. import frames
from ..python import failures
from ..python.channel import exit_now
from ..python.commands import exit_with
from ..python.preload import preload
from ..python.serve import serve
from ..python.web_server import ServerProcess
from . import mounts, rpc, standalone
from .bootstrap import SETTINGS, listen
from .listener import AgentListener
from .memory import memory_kills
from .mux import Multiplexer

_UNCLAIMED_FOR = 120.0
_NODE_AGENT = os.path.join(os.path.dirname(os.path.dirname(__file__)), "node", "main.cjs")


def main(whose_python: str, *descriptors: str) -> None:
    """`whose_python` is `image` or `bundle`."""
    sys.dont_write_bytecode = True
    settings = json.loads(os.environ.pop(SETTINGS))
    listening, asked_to_stop, *output = inherited = list(map(int, descriptors))
    for descriptor in inherited:
        os.set_inheritable(descriptor, False)
    mux = Multiplexer(asked_to_stop, output, shared=settings["shared"])
    listener = AgentListener(socket.socket(fileno=listening), _secret(settings), mux)
    failures.ran_out_of_memory = memory_kills()
    if settings["shared"]:
        mux.on_loaded = partial(_answer_probes, settings["loaded_port"])
    else:
        threading.Thread(target=_exit_if_unclaimed, args=(listener,), daemon=True).start()
    rpc.wait_for(settings.get("awaited", ()))
    try:
        mounts.finish(settings)
        run = _prepare(settings, mux, own_python=whose_python == "image")
    except BaseException as error:
        reason, message, detail = json.loads(failures.describe(error, "load_failed"))
        meta = json.dumps([reason, message, mux.raw_output() + detail]).encode()
        listener.open(frames.encode(frames.FAILED, frames.NO_CALL, meta, failures.code_of(error)))
        threading.Event().wait()
    gc.enable()
    if "standalone" in settings:
        standalone.begin(mux, **settings["standalone"])
    listener.open(None)
    run()


def _secret(settings: dict[str, Any]) -> str:
    if "secret" in settings:
        return str(settings["secret"])
    with open(settings["secret_file"]) as file:
        return file.read()


def _answer_probes(port: int) -> None:
    """A dedicated function's pod is ready for its Service once this port is open."""

    def answer() -> None:
        with contextlib.suppress(OSError), listen(port) as listener:
            while True:
                listener.accept()[0].close()

    threading.Thread(target=answer, daemon=True).start()


def _prepare(settings: dict[str, Any], mux: Multiplexer, *, own_python: bool) -> Callable[[], None]:
    if settings["runtime"] == "node":
        return _start_node(mux, settings["preload"])
    if own_python:
        # The image's own, which -I has ignored.
        sys.path += filter(None, os.environ.get("PYTHONPATH", "").split(":"))
        preload(settings["python_packages"], settings["preload"], own_packages=True)
    elif settings["runtime"] == "python":
        raise failures.Failure("its image has no python3 on its PATH")
    else:
        preload(None, (), own_packages=False)
    if ahead := ServerProcess(**settings["server"]) if settings.get("server") else None:
        ahead.wait_until_listening()
    return lambda: serve(mux, None, ahead)


def _start_node(mux: Multiplexer, modules: list[str]) -> Callable[[], NoReturn]:
    """Starts Node.js, waits until it is ready, and returns the loop that relays its frames."""
    if shutil.which("node") is None:
        raise failures.Failure("its image has no node on its PATH")
    ours, theirs = socket.socketpair()
    with theirs:
        argv = ["node", _NODE_AGENT, str(theirs.fileno())]
        variables = {**os.environ, "HOTPLATE_PRELOAD": ",".join(modules)}
        node = subprocess.Popen(argv, env=variables, pass_fds=[theirs.fileno()])
    if not ours.recv(32):
        raise failures.Failure(f"node exited with code {node.wait()} before it was ready")

    def from_node() -> NoReturn:
        decoder = frames.Decoder()
        try:
            while data := ours.recv(65536):
                for frame in decoder.feed(data):
                    mux.send(*frame)
        finally:
            exit_with(node)

    def to_node() -> NoReturn:
        threading.Thread(target=from_node, daemon=True).start()
        while True:
            received = mux.receive()
            if any(frame[0] == frames.STOP for frame in received):
                os._exit(0)
            try:
                ours.sendall(b"".join(frames.encode(*frame) for frame in received))
            except OSError:
                exit_with(node)

    return to_node


def _exit_if_unclaimed(listener: AgentListener) -> None:
    """Exits if no server connects in time, as when it was killed while the sandbox started."""
    if not listener.was_used.wait(_UNCLAIMED_FOR):
        exit_now()
