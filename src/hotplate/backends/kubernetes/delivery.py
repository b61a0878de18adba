"""Gives pods their packages and their code, over the connection to the agent."""

import contextlib
from contextlib import AbstractAsyncContextManager
from functools import partial
from pathlib import Path

from hotplate.artifacts.bundle import matches_host
from hotplate.backends.containers import layout
from hotplate.backends.containers.agent_link import AgentLink
from hotplate.backends.containers.archives import Archives, Start, builder_for
from hotplate.backends.containers.image_resolution import DefaultImages
from hotplate.backends.kubernetes.cluster import PLATFORM
from hotplate.backends.sandbox import SLOT
from hotplate.model.function import Dependencies, Environment, Function, Template


class Delivery:
    def __init__(self, archives: Archives, images: DefaultImages, start: Start) -> None:
        self._archives, self._images, self._start = archives, images, start

    async def send_packages(self, link: AgentLink, template: Template) -> None:
        for each in template.environment.dependencies:
            await link.unpack(self.packages(each, template.environment), layout.set_folder(each))

    async def send_code(self, link: AgentLink, function: Function) -> None:
        if function.code:
            async with self._archives.using_code(function) as archive:
                folder = function.environment.code_at or SLOT
                await link.unpack(contextlib.nullcontext(archive), folder)

    def packages(
        self, dependencies: Dependencies, environment: Environment
    ) -> AbstractAsyncContextManager[Path]:
        image = environment.pinned or self._images.of(environment)
        builder = partial(builder_for, environment, self._images, self._start)
        return self._archives.packages(dependencies, image, builder, own_uv=matches_host(PLATFORM))
