"""Runs a server as the whole process: with its signals, its log and its garbage collector."""

import asyncio
import gc
import logging
import os
import signal

import uvloop

from hotplate import descriptors
from hotplate.app.server import Application
from hotplate.fronts.base import front_plugin
from hotplate.settings import ServeSettings
from hotplate.telemetry.log_sink import LogSink

log = logging.getLogger(__name__)

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def serve(front: str, settings: ServeSettings) -> None:
    """Serves through the front of that name until a signal says to stop."""
    descriptors.raise_limit()
    uvloop.run(_serve(front, settings))


async def _serve(name: str, settings: ServeSettings) -> None:
    with LogSink(as_json=settings.log_format == "json") as sink:
        logging.getLogger().addHandler(sink)
        logging.getLogger("hotplate").setLevel(logging.INFO)
        try:
            front = front_plugin(name)
            app = Application(front, settings, log_sink=sink, on_warmed_up=_freeze_heap)
            _handle_signals(app)
            if await app.start():
                sink.say(app.banner)
            await app.wait_stopped()
        finally:
            logging.getLogger().removeHandler(sink)


def _freeze_heap() -> None:
    """Otherwise each full collection walks every function, and calls slow with their number."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(20_000, 20, 20)


def _handle_signals(app: Application) -> None:
    loop, had_a_terminal, is_stopping = asyncio.get_running_loop(), os.isatty(1), False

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
