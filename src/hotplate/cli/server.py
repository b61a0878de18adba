"""`hotplate serve`: starts the parts in order, waits for a signal, and stops them in order."""

import asyncio
import contextlib
import gc
import logging
import os
import signal
from collections.abc import Coroutine
from typing import Any

from hotplate import __version__
from hotplate.admin.api import Admin
from hotplate.admin.metrics import Metrics
from hotplate.cli import wiring
from hotplate.cli.banner import banner, describe_functions, describe_isolation
from hotplate.cli.journal import Journal
from hotplate.cli.reloader import Reloader
from hotplate.cli.settings import ServeSettings
from hotplate.engine.core import Engine
from hotplate.engine.tasks import Tasks, finish_in_thread
from hotplate.fronts.native.front import NativeFront
from hotplate.fronts.native.routes import Routes
from hotplate.model.function import Function
from hotplate.project.layout import Layout
from hotplate.store.records import RecordStore
from hotplate.store.state_folder import StateFolder
from hotplate.web.listener import Listener

log = logging.getLogger(__name__)

_WARM_UP_AT_MOST = 5.0


class Server:
    _engine: Engine
    _front: NativeFront

    def __init__(self, settings: ServeSettings) -> None:
        self._settings = settings
        self._state = StateFolder(settings.state_dir)
        self._journal = Journal(as_json=settings.json_logs)
        self._stop = asyncio.Event()
        self._stop_now = asyncio.Event()
        self._reload = asyncio.Event()
        self._tasks = Tasks()

    async def run(self) -> None:
        settings = self._settings
        Layout.of(settings.run.path)  # so that a mistyped path leaves no state folder behind
        self._handle_signals()
        async with contextlib.AsyncExitStack() as stack:
            stack.enter_context(self._journal)
            functions = Listener(*settings.address, "--port")
            stack.push_async_callback(functions.close)
            admin = Listener(*settings.admin_address, "--admin-port")
            stack.push_async_callback(admin.close)
            stack.enter_context(self._state.hold())
            await self._start(stack, functions, admin)
            await self._stop.wait()
            await self._tasks.cancel()
            log.info("draining; a second signal stops at once")
            await _until(self._drain(functions), self._stop_now, settings.drain_timeout)
            await self._engine.close()
            await functions.close()
            await admin.close()

    async def _start(
        self, stack: contextlib.AsyncExitStack, functions: Listener, admin_port: Listener
    ) -> None:
        settings, state, limits = self._settings, self._state, self._settings.run.limits
        project = await finish_in_thread(wiring.load, settings.run, state)
        store = await stack.enter_async_context(RecordStore(state.records, settings.retention))
        metrics, folders = Metrics(), wiring.Folders(state, state)
        engine, backend = await stack.enter_async_context(
            wiring.running_engine(settings.run, folders, project, [store, metrics, self._journal])
        )
        self._engine = engine
        self._front = NativeFront(engine, limits)
        about = {"version": __version__, "url": functions.url, "isolation": backend.protections}
        token = settings.token or state.make_token()
        admin = Admin(engine, store, metrics, token, self._front.call, about)
        reloader = Reloader(settings.run, state, engine, backend, self._route)
        project = await reloader.begin(project, self._reload, watch=settings.watch)
        self._tasks.spawn(reloader.run(), "reload")
        stack.push_async_callback(self._tasks.cancel)
        await _until(engine.warm_up(), self._stop, _WARM_UP_AT_MOST)
        _spare_the_collector()
        served = str(settings.run.path.resolve())
        state.announce(url=functions.url, admin_url=admin_port.url, project=served)
        await functions.serve(self._front.handle, limits.stall_timeout)
        await admin_port.serve(admin.handle, limits.stall_timeout)
        admin.ready = True
        listing = describe_functions(project, engine.status, functions.url)
        isolation = describe_isolation(backend.protections)
        self._journal.say(banner(listing, isolation, admin_port.url, str(state.path)))

    def _route(self, functions: list[Function]) -> None:
        self._front.routes = Routes(functions)

    async def _drain(self, functions: Listener) -> None:
        functions.stop_accepting()
        await self._engine.drain()
        await functions.close(self._settings.run.limits.stall_timeout)

    def _handle_signals(self) -> None:
        loop = asyncio.get_running_loop()
        for number in (signal.SIGINT, signal.SIGTERM):
            loop.add_signal_handler(number, self._asked_to_stop)
        loop.add_signal_handler(signal.SIGHUP, self._hung_up, os.isatty(1))

    def _hung_up(self, had_a_terminal: bool) -> None:
        """SIGHUP asks for a reload, unless it means what it says: that the terminal has closed."""
        (self._stop if had_a_terminal and not os.isatty(1) else self._reload).set()

    def _asked_to_stop(self) -> None:
        (self._stop_now if self._stop.is_set() else self._stop).set()


async def _until(work: Coroutine[Any, Any, None], interruption: asyncio.Event, most: float) -> None:
    """Waits for the work, but not past the event or the time."""
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(work), group.create_task(interruption.wait())]
        await asyncio.wait(tasks, timeout=most, return_when=asyncio.FIRST_COMPLETED)
        for task in tasks:
            task.cancel()


def _spare_the_collector() -> None:
    """Otherwise each full collection walks every function, and calls slow with their number."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(20_000, 20, 20)
