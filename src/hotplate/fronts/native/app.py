"""`hotplate serve`: a project and the deployed functions, behind the native front."""

import contextlib
import logging
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from hotplate import factory
from hotplate.aio.tasks import finish_in_thread
from hotplate.artifacts.dependency_sets import DependencySets
from hotplate.artifacts.snapshots import Snapshots
from hotplate.backends.plugin import private_paths
from hotplate.background.completions import Completions
from hotplate.background.cron import Cron
from hotplate.background.queue import BackgroundQueue
from hotplate.engine.base_url import BaseUrl
from hotplate.engine.core import Engine
from hotplate.fronts.base import FrontContext, FrontInfo
from hotplate.fronts.native.background import BackgroundGateway
from hotplate.fronts.native.deploy_api import DeployApi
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
from hotplate.fronts.native.uploads import UploadStore
from hotplate.functions.steps import Steps
from hotplate.model.function import Auth, Function
from hotplate.model.revision import with_stored_secrets
from hotplate.project.layout import Layout
from hotplate.project.load import Project, load_project
from hotplate.store.deploys import DeployedProject, DeployStore
from hotplate.store.jobs import JobStore
from hotplate.store.secrets import SecretStore
from hotplate.terminal import printable
from hotplate.web.endpoints import Endpoints
from hotplate.web.listener import Listener
from hotplate.web.tls import server_context

log = logging.getLogger(__name__)

_MOST_NAMED = 10


class NativeFront:
    _port: Listener
    _engine: Engine
    _single_replica: SingleReplica
    _queue: BackgroundQueue
    _cron: Cron
    _schedules: Schedules
    _keys: ApiKeys
    _gateway: NativeGateway
    _steps: Steps
    _served: ServedFunctions
    _deployer: Deployer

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
        secrets = await context.stack.enter_async_context(SecretStore(self._state.secrets))
        context.stack.enter_context(self._held_sets)  # the engine prunes sets until it has closed
        base_url = BaseUrl.of_port(self._port.url, is_loopback=self._port.is_loopback)
        self._engine = await context.open_engine(
            observers=[self._progress, self._completions],
            runtime=factory.default_runtime(settings, base_url),
            private=project.private if settings.path else (),
        )
        self._single_replica = SingleReplica(settings.stateless, self._engine.replicas)
        check_schedules(project.functions, self._single_replica)
        endpoints = {
            **await self._open_gateway(secrets),
            **await self._define_functions(project, secrets),
        }
        await context.warm_up()
        gate = ReleaseGate(context, self._served)
        await self._queue.open()
        context.tasks.keep(self._cron.run, "schedules")
        context.tasks.keep(self._schedules.run, "wait to begin schedules")
        await self._port.serve_calls(self._gateway.handle, settings.stall_timeout)
        banner = describe_functions(self._engine, project.doubts, self._port.url)
        return FrontInfo(
            self._port.url,
            banner,
            self._gateway.invoke,
            endpoints=endpoints,
            why_not_ready=gate.why_not_ready,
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

    async def _open_gateway(self, secrets: SecretStore) -> Endpoints:
        stack, bodies, limits = self._context.stack, self._context.bodies, self._settings.limits
        jobs = await stack.enter_async_context(JobStore(self._state.background))
        self._queue = BackgroundQueue(
            self._engine, jobs, self._settings.background, limits, bodies, self._completions
        )
        stack.push_async_callback(self._queue.close)
        self._cron = Cron(self._queue, jobs, lambda: bool(self._deployer.incomplete_since))
        self._schedules = Schedules(self._cron, self._single_replica)
        background = BackgroundGateway(self._queue, self._state.key(), self._single_replica.need)
        self._keys = ApiKeys(secrets, self._settings.api_keys)
        self._gateway = NativeGateway(self._context, self._engine, self._keys, background)
        return background.endpoints

    async def _define_functions(self, project: Project, secrets: SecretStore) -> Endpoints:
        settings, state, key = self._settings, self._state, self._state.key()
        stack, tasks = self._context.stack, self._context.tasks
        self._steps = factory.steps(settings, state, self._engine)
        stack.push_async_callback(self._steps.aclose)
        self._served = served = ServedFunctions(
            self._engine,
            Snapshots(state.snapshots),
            lambda function: with_stored_secrets(function, secrets.values, key),
            self._functions_changed,
            self._steps,
        )
        self._deployer = deployer = Deployer(
            served,
            await stack.enter_async_context(DeployStore(state.deploys)),
            UploadStore(state.uploads, settings.limits),
            self._load_deployed,
            self._progress,
            self._single_replica,
            Layout.of(settings.path).folder if settings.path else None,
        )
        stack.push_async_callback(served.close)
        await deployer.start()
        if built_before := deployer.incomplete_since:
            # Keeps old dependency sets, since a missing function's packages may be gone for good.
            sets = DependencySets(state.dependency_sets)
            self._held_sets.enter_context(sets.locking_all(built_before))
        reloader = Reloader(self._load, served, deployer, self._context.reload_requested)
        stack.push_async_callback(reloader.close)
        await reloader.begin(project, private_paths(state) if settings.watch else None)
        self._context.metrics.collectors.append(reloader.metrics)
        tasks.keep(reloader.run, "reload")
        tasks.keep(partial(served.follow_tags, settings.image_refresh), "follow tags")
        stored = SecretApi(secrets, served, self._single_replica)
        return {**DeployApi(deployer, settings).endpoints, **stored.endpoints}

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
