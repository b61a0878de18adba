"""Runs any image. A function is defined when it is first asked for, and kept up to date."""

import asyncio
import logging
import math
import time
from dataclasses import replace

from hotplate.aio.single_flight import SingleFlight
from hotplate.aio.tasks import Tasks, within
from hotplate.artifacts.images import ImageCatalog
from hotplate.clients.registry import RegistryError
from hotplate.engine.backend import Provider
from hotplate.engine.core import Engine
from hotplate.fronts.porch import versions
from hotplate.fronts.porch.allow_list import AllowList
from hotplate.fronts.porch.configs import Configs
from hotplate.fronts.porch.evaluators import NO_TIMEOUT, PATIENT, Target
from hotplate.fronts.porch.names import ImageRef
from hotplate.fronts.porch.pod_spec import PodSpec
from hotplate.fronts.porch.settings import PorchSettings
from hotplate.model.errors import CallError, Reason
from hotplate.model.function import NO_RUNTIME, UNLIMITED, Command, Environment, Function, Placement
from hotplate.model.image import Reference
from hotplate.model.revision import revise

log = logging.getLogger(__name__)

_ADOPTION_AT_MOST = 15.0
_DEFINE_EVERY = 0.05
"""Each round of definitions goes through every function, so new ones share a round."""
_LOOK_UPS_AT_ONCE = 8


