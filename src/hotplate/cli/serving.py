"""Runs a server as the whole process: with its signals, its log and its garbage collector."""

import asyncio
import gc
import logging
import os
import signal
import sys
from collections.abc import Callable
from dataclasses import replace

import uvloop

from hotplate import descriptors
from hotplate.app.server import Application
from hotplate.app.service_manager import VARIABLES, ServiceManager
from hotplate.cli.detaching import detach
from hotplate.fronts.base import front_plugin
from hotplate.model.errors import SetupError
from hotplate.settings import ServeSettings
from hotplate.telemetry.log_sink import LogSink

log = logging.getLogger(__name__)

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def serve(front: str, settings: ServeSettings) -> None:
    """Serves through the front of that name until a signal says to stop."""
    descriptors.raise_limit()
    # Before the loop opens descriptors of its own, which could pass for systemd's sockets.
    manager = ServiceManager.take_from(os.environ)
    variables = {name: value for name, value in settings.variables.items() if name not in VARIABLES}
    on_ready = detach() if settings.detach else lambda: None
    if not uvloop.run(_serve(front, replace(settings, variables=variables), manager, on_ready)):
        sys.exit(1)


async def _serve(
    name: str, settings: ServeSettings, manager: ServiceManager, on_ready: Callable[[], None]
) -> bool:
    """Returns False after a failure that it has logged."""
    as_json = settings.log_format == "json"
    with LogSink(as_json=as_json) as sink:
        logging.getLogger().addHandler(sink)
        logging.getLogger("hotplate").setLevel(logging.INFO)
        logging.captureWarnings(as_json)
        try:
            app = Application(
                front_plugin(name),
                settings,
                log_sink=sink,
                on_warmed_up=_freeze_heap,
                on_ready=on_ready,
                manager=manager,
                offers_takeover=name == "serve",
            )
            _handle_signals(app)
            if await app.start():
                sink.say(app.banner, {"message": "serving", **app.facts})
                for function, cause in app.cannot_run.items() if as_json else ():
                    sink.error(f"{function} cannot run", {"function": function, "cause": cause})
            await app.wait_stopped()
        except SetupError as error:
            if not as_json:
                raise
            log.error("%s", error)
            return False
        finally:
            logging.getLogger().removeHandler(sink)
    return True


def _freeze_heap() -> None:
    """Otherwise each full collection walks every function, and calls slow with their number."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(20_000, 20, 20)


def _has_a_terminal() -> bool:
    """Whether stdout is the controlling terminal. After --detach or `setsid`, none sends SIGHUP."""
    try:
        os.tcgetpgrp(1)
    except OSError:
        return False
    return True


def _handle_signals(app: Application) -> None:
    loop, had_a_terminal, is_stopping = asyncio.get_running_loop(), _has_a_terminal(), False

    def stop() -> None:
        nonlocal is_stopping
        if is_stopping:
            app.stop_now()
            return
        is_stopping = True
        app.stop()
        if app.banner:
            log.info("draining; a second signal stops at once")
            return
        # A start may be at work on a thread, which cannot be cancelled, so a second signal kills.
        for number in _STOP_SIGNALS:
            loop.remove_signal_handler(number)
            signal.signal(number, signal.SIG_DFL)

    def hang_up() -> None:
        """SIGHUP asks for a reload, unless it means what it says: that the terminal has closed."""
        if not had_a_terminal or os.isatty(1):
            app.reload()
        elif not is_stopping:
            stop()

    for number in _STOP_SIGNALS:
        loop.add_signal_handler(number, stop)
    loop.add_signal_handler(signal.SIGHUP, hang_up)
