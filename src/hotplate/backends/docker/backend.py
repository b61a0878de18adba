"""The Docker backend: a container per sandbox, with the agent mounted into it."""

import asyncio
import contextlib
import os
import secrets
from collections.abc import AsyncIterator, Collection, Hashable, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from hotplate.aio.single_flight import SingleFlight
from hotplate.aio.tasks import finish_in_thread
from hotplate.artifacts.bundle import Bundles, matches_host
from hotplate.artifacts.images import ImageCatalog
from hotplate.artifacts.targets import Target
from hotplate.backends.containers import image_resolution, layout
from hotplate.backends.containers.archives import Archives, builder_for
from hotplate.backends.containers.mounts import unmountable
from hotplate.backends.docker import guard, spec
from hotplate.backends.docker.api import DockerApi, DockerError
from hotplate.backends.docker.daemon import Daemon, DaemonInfo
from hotplate.backends.docker.endpoint import find_endpoint
from hotplate.backends.docker.exposure import Exposure
from hotplate.backends.docker.facts import is_desktop, is_rootless
from hotplate.backends.docker.images import Images, LocalImage
from hotplate.backends.docker.instance import DockerInstance
from hotplate.backends.docker.preflight import describe, unreachable
from hotplate.backends.docker.settings import DockerSettings
from hotplate.backends.docker.volumes import Volumes
from hotplate.backends.egress import cannot_enforce
from hotplate.backends.host_volumes import HostVolumes, needs_a_cluster
from hotplate.engine.backend import Abilities, BackendListener
from hotplate.model.errors import CallError, Reason
from hotplate.model.facility import Facility
from hotplate.model.function import Environment, Function, Network, Template
from hotplate.model.image import Image, Platform
from hotplate.model.network import allowed

_BUNDLE = "bundle"
_LOOKUP_TIMEOUT = 4.0


