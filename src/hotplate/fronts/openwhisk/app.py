"""`hotplate openwhisk`: OpenWhisk's front, fed by HTTP and Kafka or by a controller of its own."""

import asyncio
import logging
import shlex
import uuid
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from aiohttp import web

from hotplate.aio.tasks import Tasks, within
from hotplate.artifacts.snapshots import Snapshots
from hotplate.fronts.base import FrontContext, FrontInfo
from hotplate.fronts.openwhisk.actions import Actions, ActionSource
from hotplate.fronts.openwhisk.backlog import RecordBacklog
from hotplate.fronts.openwhisk.consumer import Consumer
from hotplate.fronts.openwhisk.couch import Couch
from hotplate.fronts.openwhisk.functions import ActionFunctions
from hotplate.fronts.openwhisk.http import InvokerPort
from hotplate.fronts.openwhisk.invoker import Invoker
from hotplate.fronts.openwhisk.kafka import Kafka
from hotplate.fronts.openwhisk.kafka_tls import kafka_tls_context
from hotplate.fronts.openwhisk.metrics import WhiskMetrics
from hotplate.fronts.openwhisk.recorder import Recorder
from hotplate.fronts.openwhisk.records import ActivationRecord
from hotplate.fronts.openwhisk.server_settings import OpenWhiskSettings
from hotplate.fronts.openwhisk.settings import InvokerSettings, read_settings
from hotplate.fronts.openwhisk.standalone.action_store import ActionStore
from hotplate.fronts.openwhisk.standalone.controller import Controller
from hotplate.fronts.openwhisk.standalone.history import History
from hotplate.fronts.openwhisk.variables import whole
from hotplate.functions.registry import FunctionRegistry
from hotplate.model.errors import CallError, Reason, SetupError
from hotplate.model.units import MIB
from hotplate.runtimes.agent.session import AgentRuntime
from hotplate.runtimes.http.session import HttpRuntime
from hotplate.runtimes.openwhisk.session import WhiskRuntime
from hotplate.store.openwhisk import WhiskStore
from hotplate.web import tls
from hotplate.web.listener import Listener

log = logging.getLogger(__name__)

_KAFKA_TIMEOUT = 5.0
_LAST_ACKS_TIMEOUT = 5.0
_OPEN_FILES = 1024


