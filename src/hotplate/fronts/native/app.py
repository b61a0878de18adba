"""`hotplate serve`: a project and the deployed functions, behind the native front."""

import contextlib
import logging
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from hotplate import factory
from hotplate.aio.retry import retry
from hotplate.aio.tasks import finish_in_thread
from hotplate.artifacts.dependency_sets import DependencySets
from hotplate.artifacts.snapshots import Snapshots
from hotplate.backends.plugin import private_paths
from hotplate.background.base import BaseQueue
from hotplate.background.completions import Completions
from hotplate.background.cron import Cron
from hotplate.engine.base_url import BaseUrl
from hotplate.engine.core import Engine
from hotplate.fronts.base import FrontContext, FrontInfo
from hotplate.fronts.native.background import BackgroundGateway
from hotplate.fronts.native.deploy_api import DeployApi
from hotplate.fronts.native.deployed import UNSHARED_VOLUMES, DeployedFunctions
from hotplate.fronts.native.deployer import BuildProgress, Deployer
from hotplate.fronts.native.gateway import ApiKeys, NativeGateway
from hotplate.fronts.native.release_gate import ReleaseGate
from hotplate.fronts.native.reloader import Reloader
from hotplate.fronts.native.routes import Routes
from hotplate.fronts.native.schedules import Schedules, check_schedules
from hotplate.fronts.native.secret_api import SecretApi
from hotplate.fronts.native.served import ServedFunctions
from hotplate.fronts.native.settings import NativeSettings
from hotplate.fronts.native.single_replica import SingleReplica
from hotplate.fronts.native.stores import Stores, open_stores
from hotplate.fronts.native.upload_reader import UploadReader
from hotplate.functions.steps import Steps
from hotplate.model.backoff import Backoff
from hotplate.model.function import Auth, Function
from hotplate.model.revision import with_stored_secrets
from hotplate.project.layout import Layout
from hotplate.project.load import Project, load_project
from hotplate.store.deploys import DeployedProject
from hotplate.store.failures import StoreError
from hotplate.terminal import printable
from hotplate.web.endpoints import Endpoints
from hotplate.web.listener import Listener
from hotplate.web.tls import server_context

log = logging.getLogger(__name__)

_MOST_NAMED = 10
_JOIN_BACKOFF = Backoff(0.25, 1.0)


