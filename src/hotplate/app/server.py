"""What every server does: starts its parts in order, waits for a signal, and stops them."""

import asyncio
import contextlib
import gc
import logging
import os
import signal
from abc import ABC, abstractmethod
from collections.abc import Coroutine, Mapping, Sequence
from typing import Any

from hotplate import __version__, descriptors
from hotplate.admin.api import Admin, Caller, Offer
from hotplate.admin.origins import Origins
from hotplate.aio.supervision import Health
from hotplate.aio.tasks import Tasks
from hotplate.app.settings import ServeSettings
from hotplate.engine.core import Engine
from hotplate.engine.observer import Observer
from hotplate.store.records import RecordStore
from hotplate.store.state_folder import StateFolder
from hotplate.telemetry.log_sink import LogSink
from hotplate.telemetry.metrics import Metrics
from hotplate.telemetry.trace_setup import start_traces
from hotplate.web.bodies import body_budget
from hotplate.web.endpoints import Endpoints
from hotplate.web.listener import Listener
from hotplate.web.tls import server_context

log = logging.getLogger(__name__)

_WARM_UP_AT_MOST = 5.0
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Service(ABC):
    _admin: Admin
    _admin_port: Listener
    _store: RecordStore
    _observers: Sequence[Observer]

    def __init__(self, settings: ServeSettings) -> None:
        self._settings = settings
        self._state = StateFolder(settings.state_dir)
        self._journal = LogSink(as_json=settings.json_logs)
        self._metrics = Metrics()
        self._bodies = body_budget(settings.run.limits)
        """Shared by every port, since they share one memory."""
        self._stack = contextlib.AsyncExitStack()
        self._engines: list[Engine] = []
        self._stop = asyncio.Event()
        self._stop_now = asyncio.Event()
        self._reload = asyncio.Event()
        self._tasks = Tasks()
        self._starting: asyncio.Timeout | None = None

    async def run(self) -> None:
        settings = self._settings
        self._handle_signals()
        descriptors.raise_limit()
        async with self._stack as stack:
            stack.enter_context(Health().watching())
            stack.enter_context(self._journal)
            self._take_ports()
            self._admin_port = Listener(
                *settings.admin_address,
                "--admin-port",
                server_context(*settings.admin_tls, flags="--admin-tls"),
            )
            stack.push_async_callback(self._admin_port.close)
            stack.enter_context(self._state.hold())
            self._store = await stack.enter_async_context(
                RecordStore(self._state.records, settings.retention)
            )
            self._observe()
            if not await self._start_unless_stopped():
                log.info("stopped while starting")
                await self._tasks.cancel()
                return
            await self._stop.wait()
            await self._tasks.cancel()
            log.info("draining; a second signal stops at once")
            await _until(self._drain(), self._stop_now, settings.drain_timeout)
            await self._stop_serving()
            await self._admin_port.close()

    @abstractmethod
    def _take_ports(self) -> None:
        """First, so that one that is taken is reported before anything is started."""

    @abstractmethod
    async def _start(self) -> None: ...

    @abstractmethod
    async def _drain(self) -> None:
        """Lets calls finish. It is cancelled if that takes too long."""

    @abstractmethod
    async def _stop_serving(self) -> None:
        """Ends the calls that are left, and sees that their callers hear of it."""

    async def _start_unless_stopped(self) -> bool:
        """Says whether it has started. What an interrupted start had opened is on the stack."""
        try:
            async with asyncio.timeout(None) as self._starting:
                if self._stop.is_set():
                    return False
                await self._start()
        except TimeoutError:
            if self._starting and self._starting.expired():
                return False
            raise
        finally:
            self._starting = None
        return True

    def _observe(self) -> None:
        """Before any engine is made, and so undone after the last call has ended."""
        self._observers = [self._store, self._metrics, self._journal]
        if traces := start_traces(self._settings.run.variables):
            self._observers.append(traces)
            self._stack.push_async_callback(traces.close)
        clock = Tasks()
        clock.keep(self._metrics.activity.run, "activity")
        self._stack.push_async_callback(clock.cancel)

    async def _warm_up(self) -> None:
        for engine in self._engines:
            await _until(engine.warm_up(), self._stop, _WARM_UP_AT_MOST)
        # Otherwise each full collection walks every function, and calls slow with their number.
        gc.collect()
        gc.freeze()
        gc.set_threshold(20_000, 20, 20)

    async def _serve_admin(
        self, call: Caller, url: str, about: Mapping[str, Any], endpoints: Endpoints | None = None
    ) -> None:
        settings = self._settings
        token = settings.token or self._state.make_token()
        offer = Offer(call, {"version": __version__, "url": url, **about}, endpoints or {})
        origins = Origins((settings.admin_address[0], *settings.admin_names))
        self._admin = admin = Admin(
            self._engines, self._store, self._metrics, token, origins, offer
        )
        certificate = settings.admin_tls[0]
        self._state.announce(
            url=url,
            admin_url=self._admin_port.url,
            project=str(settings.run.path.resolve()),
            certificate=certificate and str(certificate.absolute()),
        )
        await self._admin_port.serve(
            admin.handle, settings.run.limits.stall_timeout, uses_reserve=True
        )
        admin.ready = True

    def _handle_signals(self) -> None:
        loop = asyncio.get_running_loop()
        for number in _STOP_SIGNALS:
            loop.add_signal_handler(number, self._asked_to_stop)
        loop.add_signal_handler(signal.SIGHUP, self._hung_up, os.isatty(1))

    def _hung_up(self, had_a_terminal: bool) -> None:
        """SIGHUP asks for a reload, unless it means what it says: that the terminal has closed."""
        if not had_a_terminal or os.isatty(1):
            self._reload.set()
        elif not self._stop.is_set():
            self._asked_to_stop()

    def _asked_to_stop(self) -> None:
        if self._starting and not self._stop.is_set():
            self._starting.reschedule(0)
            # Work on a thread cannot be cancelled, so a second signal ends the process.
            for number in _STOP_SIGNALS:
                asyncio.get_running_loop().remove_signal_handler(number)
                signal.signal(number, signal.SIG_DFL)
        (self._stop_now if self._stop.is_set() else self._stop).set()


async def _until(work: Coroutine[Any, Any, None], interruption: asyncio.Event, most: float) -> None:
    """Waits for the work, but not past the event or the time."""
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(work), group.create_task(interruption.wait())]
        await asyncio.wait(tasks, timeout=most, return_when=asyncio.FIRST_COMPLETED)
        for task in tasks:
            task.cancel()
