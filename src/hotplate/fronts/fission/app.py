"""`hotplate fission`: Fission's front, over one engine or, in a cluster, one per namespace."""

import asyncio
import contextlib
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import ClassVar

from hotplate.aio.file_watch import FileWatch
from hotplate.aio.tasks import finish_in_thread, within
from hotplate.app import factory
from hotplate.app.banner import banner, describe_isolation
from hotplate.app.server import Service
from hotplate.app.settings import ServeSettings
from hotplate.artifacts.snapshots import Snapshots
from hotplate.clients.kubernetes.api import Api
from hotplate.engine.observer import Observer
from hotplate.fronts.fission.cluster_writer import ClusterWriter
from hotplate.fronts.fission.executor.addresses import Addresses
from hotplate.fronts.fission.executor.api import Executor
from hotplate.fronts.fission.functions.translation import Translator
from hotplate.fronts.fission.gateway import FissionGateway
from hotplate.fronts.fission.hmac_auth import HmacAuth
from hotplate.fronts.fission.metrics import FissionMetrics
from hotplate.fronts.fission.namespace_engine import NamespaceEngine
from hotplate.fronts.fission.packages import sources
from hotplate.fronts.fission.packages.fetcher import Fetcher
from hotplate.fronts.fission.reconciler import Parts, Reconciler
from hotplate.fronts.fission.resources.cluster_source import ClusterSource
from hotplate.fronts.fission.resources.resource_cache import ResourceCache
from hotplate.fronts.fission.resources.spec_folder import read_specs
from hotplate.fronts.fission.router.listeners import Router
from hotplate.fronts.fission.router.login import Login
from hotplate.fronts.fission.router.triggers import Triggers
from hotplate.fronts.fission.settings import FissionSettings
from hotplate.fronts.fission.signing import Signer
from hotplate.model.errors import SetupError
from hotplate.model.units import MIB
from hotplate.terminal import printable
from hotplate.web.listener import Listener

log = logging.getLogger(__name__)

_ROUTER, _INTERNAL, _EXECUTOR = "--port", "--internal-port", "--executor-port"
_FETCH_AT_MOST = 5.0
_MOST_LISTED = 40
_DOUBT = 0.5
"""An editor may remove or empty a file before it writes the new one, so a loss is checked twice."""


@dataclass(frozen=True, slots=True)
class FissionSetup:
    PORT_FLAGS: ClassVar = (_ROUTER, _INTERNAL, _EXECUTOR)

    specs: Path | None
    namespaces: tuple[str, ...]
    ports: Mapping[str, int | None]
    runtimes: Mapping[str, str]
    python: str | None
    function_memory: int
    function_services: bool
    token_lifetime: float


