"""`hotplate openwhisk`: OpenWhisk's front, fed by HTTP and Kafka or by a controller of its own."""

import asyncio
import logging
import shlex
import ssl
import uuid
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from aiohttp import web

from hotplate.aio.tasks import Tasks, within
from hotplate.app import factory
from hotplate.app.banner import banner, describe_isolation
from hotplate.app.server import Service
from hotplate.app.settings import ServeSettings
from hotplate.artifacts.snapshots import Snapshots
from hotplate.engine.backend import Provider
from hotplate.fronts.openwhisk.actions import Actions, ActionSource
from hotplate.fronts.openwhisk.backlog import USUAL_SPOOL_SIZE, RecordBacklog
from hotplate.fronts.openwhisk.consumer import Consumer
from hotplate.fronts.openwhisk.couch import Couch
from hotplate.fronts.openwhisk.functions import ActionFunctions
from hotplate.fronts.openwhisk.http import InvokerPort
from hotplate.fronts.openwhisk.invoker import Invoker, Parts
from hotplate.fronts.openwhisk.kafka import Kafka
from hotplate.fronts.openwhisk.metrics import WhiskMetrics
from hotplate.fronts.openwhisk.recorder import Recorder
from hotplate.fronts.openwhisk.records import Record
from hotplate.fronts.openwhisk.settings import InvokerSettings
from hotplate.fronts.openwhisk.standalone.action_store import ActionStore
from hotplate.fronts.openwhisk.standalone.controller import Controller
from hotplate.fronts.openwhisk.standalone.history import History
from hotplate.model.errors import CallError, Reason, SetupError
from hotplate.model.units import MIB
from hotplate.runtimes.agent.session import AgentRuntime
from hotplate.runtimes.http.session import HttpRuntime
from hotplate.runtimes.openwhisk.session import WhiskRuntime
from hotplate.store.documents import Documents
from hotplate.web import tls
from hotplate.web.listener import Listener

log = logging.getLogger(__name__)

_KAFKA_AT_MOST = 5.0
_LAST_ACKS = 5.0
_OPEN_FILES = 1024


@dataclass(frozen=True, slots=True)
class WhiskSetup:
    is_standalone: bool
    tls: tuple[Path | None, Path | None, Path | None]
    authority: Path | None
    log_level: str
    usual_runtime: str
    """The OCI runtime that the dialect's own invoker would use."""
    spool_size: int = USUAL_SPOOL_SIZE