class NativeFront:
    _port: Listener
    _engine: Engine
    _single_replica: SingleReplica
    _queue: BaseQueue
    _cron: Cron
    _schedules: Schedules
    _keys: ApiKeys
    _gateway: NativeGateway
    _steps: Steps
    _served: ServedFunctions
    _deployed: DeployedFunctions

    def __init__(self, context: FrontContext[NativeSettings]) -> None:
        self._context, self._settings, self._state = context, context.settings, context.state
        self._progress = BuildProgress()
        self._completions = Completions()
        self._held_sets = contextlib.ExitStack()
        self._warned: dict[str, set[str]] = {}

    def bind(self) -> None:
        settings = self._settings
        Layout.of(settings.project)  # so that a mistyped path leaves no state folder behind
        tls = server_context(settings.tls_cert, settings.tls_key)
        self._port = self._context.listen(settings.host, settings.port, tls)

    async def start(self) -> FrontInfo:
        context, settings = self._context, self._settings
        project = await finish_in_thread(self._load)
        stores = await open_stores(context)
        context.stack.enter_context(self._held_sets)  # the engine prunes sets until it has closed
        base_url = BaseUrl.of_port(self._port.url, is_loopback=self._port.is_loopback)
        self._engine = await context.open_engine(
            observers=[self._progress, self._completions],
            runtime=factory.default_runtime(settings, base_url),
            private=project.private if settings.path else (),
        )
        others = (lambda: 0) if context.shared else self._engine.replicas
        self._single_replica = SingleReplica(settings.stateless, others)
        check_schedules(project.functions, self._single_replica)
        endpoints = {**self._open_gateway(stores), **await self._define_functions(project, stores)}
        await context.warm_up()
        gate = ReleaseGate(context, self._served)
        if not context.shared:
            await self._queue.open(context.alone)
        if gate.opened.is_set():
            await self._deployed.join()
        await self._port.serve_calls(self._gateway.handle, settings.stall_timeout)
        banner = describe_functions(
            self._engine, project.doubts, settings.base_url or self._port.url
        )
        return FrontInfo(
            self._port.url,
            banner,
            self._gateway.invoke,
            endpoints=endpoints,
            on_ready=partial(self._begin_own_work, gate),
            why_not_ready=gate.why_not_ready,
            is_broken=gate.is_broken,
            doubts=project.doubts,
        )

    async def drain(self) -> None:
        self._port.stop_accepting()
        await self._served.close()
        self._queue.pause()
        await self._engine.drain()
        await self._steps.drain()
        await self._queue.drain()
        await self._port.close(self._settings.stall_timeout)

    async def stop(self) -> None:
        await self._queue.close()
        await self._engine.close()
        await self._port.close()

    def _begin_own_work(self, gate: ReleaseGate) -> None:
        """Begins what the server does with no request, now that its start cannot fail."""
        context = self._context

        async def begin() -> None:
            if context.shared:  # a bad release must neither take calls nor veto changes
                await gate.opened.wait()
                await retry(self._deployed.join, StoreError, _JOIN_BACKOFF)
                await self._queue.open(context.alone)
            context.tasks.keep(self._cron.run, "schedules")
            context.tasks.keep(self._schedules.run, "wait to begin schedules")

        async def prune_when_alone() -> None:
            await context.alone.wait()
            await self._served.prune()

        if not context.alone.is_set():
            context.tasks.keep(prune_when_alone, "prune after a takeover")
        context.tasks.keep(begin, "begin background calls")
        context.tasks.keep(self._deployed.follow, "follow other servers")

    def _open_gateway(self, stores: Stores) -> Endpoints:
        settings, bodies, jobs = self._settings, self._context.bodies, stores.jobs
        self._queue = stores.queue(
            self._engine, jobs, settings.background, settings.limits, bodies, self._completions
        )
        self._context.stack.push_async_callback(self._queue.close)
        shared = self._context.shared
        sharing = stores.sharing(lambda: self._deployed.is_current) if shared else None
        self._cron = Cron(self._queue, jobs, lambda: bool(self._deployed.incomplete_since), sharing)
        self._schedules = Schedules(self._cron, self._single_replica)
        background = BackgroundGateway(self._queue, self._state.key(), self._single_replica.need)
        self._keys = ApiKeys(stores.secrets, self._settings.api_keys)
        self._gateway = NativeGateway(self._context, self._engine, self._keys, background)
        return background.endpoints

    async def _define_functions(self, project: Project, stores: Stores) -> Endpoints:
        settings, state, key = self._settings, self._state, self._state.key()
        stack, tasks, secrets = self._context.stack, self._context.tasks, stores.secrets
        folders = factory.server_folders(settings, state, self._context.shared)
        self._steps = factory.steps(settings, state, self._engine, folders)
        stack.push_async_callback(self._steps.aclose)
        self._served = served = ServedFunctions(
            self._engine,
            Snapshots(state.snapshots),
            lambda function: with_stored_secrets(function, secrets.values, key, secrets.unreadable),
            self._functions_changed,
            self._steps,
        )
        self._deployed = deployed = stores.deployed(
            served,
            stores.deploys,
            secrets,
            UploadReader(stores.uploads, self._load_deployed),
            self._single_replica,
            settings.drain_timeout,
            self._context.alone,
        )
        stack.push_async_callback(served.close)
        await deployed.start()
        if built_before := deployed.incomplete_since:
            # Keeps old dependency sets, since a missing function's packages may be gone for good.
            sets = DependencySets(state.dependency_sets)
            self._held_sets.enter_context(sets.locking_all(built_before))
        reloader = Reloader(self._load, served, deployed, self._context.reload_requested)
        stack.push_async_callback(reloader.close)
        await reloader.begin(project, private_paths(state) if settings.watch else None)
        self._context.metrics.collectors.append(reloader.metrics)
        tasks.keep(reloader.run, "reload")
        tasks.keep(partial(served.follow_tags, settings.image_refresh), "follow tags")
        folder = Layout.of(settings.path).folder if settings.path else None
        deployer = Deployer(deployed, self._progress, folder)
        return {**DeployApi(deployer, settings).endpoints, **SecretApi(deployed).endpoints}

    def _load(self) -> Project:
        return factory.load(self._settings, self._state) if self._settings.path else Project.empty()

    def _load_deployed(self, path: Path, project: DeployedProject) -> Project:
        context = replace(
            factory.load_context(self._settings, self._state),
            name=project.name,
            app_name=project.app,
            mountable=self._settings.mountable,
            is_legacy=project.is_legacy,
        )
        return load_project(path, context)

    def _functions_changed(self, functions: list[Function]) -> None:
        self._gateway.routes = Routes(functions)
        self._queue.functions_changed()
        self._schedules.follow(functions)
        if not self._port.is_loopback:
            self._warn(
                "the function port is open beyond this machine, and anyone who reaches it can "
                "call these, which have no `auth: api_key`",
                [each.name for each in functions if each.auth is Auth.NONE],
            )
        self._warn(UNSHARED_VOLUMES, self._deployed.with_unshared_volumes(functions))
        keyed = (each.name for each in functions if each.auth is Auth.API_KEY)
        self._warn(
            "these need an API key and there is none; make one with `hotplate key create`",
            [name for name in keyed if not self._keys.opens(name)],
        )

    def _warn(self, warning: str, names: list[str]) -> None:
        """Logs a warning about functions, and names each only once while it applies."""
        warned, self._warned[warning] = self._warned.get(warning, set()), set(names)
        if names := [name for name in names if name not in warned]:
            more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
            log.warning("%s: %s%s", warning, ", ".join(names[:_MOST_NAMED]), more)


def describe_functions(engine: Engine, doubts: Mapping[str, str], url: str) -> list[str]:
    """The banner's lines: each function with its addresses, and any problem."""
    functions, status = engine.functions(), engine.status
    failing = {each.name: each.problem for each in status.functions() if each.problem}
    width = max((len(function.name) for function in functions), default=0)
    lines = [] if functions else [f"  nothing yet at {url}; send functions with `hotplate deploy`"]
    for function in functions:
        line = f"  {function.name:<{width}}  {url}/fn/{function.name}"
        if function.route:
            line += f"  {url}{function.route}"
        if problem := failing.get(function.name) or doubts.get(function.name):
            line += f"  cannot run: {printable(problem)}"
        lines.append(line)
    return lines + [f"  {printable(pool.problem)}" for pool in status.pools() if pool.problem]