class FissionServer(Service):
    _addresses: Addresses

    def __init__(self, settings: ServeSettings, setup: FissionSetup) -> None:
        super().__init__(settings)
        self._setup = setup
        self._signer = Signer.from_variables(settings.run.variables)
        self._login = Login.from_variables(settings.run.variables, setup.token_lifetime)
        self._inventory = ResourceCache()
        self._own_metrics = FissionMetrics()
        self._triggers = Triggers(self._inventory, self._own_metrics.path_removed)
        self._ports: dict[str, Listener] = {}
        self._sources: dict[str, ClusterSource] = {}

    def _take_ports(self) -> None:
        for flag, port in self._setup.ports.items():
            if port is not None:
                self._ports[flag] = Listener(self._settings.address[0], port, flag)
                self._stack.push_async_callback(self._ports[flag].close)

    async def _start(self) -> None:
        settings, own, at_close = (
            self._settings,
            self._own_settings(),
            self._stack.push_async_callback,
        )
        await (self._follow_folder() if self._setup.specs else self._follow_cluster())
        deployer = Reconciler(self._inventory, own)
        self._addresses = Addresses(
            deployer, settings.address[0], settings.run.limits.stall_timeout
        )
        writer = ClusterWriter(
            self._sources,
            deployer,
            self._triggers if _ROUTER in self._ports else None,
            function_services=own.function_services,
        )
        self._own_metrics.exists = deployer.targets.__contains__
        deployer.on_change += (
            self._own_metrics.functions_changed,
            self._triggers.update,
            self._addresses.functions_changed,
            writer.changed,
        )
        sites = await self._open_sites([self._own_metrics, deployer, self._addresses, writer])
        at_close(self._addresses.close)
        await self._deploy(deployer, own, sites)
        self._tasks.spawn(writer.run(), "write to the cluster")
        await self._warm_up()
        await self._serve(deployer, next(iter(sites.values())))

    def _own_settings(self) -> FissionSettings:
        setup, backend = self._setup, self._settings.run.backend
        has_outside_callers = backend == "kubernetes" and _EXECUTOR in self._ports
        return FissionSettings(
            setup.function_memory,
            runs_images=backend != "process",
            in_a_cluster=backend == "kubernetes",
            is_live=not setup.specs,
            has_outside_callers=has_outside_callers,
            function_services=setup.function_services and has_outside_callers and not setup.specs,
            runtimes=setup.runtimes,
            python=setup.python,
            revision_key=self._state.key(),
        )

    async def _follow_cluster(self) -> None:
        run, at_close = self._settings.run, self._stack.push_async_callback
        for namespace in self._setup.namespaces or [run.containers.namespace]:
            try:
                api = await Api.connect(run.variables, namespace)
            except SetupError as error:
                raise SetupError(f"{error}; or name a folder of specs") from None
            at_close(api.close)
            source = self._sources[api.namespace] = ClusterSource(api, self._inventory)
            at_close(source.close)
            await source.open()

    async def _follow_folder(self) -> None:
        self._watch = FileWatch(factory.private_paths(self._state), self._reload.set)
        self._stack.push_async_callback(self._watch.close)
        await self._read_folder()

    async def _read_folder(self) -> None:
        run, private = self._settings.run, factory.private_paths(self._state)
        arguments = self._setup.specs, run.containers.namespace or "default", private, run.limits
        specs = await finish_in_thread(read_specs, *arguments)
        if self._inventory.items.keys() - specs.resources.keys() or specs.lacks_files():
            await asyncio.sleep(_DOUBT if self._inventory.items else 0)
            specs = await finish_in_thread(read_specs, *arguments)
        for key, fields in specs.unread:
            self._inventory.note_unread(key, fields)
        self._inventory.replace_all(specs.resources)
        await self._watch.follow(specs.trees, specs.folders)

    async def _open_sites(self, observers: Sequence[Observer]) -> dict[str, NamespaceEngine]:
        """By namespace, or under the empty one for all."""
        run, sites = self._settings.run, {}
        for namespace in (self._sources if run.backend == "kubernetes" else ()) or [""]:
            containers = replace(run.containers, namespace=namespace or run.containers.namespace)
            folders = factory.Folders(self._state, self._state, part=namespace)
            running = factory.running_engine(
                replace(run, containers=containers), folders, [*self._observers, *observers]
            )
            sites[namespace] = site = NamespaceEngine(
                *await self._stack.enter_async_context(running)
            )
            self._stack.push_async_callback(site.close)
            self._engines.append(site.engine)
        return sites

    async def _deploy(
        self, deployer: Reconciler, own: FissionSettings, sites: dict[str, NamespaceEngine]
    ) -> None:
        at_close, snapshots = self._stack.push_async_callback, Snapshots(self._state.snapshots)
        needs_flask = not own.runs_images and not own.python
        flask = sources.of_the_image(snapshots) if needs_flask else None
        scratch = self._state.sandboxes / "downloads"
        fetcher = Fetcher(scratch, snapshots, self._signer, self._settings.run.limits)
        at_close(fetcher.close)
        kept = frozenset([flask.inputs] if flask else [])
        at_close(deployer.close)
        at_close(self._tasks.cancel)
        with contextlib.ExitStack() as stack:
            # A function is unknown until its package is here, and its dependencies would be pruned.
            for site in sites.values():
                stack.enter_context(site.holding_back())
            await deployer.open(Parts(Translator(own, flask), fetcher, snapshots, sites, kept))
            self._tasks.spawn(deployer.run(), "deploy")
            self._tasks.keep(partial(self._keep_up, deployer), "reload")
            await within(_FETCH_AT_MOST, deployer.until_fetched())

    async def _keep_up(self, deployer: Reconciler) -> None:
        while True:
            if not await within(self._settings.run.containers.image_refresh, self._reload.wait()):
                deployer.look_up_images()
                continue
            self._reload.clear()
            try:
                if self._setup.specs:
                    await self._read_folder()
                else:
                    deployer.look_up_images()
            except SetupError as error:
                log.error("not reloaded: %s", error)
            except Exception:
                self._reload.set()  # for when this task has been started again
                raise

    async def _serve(self, deployer: Reconciler, site: NamespaceEngine) -> None:
        limits, metrics = self._settings.run.limits, self._own_metrics
        self._addresses.gateway = gateway = FissionGateway(deployer, metrics, limits, self._bodies)
        router = Router(
            deployer, self._triggers, gateway, (self._signer, self._login), limits, self._bodies
        )
        guard = HmacAuth(self._signer, "executor", limits, 256 * MIB, self._bodies)
        executor = Executor(self._inventory, deployer, self._addresses, guard, metrics)
        handlers = {_ROUTER: router.public, _INTERNAL: router.internal, _EXECUTOR: executor.handle}
        for flag, port in self._ports.items():
            await port.serve(handlers[flag], limits.stall_timeout)
        metrics.routes = self._triggers.routes.__len__
        metrics.in_flight = lambda: sum(each.status.leases for each in self._engines)
        self._metrics.collectors.append(metrics.collect)
        urls = [self._ports[flag].url if flag in self._ports else "" for flag in handlers]
        protections = site.provider.protections
        about = {"isolation": protections, "internal_url": urls[1], "executor_url": urls[2]}
        await self._serve_admin(router.by_short_name, urls[0], about)
        self._warn_if_open()
        listing = self._describe(deployer, *urls)
        isolation = describe_isolation(protections)
        self._journal.say(banner(listing, isolation, self._admin_port.url, str(self._state.path)))

    def _warn_if_open(self) -> None:
        private = [port for flag, port in self._ports.items() if flag != _ROUTER]
        if not self._signer.masters and not all(port.is_loopback for port in private):
            log.warning("without FISSION_INTERNAL_AUTH_SECRET, anyone can call every function")

    def _describe(
        self, deployer: Reconciler, router: str, internal: str, executor: str
    ) -> list[str]:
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
            for key in deployer.targets
            if internal and key not in routed
        ]
        more = [f"and {len(lines) - _MOST_LISTED} more"] if len(lines) > _MOST_LISTED else []
        named = {"router": router, "internal listener": internal, "executor API": executor}
        ports = [f"{name}: {url}" for name, url in named.items() if url]
        return [f"  {printable(line)}" for line in (*lines[:_MOST_LISTED], *more)] + ports

    async def _drain(self) -> None:
        for port in self._ports.values():
            port.stop_accepting()
        drained = (engine.drain() for engine in self._engines)
        await asyncio.gather(*drained, self._addresses.stop_lending())
        for port in self._ports.values():
            await port.close(self._settings.run.limits.stall_timeout)

    async def _stop_serving(self) -> None:
        await asyncio.gather(*(engine.close() for engine in self._engines))
        for port in self._ports.values():
            await port.close()
