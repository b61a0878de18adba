"""`hotplate fission`: Fission's front, over one engine or, in a cluster, one per namespace."""

import asyncio
import contextlib
import logging
from dataclasses import replace
from functools import partial
from pathlib import Path

from hotplate.aio.file_watch import FileWatch
from hotplate.aio.tasks import finish_in_thread, within
from hotplate.artifacts.snapshots import Snapshots
from hotplate.backends.plugin import private_paths, registries
from hotplate.clients.kubernetes.api import Api, ApiError
from hotplate.fronts.base import FrontContext, FrontInfo
from hotplate.fronts.fission.cluster_writer import ClusterWriter
from hotplate.fronts.fission.executor.addresses import Addresses
from hotplate.fronts.fission.executor.api import Executor
from hotplate.fronts.fission.functions.translation import Translator
from hotplate.fronts.fission.gateway import FissionGateway
from hotplate.fronts.fission.metrics import FissionMetrics
from hotplate.fronts.fission.packages.fetcher import Fetcher
from hotplate.fronts.fission.reconciler import Reconciler
from hotplate.fronts.fission.resources.cluster_source import ClusterSource
from hotplate.fronts.fission.resources.resource_cache import ResourceCache
from hotplate.fronts.fission.resources.spec_folder import read_specs
from hotplate.fronts.fission.router.listeners import Router
from hotplate.fronts.fission.router.login import Login
from hotplate.fronts.fission.router.routes import Triggers
from hotplate.fronts.fission.router.timer import Timer
from hotplate.fronts.fission.settings import FissionServeSettings, FissionSettings
from hotplate.fronts.fission.signatures import service_key
from hotplate.fronts.fission.signing import HmacAuth, Signer
from hotplate.model.errors import SetupError
from hotplate.model.units import MIB
from hotplate.terminal import printable
from hotplate.web.listener import Listener

log = logging.getLogger(__name__)

_ROUTER, _INTERNAL, _EXECUTOR = "--port", "--internal-port", "--executor-port"
_MOST_LISTED = 40
_RECHECK_DELAY = 0.5
"""An editor may remove or empty a file before it writes the new one, so a loss is checked twice."""


