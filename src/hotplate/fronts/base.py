"""The contract between a front and the server that runs it.

A front is a class that an entry point in `hotplate.fronts` names. The server makes it with a
`FrontContext`, and calls `bind`, `start`, `drain` and `stop`, once each and in that order.
"""

import asyncio
import contextlib
import ssl
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar, runtime_checkable

from aiohttp import web

from hotplate import factory, plugins
from hotplate.admin.api import InvokeHandler
from hotplate.aio.tasks import Tasks
from hotplate.backends.plugin import BackendPlugin
from hotplate.engine.core import Engine
from hotplate.engine.observer import Observer
from hotplate.engine.runtime import Runtime
from hotplate.model.budget import Budget
from hotplate.model.errors import CallError, Reason, SetupError
from hotplate.settings import RunSettings, ServeSettings
from hotplate.store.state_folder import StateFolder
from hotplate.telemetry.metrics import Metrics
from hotplate.web.endpoints import Endpoints
from hotplate.web.listener import Listener
from hotplate.web.ports import Ports

if TYPE_CHECKING:
    from hotplate.store.postgres.shared import SharedState

S = TypeVar("S", bound=ServeSettings)


@dataclass(kw_only=True)
class FrontContext(Generic[S]):
    """What the server gives its front."""

    settings: S
    backend: BackendPlugin
    """Says what the chosen backend can do."""
    state: StateFolder
    """It may be used from `start` on."""
    stack: contextlib.AsyncExitStack
    """Unwound after `stop`, and also if `bind` or `start` fails or is cancelled."""
    tasks: Tasks
    """Cancelled before `drain`."""
    bodies: Budget
    """For the requests and replies that are in memory, on all ports together."""
    metrics: Metrics
    observers: Sequence[Observer]
    """The server's own, which every engine gets."""
    reload_requested: asyncio.Event
    """Set on SIGHUP. A front that reloads waits for it, and clears it."""
    warm_up: Callable[[], Awaitable[None]]
    """Waits a short while for the engines' pools to fill. Call it just before serving."""
    scrape: Callable[[], Awaitable[web.Response]]
    """Answers as the admin port's /metrics does."""
    note: Callable[[str, dict[str, str]], None]
    """Logs a message with fields, cheaply enough to be used for every call."""
    shared: "SharedState | None" = None
    """The database, if the settings name one. It is there from `start` on."""
    ports: Ports = field(default_factory=Ports)
    """Those from `listen`. A front with a server of its own adds its TLS to their certificates."""
    engines: list[Engine] = field(default_factory=list)
    alone: asyncio.Event = field(default_factory=asyncio.Event)
    """Set once no other server uses the state folder. In a takeover, when the old one has ended."""

    def listen(
        self, host: str, port: int, tls: ssl.SSLContext | None = None, flag: str = "--port"
    ) -> Listener:
        """Takes a port until the server ends. If it is in use, the `SetupError` names `flag`."""
        listener = self.ports.listen(host, port, tls, flag)
        self.stack.push_async_callback(listener.close)
        return listener

    async def open_engine(
        self,
        settings: RunSettings | None = None,
        *,
        observers: Iterable[Observer] = (),
        runtime: Runtime | None = None,
        private: Sequence[Path] = (),
        part: str = "",
    ) -> Engine:
        """Opens an engine, which the admin port reports on. See `Folders` for the last two."""
        folders = factory.server_folders(self.settings, self.state, self.shared, private, part)
        running = factory.running_engine(
            settings or self.settings, folders, [*self.observers, *observers], runtime
        )
        engine = await self.stack.enter_async_context(running)
        if self.shared:
            engine.call_suffix = await self.shared.replicas.new_call_suffix()
        engine.before_refusing = self.ports.until_quiet
        self.engines.append(engine)
        return engine


async def _no_direct_calls(request: web.BaseRequest, name: str, path: str) -> web.StreamResponse:
    raise CallError(Reason.BAD_REQUEST, "this server takes no calls on its admin port")


@dataclass(frozen=True, slots=True)
class FrontInfo:
    """What a front that has started tells the admin port and the banner."""

    url: str
    banner: Sequence[str] = ()
    """Lines that say what is served, and where."""
    call: InvokeHandler = _no_direct_calls
    """Answers `hotplate invoke`."""
    status: Mapping[str, Any] = field(default_factory=dict)
    """More fields for /api/v1/status."""
    endpoints: Endpoints = field(default_factory=dict)
    """More routes under /api/v1/."""
    on_ready: Callable[[], None] = lambda: None
    """Called once the server's start can no longer fail or be cancelled."""
    why_not_ready: Callable[[], Sequence[str]] = tuple
    """Lines that say why the server should get no traffic yet. /readyz is 503 while it has any."""
    is_broken: Callable[[], bool] = bool
    """Whether one of those reasons is a function that has failed, so that a takeover gives up."""
    doubts: Mapping[str, str] = field(default_factory=dict)
    """By function, why it cannot run, where no engine knows of that yet."""


@runtime_checkable
class Front(Protocol):
    def bind(self) -> None:
        """Takes the front's ports, so that one in use is reported before anything is started."""

    async def start(self) -> FrontInfo:
        """Opens engines, defines functions and begins to serve. Raises `SetupError`."""

    async def drain(self) -> None:
        """Takes no more calls, and lets the rest finish. It is cancelled if that takes too long."""

    async def stop(self) -> None:
        """Ends the calls that are left, and sees that their callers hear of it."""


def front_plugin(name: str) -> Callable[[FrontContext[Any]], Front]:
    """The class of the installed front of that name. Raises `SetupError`."""
    front = plugins.load(plugins.FRONTS, name)
    if not (isinstance(front, type) and issubclass(front, Front)):
        wanted = "a class with bind, start, drain and stop"
        raise SetupError(f"the entry point of the front {name!r} does not name {wanted}")
    return front