class WhiskServer(Service):
    _port: Listener
    _front: InvokerPort
    _feed: Consumer | None = None

    def __init__(self, settings: ServeSettings, own: InvokerSettings, setup: WhiskSetup) -> None:
        super().__init__(settings)
        if not setup.is_standalone and own.couch is None:
            named = own.dialect.variables.get("couch_url") or own.dialect.variables["couch_host"]
            raise SetupError(f"set {named} to say where CouchDB is, or use --standalone")
        self._own, self._setup = own, setup
        self._own_metrics = WhiskMetrics()
        self._backlog = RecordBacklog(setup.spool_size)
        self._running: list[Tasks] = []

    def _take_ports(self) -> None:
        context = tls.server_context(*self._setup.tls)
        self._port = Listener(*self._settings.address, "--port", context)
        self._stack.push_async_callback(self._port.close)

    async def _start(self) -> None:
        documents = Documents(self._state.documents, self._settings.retention)
        await self._stack.enter_async_context(documents)
        start = self._start_standalone if self._setup.is_standalone else self._start_invoker
        provider, lines = await start(documents)
        self._metrics.collectors.append(self._own_metrics.collect)
        await self._port.serve(self._front.handle, self._settings.run.limits.stall_timeout)
        await self._serve_admin(
            _no_direct_calls, self._port.url, {"isolation": provider.protections}
        )
        if self._feed:  # last, since a message that is read is lost if the start is then cancelled
            self._feed.begin()
        run = self._settings.run
        if (
            run.backend == "docker"
            and self._setup.usual_runtime
            and not run.containers.docker_runtime
        ):
            log.warning("this dialect usually has --docker-runtime %s", self._setup.usual_runtime)
        if self._own.ignored:
            log.warning("these variables have no effect: %s", ", ".join(self._own.ignored))
        isolation = describe_isolation(provider.protections)
        self._journal.say(banner(lines, isolation, self._admin_port.url, str(self._state.path)))

    async def _start_invoker(self, documents: Documents) -> tuple[Provider, list[str]]:
        own, at_close = self._own, self._stack.push_async_callback
        assert own.couch is not None
        couch = Couch(own.couch, own.dialect, self._trust(None), self._own_metrics)
        at_close(couch.close)
        recorder = Recorder(couch, documents, self._backlog)
        at_close(recorder.close)
        await recorder.open()
        invoker, provider = await self._start_engine(own, couch, recorder.add)
        lines = [f"  invoker {own.number} at {self._port.url}/invoke"]
        if own.kafka:
            trust = self._trust(own.kafka.server_name)
            broker = Kafka(own.kafka, own.dialect, f"invoker{own.number}", trust)
            self._feed = feed = Consumer(own, broker, invoker, self._own_metrics, self._bodies)
            at_close(feed.close)
            self._running.append(feed.activations)
            feed.open(couch.blocked_namespaces, lambda: self._front.is_enabled, waits=True)
            await within(_KAFKA_AT_MOST, feed.is_open.wait())
            lines.append(f"  and on {broker.topic} at {own.kafka.hosts}")
        if not self._port.is_loopback and not self._setup.tls[2]:
            log.warning("without --tls-client-ca, whoever reaches the port can run any action")
        return provider, lines

    async def _start_standalone(self, documents: Documents) -> tuple[Provider, list[str]]:
        own, run = self._own, self._settings.run
        key = self._state.make_once("openwhisk-key", lambda secret: f"{uuid.uuid4()}:{secret}")
        variables = dict(own.action_variables)
        variables["__OW_API_HOST"] = variables["__OW_API_HOST"] or self._port.url
        own = replace(own, action_variables=tuple(variables.items()))
        library = ActionStore(documents, own, has_agents=run.backend == "process")
        await library.open()
        history = History(documents, key, self._bodies, self._backlog)
        self._stack.push_async_callback(history.flush)
        self._running.append(history.activations)
        history.invoker, provider = await self._start_engine(own, library, history.add)
        controller = Controller(library, history, key, run.limits, own.result_limit, self._bodies)
        self._front.in_place_of_invoke = controller.handle
        auth = f'"$(cat {shlex.quote(str(self._state.path))}/openwhisk-key)"'
        return provider, [f"  wsk property set --apihost {self._port.url} --auth {auth}"]

    async def _start_engine(
        self, own: InvokerSettings, source: ActionSource, store: Callable[[Record], None]
    ) -> tuple[Invoker, Provider]:
        run, at_close, metrics = (
            self._settings.run,
            self._stack.push_async_callback,
            self._own_metrics,
        )
        containers = replace(
            run.containers, docker_host_config=_host_config(own), leaves_pods=False
        )
        # More than an activation keeps, so that it can tell when its logs are cut.
        log_size = max(run.limits.log_size, own.log_limit + MIB)
        runtime = WhiskRuntime(HttpRuntime(AgentRuntime(replace(run.limits, log_size=log_size))))
        running = factory.running_engine(
            replace(run, containers=containers),
            factory.Folders(self._state, self._state),
            [*self._observers, metrics],
            runtime,
        )
        engine, provider = await self._stack.enter_async_context(running)
        self._engines.append(engine)
        actions = Actions(source, metrics)
        functions = ActionFunctions(
            engine,
            provider,
            own,
            Snapshots(self._state.snapshots),
            runs_images=run.backend != "process",
        )
        for close in (actions.close, functions.close, self._tasks.cancel):
            at_close(close)
        await functions.open()
        self._tasks.keep(functions.follow_demand, "follow demand")
        self._tasks.keep(
            partial(functions.follow_tags, run.containers.image_refresh), "follow tags"
        )
        is_quiet = self._setup.log_level in ("warn", "warning", "error", "off")
        report = (lambda *_: None) if is_quiet else self._journal.note
        invoker = Invoker(
            own, Parts(engine, actions, functions, metrics, store, report, self._backlog)
        )
        self._front = InvokerPort(
            own, invoker, run.limits, lambda: self._admin.metrics(), self._bodies
        )
        self._running.append(self._front.activations)
        await self._warm_up()
        return invoker, provider

    def _trust(self, server_name: str | None) -> ssl.SSLContext:
        return tls.client_context(self._setup.authority, server_name)

    async def _drain(self) -> None:
        self._front.is_enabled = False
        if not self._setup.is_standalone:
            await asyncio.sleep(self._own.dialect.serves_after_signal)
        self._port.stop_accepting()
        self._front.is_closed = True
        if self._feed:
            await self._feed.stop_reading()
        await self._until_all_have_ended()
        await self._port.close(self._settings.run.limits.stall_timeout)

    async def _stop_serving(self) -> None:
        self._front.is_closed = True
        await self._engines[0].close()
        self._backlog.close()  # those that were held back now fail, and are acknowledged
        await within(_LAST_ACKS, self._until_all_have_ended())
        await self._port.close()
        for each in self._running:
            await each.cancel()

    async def _until_all_have_ended(self) -> None:
        while any(map(len, self._running)):
            for each in self._running:
                await each.join()


def _host_config(own: InvokerSettings) -> dict[str, Any]:
    limit = {"Name": "nofile", "Soft": _OPEN_FILES, "Hard": _OPEN_FILES}
    network = {"NetworkMode": own.network} if own.network else {}
    return {"Ulimits": [limit], "Dns": list(own.dns)} | network


async def _no_direct_calls(request: web.BaseRequest, name: str, path: str) -> web.StreamResponse:
    raise CallError(Reason.BAD_REQUEST, "actions are called through a controller, or --standalone")