class PodEvaluator:
    def __init__(
        self,
        running: tuple[Engine, Provider],
        shape: PodSpec,
        catalog: ImageCatalog,
        configs: Configs,
        settings: PorchSettings,
    ) -> None:
        self._engine, self._backend = running
        self._shape, self._catalog, self._configs, self._settings = (
            shape,
            catalog,
            configs,
            settings,
        )
        self._defined: SingleFlight[ImageRef, None] = SingleFlight()
        self._asked_at: dict[ImageRef, float] = {}
        self._undefined: list[Function] = []
        self._defined_at = -math.inf
        self._outdated = asyncio.Event()
        self._is_open = False
        self._tasks = Tasks()
        configs.on_change.append(self._outdated.set)

    async def open(self) -> None:
        """Returns once the pods that are running have been adopted. Warm-up goes on."""
        left = set(await self._shape.left_running())
        adopting = [
            self._tasks.spawn(self._bring_up(each, warm_up=False), "adopt") for each in left
        ]
        if adopting:
            await asyncio.wait(adopting, timeout=_ADOPTION_AT_MOST)
        self._is_open = True
        self._outdated.clear()
        await self._engine.provide_for(self._engine.functions(), [])
        for image in self._configs.to_warm_up() if self._settings.warm_up_pod_cache else ():
            self._tasks.spawn(self._bring_up(image, warm_up=True), "warm up")
        self._tasks.keep(self._keep_up, "keep functions up to date")

    async def close(self) -> None:
        await self._tasks.cancel()
        await self._defined.close()

    async def find(self, wanted: ImageRef, exec_path: str) -> Target:
        try:
            wanted = await self._resolve(wanted)
            await self._define_once(wanted, warm_up=False)
        except (ValueError, RegistryError) as error:
            raise CallError(Reason.START_FAILED, str(error)) from None
        return Target(self._engine, str(wanted))

    async def _resolve(self, wanted: ImageRef) -> ImageRef:
        if not wanted.constraint:
            return wanted
        tags = await self._catalog.tags(Reference.parse(wanted.name))
        if (tag := versions.highest(wanted.constraint, tags)) is None:
            raise ValueError(f"none of its {len(tags)} tags meets {wanted.constraint}")
        return replace(wanted, tag=tag, constraint="")

    async def _define_once(self, wanted: ImageRef, *, warm_up: bool) -> None:
        await self._defined.get(wanted, lambda: self._define(wanted, warm_up=warm_up))
        self._asked_at[wanted] = time.monotonic()

    async def _bring_up(self, image: str, *, warm_up: bool) -> None:
        wanted = ImageRef.parse(image, self._settings.default_image_prefix)
        try:
            if AllowList(self._settings.allow_image).admits(wanted):
                await self._define_once(wanted, warm_up=warm_up)
        except (ValueError, CallError) as error:
            log.warning("%s was not %s: %s", image, "warmed up" if warm_up else "adopted", error)

    async def _define(self, wanted: ImageRef, *, warm_up: bool) -> None:
        fitted = await self._backend.fit([await self._function_for(wanted, warm_up=warm_up)])
        self._undefined += fitted
        await asyncio.sleep(max(self._defined_at + _DEFINE_EVERY - time.monotonic(), 0))
        if self._undefined:
            functions, self._undefined = self._undefined, []
            self._define_all(functions)

    def _define_all(self, functions: list[Function]) -> None:
        for function in functions:
            if function != self._engine.function(function.name):
                self._engine.define(function)
        if self._is_open:  # the first time adopts, so it waits until all are defined
            self._engine.provide_for(self._engine.functions(), [])
        self._defined_at = time.monotonic()

    async def _function_for(self, wanted: ImageRef, *, warm_up: bool = False) -> Function:
        Reference.parse(name := str(wanted))
        settings, config = self._settings, self._configs.pod_for(wanted)
        scaling = replace(
            PATIENT,
            concurrency=settings.max_calls_per_pod or UNLIMITED,
            scale_at=max(config.waitlist, 0) or settings.max_waitlist_length,
            max_instances=max(config.max_pods, 0) or settings.max_parallel_pods_per_function,
            idle_timeout=config.time_to_live or settings.pod_ttl,
            placement=Placement.SPREAD,
            warm_up=int(warm_up),
        )
        function = Function(
            name,
            "",
            # Its entrypoint, or else its command. Porch never joins the two.
            Command((), prestart=True, args=(), reports=True),
            Environment(name, NO_RUNTIME, image=name, is_function=True, pool_size=0),
            memory=settings.function_memory,
            timeout=NO_TIMEOUT,
            scaling=scaling,
        )
        return revise(await self._shape.give(function, wanted, config.overrides), b"")

    async def _keep_up(self) -> None:
        settings, refreshed = self._settings, time.monotonic()
        while True:
            await within(min(settings.image_refresh, settings.scan_interval), self._outdated.wait())
            self._forget_unused()
            afresh = time.monotonic() - refreshed >= settings.image_refresh
            if afresh:
                refreshed = time.monotonic()
                self._catalog.forget_tags()
            if afresh or self._outdated.is_set():
                self._outdated.clear()
                await self._update(afresh=afresh)
            await self._shape.mend()

    async def _update(self, *, afresh: bool) -> None:
        left, functions = iter(list(self._defined.done)), []

        async def look_up() -> None:
            for wanted in left:
                try:
                    functions.append(await self._function_for(wanted))
                except CallError as error:
                    log.warning("%s stays as it is: %s", wanted, error)
                except Exception:  # or no other function would be kept up to date again
                    log.exception("%s stays as it is", wanted)
                await asyncio.sleep(0)  # a look-up that is cached lets nothing else run

        await asyncio.gather(*(look_up() for _ in range(_LOOK_UPS_AT_ONCE)))
        try:
            if functions:
                self._define_all(await self._backend.fit(functions, afresh=afresh))
        except CallError as error:
            log.warning("the functions stay as they are: %s", error)

    def _forget_unused(self) -> None:
        """Callers can name any number of images."""
        in_use = {
            each.name for each in self._engine.status.functions() if each.sandboxes or each.waiting
        }
        long_ago = time.monotonic() - max(self._settings.scan_interval, 1.0)
        known = list(self._defined.done)
        for wanted in known:
            if (
                str(wanted) not in in_use
                and not self._engine.expects_calls(str(wanted))
                and self._asked_at.setdefault(wanted, time.monotonic()) < long_ago
            ):
                del self._defined.done[wanted], self._asked_at[wanted]
                self._engine.remove(str(wanted))
        if len(self._defined.done) < len(known):  # so that the backend forgets them too
            self._engine.provide_for(self._engine.functions(), [])