class FissionFront:
    _addresses: Addresses

    def __init__(self, context: FrontContext[FissionServeSettings]) -> None:
        self._context, self._settings, self._state = context, context.settings, context.state
        self._at_close = context.stack.push_async_callback
        self._signer = Signer.from_variables(self._settings.variables)
        self._login = Login.from_variables(self._settings.variables, self._settings.token_lifetime)
        self._resources = ResourceCache()
        self._triggers = Triggers(self._resources)
        self._ports: dict[str, Listener] = {}
        self._sources: dict[str, ClusterSource] = {}

    def bind(self) -> None:
        settings = self._settings
        ports = settings.port, settings.internal_port, settings.executor_port
        for flag, port in zip((_ROUTER, _INTERNAL, _EXECUTOR), ports, strict=True):
            if port is not None:
                self._ports[flag] = self._context.listen(settings.host, port, flag=flag)

    async def start(self) -> FrontInfo:
        context, settings, triggers = self._context, self._settings, self._triggers
        await (self._follow_folder(settings.specs) if settings.specs else self._follow_cluster())
        reconciler = self._open_reconciler()
        metrics = FissionMetrics(reconciler.targets, triggers.patterns, context.engines)
        gateway = FissionGateway(reconciler, metrics, settings.limits, context.bodies)
        addresses = self._addresses = Addresses(gateway, settings.host)
        writer = ClusterWriter(self._sources, reconciler, triggers if self._url(_ROUTER) else None)
        reconciler.on_change += triggers.update, metrics.changed, addresses.changed, writer.changed
        observers = metrics, reconciler, addresses, writer
        for namespace in (self._sources if context.backend.is_cluster else ()) or [""]:
            own = replace(settings, namespace=namespace or settings.namespace)
            engine = await context.open_engine(own, observers=observers, part=namespace)
            self._at_close(reconciler.add_engine(namespace, engine).close)
        self._at_close(addresses.close)
        self._at_close(writer.close)
        self._at_close((timer := Timer(self._resources, gateway)).close)
        reconciler.on_change.append(timer.changed)
        await reconciler.start(context.tasks)
        context.tasks.keep(partial(self._reload_continually, reconciler), "reload")
        await context.warm_up()
        context.metrics.collectors.append(metrics.collect)
        auth = self._auth(self._signer, "executor", 256 * MIB)
        return await self._serve(gateway, Executor(reconciler, addresses, auth, metrics))

    async def drain(self) -> None:
        for port in self._ports.values():
            port.stop_accepting()
        drained = (engine.drain() for engine in self._context.engines)
        await asyncio.gather(*drained, self._drain_addresses())
        for port in self._ports.values():
            await port.close(self._settings.stall_timeout)

    async def stop(self) -> None:
        await asyncio.gather(*(engine.close() for engine in self._context.engines))
        for port in self._ports.values():
            await port.close()

    async def _drain_addresses(self) -> None:
        self._addresses.drain()
        await self._context.ports.until_quiet()  # until then, the router may ask for more
        await self._addresses.release_unused_leases()

    def _open_reconciler(self) -> Reconciler:
        settings, backend = self._settings, self._context.backend
        access = registries(settings)
        authorities = (each.read_text("ascii", "ignore") for each in settings.registry_ca)
        is_live, masters = not settings.specs, self._signer.masters
        has_outside_callers = backend.is_cluster and _EXECUTOR in self._ports
        translation = FissionSettings(
            settings.function_memory,
            runs_images=backend.runs_images,
            in_a_cluster=backend.is_cluster,
            is_live=is_live,
            has_outside_callers=has_outside_callers,
            function_services=settings.function_services and has_outside_callers and is_live,
            runtimes=dict(settings.runtime),
            python=settings.python,
            revision_key=self._state.key(),
            storage_key=service_key(masters[0], "storagesvc") if masters else b"",
            registry_authorities="\n".join(authorities),
            insecure_registries=settings.insecure_registry,
            limits=settings.limits,
        )
        scratch, snapshots = self._state.sandboxes / "downloads", Snapshots(self._state.snapshots)
        fetcher = Fetcher(scratch, snapshots, self._signer, settings.limits, access)
        self._at_close(fetcher.close)
        reconciler = Reconciler(self._resources, Translator(translation, snapshots), fetcher)
        self._at_close(reconciler.close)
        return reconciler

    async def _follow_cluster(self) -> None:
        for namespace in self._settings.namespaces:
            try:
                api = await Api.connect(self._settings.variables, namespace)
            except SetupError as error:
                raise SetupError(f"{error}; or name a folder of specs") from None
            self._at_close(api.close)
            source = self._sources[api.namespace] = ClusterSource(api, self._resources)
            self._at_close(source.close)
            await source.open()

    async def _follow_folder(self, folder: Path) -> None:
        self._watch = FileWatch(private_paths(self._state), self._context.reload_requested.set)
        self._at_close(self._watch.close)
        await self._read_folder(folder)

    async def _read_folder(self, folder: Path) -> None:
        namespace, private = self._settings.namespace or "default", private_paths(self._state)
        read = partial(read_specs, folder, namespace, private, self._settings.limits)
        specs = await finish_in_thread(read)
        if self._resources.items.keys() - specs.resources.keys() or specs.lacks_files():
            await asyncio.sleep(_RECHECK_DELAY if self._resources.items else 0)
            specs = await finish_in_thread(read)
        for key, fields in specs.unread:
            self._resources.note_unread(key, fields)
        self._resources.replace_all(specs.resources)
        await self._watch.follow(specs.trees, specs.folders)

    async def _reload_continually(self, reconciler: Reconciler) -> None:
        requested = self._context.reload_requested
        while True:
            if not await within(self._settings.image_refresh, requested.wait()):
                await self._refresh(reconciler)
                continue
            requested.clear()
            try:
                if self._settings.specs:
                    await self._read_folder(self._settings.specs)
                else:
                    await self._refresh(reconciler)
            except SetupError as error:
                log.error("not reloaded: %s", error)
            except Exception:
                requested.set()  # for when this task has been started again
                raise

    async def _refresh(self, reconciler: Reconciler) -> None:
        """Asks again for what is not watched."""
        for source in self._sources.values():
            with contextlib.suppress(ApiError):
                await source.read_account()
        await reconciler.look_up_images()

    async def _serve(self, gateway: FissionGateway, executor: Executor) -> FrontInfo:
        internal_auth = self._auth(self._signer, "router-internal", 64 * MIB)
        login_auth = self._auth(Signer(), "", MIB)
        variables = self._settings.variables
        router = Router(self._triggers, gateway, internal_auth, self._login, login_auth, variables)
        timeout = gateway.limits.stall_timeout
        for flag, port in self._ports.items():
            if flag == _EXECUTOR:
                await port.serve(executor.handle, timeout)
            else:
                await port.serve_calls(
                    router.public if flag == _ROUTER else router.internal, timeout
                )
        private = [port for flag, port in self._ports.items() if flag != _ROUTER]
        if not self._signer.masters and not all(port.is_loopback for port in private):
            log.warning("without FISSION_INTERNAL_AUTH_SECRET, anyone can call every function")
        status = {"internal_url": self._url(_INTERNAL), "executor_url": self._url(_EXECUTOR)}
        return FrontInfo(self._url(_ROUTER), self._describe(gateway), router.by_short_name, status)

    def _auth(self, signer: Signer, service: str, largest_body: int) -> HmacAuth:
        limits = replace(self._settings.limits, request_size=largest_body)
        return HmacAuth(signer, service, limits, self._context.bodies)

    def _url(self, flag: str) -> str:
        return self._ports[flag].url if flag in self._ports else ""

    def _describe(self, gateway: FissionGateway) -> list[str]:
        router, internal, executor = map(self._url, (_ROUTER, _INTERNAL, _EXECUTOR))
        routes = self._triggers.routes.values() if router else ()
        served = [each for each in routes if not self._triggers.problem(each.trigger)]
        lines = [
            f"{','.join(sorted(each.methods))} {router}{each.pattern}  "
            + ", ".join(key.short for key in each.functions)
            for each in served
        ]
        routed = {key for each in served for key in each.functions}
        lines += [
            f"{internal}/fission-function/{key.namespace}/{key.name}"
            for key in gateway.targets
            if internal and key not in routed
        ]
        more = [f"and {len(lines) - _MOST_LISTED} more"] if len(lines) > _MOST_LISTED else []
        named = {"router": router, "internal listener": internal, "executor API": executor}
        ports = [f"{name}: {url}" for name, url in named.items() if url]
        return [f"  {printable(line)}" for line in (*lines[:_MOST_LISTED], *more)] + ports
