"""Process 1: it listens, starts the worker, reaps orphans, and ends as the worker does."""

from __future__ import annotations

import json
import os
import shutil
import signal
import socket
import sys
from typing import Any, NoReturn

from ..processes import become_init, restore_locale
from . import capture
from .bootstrap import SETTINGS, listen
from .memory import memory_kills


def main() -> NoReturn:
    settings = json.loads(os.environ[SETTINGS])
    _restore_variables(settings)
    listener = listen(settings["port"])
    if settings["offline"]:
        _refuse_new_sockets()
    if settings.get("guarded"):
        _use_guard()
    asked_to_stop, ask_to_stop = os.pipe()
    pipes = capture.make_pipes() if settings["shared"] else []
    if (worker := os.fork()) == 0:
        os.close(ask_to_stop)
        _become_worker(settings, [listener.detach(), asked_to_stop, *capture.redirect(pipes)])
    listener.close()
    # Not as a signal, which the function's own code could take over.
    code = become_init(worker, lambda _: os.write(ask_to_stop, b"!"))
    if pipes:
        capture.write_termination_message(pipes)
    if code == 128 + signal.SIGKILL and "oom_code" in settings and memory_kills()():
        code = settings["oom_code"]
    os._exit(code)


def _restore_variables(settings: dict[str, Any]) -> None:
    """Restores the image's own variables, so that its entrypoint gets none of Python's or ours."""
    restore_locale()
    os.environ.update(settings["variables"])
    if settings["path"]:
        os.environ["PATH"] = ":".join([*settings["path"], os.environ.get("PATH", os.defpath)])


def _refuse_new_sockets() -> None:
    from ..isolation import linux, seccomp

    linux.prctl(linux.SET_NO_NEW_PRIVILEGES, 1)
    seccomp.Filter((socket.AF_UNIX,)).install()


def _use_guard() -> None:
    from ..isolation import handover, linux

    linux.prctl(linux.SET_NO_NEW_PRIVILEGES, 1)
    try:
        guard = socket.socket(socket.AF_UNIX)
        guard.connect(handover.IN_A_CONTAINER)
        handover.give(guard.detach(), ["connect"], stderr=True)
    except OSError as error:
        sys.exit(f"`network` cannot be enforced in this container: {error}")


def _become_worker(settings: dict[str, Any], descriptors: list[int]) -> NoReturn:
    os.setsid()
    arguments = list(map(str, descriptors))
    if settings["runtime"] == "python" and (python := shutil.which("python3")):
        for descriptor in descriptors:
            os.set_inheritable(descriptor, True)
        agent = os.path.join(os.path.dirname(os.path.dirname(__file__)), "__main__.py")
        options = ["-I", "-S", "-X", "utf8"]
        os.execv(python, [python, *options, agent, "container.worker", "image", *arguments])
    from . import worker  # here, so that process 1 never loads it

    worker.main("bundle", *arguments)
    sys.exit()
