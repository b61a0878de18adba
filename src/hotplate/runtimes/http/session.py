"""Calls to a web server that another runtime has started."""

import asyncio
from functools import partial

import h11

from hotplate.aio.tasks import Tasks, within
from hotplate.engine.backend import Instance, LoadSpec
from hotplate.engine.runtime import Exchange, Runtime, Session, SessionListener
from hotplate.model.errors import CallError, Reason
from hotplate.model.function import Function
from hotplate.runtimes.http.connections import ConnectionPool
from hotplate.runtimes.http.relay import Relay

_EXIT_TIMEOUT = 1.0
"""How long to wait for an exit after a server hangs up. The exit says more than the hang-up."""


class HttpRuntime:
    """Loads every function with `loader`, and takes over the calls of those that listen."""

    def __init__(self, loader: Runtime) -> None:
        self._loader = loader

    async def attach(self, instance: Instance, listener: SessionListener) -> "HttpSession":
        return HttpSession(await self._loader.attach(instance, listener), instance, listener)


class HttpSession:
    _connections: ConnectionPool | None = None

    def __init__(self, loader: Session, instance: Instance, listener: SessionListener) -> None:
        self._loader, self._instance, self._listener = loader, instance, listener
        self._relays: dict[Exchange, tuple[Relay, asyncio.Task[None]]] = {}
        self._tasks = Tasks()

    async def load(self, function: Function, provision: LoadSpec) -> Session:
        loaded = await self._loader.load(function, provision)
        if provision.port is None:
            return loaded
        self._connections = ConnectionPool(partial(self._instance.dial, provision.port))
        return self

    def send(self, exchange: Exchange) -> None:
        relay = Relay(exchange)
        task = self._tasks.spawn(self._run(exchange, relay), f"relay {exchange.id}")
        self._relays[exchange] = relay, task
        task.add_done_callback(partial(self._forget, exchange))

    def cancel(self, exchange: Exchange) -> None:
        """Hangs up, which is HTTP's only way to cancel. Nothing says when the work has stopped."""
        if entry := self._relays.get(exchange):
            entry[1].cancel()

    def consumed(self, exchange: Exchange, size: int) -> None:
        if entry := self._relays.get(exchange):
            entry[0].consumed(size)

    async def wind_down(self) -> None:
        if self._connections:
            self._connections.close()
        await self._loader.wind_down()

    async def close(self, *, read_to_end: bool) -> None:
        await self._loader.close(read_to_end=read_to_end)
        # The engine ends these, with the cause.
        self._relays.clear()
        await self._tasks.cancel()
        if self._connections:
            self._connections.close()

    async def _run(self, exchange: Exchange, relay: Relay) -> None:
        assert self._connections is not None
        try:
            connection = await self._connections.acquire()
        except OSError:
            await within(_EXIT_TIMEOUT, self._listener.until_dead())
            self._listener.broke("stopped listening on its port")
            exchange.undelivered()
            return
        try:
            try:
                end = await relay.run(connection)
            finally:
                self._connections.release(connection)
        except CallError as error:
            exchange.fail(error)
        except (OSError, h11.ProtocolError) as error:
            await within(_EXIT_TIMEOUT, self._listener.until_dead())
            hung_up = isinstance(error, OSError) or connection.reader.at_eof()
            what = "hung up before its reply was complete" if hung_up else f"broke HTTP: {error}"
            exchange.fail(CallError(Reason.CRASHED, f"the web server {what}"))
        else:
            end()

    def _forget(self, exchange: Exchange, task: asyncio.Task[None]) -> None:
        if self._relays.pop(exchange, None) and (task.cancelled() or task.exception()):
            exchange.fail(CallError(Reason.CRASHED, "the call could not be relayed"))
