"""The life of one server, whatever its front: it starts its parts in order, and stops them.

It touches nothing that belongs to the whole process, such as signals, log handlers or the garbage
collector, so it can run inside another program and on any thread. `cli/serving.py` does those.
"""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from functools import partial
from typing import Any, Self, TypeVar

from hotplate import __version__
from hotplate.admin.api import Admin
from hotplate.admin.origins import Origins
from hotplate.aio.supervision import Health
from hotplate.aio.tasks import Tasks, within
from hotplate.app.announcing import announce, banner
from hotplate.app.backups.api import BackupApi
from hotplate.app.service_manager import ServiceManager
from hotplate.app.storage import open_storage
from hotplate.app.takeover.succession import Succession
from hotplate.backends.plugin import backend_plugin
from hotplate.engine.observer import Observer
from hotplate.fronts.base import Front, FrontContext, FrontInfo, S
from hotplate.model.units import format_duration
from hotplate.settings import ServeSettings
from hotplate.store.records import RecordStore
from hotplate.store.state_folder import StateFolder
from hotplate.store.state_location import default_state_folder
from hotplate.telemetry.log_sink import LogSink
from hotplate.telemetry.metrics import Metrics
from hotplate.telemetry.trace_setup import start_traces
from hotplate.web.bodies import body_budget
from hotplate.web.idle import DRAIN_GRACE
from hotplate.web.listener import Listener
from hotplate.web.ports import ADMIN_PORT, Ports
from hotplate.web.tls import keep_current, server_context

log = logging.getLogger(__name__)

T = TypeVar("T")

_WARM_UP_TIMEOUT = 5.0


