"""`hotplate serve`: a project and the deployed functions, behind the native front."""

import contextlib
import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from hotplate.aio.tasks import finish_in_thread
from hotplate.app import factory
from hotplate.app.banner import banner, describe_functions, describe_isolation
from hotplate.app.server import Service
from hotplate.app.settings import Options, ServeSettings
from hotplate.artifacts.dependency_sets import DependencySets
from hotplate.artifacts.snapshots import Snapshots
from hotplate.background.backlog import BackgroundSettings
from hotplate.background.completions import Completions
from hotplate.background.cron import Cron
from hotplate.background.queue import BackgroundQueue
from hotplate.engine.backend import Provider, Replicated
from hotplate.engine.core import Engine
from hotplate.fronts.native.api_keys import ApiKeys
from hotplate.fronts.native.background import BackgroundGateway
from hotplate.fronts.native.background_api import BackgroundApi
from hotplate.fronts.native.deploy_api import DeployApi
from hotplate.fronts.native.deployer import Deployer
from hotplate.fronts.native.gateway import NativeGateway
from hotplate.fronts.native.progress import Progress
from hotplate.fronts.native.reloader import Reloader
from hotplate.fronts.native.routes import Routes
from hotplate.fronts.native.secret_api import SecretApi
from hotplate.fronts.native.served import ServedFunctions
from hotplate.fronts.native.single_replica import SingleReplica
from hotplate.fronts.native.uploads import Uploads
from hotplate.model.errors import CallError, SetupError
from hotplate.model.function import Auth, Function
from hotplate.model.revision import with_stored_secrets
from hotplate.project.layout import Layout
from hotplate.project.load import Project
from hotplate.store.deploys import DeployStore
from hotplate.store.jobs import JobStore
from hotplate.store.secrets import SecretStore
from hotplate.web.endpoints import Endpoints
from hotplate.web.listener import Listener
from hotplate.web.tls import server_context

log = logging.getLogger(__name__)

_MOST_NAMED = 10


@dataclass(frozen=True, slots=True)
class NativeSettings:
    has_project: bool
    is_stateless: bool
    tls: tuple[Path | None, Path | None]
    background: BackgroundSettings
    api_keys: Sequence[str] = field(repr=False)

    @classmethod
    def from_options(cls, options: Options) -> "NativeSettings":
        return cls(
            has_project=options["path"] is not None,
            is_stateless=options["stateless"],
            tls=(options["tls_cert"], options["tls_key"]),
            background=BackgroundSettings(
                options["max_background_calls"],
                options["max_backlog"],
                options["max_backlog_size"],
                options["keep_results"],
            ),
            api_keys=os.environ.get("HOTPLATE_API_KEYS", "").replace(",", " ").split(),
        )


