"""`hotplate serve`: a project behind the native front."""

from hotplate.cli import wiring
from hotplate.cli.banner import banner, describe_functions, describe_isolation
from hotplate.cli.reloader import Reloader
from hotplate.cli.service import Service
from hotplate.engine.core import Engine
from hotplate.engine.tasks import finish_in_thread
from hotplate.fronts.native.front import NativeFront
from hotplate.fronts.native.routes import Routes
from hotplate.model.function import Function
from hotplate.project.layout import Layout
from hotplate.web.listener import Listener


class Server(Service):
    _engine: Engine
    _front: NativeFront
    _port: Listener

    def _take_ports(self) -> None:
        Layout.of(self._settings.run.path)  # so that a mistyped path leaves no state folder behind
        self._port = Listener(*self._settings.address, "--port")
        self._stack.push_async_callback(self._port.close)

    async def _start(self) -> None:
        settings, state, limits = self._settings, self._state, self._settings.run.limits
        project = await finish_in_thread(wiring.load, settings.run, state)
        folders = wiring.Folders(state, state, project.private)
        running = wiring.running_engine(settings.run, folders, self._observers)
        self._engine, backend = await self._stack.enter_async_context(running)
        self._engines.append(self._engine)
        self._front = NativeFront(self._engine, limits)
        reloader = Reloader(settings.run, state, self._engine, backend, self._route)
        project = await reloader.begin(project, self._reload, watch=settings.watch)
        self._tasks.spawn(reloader.run(), "reload")
        self._stack.push_async_callback(self._tasks.cancel)
        await self._warm_up()
        await self._port.serve(self._front.handle, limits.stall_timeout)
        await self._serve_admin(
            self._front.call, self._port.url, {"isolation": backend.protections}
        )
        listing = describe_functions(project, self._engine.status, self._port.url)
        isolation = describe_isolation(backend.protections)
        self._journal.say(banner(listing, isolation, self._admin_port.url, str(state.path)))

    def _route(self, functions: list[Function]) -> None:
        self._front.routes = Routes(functions)

    async def _drain(self) -> None:
        self._port.stop_accepting()
        await self._engine.drain()
        await self._port.close(self._settings.run.limits.stall_timeout)

    async def _stop_serving(self) -> None:
        await self._engine.close()
        await self._port.close()