class DockerBackend:
    name = "docker"

    def __init__(
        self, settings: DockerSettings, supplies: Archives, catalog: ImageCatalog, bundles: Bundles
    ) -> None:
        """Raises `SetupError` if the daemon's address or certificates are not usable."""
        self.protections: list[Facility] = []
        self._settings = settings
        self._archives, self._catalog, self._bundles = supplies, catalog, bundles
        self._daemon = Daemon(DockerApi(find_endpoint(settings.variables)), settings)
        self._volumes = Volumes(self._daemon)
        self._host_volumes = HostVolumes(settings.volumes)
        self._starting = asyncio.Semaphore(settings.parallel_starts)
        self._images = Images(self._daemon, catalog)
        self._empty_image: SingleFlight[None, str] = SingleFlight()
        self._exposure = Exposure()
        self._digests = image_resolution.DigestCache(self._images.look_up, _LOOKUP_TIMEOUT)
        self._wanted: set[Environment] | None = None
        """The environments of the latest `prepare`, and any that have been asked for since."""

    @cached_property
    def abilities(self) -> Abilities:
        """Fixed once an engine has asked, which is after `memory` has reached the daemon."""
        return self._daemon.abilities()

    async def memory(self) -> int | None:
        """The daemon's memory, which under Docker Desktop is less than the machine's."""
        try:
            return int((await self._daemon.info()).raw["MemTotal"])
        except DockerError:
            return None
        except asyncio.CancelledError:
            if not self._images.listener:  # it is not open, so no engine has it, to close it
                await self._daemon.close()
            raise

    async def open(self, listener: BackendListener | None = None) -> None:
        """Opens even if the daemon cannot be reached, since that may be starting too."""
        self._images.listener = self._archives.builds.listener = listener
        await self._archives.open()
        try:
            self.protections = describe(await self._daemon.info(), self._settings)
        except DockerError as error:
            self.protections = [unreachable(error)]
        self._daemon.listen()

    @property
    def machine(self) -> Platform | None:
        """What the daemon runs on, once it has answered."""
        return info.platform if (info := self._daemon.known) else None

    async def fit(self, functions: Sequence[Function], *, afresh: bool = False) -> list[Function]:
        if afresh:
            self._catalog.forget_tags()
            self._images.forget()
        functions = [self._checked(function.without_a_cluster()) for function in functions]
        look_up = partial(self._digests.get, refresh=afresh)
        return await image_resolution.resolve(functions, self._settings.images, look_up)

    async def ready_for(self, environment: Environment) -> None:
        self._want(environment)
        await self._fill_volumes(environment)

    async def prepare(
        self, environments: Collection[Environment], functions: Collection[Function]
    ) -> None:
        self._wanted = wanted = set(environments)
        self._exposure.keep(functions)
        name_of = self._settings.images.of
        self._digests.keep(set(map(name_of, wanted)))
        self._images.keep(self._digests, {each.pinned or name_of(each) for each in wanted})
        await self._archives.keep(environments, functions)
        if self._wanted is wanted:  # or it would begin builds that a later one has stopped
            await asyncio.gather(*map(self._fill_volumes, environments), return_exceptions=True)
        await self._volumes.keep(self._needed_volumes())

    async def start(
        self, sandbox_id: str, template: Template, function: Function | None = None
    ) -> DockerInstance:
        self._want(template.environment)
        try:
            return await self._start(sandbox_id, template)
        except DockerError as error:
            if error.status is None:
                raise
        # Somebody may have pruned the image, the network or a volume.
        self._images.forget()
        self._empty_image.done.clear()
        self._daemon.forget_networks()
        await self._daemon.removals.join()
        await self._volumes.remove_unwanted()
        return await self._start(sandbox_id, template)

    async def close(self) -> None:
        await self._digests.close()
        await self._empty_image.close()
        await self._volumes.close()
        await self._archives.close()
        await self._images.close()
        await self._catalog.close()
        await self._daemon.close()

    def _checked(self, function: Function) -> Function:
        if lack := needs_a_cluster(function.environment) or unmountable(function.environment):
            return function.with_defect(Reason.START_FAILED, lack)
        info = self._daemon.known
        obstacle = guard.obstacle(info.raw if info else {}, self._settings)
        if obstacle and allowed(function.network) is not None:
            message = cannot_enforce(function.network, obstacle)
            return function.with_defect(Reason.START_FAILED, message)
        self._exposure.warn(function, info, can_guard=not obstacle)
        return function

    def _want(self, environment: Environment) -> None:
        if self._wanted is not None and environment.dependencies:
            self._wanted.add(environment)

    async def _fill_volumes(self, environment: Environment) -> None:
        await self._mounts(environment, await self._image(environment))

    def _needed_volumes(self) -> set[Hashable]:
        """The keys of the volumes to keep. It never waits, so no `prepare` can outdate them."""
        needed: set[Hashable] = {_BUNDLE}
        for each in self._wanted or ():
            if image := self._images.known(self._settings.images.of(each), each.pinned):
                needed |= {(packages, image.digest) for packages in each.dependencies}
            elif each.dependencies:  # which may be in any of them
                return set(self._volumes.filled)
        return needed

    async def _start(self, sandbox_id: str, template: Template) -> DockerInstance:
        info = await self._daemon.info()
        offline = template.network is Network.NONE
        if offline and template.own_ports and not info.routable:
            message = "a port with `network: none` needs an engine whose containers are routable"
            raise CallError(Reason.START_FAILED, message)
        is_guarded = allowed(template.network) is not None
        if is_guarded and (obstacle := guard.obstacle(info.raw, self._settings)):
            raise CallError(Reason.START_FAILED, cannot_enforce(template.network, obstacle))
        image, secret = await self._image(template.environment), secrets.token_hex(16)
        mounts = await self._mounts(template.environment, image)
        # An internal network cannot publish a port. There, the agent's filter is all there is.
        network = await self._daemon.network(internal=offline and info.routable)
        network = guard.NETWORK if is_guarded else network
        environment = template.environment
        located = await self._host_volumes.locate(environment, spec.user_of(environment, image))
        binds = spec.binds(environment, located)
        # The daemon goes by path, and a function could put a link there meanwhile.
        inodes = {bind["Target"]: it.inode for bind, it in zip(binds, located, strict=True)}
        config = spec.container(
            *(template, image, secret, mounts + binds, network),
            publish=not info.routable,
            inodes=inodes if self._shares_kernel(info) else None,
            oom_code=info.oom_code,
        )
        if binds and config["User"] and is_rootless(info.raw):
            config["User"] = "0:0"  # which there is the engine's own user, who owns the mounts
        config["HostConfig"] = info.adapt(config["HostConfig"], self._settings.runtime)
        config["HostConfig"] |= self._settings.host_config
        is_current = partial(self._host_volumes.are_current, environment, located)
        guarding = await self._new_guard(sandbox_id, template) if is_guarded else None
        instance = DockerInstance(
            sandbox_id, template, image, self._daemon, self._archives, is_current, guarding
        )
        try:
            async with self._starting:
                await instance.create(config, image.volumes)
                await self._volumes.verify(mounts)  # only now can they not be pruned
                await instance.launch(secret)
            await instance.wait_ready()
        except BaseException:
            await instance.stop()
            raise
        return instance

    async def _new_guard(self, sandbox_id: str, template: Template) -> guard.GuardContainer:
        image = await self._empty_image.get(None, partial(guard.empty_image, self._daemon.api))
        return guard.GuardContainer(sandbox_id, template.network, image, self._daemon)

    def _shares_kernel(self, info: DaemonInfo) -> bool:
        """Whether a container's files have this machine's inodes, and not a virtual machine's."""
        runtime = self._settings.runtime or info.raw.get("DefaultRuntime")
        is_same = info.raw.get("KernelVersion") == os.uname().release
        return is_same and not is_desktop(info.raw) and runtime in ("runc", "crun")

    async def _image(self, environment: Environment) -> LocalImage:
        await self._daemon.info()
        return await self._images.get(self._settings.images.of(environment), environment.pinned)

    async def _mounts(self, environment: Environment, image: Image) -> list[dict[str, Any]]:
        builder = partial(builder_for, environment, self._settings.images, self.start)
        own_uv, image_id = await self._can_run_host_programs(), image.digest
        name = self._settings.images.of(environment)
        built_for = Target.of_image(name, environment.pinned or image_id, self.machine)
        packages = partial(self._archives.packages, own_uv=own_uv, target=built_for)
        try:
            mounts = [await self._volumes.mount(_BUNDLE, layout.BUNDLE, image_id, self._bundle)]
            for each in environment.dependencies:
                source = partial(packages, each, image_id, builder)
                target = layout.set_folder(each)
                mounts.append(await self._volumes.mount((each, image_id), target, image_id, source))
        except OSError as error:
            raise CallError(Reason.START_FAILED, f"cannot fill a volume: {error}") from None
        return mounts

    async def _can_run_host_programs(self) -> bool:
        return self._settings.own_programs and matches_host((await self._daemon.info()).platform)

    @contextlib.asynccontextmanager
    async def _bundle(self) -> AsyncIterator[Path]:
        if await self._can_run_host_programs():
            yield await finish_in_thread(self._bundles.own)
        else:
            python = await self._images.get(self._settings.images.python, None)
            yield await self._volumes.make_bundle(self._bundles, python.digest)