class Server(Service):
    _engine: Engine
    _front: NativeGateway
    _port: Listener
    _queue: BackgroundQueue
    _clock: Cron
    _lineup: ServedFunctions
    _deployer: Deployer
    _keys: ApiKeys
    _held_sets: contextlib.ExitStack
    _statefulness: SingleReplica

    def __init__(self, settings: ServeSettings, own: NativeSettings) -> None:
        super().__init__(settings)
        self._own = own
        self._progress = Progress()
        self._endings = Completions()
        self._warned: dict[str, set[str]] = {}

    def _take_ports(self) -> None:
        Layout.of(self._settings.run.path)  # so that a mistyped path leaves no state folder behind
        self._port = Listener(*self._settings.address, "--port", server_context(*self._own.tls))
        self._stack.push_async_callback(self._port.close)

    async def _start(self) -> None:
        settings, state, enter = self._settings, self._state, self._stack.enter_async_context
        project = await finish_in_thread(self._load)
        secrets = await enter(SecretStore(state.secrets))
        folders = factory.Folders(state, state, project.private if self._own.has_project else ())
        observers = [*self._observers, self._progress, self._endings]
        # Outside the engine, which prunes sets until it has closed.
        self._held_sets = self._stack.enter_context(contextlib.ExitStack())
        running = factory.running_engine(settings.run, folders, observers)
        self._engine, backend = await enter(running)
        self._engines.append(self._engine)
        replicas = backend.replicas if isinstance(backend, Replicated) else lambda: 0
        self._statefulness = SingleReplica(self._own.is_stateless, replicas)
        self._check_schedules(project.functions)
        endpoints = {
            **await self._make_front(secrets),
            **await self._host(project, backend, secrets),
        }
        await self._warm_up()
        await self._queue.open()
        self._tasks.keep(self._clock.run, "schedules")
        await self._port.serve(self._front.handle, settings.run.limits.stall_timeout)
        about = {"isolation": backend.protections}
        await self._serve_admin(self._front.call, self._port.url, about, endpoints)
        listing = describe_functions(self._engine, project.doubts, self._port.url)
        isolation = describe_isolation(backend.protections)
        self._journal.say(banner(listing, isolation, self._admin_port.url, str(state.path)))

    async def _make_front(self, secrets: SecretStore) -> Endpoints:
        limits = self._settings.run.limits
        jobs = await self._stack.enter_async_context(JobStore(self._state.background))
        self._queue = BackgroundQueue(
            self._engine, jobs, self._own.background, limits, self._bodies, self._endings
        )
        self._stack.push_async_callback(self._queue.close)
        self._clock = Cron(self._queue, jobs, lambda: bool(self._deployer.incomplete_since))
        background = BackgroundGateway(self._queue, self._state.key(), self._statefulness.need)
        self._keys = ApiKeys(secrets, self._own.api_keys)
        self._front = NativeGateway(self._engine, limits, self._keys, background, self._bodies)
        return BackgroundApi(self._queue, background).endpoints

    async def _host(self, project: Project, backend: Provider, secrets: SecretStore) -> Endpoints:
        settings, state, key = self._settings, self._state, self._state.key()
        lineup = ServedFunctions(
            self._engine,
            backend,
            Snapshots(state.snapshots),
            lambda function: with_stored_secrets(function, secrets.values, key),
            self._functions_changed,
        )
        deployer = Deployer(
            lineup,
            await self._stack.enter_async_context(DeployStore(state.deploys)),
            Uploads(state.uploads, settings.run.limits),
            partial(factory.load, settings.run, state),
            self._progress,
            self._statefulness,
            self._hold_sets,
        )
        self._lineup, self._deployer = lineup, deployer
        self._stack.push_async_callback(lineup.close)
        self._stack.push_async_callback(self._tasks.cancel)
        reloader = Reloader(self._load, lineup, deployer, self._reload)
        self._stack.push_async_callback(reloader.close)
        await reloader.begin(project, factory.private_paths(state) if settings.watch else None)
        self._tasks.keep(reloader.run, "reload")
        refresh = settings.run.containers.image_refresh
        self._tasks.keep(partial(lineup.follow_tags, refresh), "follow tags")
        deploys = DeployApi(
            deployer, self._engine, self._statefulness, settings.run.limits, settings.drain_timeout
        )
        stored = SecretApi(secrets, lineup, self._engine, self._statefulness)
        return {**deploys.endpoints, **stored.endpoints}

    def _hold_sets(self, built_before: float) -> None:
        """The packages of functions that are missing may no longer be there to install again."""
        sets = DependencySets(self._state.dependency_sets)
        self._held_sets.enter_context(sets.holding_all(built_before))

    def _load(self) -> Project:
        if self._own.has_project:
            return factory.load(self._settings.run, self._state)
        return Project.empty()

    def _check_schedules(self, functions: list[Function]) -> None:
        """Raises `SetupError`."""
        if names := [function.name for function in functions if function.schedule]:
            try:
                self._statefulness.need("schedules")
            except CallError as error:
                raise SetupError(f"{names[0]} has a schedule, but {error.message}") from None

    def _functions_changed(self, functions: list[Function]) -> None:
        self._front.routes = Routes(functions)
        self._queue.functions_changed()
        try:
            if not self._clock.is_in_use:  # or else we came first, and it is the other that yields
                self._check_schedules(functions)
            self._clock.follow(functions)
        except SetupError as error:
            log.error("%s", error)
        if not self._port.is_loopback:
            self._warn(
                "the function port is open beyond this machine, and anyone who reaches it can "
                "call these, which have no `auth: api_key`",
                [each.name for each in functions if each.auth is Auth.NONE],
            )
        self._warn(
            "these need an API key and there is none; make one with `hotplate key create`",
            [
                each.name
                for each in functions
                if each.auth is Auth.API_KEY and not self._keys.opens(each.name)
            ],
        )

    def _warn(self, warning: str, names: list[str]) -> None:
        """Once for each function, while it applies."""
        warned, self._warned[warning] = self._warned.get(warning, set()), set(names)
        if names := [name for name in names if name not in warned]:
            more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
            log.warning("%s: %s%s", warning, ", ".join(names[:_MOST_NAMED]), more)

    async def _drain(self) -> None:
        self._port.stop_accepting()
        await self._lineup.close()
        self._queue.stop_beginning()
        await self._engine.drain()
        await self._queue.drain()
        await self._port.close(self._settings.run.limits.stall_timeout)

    async def _stop_serving(self) -> None:
        await self._queue.close()
        await self._engine.close()
        await self._port.close()