class OpenWhiskFront:
    _port: Listener
    _http: InvokerPort

    def __init__(self, context: FrontContext[OpenWhiskSettings]) -> None:
        self._context, self._at_close = context, context.stack.push_async_callback
        self._settings = settings = context.settings
        self._own = own = read_settings(settings.dialect_variables, settings.number)
        if not settings.standalone and own.couch is None:
            named = own.dialect.variables.get("couch_url") or own.dialect.variables["couch_host"]
            raise SetupError(f"set {named} to say where CouchDB is, or use --standalone")
        self._metrics = WhiskMetrics()
        self._backlog = RecordBacklog(settings.max_spool_size)
        self._consumer: Consumer | None = None
        self._running: list[Tasks] = []

    def bind(self) -> None:
        settings = self._settings
        port = settings.dialect_variables.parsed("port", whole)
        context = tls.server_context(
            settings.tls_cert or settings.dialect_file("certificate"),
            settings.tls_key or settings.dialect_file("certificate_key"),
            settings.tls_client_ca,
        )
        self._port = self._context.listen(settings.host, port, context)

    async def start(self) -> FrontInfo:
        context, settings = self._context, self._settings
        documents = WhiskStore(context.state.documents, settings.retention)
        await context.stack.enter_async_context(documents)
        start = self._start_standalone if settings.standalone else self._start_invoker
        banner = await start(documents)
        context.metrics.collectors.append(self._metrics.collect)
        await self._port.serve(self._http.handle, settings.stall_timeout)
        return FrontInfo(self._port.url, banner, _no_direct_calls, on_ready=self._on_ready)

    async def drain(self) -> None:
        if (grace := self._own.dialect.serves_after_signal) and not self._settings.standalone:
            self._http.invoker.is_enabled = False
            await asyncio.sleep(grace)
        self._port.stop_accepting()
        if self._consumer:
            await self._consumer.stop_reading()
        await self._context.ports.until_quiet()
        self._http.is_closed = True
        await self._until_all_have_ended()
        await self._port.close(self._settings.stall_timeout)

    async def stop(self) -> None:
        self._http.is_closed = True
        await self._context.engines[0].close()
        self._backlog.close()  # those that were held back now fail, and are acknowledged
        await within(_LAST_ACKS_TIMEOUT, self._until_all_have_ended())
        await self._port.close()
        for each in self._running:
            await each.cancel()

    def _on_ready(self) -> None:
        if self._consumer:  # not sooner, since a message that is read is lost if the start fails
            self._consumer.begin()
        settings, backend = self._settings, self._context.backend
        usual = settings.dialect_variables.text("docker_runtime")
        if usual and backend.runs_images and not (backend.is_cluster or settings.docker_runtime):
            log.warning("this dialect usually has --docker-runtime %s", usual)
        if settings.dialect_variables.text("egress") and not settings.egress:
            log.warning(
                "this dialect usually keeps actions from the cluster: use --egress public, or "
                "under runsc, where that does not work, a firewall on the node"
            )
        if self._own.ignored:
            log.warning("these variables have no effect: %s", ", ".join(self._own.ignored))

    async def _start_invoker(self, documents: WhiskStore) -> list[str]:
        own = self._own
        assert own.couch is not None
        couch = Couch(own.couch, own.dialect, tls.client_context(self._authority()), self._metrics)
        self._at_close(couch.close)
        recorder = Recorder(couch, documents, self._backlog)
        self._at_close(recorder.close)
        await recorder.open()
        invoker = await self._open_invoker(own, couch, recorder.add)
        self._http = InvokerPort(invoker, self._settings.limits, self._context.scrape, None)
        banner = [f"  invoker {own.number} at {self._port.url}/invoke"]
        if own.kafka:
            wanted = own.kafka.tls
            client_tls = kafka_tls_context(wanted, self._authority()) if wanted else None
            kafka = Kafka(own.kafka, f"invoker{own.number}", client_tls)
            consumer = self._consumer = Consumer(invoker, kafka)
            self._at_close(consumer.close)
            self._running.append(consumer.activations)
            consumer.open(couch.blocked_namespaces)
            await within(_KAFKA_TIMEOUT, consumer.is_open.wait())
            banner.append(f"  and on {kafka.topic} at {own.kafka.hosts}")
        if not self._port.is_loopback and not self._settings.tls_client_ca:
            log.warning("without --tls-client-ca, whoever reaches the port can run any action")
        return banner

    async def _start_standalone(self, documents: WhiskStore) -> list[str]:
        state, limits = self._context.state, self._settings.limits
        key = state.make_once("openwhisk-key", lambda secret: f"{uuid.uuid4()}:{secret}")
        variables = dict(self._own.action_variables)
        variables["__OW_API_HOST"] = variables["__OW_API_HOST"] or self._port.url
        own = replace(self._own, action_variables=tuple(variables.items()))
        actions = ActionStore(documents, own, has_agents=not self._context.backend.runs_images)
        await actions.open()
        history = History(documents, self._backlog)
        self._at_close(history.flush)
        invoker = await self._open_invoker(own, actions, history.add)
        controller = Controller(invoker, actions, history, key, limits)
        self._http = InvokerPort(invoker, limits, self._context.scrape, controller.handle)
        auth = f'"$(cat {shlex.quote(str(state.path))}/openwhisk-key)"'
        return [f"  wsk property set --apihost {self._port.url} --auth {auth}"]

    async def _open_invoker(
        self, own: InvokerSettings, source: ActionSource, store: Callable[[ActivationRecord], None]
    ) -> Invoker:
        context, metrics, limits = self._context, self._metrics, self._settings.limits
        settings = replace(
            self._settings,
            memory_budget=own.user_memory,
            installation=f"{self._settings.installation[:50]}-{own.number}",
            docker_host_config=_host_config(own),
        )
        # More than an activation keeps, so that it can tell when its logs are cut.
        log_size = max(limits.log_size, own.log_limit + MIB)
        runtime = WhiskRuntime(HttpRuntime(AgentRuntime(replace(limits, log_size=log_size))))
        engine = await context.open_engine(settings, observers=[metrics], runtime=runtime)
        actions, registry = Actions(source, metrics), FunctionRegistry(engine)
        snapshots = None if context.backend.runs_images else Snapshots(context.state.snapshots)
        functions = ActionFunctions(registry, own, snapshots, limits, settings.network)
        self._at_close(actions.close)
        self._at_close(registry.close)
        await functions.resize_pools()
        context.tasks.keep(functions.follow_demand, "follow demand")
        follow = partial(
            registry.follow_tags, settings.image_refresh, forget_after=own.idle_timeout
        )
        context.tasks.keep(follow, "follow tags")
        level = settings.dialect_variables.text("log_level", "info").lower()
        note = (lambda *_: None) if level in ("warn", "warning", "error", "off") else context.note
        invoker = Invoker(
            own, engine, actions, functions, metrics, context.bodies, self._backlog, store, note
        )
        self._running.append(invoker.activations)
        await context.warm_up()
        return invoker

    def _authority(self) -> Path | None:
        return self._settings.ca or self._settings.dialect_file("authority")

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