class Application:
    """A server that is started once. Call its methods on the thread of its event loop."""

    def __init__(
        self,
        front: Callable[[FrontContext[S]], Front],
        settings: S,
        *,
        observers: Iterable[Observer] = (),
        log_sink: LogSink | None = None,
        on_warmed_up: Callable[[], None] = lambda: None,
        on_ready: Callable[[], None] = lambda: None,
        manager: ServiceManager | None = None,
        offers_takeover: bool = False,
    ) -> None:
        """Raises `SetupError` if the backend is not installed.

        `on_ready` is called when /readyz first says so. With `offers_takeover`, the server stops
        by itself once another has taken over.
        """
        self.url = self.admin_url = self.token = self.banner = ""
        """Empty until the server has started."""
        self.facts: dict[str, str] = {}
        """The banner's main points, for a structured log."""
        self.cannot_run: dict[str, str] = {}
        """The functions that the banner names as broken, with the causes."""
        self._make_front: Callable[[FrontContext[Any]], Front] = front
        self._on_warmed_up, self._on_ready = on_warmed_up, on_ready
        self._manager = manager or ServiceManager()
        self._certificates_asked = asyncio.Event()
        self._observers = [*observers, log_sink] if log_sink else [*observers]
        """The context has this same list, which is completed once the store is open."""
        self._context: FrontContext[ServeSettings] = FrontContext(
            settings=settings,
            backend=backend_plugin(settings.backend),
            state=StateFolder(settings.state_dir or default_state_folder(settings.project)),
            stack=contextlib.AsyncExitStack(),
            tasks=Tasks(),
            bodies=body_budget(settings.limits),
            metrics=Metrics(),
            observers=self._observers,
            ports=Ports(settings.keep_alive),
            reload_requested=asyncio.Event(),
            warm_up=self._warm_up,
            scrape=lambda: self._admin.scrape(),
            note=log_sink.note if log_sink else lambda *parts: log.info("%s %s", *parts),
        )
        self._succession = Succession(self._context, self._replaced if offers_takeover else None)
        self._ready, self._stop, self._stop_now = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self._told_to_stop = asyncio.Event()
        """Unlike `_stop`, a takeover does not set it."""
        self._starting: asyncio.Timeout | None = None
        self._life: asyncio.Task[None] | None = None

    async def __aenter__(self) -> Self:
        await self.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        self.stop()
        await self.wait_stopped()

    async def start(self) -> bool:
        """Returns True once the server is serving, or False if it was stopped before that.

        If it raises `SetupError` or is cancelled, it leaves nothing open.
        """
        if self._life:
            raise RuntimeError("an Application is started only once")
        self._life = asyncio.create_task(self._run(), name="server")
        self._life.add_done_callback(lambda _: self._ready.set())
        try:
            await self._ready.wait()
        except asyncio.CancelledError:
            self.stop_now()
            await self.wait_stopped()
            raise
        if self._life.done():
            self._life.result()
        return bool(self.banner)

    def reload(self) -> None:
        """Asks the front to read its functions again, and reads the ports' certificates again."""
        self._certificates_asked.set()
        self._context.reload_requested.set()

    def stop(self) -> None:
        """Begins to stop, and lets calls finish for up to `drain_timeout`. A start is cancelled."""
        self._told_to_stop.set()
        self._begin_stop()

    def stop_now(self) -> None:
        """Begins to stop, and fails the calls that are running."""
        self.stop()
        self._stop_now.set()

    async def wait_stopped(self) -> None:
        """Returns once everything is closed. If the wait is cancelled, the server goes on."""
        if self._life:
            await asyncio.shield(self._life)

    async def _run(self) -> None:
        context, succession = self._context, self._succession
        settings, front = context.settings, self._make_front(context)
        async with context.stack as stack:
            stack.enter_context(Health().watching())
            stack.callback(context.ports.close_unused)
            context.ports.inherited = self._manager.sockets
            if settings.takeover and not await self._unless_stopped(succession.find_predecessor):
                return
            port = self._bind(front)
            succession.hold_state_folder()
            self._observe(store := await open_storage(context))
            try:
                if not (info := await self._unless_stopped(partial(self._start, front))):
                    return
                await self._serve_admin(port, store, info)
                await self._begin(info)
                await self._stop.wait()
                self._begin_drain()
            finally:
                await context.tasks.cancel()
            await _first_of(self._drain(front, port), self._stop_now.wait(), self._drain_limit())
            await front.stop()
            await port.close(DRAIN_GRACE if succession.is_replaced else 0.1)

    def _bind(self, front: Front) -> Listener:
        """Takes every port, and returns the admin port."""
        context, settings = self._context, self._context.settings
        front.bind()
        tls = server_context(settings.admin_tls_cert, settings.admin_tls_key, flags="--admin-tls")
        port = context.listen(settings.admin_host, settings.admin_port, tls, ADMIN_PORT)
        context.ports.check_all_are_used()
        return port

    async def _start(self, front: Front) -> FrontInfo:
        info = await front.start()
        await self._succession.until_fit_to_serve(info)
        return info

    async def _begin(self, info: FrontInfo) -> None:
        """What follows once the start can no longer fail."""
        context = self._context
        await self._succession.begin()
        if certificates := context.ports.certificates:
            keep = partial(keep_current, certificates, self._certificates_asked)
            context.tasks.keep(keep, "certificates")
        context.tasks.spawn(self._report_readiness(info), "report readiness")
        info.on_ready()
        self._ready.set()

    async def _report_readiness(self, info: FrontInfo) -> None:
        await self._manager.until_ready(info.why_not_ready)
        self._manager.ready(took_over=self._succession.predecessor is not None)
        self._on_ready()

    def _replaced(self, pid: int) -> None:
        self._manager.replaced(pid)
        self._begin_stop()

    def _begin_stop(self) -> None:
        if self._starting and not self._stop.is_set():
            self._starting.reschedule(0)
        self._context.ports.drain()
        self._stop.set()

    def _begin_drain(self) -> None:
        self._context.ports.drain()  # again, for a port that began to serve after `stop`
        self._manager.stopping()
        self._succession.stopping()

    async def _drain(self, front: Front, admin_port: Listener) -> None:
        """Unless it is taken over, the admin port accepts to the end, and says "draining"."""
        if self._succession.is_replaced:
            await admin_port.until_quiet()
            await self._succession.until_changes_are_made()
        await front.drain()
        admin_port.stop_accepting()
        await self._context.ports.until_quiet()

    async def _drain_limit(self) -> None:
        """No supervisor waits for a server that was only replaced, so its calls may take longer."""
        await asyncio.sleep(self._context.settings.drain_timeout)
        if not self._told_to_stop.is_set() and (more := self._succession.time_for_calls()):
            log.info("waiting up to %s more for the calls in flight", format_duration(more))
            await within(more + DRAIN_GRACE, self._told_to_stop.wait())

    def _observe(self, store: RecordStore) -> None:
        """Sets up the observers before any engine, so that they are closed after the last call."""
        context = self._context
        self._observers[:0] = store, context.metrics
        if traces := start_traces(context.settings.variables):
            self._observers.append(traces)
            context.stack.push_async_callback(traces.close)
        sampler = Tasks()
        sampler.keep(context.metrics.activity.run, "activity")
        context.stack.push_async_callback(sampler.cancel)

    async def _unless_stopped(self, step: Callable[[], Awaitable[T]]) -> T | None:
        """Takes a step of the start. Whatever an interrupted one has opened is on the stack."""
        try:
            async with asyncio.timeout(None) as self._starting:
                if not self._stop.is_set():
                    return await step()
        except TimeoutError:
            if not (self._starting and self._starting.expired()):
                raise
        finally:
            self._starting = None
        log.info("stopped while starting")
        return None

    async def _warm_up(self) -> None:
        for engine in self._context.engines:
            await within(_WARM_UP_TIMEOUT, engine.warm_up())
        self._on_warmed_up()

    async def _serve_admin(self, port: Listener, store: RecordStore, info: FrontInfo) -> None:
        context = self._context
        settings, state, engines = context.settings, context.state, context.engines
        url = settings.base_url or info.url
        token = settings.token or state.make_token()
        protections = list(dict.fromkeys(p for e in engines for p in e.backend.protections))
        about = {"version": __version__, "url": url, "isolation": protections, **info.status}
        origins = Origins((settings.admin_host, *settings.admin_name))
        endpoints = {**BackupApi(state, settings).endpoints, **info.endpoints}
        self._admin = Admin(
            engines, store, context.metrics, token, origins, info.call, about, endpoints
        )
        self._admin.why_not_ready = lambda: (
            ["draining"] if self._stop.is_set() else info.why_not_ready()
        )
        announce(state, settings, info.url, port.url)
        handle = self._succession.noting_changes(self._admin.handle)
        await port.serve(handle, settings.stall_timeout, uses_reserve=True)
        self.url, self.admin_url, self.token = info.url, port.url, token
        self.facts = {"version": __version__, "url": url, "admin_url": port.url}
        problems = {f.name: f.problem for e in engines for f in e.status.functions() if f.problem}
        self.cannot_run = {**info.doubts, **problems}
        self.banner = banner(info.banner, protections, port.url, state)


async def _first_of(*works: Coroutine[Any, Any, object]) -> None:
    """Waits for one of them to end, and cancels the others."""
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(each) for each in works]
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in tasks:
            task.cancel()
