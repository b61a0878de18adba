"""`hotplate plain PATH`: serves each of a project's functions at /NAME."""

import asyncio

from hotplate import factory
from hotplate.fronts.base import FrontInfo
from hotplate.fronts.gateway import Gateway


class PlainFront:
    def __init__(self, context):
        self._context, self._settings = context, context.settings
        self._gateway = Gateway(context.settings.limits, context.bodies)

    def bind(self):
        self._port = self._context.listen(self._settings.host, self._settings.port)

    async def start(self):
        project = await asyncio.to_thread(factory.load, self._settings, self._context.state)
        self._engine = await self._context.open_engine(private=project.private)
        self._engine.configure(await self._engine.backend.fit(project.functions))
        await self._context.warm_up()
        await self._port.serve(self._handle, self._settings.stall_timeout)
        url = self._port.url
        return FrontInfo(url, [f"  {url}/{function.name}" for function in project.functions])

    async def drain(self):
        self._port.stop_accepting()
        await self._engine.drain()

    async def stop(self):
        await self._engine.close()
        await self._port.close()

    async def _handle(self, request):
        return await self._gateway.relay(request, self._engine, request.path[1:], "/", None)
